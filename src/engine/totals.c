#include "engine/totals.h"

#include "base/memory.h"

void wf_totals_add(wf_totals *totals, const wf_sums *sums) {
    totals->batches++;
    totals->sums.loss += sums->loss;
    totals->sums.weight += sums->weight;
    totals->sums.targets += sums->targets;
    totals->sums.flops += sums->flops;
}

void wf_totals_clear(wf_totals *totals) {
    wf_metrics_clear(totals->extras);
    for (size_t i = 0; i < totals->expert_count; i++)
        totals->expert_tokens[i] = 0;
    *totals = (wf_totals){.extras = totals->extras,
                          .expert_tokens = totals->expert_tokens,
                          .expert_count = totals->expert_count};
}

void wf_totals_release(wf_totals *totals) {
    weft_metrics_free(totals->extras);
    wf_free(totals->expert_tokens);
    *totals = (wf_totals){0};
}
