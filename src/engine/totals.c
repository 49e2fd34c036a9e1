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

weft_status wf_check_metric_names(const weft_metrics *metrics) {
    static const char *const own[] = {"step",
                                      "loss",
                                      "grad_norm",
                                      "lr",
                                      "tokens",
                                      "skipped",
                                      "skipped_islands",
                                      "outer_grad_norm",
                                      "step_seconds",
                                      "tokens_per_second",
                                      "failed_decompositions",
                                      "flops_per_second",
                                      "peak_memory_bytes"};
    return wf_refuse_metric_names(metrics, own, WF_COUNT(own));
}

weft_status wf_refuse_metric_names(const weft_metrics *metrics, const char *const *own,
                                   size_t count) {
    double value;
    for (size_t i = 0; i < count; i++)
        if (weft_metrics_value(&value, metrics, own[i]) == WEFT_OK)
            return wf_fail(WEFT_ERROR_ARGUMENT,
                           "the engine has its own metric named \"%s\"; choose another name",
                           own[i]);
    return WEFT_OK;
}
