/* Everything that changes from one run of a program to the next. Arrays are device memory. */
#ifndef WF_GRAPH_PASS_H
#define WF_GRAPH_PASS_H

#include "spmd/tensor.h"

/* Documents end to end, with no padding. */
typedef struct wf_pass {
    const wf_tensor *weights;   /* by parameter index */
    const wf_tensor *gradients; /* likewise, for the backward stage */
    bool accumulate;            /* whether they already hold a sum */
    /* Whether they are each rank's own term, not yet summed over WF_REPLICA_AXES: before the pass,
     * and after it. */
    bool finds_terms, leaves_terms;

    int64_t tokens;
    const int32_t *ids, *positions; /* [tokens] */

    /* The documents are those of all the ranks along the sequence axis, which each have a range of
     * their tokens. */
    int64_t sequence_tokens, documents;
    const int32_t *starts; /* [documents + 1] */
    int64_t longest;
    int64_t attended_pairs; /* (query, key) pairs in all the documents */

    int64_t outputs;
    const int32_t *output_rows; /* [outputs]: the tokens that reach the head */
    float temperature;

    /* Scoring and training. Each is [outputs]; those about entropy and d_logsumexp may be NULL. */
    const int32_t *targets; /* within this rank's part of the vocabulary */
    float *logprobs, *logsumexp, *entropy;
    const float *d_logprobs, *d_logsumexp, *d_entropy;

    /* Scoring and training with experts. */
    int64_t batch_rows;
    const int32_t *token_rows;   /* [tokens]: which of those each is in */
    float *router_reports;       /* one for each router; see wf_router_report_size */
    const float *router_weights; /* [tokens]: what each one's losses count for, going backward */
    float balance_factor, z_factor;

    /* Generation. */
    const wf_kv_pages *caches; /* by layer */
    const float *temperatures; /* [outputs], on the host, in place of `temperature` */
    float *distributions;      /* [outputs, vocabulary]: log-probabilities */
} wf_pass;

/* A router reports how many of the tokens chose each expert, as int32, and then each token's
 * balance loss and z-loss. */
static inline int64_t wf_router_report_size(int64_t experts, int64_t tokens) {
    return experts + 2 * tokens;
}

#endif
