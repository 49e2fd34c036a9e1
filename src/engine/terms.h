/* Summing gradients once a step. Ranks that hold the same shard each keep their own term of its
 * gradient through a step's passes. The pass that fills train.batch_size sums the terms behind its
 * backward stage, and a step that ends without one does so at the update. */
#ifndef WF_ENGINE_TERMS_H
#define WF_ENGINE_TERMS_H

#include "engine/executor.h"
#include "engine/totals.h"

/* Tells a training pass over `rows` what the gradients hold, and whether to leave terms. */
void wf_terms_plan_pass(wf_pass *pass, const wf_executor *executor, const wf_totals *totals,
                        int64_t rows);

/* Collective. Leaves the gradients as sums. On failure they are as they were. */
weft_status wf_terms_sum(wf_totals *totals, wf_executor *executor);

/* Views of the gradients by parameter, for the caller to wf_free: as sums not yet taken, and as
 * tensors that have all the terms end to end along the first dimension. */
weft_status wf_terms_view_partial(wf_tensor **out, const wf_executor *executor);
weft_status wf_terms_view_stacked(wf_tensor **out, const wf_executor *executor);

/* The number of ranks that have a term of this gradient, and this rank's place among them. */
int wf_term_count(const wf_layout *gradient);
int wf_own_term(const wf_layout *gradient);

#endif
