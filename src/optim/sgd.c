#include "optim/optimizer.h"

#include "base/profile.h"

static double default_rate(int64_t width, wf_regime regime) {
    static const double rates[] = {[WF_REGIME_SCRATCH] = 0.1,
                                   [WF_REGIME_FINE_TUNE] = 1e-3,
                                   [WF_REGIME_ADAPTER] = 1e-2,
                                   [WF_REGIME_PREFERENCES] = 1e-4};
    (void)width;
    return rates[regime];
}

static void apply(const wf_update *update) {
    wf_sgd_args args = {.weights = update->weight->data,
                        .gradient = update->gradient->data,
                        .count = wf_layout_local_elements(&update->weight->layout),
                        .gradient_scale = update->gradient_scale,
                        .learning_rate = update->learning_rate,
                        .weight_decay = update->weight_decay,
                        .verdict = update->verdict};
    wf_device *device = update->weight->device;
    device->kernels->sgd(device, &args);
    wf_span_count(0, 3 * sizeof(float) * (double)args.count); /* it reads two, and writes one */
}

const wf_optimizer wf_sgd = {.default_rate = default_rate, .apply = apply};
