/* Kernels with a thread for each group of a flat array, or of each row of a matrix. Those with no
 * struct here take the contract's own. */
#ifndef WF_BACKEND_CUDA_KERNELS_ELEMENTWISE_H
#define WF_BACKEND_CUDA_KERNELS_ELEMENTWISE_H

#include "backend/cuda/kernels/kernel.h"

WF_CUDA_DECLARE wf_activate_kernel, wf_activate_backward_kernel, wf_bias_kernel, wf_rotary_kernel;

/* Each is launched for the type that it reads. */
WF_CUDA_DECLARE wf_copy_to_f32_kernel, wf_copy_to_bf16_kernel;

/* `b` may be NULL, for no second term. */
WF_CUDA_DECLARE wf_mix_kernel;

/* Copies what lies above the diagonal of a [size, size] matrix below it, a thread an element. */
typedef struct wf_mirror_parameters {
    float *matrix;
    int64_t size;
} wf_mirror_parameters;
WF_CUDA_DECLARE wf_mirror_kernel;

#endif
