#include "optim/factors.h"

#include "base/memory.h"

#include <math.h>

int64_t wf_factors_scratch(int64_t rows, int64_t columns) {
    int64_t longer = wf_max(rows, columns);
    return wf_max(2 * rows * columns, longer * longer);
}

void wf_factors_accumulate(const wf_block_update *update) {
    wf_device *device = update->device;
    const wf_kernels *kernels = device->kernels;
    double beta2 = update->settings->beta2;
    int64_t count = update->rows * update->columns;
    kernels->scale(
        device, &(wf_scale_args){update->scratch, update->gradient, count, (float)sqrt(1 - beta2)});
    for (int side = 0; side < WF_SIDES; side++) {
        float *factor = update->states[WF_FACTOR + side];
        int64_t size = wf_side_size(update, side);
        kernels->scale(device, &(wf_scale_args){factor, factor, size * size, (float)beta2});
        kernels->gram(device, &(wf_gram_args){.out = factor,
                                              .x = update->scratch,
                                              .addend = factor,
                                              .size = size,
                                              .depth = count / size,
                                              .transpose = side == WF_RIGHT});
    }
}

void wf_factors_adam(const wf_block_update *update) {
    wf_adam_direction_args args = {.gradient = update->gradient,
                                   .first_moment = update->states[WF_FIRST_MOMENT],
                                   .second_moment = update->states[WF_SECOND_MOMENT],
                                   .count = update->rows * update->columns,
                                   .updates = update->updates,
                                   .beta1 = update->settings->beta1,
                                   .beta2 = update->settings->beta2,
                                   .epsilon = update->settings->eps};
    update->device->kernels->adam_direction(update->device, &args);
}

void wf_factors_transform(const wf_block_update *update, float *out, const float *x, bool inverse) {
    wf_device *device = update->device;
    int64_t rows = update->rows, columns = update->columns;
    device->kernels->matmul(device, &(wf_matmul_args){.out = update->scratch,
                                                      .a = update->states[WF_FROM_FACTOR + WF_LEFT],
                                                      .b = x,
                                                      .m = rows,
                                                      .n = columns,
                                                      .k = rows,
                                                      .transpose_a = inverse});
    device->kernels->matmul(device,
                            &(wf_matmul_args){.out = out,
                                              .a = update->scratch,
                                              .b = update->states[WF_FROM_FACTOR + WF_RIGHT],
                                              .m = rows,
                                              .n = columns,
                                              .k = columns,
                                              .transpose_b = !inverse});
}

static int64_t matrix_bytes(const wf_decomposition *side) {
    return side->size * side->size * (int64_t)sizeof(float);
}

void wf_factors_pose(const wf_block_update *update, wf_lane *lane, int side,
                     wf_decomposition_kind kind, const float *matrix) {
    wf_decomposition *task = &lane->sides[side];
    task->kind = kind;
    task->size = wf_side_size(update, side);
    update->device->methods->download(update->device, task->matrix, matrix, matrix_bytes(task));
}

void wf_factors_upload(const wf_block_update *update, float *to, const wf_decomposition *side) {
    update->device->methods->upload(update->device, to, side->matrix, matrix_bytes(side));
}
