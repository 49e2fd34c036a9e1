/* What Shampoo and SOAP share: Adam's moments, a factor for each side of the block, and a matrix
 * for each side that is worked out from its factor. */
#ifndef WF_OPTIM_FACTORS_H
#define WF_OPTIM_FACTORS_H

#include "optim/block_method.h"

/* Indices of a block's states. Add WF_LEFT or WF_RIGHT to the last two. */
enum {
    WF_FIRST_MOMENT,
    WF_SECOND_MOMENT,
    WF_FACTOR,
    WF_FROM_FACTOR = WF_FACTOR + WF_SIDES,
    WF_FACTORED_STATES = WF_FROM_FACTOR + WF_SIDES
};

/* Fields of a wf_block_method, given what it calls the matrix that comes from a factor. */
#define WF_FACTORED_FIELDS(from_factor)                                                            \
    .state_count = WF_FACTORED_STATES,                                                             \
    .states = {{"first_moment", WF_LIKE_BLOCK},     {"second_moment", WF_LIKE_BLOCK},              \
               {"left_factor", WF_LIKE_LEFT},       {"right_factor", WF_LIKE_RIGHT},               \
               {"left_" from_factor, WF_LIKE_LEFT}, {"right_" from_factor, WF_LIKE_RIGHT}},        \
    .scratch_elements = wf_factors_scratch

/* Room for two blocks, or for one side's matrix. */
int64_t wf_factors_scratch(int64_t rows, int64_t columns);

/* Moves the averages of G Gt and Gt G, by beta2. */
void wf_factors_accumulate(const wf_block_update *update);

/* Moves the moments by the gradient, and replaces it by Adam's direction. */
void wf_factors_adam(const wf_block_update *update);

/* out = L x Rt, or Lt x R when `inverse`, where L and R are the matrices from the factors. It uses
 * the first block of the scratch, and `out` may be `x`. */
void wf_factors_transform(const wf_block_update *update, float *out, const float *x, bool inverse);

/* Sizes one side's task, and gives it `matrix`, which is on the device. */
void wf_factors_pose(const wf_block_update *update, wf_lane *lane, int side,
                     wf_decomposition_kind kind, const float *matrix);

/* Sends a side's matrix back to the device. */
void wf_factors_upload(const wf_block_update *update, float *to, const wf_decomposition *side);

static inline int64_t wf_side_size(const wf_block_update *update, int side) {
    return side == WF_LEFT ? update->rows : update->columns;
}

#endif
