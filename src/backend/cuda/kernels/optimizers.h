/* The optimizers' elementwise parts, with a thread for each group. */
#ifndef WF_BACKEND_CUDA_KERNELS_OPTIMIZERS_H
#define WF_BACKEND_CUDA_KERNELS_OPTIMIZERS_H

#include "backend/adamw_factors.h"
#include "backend/cuda/kernels/kernel.h"

typedef struct wf_adamw_parameters {
    wf_adamw_args args;
    wf_adamw_factors factors;
} wf_adamw_parameters;
WF_CUDA_DECLARE wf_adamw_kernel;

/* It takes the contract's own struct. */
WF_CUDA_DECLARE wf_sgd_kernel;

#endif
