#include "serve/sampler.h"

#include <math.h>
#include <stdlib.h>

static int likelier_first(const void *left, const void *right) {
    const wf_candidate *a = left, *b = right;
    if (a->probability != b->probability)
        return a->probability > b->probability ? -1 : 1;
    return (a->id > b->id) - (a->id < b->id);
}

/* Keeps the fewest likeliest candidates that hold top_p of `*total`, and returns their number. */
static int64_t keep_nucleus(const wf_sampler *sampler, double *total) {
    wf_candidate *candidates = sampler->candidates;
    /* Those below this cannot add up to the part that is cut, so they need no sorting. */
    double least = (1 - sampler->top_p) * *total / (double)sampler->vocab_size;
    int64_t count = 0, kept = 0;
    for (int64_t i = 0; i < sampler->vocab_size; i++)
        if (candidates[i].probability >= least)
            candidates[count++] = candidates[i];
    qsort(candidates, (size_t)count, sizeof *candidates, likelier_first);
    double wanted = sampler->top_p * *total;
    for (*total = 0; kept < count && *total < wanted; kept++)
        *total += candidates[kept].probability;
    return kept;
}

weft_status wf_sample(int32_t *out, const wf_sampler *sampler, const float *logprobs,
                      double uniform) {
    *out = 0;
    for (int32_t id = 1; id < sampler->vocab_size; id++)
        if (logprobs[id] > logprobs[*out])
            *out = id;
    float highest = logprobs[*out];
    if (!isfinite(highest))
        return wf_fail(WEFT_ERROR_DIVERGED,
                       "the model's logits are not finite: its weights have diverged");
    if (sampler->is_greedy)
        return WEFT_OK;

    double total = 0;
    for (int32_t id = 0; id < sampler->vocab_size; id++) {
        sampler->candidates[id] = (wf_candidate){expf(logprobs[id] - highest), id};
        total += sampler->candidates[id].probability;
    }
    int64_t count = sampler->top_p < 1 ? keep_nucleus(sampler, &total) : sampler->vocab_size;
    double remaining = uniform * total;
    for (int64_t i = 0; i < count; i++) {
        remaining -= sampler->candidates[i].probability;
        if (remaining < 0) {
            *out = sampler->candidates[i].id;
            break;
        }
    }
    return WEFT_OK;
}
