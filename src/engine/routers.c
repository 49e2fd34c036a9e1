#include "engine/routers.h"

#include "base/memory.h"
#include "engine/metric_names.h"

#include <math.h>
#include <string.h>

enum {
    LOSSES = WF_Z_LOSS + 1 /* the first of the routers' metrics */
};

static int64_t all_experts(const weft_model *model) {
    return model->config.experts.layers * model->config.experts.count;
}

/* Once the set has the names, this allocates nothing. */
static weft_status record(wf_totals *totals, const double losses[LOSSES], double weight,
                          const weft_model *model) {
    double total = 0, most = 0, least = INFINITY;
    for (size_t i = 0; i < totals->expert_count; i++) {
        total += totals->expert_tokens[i];
        most = fmax(most, totals->expert_tokens[i]);
        least = fmin(least, totals->expert_tokens[i]);
    }
    const char *const *names = wf_router_metric_names;
    double even = total > 0 ? total / (double)all_experts(model) : 1;
    for (int i = 0; i < LOSSES; i++)
        WF_TRY(weft_metrics_add_sum(totals->extras, names[i], losses[i], weight));
    WF_TRY(wf_metrics_set(totals->extras, names[WF_EXPERT_LOAD_MAX], most / even, WEFT_REDUCE_MAX));
    return wf_metrics_set(totals->extras, names[WF_EXPERT_LOAD_MIN], least / even, WEFT_REDUCE_MIN);
}

weft_status wf_routers_prepare(wf_routers *r, wf_totals *totals, const weft_model *model,
                               const wf_share *share) {
    int64_t experts = all_experts(model), tokens = share->list.end_own - share->list.first_own;
    if (experts == 0 || share->outputs == 0)
        return WEFT_OK;
    WF_TRY(WF_RESERVE(r->token_weights, r->weight_capacity, tokens));
    WF_TRY(WF_RESERVE(r->losses, r->loss_capacity, LOSSES * tokens));
    WF_TRY(WF_RESERVE(r->counts, r->count_capacity, model->config.experts.count));
    WF_TRY(WF_RESERVE(r->sums, r->sum_capacity, LOSSES + experts));
    if (!totals->expert_tokens) {
        WF_TRY(WF_NEW(totals->expert_tokens, experts));
        totals->expert_count = (size_t)experts;
    }
    return record(totals, (double[LOSSES]){0}, 0, model);
}

void wf_routers_release(wf_routers *routers) {
    wf_free(routers->token_weights);
    wf_free(routers->losses);
    wf_free(routers->counts);
    wf_free(routers->sums);
    *routers = (wf_routers){0};
}

static bool has_reports(const wf_scoring *s) {
    return all_experts(s->executor->model) > 0 && s->share->outputs > 0;
}

void wf_routers_weigh(wf_routers *r, wf_scoring *s, const double *row_weights) {
    if (!has_reports(s))
        return;
    wf_executor *executor = s->executor;
    const wf_token_list *list = &s->share->list;
    double routers = (double)executor->model->config.experts.layers;
    for (int64_t i = 0; i < s->pass.tokens; i++) {
        const wf_dealt_row *row = &s->share->own_rows[list->token_rows[list->first_own + i]];
        r->token_weights[i] = (float)(row_weights[row->row] / (double)row->tokens / routers);
    }
    float *on_device =
        s->pass.router_reports +
        executor->model->config.experts.layers *
            wf_router_report_size(executor->model->config.experts.count, s->pass.tokens);
    executor->device->methods->upload(executor->device, on_device, r->token_weights,
                                      s->pass.tokens * (int64_t)sizeof(float));
    s->pass.router_weights = on_device;
    s->pass.balance_factor = (float)executor->moe.balance_coef;
    s->pass.z_factor = (float)executor->moe.z_coef;
}

static void read_report(wf_routers *r, const wf_scoring *s, int64_t router) {
    wf_device *device = s->executor->device;
    int64_t experts = s->executor->model->config.experts.count, tokens = s->pass.tokens;
    const float *report = s->pass.router_reports + router * wf_router_report_size(experts, tokens);
    device->methods->download(device, r->counts, report, experts * (int64_t)sizeof(int32_t));
    device->methods->download(device, r->losses, report + experts,
                              LOSSES * tokens * (int64_t)sizeof(float));
    for (int64_t e = 0; e < experts; e++)
        r->sums[LOSSES + router * experts + e] = r->counts[e];
    for (int64_t i = 0; i < LOSSES * tokens; i++)
        r->sums[i % LOSSES] += (double)r->token_weights[i / LOSSES] * r->losses[i];
}

weft_status wf_routers_collect(wf_totals *totals, wf_routers *r, const wf_scoring *s,
                               double weight) {
    if (!has_reports(s))
        return WEFT_OK;
    const weft_model *model = s->executor->model;
    memset(r->sums, 0, LOSSES * sizeof *r->sums);
    for (int64_t router = 0; router < model->config.experts.layers; router++)
        read_report(r, s, router);
    WF_TRY(wf_group_sum(s->executor->token_ranks, r->sums, (int)(LOSSES + all_experts(model))));
    for (size_t i = 0; i < totals->expert_count; i++)
        totals->expert_tokens[i] += r->sums[LOSSES + i];
    return record(totals, r->sums, weight, model);
}
