/* Muon: Nesterov momentum whose singular values are all brought near 1, as torch.optim.Muon with
 * adjust_lr_fn="match_rms_adamw", but in fp32. */
#include "base/memory.h"
#include "optim/block_method.h"
#include "optim/optimizer.h"

#include <math.h>

enum {
    NEWTON_SCHULZ_STEPS = 5
};

/* Each step takes a singular value s to a s + b s^3 + c s^5. */
static const float coefficient_a = 3.4445F, coefficient_b = -4.7750F, coefficient_c = 2.0315F;
static const double least_norm = 1e-7;
static const double adamw_rms = 0.2; /* of a typical direction of AdamW's */

static int64_t scratch_elements(int64_t rows, int64_t columns) {
    int64_t shorter = wf_min(rows, columns);
    return rows * columns + 2 * shorter * shorter;
}

/* out = gain * (a x + (b A + c A A) x), where A is the product of x with itself on its shorter
 * side. The polynomial multiplies from that side. */
static void newton_schulz(const wf_block_update *update, float *out, const float *x, float gain) {
    wf_device *device = update->device;
    const wf_kernels *kernels = device->kernels;
    int64_t count = update->rows * update->columns, size = wf_min(update->rows, update->columns);
    bool is_tall = update->rows > update->columns;
    float *gram = update->scratch + count, *polynomial = gram + size * size;
    kernels->gram(device, &(wf_gram_args){gram, x, NULL, size, count / size, is_tall});
    kernels->gram(device, &(wf_gram_args){polynomial, gram, NULL, size, size});
    kernels->mix(device, &(wf_mix_args){polynomial, gram, polynomial, size * size,
                                        gain * coefficient_b, gain * coefficient_c});
    kernels->scale(device, &(wf_scale_args){out, x, count, gain * coefficient_a});
    kernels->matmul(device, &(wf_matmul_args){.out = out,
                                              .a = is_tall ? x : polynomial,
                                              .b = is_tall ? polynomial : x,
                                              .addend = out,
                                              .m = update->rows,
                                              .n = update->columns,
                                              .k = size});
}

static void direct(const wf_block_update *update) {
    wf_device *device = update->device;
    const wf_kernels *kernels = device->kernels;
    int64_t count = update->rows * update->columns;
    float *momentum = update->states[0], *gradient = update->gradient;
    float keep = (float)update->settings->beta1, take = (float)(1 - update->settings->beta1);
    /* The steps go to and fro, and their odd number ends in the gradient's place. */
    float *x = update->scratch, *next = gradient;
    kernels->mix(device, &(wf_mix_args){momentum, momentum, gradient, count, keep, take});
    kernels->mix(device, &(wf_mix_args){x, momentum, gradient, count, keep, take});
    double norm = fmax(sqrt(kernels->sum_squares(device, x, count)), least_norm);
    kernels->scale(device, &(wf_scale_args){x, x, count, (float)(1 / norm)});
    /* An orthogonal matrix has an RMS of one over the root of its longer side. */
    float gain = (float)(adamw_rms * sqrt((double)wf_max(update->rows, update->columns)));
    for (int step = 1; step <= NEWTON_SCHULZ_STEPS; step++) {
        newton_schulz(update, next, x, step == NEWTON_SCHULZ_STEPS ? gain : 1);
        WF_SWAP(x, next);
    }
}

static const wf_block_method method = {.state_count = 1,
                                       .states = {{"momentum", WF_LIKE_BLOCK}},
                                       .scratch_elements = scratch_elements,
                                       .direct = direct};

const wf_optimizer wf_muon = {WF_ADAMW_FIELDS, .matrices = &method};
