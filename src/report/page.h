/* The page around a report's data. Its markup, styles and scripts are the files in page/. */
#ifndef WF_REPORT_PAGE_H
#define WF_REPORT_PAGE_H

#include "base/text.h"

/* `data` is JSON. Replaces an earlier report at `path`, whole. */
weft_status wf_page_publish(const char *path, const char *data);

/* Refuses a path that holds anything but a report. */
weft_status wf_page_check_path(const char *path);

#endif
