/* Group-relative policy optimization, as a loss on the public API. docs/grpo.md has the formula. */
#ifndef WF_RECIPE_GRPO_LOSS_H
#define WF_RECIPE_GRPO_LOSS_H

#include "recipe/grpo/packing.h"

/* For batches of wf_packed_slice. Their `old` is read only under several iterations, and their
 * `reference` only under a beta. `settings` must outlive the loss. */
weft_loss wf_grpo_loss(const wf_grpo_settings *settings);

/* Adds to "logprob_gap" the batch's targets that were sampled by the weights that gave `logprobs`,
 * if it has any. */
weft_status wf_measure_gap(weft_metrics *out, const weft_batch *batch, const float *logprobs);

#endif
