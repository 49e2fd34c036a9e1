/* Rollouts as packed rows: each is a document of its prompt and its completion, whose sampled ids
 * are the targets. */
#ifndef WF_RECIPE_GRPO_PACKING_H
#define WF_RECIPE_GRPO_PACKING_H

#include "recipe/grpo/rollouts.h"

/* The arrays of such a batch. */
typedef enum wf_token_array {
    WF_ARRAY_ADVANTAGE,
    WF_ARRAY_AGE,       /* updates between the sampling weights and those of `old` */
    WF_ARRAY_SAMPLER,   /* log-probabilities: as sampled, */
    WF_ARRAY_OLD,       /* by the trainer before its first step on the batch, */
    WF_ARRAY_REFERENCE, /* and by the starting model */
    WF_TOKEN_ARRAYS
} wf_token_array;

/* Zeroed, it holds nothing. */
typedef struct wf_packed {
    int64_t rows, row_length;
    int32_t *input_ids, *targets, *segment_ids; /* [rows, row_length] */
    float *arrays[WF_TOKEN_ARRAYS];             /* likewise; the last two start as zeros */
    const float *view[WF_TOKEN_ARRAYS];
} wf_packed;

/* Leaves out the rollouts whose reward is missing, and has at least one row. `weight_step` counts
 * the trainer's updates so far. Release `out` even after a failure. */
weft_status wf_packed_open(wf_packed *out, const wf_rollouts *rollouts,
                           const weft_settings *settings, int64_t weight_step);
void wf_packed_release(wf_packed *packed);

/* Up to `rows` rows from `first_row`, valid until the next call. Its arrays are in the order above.
 */
weft_batch wf_packed_slice(wf_packed *packed, int64_t first_row, int64_t rows);

/* Fills one of the arrays with the engine's log-probabilities. */
weft_status wf_packed_score(wf_packed *packed, wf_token_array array, weft_engine *engine,
                            int64_t first_row, int64_t rows, double temperature);

#endif
