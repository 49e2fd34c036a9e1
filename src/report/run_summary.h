/* What a report shows of one run. */
#ifndef WF_REPORT_RUN_SUMMARY_H
#define WF_REPORT_RUN_SUMMARY_H

#include "base/text.h"

/* Whether `weft train` or an engine has written to the folder. */
bool wf_is_run_folder(const char *path);

/* Appends a JSON object: name, settings, step, seconds, and the series of each metric. It takes no
 * lock, so the run may be going. */
weft_status wf_run_summary_format(wf_buffer *out, const char *folder);

#endif
