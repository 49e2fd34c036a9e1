/* One launch for all the experts' matmuls, whose sizes only the device knows. */
#ifndef WF_BACKEND_CUDA_KERNELS_GROUPED_MATMUL_H
#define WF_BACKEND_CUDA_KERNELS_GROUPED_MATMUL_H

#include "backend/cuda/kernels/kernel.h"

enum {
    WF_GROUPED_TILE = 128 /* a block's rows and columns */
};

typedef struct wf_grouped_parameters {
    wf_matmul_args all;
    const int32_t *counts;
    int32_t *starts; /* [groups + 1] */
    int groups;
    bool is_a_aligned, is_b_aligned; /* every row is a multiple of 16 bytes */
} wf_grouped_parameters;

/* Fills `starts`, with a warp for each. */
WF_CUDA_DECLARE wf_group_starts_kernel;

/* Tiles of rows are along x, and of columns along y. With `a` transposed, groups are along z. */
WF_CUDA_DECLARE wf_grouped_plain_kernel, wf_grouped_transposed_a_kernel,
    wf_grouped_transposed_b_kernel;

#endif
