#include "optim/optimizer.h"

#include "base/profile.h"

#include <math.h>

/* From scratch the best rate falls about as 1 / width: 2e-3 at 256. */
double wf_adamw_default_rate(int64_t width, wf_regime regime) {
    const double rates[] = {[WF_REGIME_SCRATCH] = fmin(0.512 / (double)width, 4e-3),
                            [WF_REGIME_FINE_TUNE] = 2e-5,
                            [WF_REGIME_ADAPTER] = 2e-4,
                            [WF_REGIME_PREFERENCES] = 1e-6};
    return rates[regime];
}

void wf_adamw_apply(const wf_update *update) {
    wf_adamw_args args = {.weights = update->weight->data,
                          .first_moment = update->slots[0]->data,
                          .second_moment = update->slots[1]->data,
                          .gradient = update->gradient->data,
                          .count = wf_layout_local_elements(&update->weight->layout),
                          .updates = update->updates,
                          .gradient_scale = update->gradient_scale,
                          .learning_rate = update->learning_rate,
                          .beta1 = update->settings->beta1,
                          .beta2 = update->settings->beta2,
                          .epsilon = update->settings->eps,
                          .weight_decay = update->weight_decay,
                          .verdict = update->verdict};
    wf_device *device = update->weight->device;
    device->kernels->adamw(device, &args);
    wf_span_count(0, 7 * sizeof(float) * (double)args.count); /* it reads four, and writes three */
}

const wf_optimizer wf_adamw = {WF_ADAMW_FIELDS};
