/* What a step printed, on both of its streams. A launcher may have added anything to it. */
#ifndef WF_SUITE_CHECK_STEP_LOG_H
#define WF_SUITE_CHECK_STEP_LOG_H

#include "io/json.h"

/* Replaces `out` with the end of the file, or with nothing if there is no file. */
weft_status wf_step_log_load(wf_buffer *out, const char *path);

typedef struct wf_log_line {
    char text[512];
} wf_log_line;

/* Weft's own error message; failing that, if Weft never spoke, how the log begins; or nothing. */
wf_log_line wf_step_log_cause(const wf_buffer *log);

/* The object that `weft eval` printed, for the caller to json_decref. */
weft_status wf_step_log_result(json_t **out, const wf_buffer *log);

#endif
