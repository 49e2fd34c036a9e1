/* A run's metrics on disk: metrics.jsonl, one line a step, and the same in tensorboard/. */
#ifndef WF_ENGINE_METRICS_LOG_H
#define WF_ENGINE_METRICS_LOG_H

#include <weft/metrics.h>

typedef struct wf_metrics_log wf_metrics_log;

/* Changes nothing on disk until the first write or trim. */
weft_status wf_metrics_log_open(wf_metrics_log **out, const char *run_folder);
void wf_metrics_log_close(wf_metrics_log *log);

/* The step of the last whole line; 0 when there is none. */
int64_t wf_metrics_log_last_step(const wf_metrics_log *log);

/* Writes the line for the set's "step". Writing the last step again replaces its line. A value
 * that is not finite becomes null. After a failure the file still holds only whole lines. An
 * earlier step is WEFT_ERROR_STATE: trim first. */
weft_status wf_metrics_log_write(wf_metrics_log *log, const weft_metrics *metrics);

/* Whether the line for the set's "step" was written from it, whatever was added afterwards. */
weft_status wf_metrics_log_holds(bool *out, wf_metrics_log *log, const weft_metrics *metrics);

/* Drops the steps beyond `step` and any torn line, here and in what TensorBoard shows. */
weft_status wf_metrics_log_trim(wf_metrics_log *log, int64_t step);

/* Makes what was written last through a crash. */
weft_status wf_metrics_log_sync(wf_metrics_log *log);

#endif
