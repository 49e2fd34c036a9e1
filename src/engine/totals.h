/* What micro-batches add up to, over a step or an evaluation. */
#ifndef WF_ENGINE_TOTALS_H
#define WF_ENGINE_TOTALS_H

#include "engine/metrics.h"

typedef struct wf_sums {
    double loss, weight;
    double targets;
    double flops;
} wf_sums;

typedef struct wf_totals {
    int64_t batches;
    int64_t rows;      /* of a step's whole batches, over all the islands */
    bool has_gradient; /* false while no batch has had a target */
    bool has_terms;    /* and that is not yet summed over the ranks; see engine/terms.h */
    uint64_t checksum; /* the sum of an evaluation's batches', for islands to compare */
    wf_sums sums;
    const double *loss_on_device; /* unless NULL, it stands for sums.loss; see engine/ledger.h */
    weft_metrics *extras;         /* from the loss and the routers */
    double *expert_tokens;        /* [routers, experts]: how many chose each; NULL before any has */
    size_t expert_count;
} wf_totals;

void wf_totals_add(wf_totals *totals, const wf_sums *sums);
void wf_totals_clear(wf_totals *totals);
void wf_totals_release(wf_totals *totals);

#endif
