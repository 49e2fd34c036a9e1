/* Kernels with a block for each row of logits. */
#ifndef WF_BACKEND_CUDA_KERNELS_SOFTMAX_H
#define WF_BACKEND_CUDA_KERNELS_SOFTMAX_H

#include "backend/cuda/kernels/kernel.h"

/* It takes the contract's own struct. */
WF_CUDA_DECLARE wf_log_softmax_kernel;

/* Scores the targets from `first` on. With head.d_x, it then turns the logits into their gradient.
 */
typedef struct wf_score_parameters {
    wf_head_args head;
    void *logits; /* [rows, stride], of which each has head.vocab */
    int64_t first, stride;
} wf_score_parameters;
WF_CUDA_DECLARE wf_score_kernel;

#endif
