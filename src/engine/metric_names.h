/* The names of the metrics that the engine writes itself. */
#ifndef WF_ENGINE_METRIC_NAMES_H
#define WF_ENGINE_METRIC_NAMES_H

#include "model/model.h"

#include <weft/metrics.h>

typedef enum wf_router_metric {
    WF_BALANCE_LOSS,
    WF_Z_LOSS,
    WF_EXPERT_LOAD_MAX,
    WF_EXPERT_LOAD_MIN,
    WF_ROUTER_METRICS
} wf_router_metric;

extern const char *const wf_router_metric_names[WF_ROUTER_METRICS];

/* Refuses a set that uses one of them. The routers' are free if the model has no experts. */
weft_status wf_check_metric_names(const weft_metrics *metrics, const weft_model *model);

#endif
