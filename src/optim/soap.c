/* SOAP: Adam in the eigenbasis of Shampoo's factors (Vyas et al., 2024). A basis has its vectors in
 * rows. Both moments are kept in it, which saves one of the paper's three rotations on each step.
 */
#include "optim/factors.h"
#include "optim/optimizer.h"

#include <math.h>
#include <string.h>

/* Of a factor's norm, added to its diagonal. Where an fp32 factor is no more than rounding, that
 * rounding would choose the basis, and the update would depend on the mesh. */
#define SHIFT 1e-5

static bool is_first_basis(const wf_block_update *update) {
    return update->updates == update->settings->precondition_start;
}

/* The shift rises along the diagonal, so that a null space has eigenvectors of its own. */
static void pose_first(const wf_block_update *update, wf_lane *lane, int side, double shift) {
    wf_factors_pose(update, lane, side, WF_EIGENVECTORS, update->states[WF_FACTOR + side]);
    int64_t size = wf_side_size(update, side);
    for (int64_t i = 0; i < size; i++)
        lane->sides[side].matrix[i * size + i] += (float)(shift * (1 + (double)i / (double)size));
}

/* One step of the power method. An even shift leaves the basis of a null space as it is. */
static void pose_step(const wf_block_update *update, wf_lane *lane, int side, double shift) {
    wf_device *device = update->device;
    const float *factor = update->states[WF_FACTOR + side];
    const float *basis = update->states[WF_FROM_FACTOR + side];
    int64_t size = wf_side_size(update, side);
    float *product = update->scratch;
    device->kernels->scale(device, &(wf_scale_args){product, basis, size * size, (float)shift});
    device->kernels->matmul(device,
                            &(wf_matmul_args){product, basis, factor, product, size, size, size});
    wf_factors_pose(update, lane, side, WF_ORTHONORMALIZE, product);
}

static void pose(const wf_block_update *update, wf_lane *lane) {
    for (int side = 0; side < WF_SIDES; side++) {
        int64_t size = wf_side_size(update, side);
        double squares = update->device->kernels->sum_squares(
            update->device, update->states[WF_FACTOR + side], size * size);
        (is_first_basis(update) ? pose_first : pose_step)(update, lane, side,
                                                          SHIFT * sqrt(squares));
    }
}

/* The second moment so far says nothing of the first basis. The factors do: they give the sums of
 * its rows and of its columns there, from which it starts as Adafactor would estimate it. */
static void estimate_second_moment(const wf_block_update *update, wf_lane *lane) {
    wf_device *device = update->device;
    wf_decomposition *left = &lane->sides[WF_LEFT], *right = &lane->sides[WF_RIGHT];
    double total = 0;
    for (int64_t i = 0; i < left->size; i++)
        total += left->values[i] = fmaxf(left->values[i], 0);
    for (int64_t i = 0; i < right->size; i++)
        right->values[i] = total > 0 ? (float)(fmaxf(right->values[i], 0) / total) : 0;
    float *rows = update->scratch, *columns = rows + left->size;
    device->methods->upload(device, rows, left->values, left->size * (int64_t)sizeof(float));
    device->methods->upload(device, columns, right->values, right->size * (int64_t)sizeof(float));
    device->kernels->matmul(device, &(wf_matmul_args){update->states[WF_SECOND_MOMENT], rows,
                                                      columns, NULL, left->size, right->size, 1});
}

static void make_identity(wf_decomposition *side) {
    memset(side->matrix, 0, (size_t)(side->size * side->size) * sizeof(float));
    for (int64_t i = 0; i < side->size; i++)
        side->matrix[i * side->size + i] = 1;
}

static void adopt(const wf_block_update *update, wf_lane *lane) {
    float *first_moment = update->states[WF_FIRST_MOMENT];
    if (!is_first_basis(update)) {
        if (!lane->succeeded)
            return;
        wf_factors_transform(update, first_moment, first_moment, true);
    } else if (lane->succeeded) {
        estimate_second_moment(update, lane);
    } else { /* the basis that Adam has had so far */
        make_identity(&lane->sides[WF_LEFT]);
        make_identity(&lane->sides[WF_RIGHT]);
    }
    for (int side = 0; side < WF_SIDES; side++)
        wf_factors_upload(update, update->states[WF_FROM_FACTOR + side], &lane->sides[side]);
    wf_factors_transform(update, first_moment, first_moment, false);
}

static void direct(const wf_block_update *update) {
    bool has_basis = update->updates >= update->settings->precondition_start;
    if (has_basis)
        wf_factors_transform(update, update->gradient, update->gradient, false);
    wf_factors_adam(update);
    if (has_basis)
        wf_factors_transform(update, update->gradient, update->gradient, true);
}

static const wf_factor_steps steps = {wf_factors_accumulate, pose, adopt};
static const wf_block_method method = {WF_FACTORED_FIELDS("basis"), .factors = &steps,
                                       .direct = direct};

const wf_optimizer wf_soap = {WF_ADAMW_FIELDS, .matrices = &method};
