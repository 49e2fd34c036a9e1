#include "recipe/grpo/loss.h"

#include <math.h>

typedef struct tally {
    double loss, kl, surprise, clipped, capped;
} tally;

weft_status wf_measure_gap(weft_metrics *out, const weft_batch *batch, const float *logprobs) {
    double gap = -1;
    for (int64_t cell = 0; cell < batch->rows * batch->row_length; cell++) {
        if (batch->targets[cell] == WEFT_NO_TARGET || batch->arrays[WF_ARRAY_AGE][cell] != 0)
            continue;
        double difference = fabs((double)logprobs[cell] - batch->arrays[WF_ARRAY_SAMPLER][cell]);
        gap = fmax(gap, isnan(difference) ? INFINITY : difference);
    }
    return gap < 0 ? WEFT_OK : weft_metrics_add_scalar(out, "logprob_gap", gap, WEFT_REDUCE_MAX);
}

/* Over tokens drawn from p, its mean is KL(p || q) when it is given log(q / p). */
static double estimate_kl(double log_ratio) {
    return expm1(log_ratio) - log_ratio;
}

/* Returns the derivative of the token's loss by its log-probability. */
static double add_token(tally *sums, const wf_grpo_settings *settings, const float *const *arrays,
                        int64_t cell, double logprob, double old) {
    double advantage = arrays[WF_ARRAY_ADVANTAGE][cell], weight = 1;
    if (settings->importance_cap > 0) {
        weight = exp(old - arrays[WF_ARRAY_SAMPLER][cell]);
        sums->capped += weight > settings->importance_cap;
        weight = fmin(weight, settings->importance_cap);
    }
    double ratio = exp(logprob - old);
    double held = fmin(fmax(ratio, 1 - settings->clip_low), 1 + settings->clip_high);
    bool is_clipped = held * advantage < ratio * advantage;
    double loss = -weight * advantage * (is_clipped ? held : ratio), slope = is_clipped ? 0 : loss;
    sums->clipped += is_clipped;
    sums->surprise -= logprob;
    sums->loss += loss;
    if (settings->beta == 0) {
        /* No starting model is kept, so this is the divergence from the weights that sampled. */
        sums->kl += estimate_kl(logprob - arrays[WF_ARRAY_SAMPLER][cell]);
        return slope;
    }
    double shortfall = arrays[WF_ARRAY_REFERENCE][cell] - logprob;
    double kl = estimate_kl(shortfall);
    sums->kl += kl;
    sums->loss += settings->beta * kl;
    return slope - settings->beta * expm1(shortfall);
}

static weft_status compute(weft_loss_output *out, const weft_loss_input *input, void *user) {
    const wf_grpo_settings *settings = user;
    const weft_batch *batch = input->batch;
    const float *old = settings->iterations > 1 ? batch->arrays[WF_ARRAY_OLD] : input->logprobs;
    tally sums = {0};
    for (int64_t cell = 0; cell < batch->rows * batch->row_length; cell++) {
        if (batch->targets[cell] == WEFT_NO_TARGET)
            continue;
        out->d_logprobs[cell] = (float)add_token(&sums, settings, batch->arrays, cell,
                                                 input->logprobs[cell], old[cell]);
        out->weight++;
    }
    out->sum = sums.loss;
    if (out->weight == 0)
        return WEFT_OK;
    WF_TRY(weft_metrics_add_sum(out->metrics, "kl", sums.kl, out->weight));
    if (settings->workers)
        WF_TRY(weft_metrics_add_sum(out->metrics, "capped_share", sums.capped, out->weight));
    WF_TRY(weft_metrics_add_sum(out->metrics, "clipped_share", sums.clipped, out->weight));
    WF_TRY(weft_metrics_add_sum(out->metrics, "entropy", sums.surprise, out->weight));
    return wf_measure_gap(out->metrics, batch, old);
}

weft_loss wf_grpo_loss(const wf_grpo_settings *settings) {
    return (weft_loss){.struct_size = sizeof(weft_loss),
                       .kind = WEFT_LOSS_CALLBACK,
                       .temperature = settings->temperature,
                       .callback = compute,
                       .user = (void *)settings};
}
