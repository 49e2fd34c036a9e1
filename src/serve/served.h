/* The model that a server answers with: its engine, its tokenizer and its scheduler. */
#ifndef WF_SERVE_SERVED_H
#define WF_SERVE_SERVED_H

#include "serve/scheduler.h"

#include <weft/sync.h>

/* Which weights answer. Those of model.path are version 0. */
typedef struct wf_weights_label {
    int64_t version, step;
    char digest[WEFT_DIGEST_SIZE];
} wf_weights_label;

typedef struct wf_served {
    /* Fixed once open, so any thread may read these. */
    const weft_model *model;
    weft_tokenizer *tokenizer; /* NULL for a model that has none */
    int64_t vocab_limit;       /* the ids that both the model and the tokenizer have */
    int64_t max_length;        /* of a prompt and its completion together */

    weft_engine *engine;
    wf_scheduler *scheduler;
    wf_weights_label label;
} wf_served;

/* From `weights`, or if that is NULL from model.path. Close it after a failure too. */
weft_status wf_served_open(wf_served *out, const weft_settings *settings,
                           const weft_weights *weights);
void wf_served_close(wf_served *served);

/* The scheduler must have no sequences. On failure the old weights stay. */
weft_status wf_served_adopt(wf_served *served, const weft_weights *weights);

weft_status wf_served_step(wf_served *served);

/* After a failure of either: whether it was the device's, which is final. */
bool wf_served_is_broken(const wf_served *served);

#endif
