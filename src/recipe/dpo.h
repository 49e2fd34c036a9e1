/* Direct preference optimization, as a loss on the public API. */
#ifndef WF_RECIPE_DPO_H
#define WF_RECIPE_DPO_H

#include <weft/loss.h>

/* A row's documents are pairs, the chosen answer first, and the batch has WF_REFERENCE_ARRAY. With
 * reward = beta * (score - reference), a pair's loss is -log sigmoid(chosen reward - rejected
 * reward), and its weight is 1. `beta` must outlive the loss. */
weft_loss wf_dpo_loss(const double *beta);

#endif
