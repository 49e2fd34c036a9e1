/* Messages for whoever the host program named with weft_log_set. */
#ifndef WF_BASE_LOG_H
#define WF_BASE_LOG_H

#include "base/error.h"

void wf_log(weft_log_level level, const char *format, ...) WF_PRINTF(2, 3);

#define wf_log_progress(...) wf_log(WEFT_LOG_PROGRESS, __VA_ARGS__)
#define wf_log_info(...) wf_log(WEFT_LOG_INFO, __VA_ARGS__)
#define wf_log_warning(...) wf_log(WEFT_LOG_WARNING, __VA_ARGS__)

#endif
