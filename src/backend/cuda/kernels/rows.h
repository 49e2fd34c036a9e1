/* Kernels that look rows up, normalise them, or sum them. Those with no struct here take the
 * contract's own. */
#ifndef WF_BACKEND_CUDA_KERNELS_ROWS_H
#define WF_BACKEND_CUDA_KERNELS_ROWS_H

#include "backend/cuda/kernels/kernel.h"

enum {
    WF_STRIP = WF_WARP * WF_GROUP /* the columns that a warp covers at once */
};

/* A thread for each group of each row. Scattering is out[ids[i]] = table[i]. */
WF_CUDA_DECLARE wf_gather_kernel, wf_scatter_kernel;

/* A warp for each row. The backward kernel gives only d_x. */
WF_CUDA_DECLARE wf_rms_norm_kernel, wf_rms_norm_backward_kernel, wf_center_kernel;

/* A warp for each id along x, and a strip along y. It always adds to d_table. */
typedef struct wf_embedding_gradient_parameters {
    wf_gather_backward_args args; /* without its padding_id */
    int64_t padding_id;           /* or INT64_MIN */
} wf_embedding_gradient_parameters;
WF_CUDA_DECLARE wf_embedding_gradient_kernel;

/* out[y] = the sum of values * factors * row_factors over the rows of part y, with a strip along x.
 * The two factors come together or not at all. */
typedef struct wf_column_sums_parameters {
    float *out;                   /* [parts, width] */
    const void *values, *factors; /* [rows, width] */
    const float *row_factors;     /* [rows] */
    int64_t rows, width, part_rows;
    bool accumulate;
} wf_column_sums_parameters;
WF_CUDA_DECLARE wf_column_sums_kernel;

#endif
