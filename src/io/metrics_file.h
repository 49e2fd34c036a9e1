/* Reading a run's metrics.jsonl from end to end, also while the run writes it. */
#ifndef WF_IO_METRICS_FILE_H
#define WF_IO_METRICS_FILE_H

#include "base/error.h"

#define WF_METRICS_FILE "metrics.jsonl"

typedef struct wf_logged_value {
    const char *name;
    double value; /* NaN for null, which stands for any value that was not finite */
} wf_logged_value;

/* `values` are the line's, but for `step`, and last until the call returns. */
typedef weft_status (*wf_logged_step_fn)(int64_t step, const wf_logged_value *values, size_t count,
                                         void *user);

/* Visits each line in turn, in the C locale and in constant memory. A last line without its newline
 * is still being written and is left out. Any other that is malformed, or whose step does not rise,
 * is named by path and line. */
weft_status wf_metrics_file_read(const char *path, wf_logged_step_fn visit, void *user);

/* The step that the function above sees in a line, whatever else is in it, or -1. `line[length]` is
 * a terminator in place of the newline, and the line may be changed. */
weft_status wf_metrics_line_step(int64_t *out, char *line, size_t length);

#endif
