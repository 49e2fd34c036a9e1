#include "engine/metric_names.h"

#include "base/memory.h"

static const char *const step_metric_names[] = {"step",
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

const char *const wf_router_metric_names[WF_ROUTER_METRICS] = {
    [WF_BALANCE_LOSS] = "balance_loss",
    [WF_Z_LOSS] = "z_loss",
    [WF_EXPERT_LOAD_MAX] = "expert_load_max",
    [WF_EXPERT_LOAD_MIN] = "expert_load_min"};

static weft_status refuse_any(const weft_metrics *metrics, const char *const *own, size_t count) {
    double value;
    for (size_t i = 0; i < count; i++)
        if (weft_metrics_value(&value, metrics, own[i]) == WEFT_OK)
            return wf_fail(WEFT_ERROR_ARGUMENT,
                           "the engine has its own metric named \"%s\"; choose another name",
                           own[i]);
    return WEFT_OK;
}

weft_status wf_check_metric_names(const weft_metrics *metrics, const weft_model *model) {
    WF_TRY(refuse_any(metrics, step_metric_names, WF_COUNT(step_metric_names)));
    return refuse_any(metrics, wf_router_metric_names,
                      model->config.experts.layers > 0 ? WF_ROUTER_METRICS : 0);
}
