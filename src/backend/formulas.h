/* Kernels of so little work that one text serves every back end. It is both C and CUDA C++. */
#ifndef WF_BACKEND_FORMULAS_H
#define WF_BACKEND_FORMULAS_H

#include "backend/adamw_factors.h"

#include <math.h>

#ifdef __CUDACC__
#define WF_FORMULA static __device__ __forceinline__
#else
#define WF_FORMULA static inline
#endif

/* ---- Judging a step ---- */

/* The median is the upper one. Counting what lies below says on which side it is, with no sort. */
WF_FORMULA bool wf_is_spike(const wf_judge_args *a, int measure) {
    int64_t zeros = 0, far_below = 0;
    for (int64_t i = 0; i < a->window; i++) {
        double earlier = a->recent[i * WF_MEASURES + measure];
        zeros += earlier == 0;
        far_below += a->verdict->measures[measure] > a->spike_factor * earlier;
    }
    return zeros <= a->window / 2 && far_below > a->window / 2;
}

WF_FORMULA wf_skip wf_measure_step(const wf_judge_args *a) {
    wf_verdict *v = a->verdict;
    v->loss = *a->loss;
    v->measures[WF_MEASURE_LOSS] = v->measures[WF_MEASURE_NORM] = 0;
    if (a->weight == 0)
        return WF_SKIP_NO_WEIGHT;
    v->measures[WF_MEASURE_LOSS] = fabs(v->loss / a->weight);
    v->measures[WF_MEASURE_NORM] = sqrt(*a->squares) / a->weight;
    /* The optimizer works in fp32, and squares each element. */
    if (!(v->measures[WF_MEASURE_LOSS] < HUGE_VAL && v->measures[WF_MEASURE_NORM] < 1e18))
        return WF_SKIP_NOT_FINITE;
    bool is_spike = a->spike_factor > 0 && v->measured >= a->window &&
                    (wf_is_spike(a, WF_MEASURE_LOSS) || wf_is_spike(a, WF_MEASURE_NORM));
    double *oldest = a->recent + v->measured++ % a->window * WF_MEASURES;
    for (int m = 0; m < WF_MEASURES; m++)
        oldest[m] = v->measures[m];
    return is_spike ? WF_SKIP_SPIKE : WF_NOT_SKIPPED;
}

WF_FORMULA void wf_judge(const wf_judge_args *a) {
    wf_verdict *v = a->verdict;
    v->skip = wf_measure_step(a);
    if (v->skip != WF_NOT_SKIPPED)
        return;
    double clip = a->clip > 0 ? fmin(a->clip / (v->measures[WF_MEASURE_NORM] + 1e-6), 1.0) : 1;
    v->gradient_scale = clip / a->weight;
    v->updates++;
    v->first_correction = 1 - pow(a->beta1, (double)v->updates);
    v->second_correction = 1 / sqrt(1 - pow(a->beta2, (double)v->updates));
}

/* ---- Following a verdict, which may be NULL ---- */

WF_FORMULA bool wf_verdict_skips(const wf_verdict *verdict) {
    return verdict && verdict->skip != WF_NOT_SKIPPED;
}

WF_FORMULA wf_adamw_factors wf_adamw_follow(wf_adamw_factors factors, const wf_adamw_args *a) {
    if (!a->verdict)
        return factors;
    factors.gradient_scale = (float)a->verdict->gradient_scale;
    factors.step_size = (float)(a->learning_rate / a->verdict->first_correction);
    factors.second_correction = (float)a->verdict->second_correction;
    return factors;
}

WF_FORMULA float wf_sgd_gradient_scale(const wf_sgd_args *a) {
    return (float)(a->verdict ? a->verdict->gradient_scale : a->gradient_scale);
}

/* ---- A vocabulary in parts ---- */

typedef struct wf_whole_scores {
    double logprob, logsumexp, entropy;
} wf_whole_scores;

/* Part r, with log-sum-exp L_r and entropy H_r, holds the share w_r = exp(L_r - L) of the
 * probability. So a target's log-probability is its owner's plus log w_r, and the entropy is the
 * sum of w_r (H_r - log w_r). `first` points to one output's place in the first part. */
WF_FORMULA wf_whole_scores wf_join_parts(const float *first, int64_t count, int64_t part_count) {
    int64_t stride = WF_PART_ROWS * count;
    double highest = -HUGE_VAL, sum = 0;
    for (int64_t r = 0; r < part_count; r++)
        highest = fmax(highest, (double)first[r * stride + WF_PART_LOGSUMEXP * count]);
    for (int64_t r = 0; r < part_count; r++)
        sum += exp(first[r * stride + WF_PART_LOGSUMEXP * count] - highest);
    wf_whole_scores whole = {0, highest + log(sum), 0};
    for (int64_t r = 0; r < part_count; r++) {
        const float *part = first + r * stride;
        double logshare = part[WF_PART_LOGSUMEXP * count] - whole.logsumexp;
        if (part[WF_PART_HAS_TARGET * count] != 0)
            whole.logprob = part[WF_PART_LOGPROBS * count] + logshare;
        whole.entropy += exp(logshare) * (part[WF_PART_ENTROPY * count] - logshare);
    }
    return whole;
}

WF_FORMULA void wf_join_score(const wf_join_scores_args *a, int64_t i) {
    wf_whole_scores whole = wf_join_parts(a->parts + i, a->count, a->part_count);
    a->logprobs[i] = (float)whole.logprob;
    a->logsumexp[i] = (float)whole.logsumexp;
    if (a->entropy)
        a->entropy[i] = (float)whole.entropy;
}

WF_FORMULA void wf_join_score_backward(const wf_join_scores_backward_args *a, int64_t i) {
    wf_whole_scores whole = wf_join_parts(a->parts + i, a->count, a->part_count);
    const float *own = a->parts + a->own_part * WF_PART_ROWS * a->count + i;
    double logshare = own[WF_PART_LOGSUMEXP * a->count] - whole.logsumexp;
    double share = exp((double)(float)logshare);
    double d_own = own[WF_PART_HAS_TARGET * a->count] != 0 ? a->d_logprobs[i] : 0;
    double d_whole = (double)a->d_logsumexp[i] - a->d_logprobs[i];
    if (a->d_entropy) {
        float slope = (float)(own[WF_PART_ENTROPY * a->count] - logshare - whole.entropy);
        d_whole += (double)a->d_entropy[i] * slope;
        a->d_entropy[i] = (float)(share * a->d_entropy[i]);
    }
    a->d_logprobs[i] = (float)d_own;
    a->d_logsumexp[i] = (float)(d_own + share * d_whole);
}

#endif
