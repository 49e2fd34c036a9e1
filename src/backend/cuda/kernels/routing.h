/* Kernels that choose each token's experts, and move its features to them and back. All take the
 * contract's own structs. */
#ifndef WF_BACKEND_CUDA_KERNELS_ROUTING_H
#define WF_BACKEND_CUDA_KERNELS_ROUTING_H

#include "backend/cuda/kernels/kernel.h"

/* A warp for each token. */
WF_CUDA_DECLARE wf_route_kernel, wf_route_backward_kernel, wf_router_loss_kernel;

/* A warp for each tally, and for each choice. */
WF_CUDA_DECLARE wf_tally_kernel, wf_dispatch_kernel;

/* A block for each expert. */
WF_CUDA_DECLARE wf_sort_kernel;

/* A thread for each group of each token. */
WF_CUDA_DECLARE wf_combine_kernel;

/* Runs are along x, and any number of blocks along y share each. */
WF_CUDA_DECLARE wf_regroup_kernel;

#endif
