/* The engine's state beyond its tensors, as a checkpoint's JSON. */
#ifndef WF_ENGINE_SNAPSHOT_H
#define WF_ENGINE_SNAPSHOT_H

#include "engine/engine.h"

weft_status wf_snapshot_write(json_t **out, const weft_engine *engine);

/* Refuses the state of an adapter for other frozen weights. */
weft_status wf_snapshot_check_frozen(const json_t *state, const weft_engine *engine);

/* A stored state, read whole before any of it is used. */
typedef struct wf_snapshot {
    int64_t applied_updates;
    int64_t steps_apart; /* of islands */
    wf_totals totals;
    weft_metrics *recorded, *last_row;
    wf_spike_window spikes;
} wf_snapshot;

/* Refuses the state of another model or optimizer. Release `out` whatever the result. */
weft_status wf_snapshot_read(wf_snapshot *out, const json_t *state, const weft_engine *engine);
void wf_snapshot_release(wf_snapshot *snapshot);

#endif
