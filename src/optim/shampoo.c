/* Shampoo with Adam's grafting, as in Shi et al., "A Distributed Data-Parallel PyTorch
 * Implementation of the Distributed Shampoo Optimizer" (2023). */
#include "optim/factors.h"
#include "optim/optimizer.h"

#include <float.h>
#include <math.h>

static void pose(const wf_block_update *update, wf_lane *lane) {
    for (int side = 0; side < WF_SIDES; side++)
        wf_factors_pose(update, lane, side, WF_EIGENVECTORS, update->states[WF_FACTOR + side]);
}

/* The inverse fourth root is Wt W, where W's rows are the eigenvectors over the eighth roots of
 * their values. */
static void take_root(const wf_block_update *update, float *root, const wf_decomposition *side) {
    double correction = 1 - pow(update->settings->beta2, (double)update->updates);
    /* Below this an eigenvalue of an fp32 factor is rounding, which must not steer the update. */
    double least = FLT_EPSILON * fmax(side->values[0], 0);
    for (int64_t row = 0; row < side->size; row++) {
        double value = fmax(side->values[row], least) / correction + update->settings->eps;
        float weight = (float)pow(value, -1.0 / 8);
        for (int64_t i = 0; i < side->size; i++)
            side->matrix[row * side->size + i] *= weight;
    }
    wf_factors_upload(update, update->scratch, side);
    update->device->kernels->gram(update->device, &(wf_gram_args){.out = root,
                                                                  .x = update->scratch,
                                                                  .size = side->size,
                                                                  .depth = side->size,
                                                                  .transpose = true});
}

static void adopt(const wf_block_update *update, wf_lane *lane) {
    for (int side = 0; lane->succeeded && side < WF_SIDES; side++)
        take_root(update, update->states[WF_FROM_FACTOR + side], &lane->sides[side]);
}

static void direct(const wf_block_update *update) {
    wf_factors_adam(update);
    if (update->updates < update->settings->precondition_start)
        return;
    wf_device *device = update->device;
    int64_t count = update->rows * update->columns;
    float *shaped = update->scratch + count;
    /* Grafting sets the length, so the moment's bias needs no correction. */
    wf_factors_transform(update, shaped, update->states[WF_FIRST_MOMENT], false);
    float graft = (float)sqrt(device->kernels->sum_squares(device, update->gradient, count) /
                              device->kernels->sum_squares(device, shaped, count));
    /* Adam's direction stands for a block that has no roots yet, or no gradient. */
    if (isnormal(graft))
        device->kernels->scale(device, &(wf_scale_args){update->gradient, shaped, count, graft});
}

static const wf_factor_steps steps = {wf_factors_accumulate, pose, adopt};
static const wf_block_method method = {WF_FACTORED_FIELDS("root"), .factors = &steps,
                                       .direct = direct};

const wf_optimizer wf_shampoo = {WF_ADAMW_FIELDS, .matrices = &method};
