#include "engine/ledger.h"

#include "base/profile.h"

#include <float.h>

enum {
    SUMS = 3
};

weft_status wf_ledger_open(wf_ledger *out, wf_device *device, wf_group *token_ranks,
                           wf_group *all_ranks, int64_t spike_window) {
    int64_t ranks = wf_group_size(all_ranks), doubles = SUMS + ranks + spike_window * WF_MEASURES;
    *out = (wf_ledger){device,
                       {token_ranks},
                       {all_ranks},
                       (int64_t)sizeof(wf_verdict) + doubles * (int64_t)sizeof(double)};
    void *memory;
    WF_TRY(device->methods->allocate(&memory, device, out->bytes));
    out->verdict = memory;
    out->step_loss = (double *)(out->verdict + 1);
    out->eval_loss = out->step_loss + 1;
    out->squares = out->step_loss + 2;
    out->terms = out->step_loss + SUMS;
    out->recent = out->terms + ranks;
    WF_TRY(wf_request_open(&out->of_loss.request, token_ranks, device));
    return wf_request_open(&out->of_squares.request, all_ranks, device);
}

void wf_ledger_close(wf_ledger *ledger) {
    wf_request_close(ledger->of_loss.request);
    wf_request_close(ledger->of_squares.request);
    if (ledger->verdict)
        ledger->device->methods->release(ledger->device, ledger->verdict, ledger->bytes);
    *ledger = (wf_ledger){0};
}

void wf_ledger_resume(const wf_ledger *ledger, int64_t updates, const wf_spike_window *spikes) {
    wf_device *device = ledger->device;
    wf_verdict verdict = {.updates = updates, .measured = spikes->count};
    device->methods->upload(device, ledger->verdict, &verdict, sizeof verdict);
    device->methods->upload(device, ledger->recent, spikes->recent,
                            spikes->count * (int64_t)sizeof *spikes->recent);
}

static double *own_term(const wf_ledger *ledger, const wf_summands *summands) {
    return ledger->terms + wf_group_rank(summands->ranks);
}

/* Every rank adds up the same terms in the same order, and so comes to the same verdict. */
static weft_status sum_over_ranks(double *total, const wf_ledger *ledger,
                                  const wf_summands *summands, bool accumulate) {
    const int64_t floats_in_a_double = 2;
    WF_TRY(wf_request_gather_results(summands->request, ledger->terms, floats_in_a_double));
    wf_sum_terms_args args = {
        .terms = ledger->terms, .count = wf_group_size(summands->ranks), .accumulate = accumulate};
    args.total = total;
    ledger->device->kernels->sum_terms(ledger->device, &args);
    return WEFT_OK;
}

static void send_loss(wf_totals *totals, wf_device *device, double *place) {
    if (!totals->loss_on_device)
        device->methods->upload(device, place, &totals->sums.loss, sizeof(double));
    totals->loss_on_device = place;
}

weft_status wf_ledger_add_loss(wf_totals *totals, const wf_ledger *ledger, double *place,
                               const float *derivatives, const float *logprobs, int64_t count) {
    wf_device *device = ledger->device;
    send_loss(totals, device, place);
    device->kernels->sum(
        device, &(wf_sum_args){own_term(ledger, &ledger->of_loss), derivatives, logprobs, count});
    return sum_over_ranks(place, ledger, &ledger->of_loss, true);
}

void wf_ledger_fetch_loss(wf_totals *totals, const wf_ledger *ledger) {
    if (totals->loss_on_device)
        ledger->device->methods->download(ledger->device, &totals->sums.loss,
                                          totals->loss_on_device, sizeof(double));
    totals->loss_on_device = NULL;
}

/* A shard that several ranks hold counts once. */
static weft_status sum_squares(const wf_ledger *ledger, const wf_tensor_set *gradients) {
    wf_device *device = ledger->device;
    double *term = own_term(ledger, &ledger->of_squares);
    device->kernels->sum_terms(device, &(wf_sum_terms_args){term, .count = 0});
    for (const wf_tensor *t = gradients->tensors; t < gradients->tensors + gradients->count; t++) {
        int64_t count = wf_layout_local_elements(&t->layout);
        if (count == 0 || !wf_layout_is_owner(&t->layout))
            continue;
        device->kernels->sum(device,
                             &(wf_sum_args){term, t->data, .count = count, .accumulate = true});
        wf_span_count(0, sizeof(float) * (double)count);
    }
    return sum_over_ranks(ledger->squares, ledger, &ledger->of_squares, false);
}

weft_status wf_ledger_judge(const wf_ledger *ledger, wf_totals *totals,
                            const wf_tensor_set *gradients, const weft_settings *settings) {
    /* The optimizer multiplies by one over the weight in fp32. */
    bool has_weight = totals->has_gradient && totals->sums.weight >= FLT_MIN;
    wf_span span = wf_span_begin("gradient_norm");
    if (has_weight)
        WF_TRY(sum_squares(ledger, gradients));
    wf_span_end(span);
    send_loss(totals, ledger->device, ledger->step_loss);
    wf_judge_args args = {.verdict = ledger->verdict,
                          .recent = ledger->recent,
                          .loss = ledger->step_loss,
                          .squares = ledger->squares,
                          .weight = has_weight ? totals->sums.weight : 0,
                          .window = settings->train.spike_window,
                          .spike_factor = settings->train.spike_factor,
                          .clip = settings->optimizer.grad_clip,
                          .beta1 = settings->optimizer.beta1,
                          .beta2 = settings->optimizer.beta2};
    ledger->device->kernels->judge(ledger->device, &args);
    return WEFT_OK;
}
