/* What the engine needs of metric sets beyond the public functions. */
#ifndef WF_ENGINE_METRICS_H
#define WF_ENGINE_METRICS_H

#include "io/json.h"

#include <weft/metrics.h>

/* Empties the set but keeps its memory, so that refilling it with the same names allocates none. */
void wf_metrics_clear(weft_metrics *metrics);

/* The set's "step", which must be a whole number that is not negative. */
weft_status wf_metrics_step(int64_t *out, const weft_metrics *metrics);

weft_status wf_metrics_copy(weft_metrics **out, const weft_metrics *metrics);

/* As weft_metrics_add_scalar, but in place of what the name has had. */
weft_status wf_metrics_set(weft_metrics *metrics, const char *name, double value,
                           weft_reduction reduction);

/* Adds each of `from` into `into` by its reduction. On failure `into` is as it was. */
weft_status wf_metrics_merge(weft_metrics *into, const weft_metrics *from);

/* Puts each of `from` into `into` as prefix + name, in place of any metric of that name. */
weft_status wf_metrics_assign(weft_metrics *into, const weft_metrics *from, const char *prefix);

/* The accumulators for a checkpoint, bit for bit, whether finite or not. */
weft_status wf_metrics_to_json(json_t **out, const weft_metrics *metrics);
weft_status wf_metrics_from_json(weft_metrics **out, const json_t *saved);

weft_status wf_history_new(weft_history **out);

/* Appends a copy of `metrics`, or replaces the last set if that has the same "step". */
weft_status wf_history_put(weft_history *history, const weft_metrics *metrics);
weft_status wf_history_copy(weft_history **out, const weft_history *history);

/* Forgets the sets whose "step" is beyond `step`. */
void wf_history_trim(weft_history *history, int64_t step);

#endif
