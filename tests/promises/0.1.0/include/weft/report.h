/* One HTML page about runs, which needs nothing else to be read. See docs/report.md. */
#ifndef WEFT_REPORT_H
#define WEFT_REPORT_H

#include <weft/settings.h>

/* Does what `weft report` does. Each path is a run's folder, finished or not, or a folder of them.
 * The page goes to the setting `out`, else to report.html in the only path or, with several, in the
 * working folder. It replaces an earlier report and nothing else.
 *
 * `*written` names the page and is the caller's to weft_free. It and `settings` may be NULL. */
WEFT_API weft_status weft_report(char **written, const weft_settings *settings,
                                 const char *const *paths, size_t path_count);

#endif
