/* The losses and the load of a model's routers, over the passes of a step or an evaluation.
 *
 * Each loss is a mean over a row's tokens and over the routers, and a row counts for its part of
 * the main loss's weight. So they are sums that the step's one division serves as well. For a model
 * with no experts, all of this does nothing. */
#ifndef WF_ENGINE_ROUTERS_H
#define WF_ENGINE_ROUTERS_H

#include "engine/scores.h"
#include "engine/totals.h"

/* Working memory, kept from one batch to the next. Zeroed, it is empty. */
typedef struct wf_routers {
    float *token_weights; /* [pass.tokens] */
    float *losses;        /* [pass.tokens, 2] */
    int32_t *counts;      /* [experts] */
    double *sums;         /* the two losses, then [routers, experts] */
    size_t weight_capacity, loss_capacity, count_capacity, sum_capacity;
} wf_routers;

/* Does all that could fail later, for a pass over `share` that will add to `totals`. */
weft_status wf_routers_prepare(wf_routers *routers, wf_totals *totals, const weft_model *model,
                               const wf_share *share);
void wf_routers_release(wf_routers *routers);

/* Tells the pass what each row of the batch counts for. It must come before the backward stage. */
void wf_routers_weigh(wf_routers *routers, wf_scoring *scoring, const double *row_weights);

/* Collective. Adds what the routers reported to `totals`, with the batch's `weight`. */
weft_status wf_routers_collect(wf_totals *totals, wf_routers *routers, const wf_scoring *scoring,
                               double weight);

#endif
