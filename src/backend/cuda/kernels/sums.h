/* What a step's passes come to: whole scores, sums, and the verdict. */
#ifndef WF_BACKEND_CUDA_KERNELS_SUMS_H
#define WF_BACKEND_CUDA_KERNELS_SUMS_H

#include "backend/cuda/kernels/kernel.h"

/* These take the contract's own structs: with a thread for each output, one block and one thread.
 */
WF_CUDA_DECLARE wf_join_scores_kernel, wf_join_scores_backward_kernel;
WF_CUDA_DECLARE wf_sum_terms_kernel;
WF_CUDA_DECLARE wf_judge_kernel;

/* Each block sums its share into its element of `terms`. */
typedef struct wf_sum_parameters {
    double *terms;
    const float *a, *b;
    int64_t count, term_count;
} wf_sum_parameters;
WF_CUDA_DECLARE wf_sum_shares_kernel;

#endif
