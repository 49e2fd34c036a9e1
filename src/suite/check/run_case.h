/* Taking a case through its steps, and gathering its metrics. */
#ifndef WF_SUITE_CHECK_RUN_CASE_H
#define WF_SUITE_CHECK_RUN_CASE_H

#include "suite/check/launch.h"
#include "suite/check/outcome.h"

/* Empties `folder` and works there. Whatever goes wrong in a step is kept in `out->run`, and is no
 * failure of the call. A stop leaves the outcome incomplete. */
weft_status wf_case_run(wf_outcome *out, const wf_case *owner, const char *folder,
                        const wf_runner *runner);

#endif
