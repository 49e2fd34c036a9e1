/* Choosing a token from a distribution. */
#ifndef WF_SERVE_SAMPLER_H
#define WF_SERVE_SAMPLER_H

#include "base/error.h"

typedef struct wf_candidate {
    float probability;
    int32_t id;
} wf_candidate;

typedef struct wf_sampler {
    int64_t vocab_size; /* ids at or beyond this are never chosen */
    bool is_greedy;
    double top_p;
    wf_candidate *candidates; /* [vocab_size], working memory */
} wf_sampler;

/* `uniform` is in [0, 1). Fails if the distribution is not finite. */
weft_status wf_sample(int32_t *out, const wf_sampler *sampler, const float *logprobs,
                      double uniform);

#endif
