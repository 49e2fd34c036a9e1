/* One batch through the model and its loss. */
#ifndef WF_ENGINE_LOSS_H
#define WF_ENGINE_LOSS_H

#include "engine/routers.h"

/* Zeroed, it is cross-entropy per token, once wf_loss_set has been given NULL. */
typedef struct wf_loss {
    weft_loss definition; /* its `weights` is `weights_name` */
    char *weights_name;

    /* The engine thread's working memory. */
    wf_score_memory memory;
    wf_routers routers;
    double *row_weights; /* [rows]: each one's part of the batch's weight */
    size_t row_capacity;
    weft_metrics *callback_metrics;
} wf_loss;

/* On failure the loss is as it was. */
weft_status wf_loss_set(wf_loss *loss, const weft_loss *definition);
void wf_loss_release(wf_loss *loss);

/* Whether the batch has what the loss needs. It reads only the definition, so it may run beside the
 * engine's thread. */
weft_status wf_loss_check_batch(const wf_loss *loss, const wf_staged_batch *staged);

/* Adds the batch to `totals` and, for WF_PURPOSE_TRAIN, to the gradients. A failure changes
 * neither. */
weft_status wf_loss_run(wf_totals *totals, wf_loss *loss, wf_executor *executor,
                        const wf_staged_batch *staged, const wf_share *share, wf_purpose purpose,
                        int64_t step);

weft_status wf_check_temperature(double temperature);

#endif
