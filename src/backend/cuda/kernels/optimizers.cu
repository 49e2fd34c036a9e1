#include "backend/cuda/kernels/optimizers.h"

#include "backend/cuda/kernels/common.cuh"
#include "backend/formulas.h"

WF_KERNEL(WF_BLOCK) adamw(wf_adamw_parameters p) {
    const wf_adamw_args &a = p.args;
    int64_t at = own_group(), left = a.count - at;
    if (left <= 0 || wf_verdict_skips(a.verdict))
        return;
    wf_adamw_factors f = wf_adamw_follow(p.factors, &a);
    Group weights = load(a.weights + at, left), gradient = load(a.gradient + at, left);
    Group first = load(a.first_moment + at, left), second = load(a.second_moment + at, left);
    WF_EACH(i) {
        float g = gradient[i] * f.gradient_scale;
        first[i] = fmaf(g - first[i], f.one_minus_beta1, first[i]);
        second[i] = fmaf(g * f.one_minus_beta2, g, second[i] * f.beta2);
        float size = fmaf(sqrtf(second[i]), f.second_correction, f.epsilon);
        weights[i] = fmaf(first[i] / size, -f.step_size, weights[i] * f.decay);
    }
    store(a.weights + at, weights, left);
    store(a.first_moment + at, first, left);
    store(a.second_moment + at, second, left);
}
WF_CUDA_DEFINE(wf_adamw_kernel, adamw, wf_adamw_parameters, WF_BLOCK);

WF_KERNEL(WF_BLOCK) sgd(wf_sgd_args a) {
    int64_t at = own_group(), left = a.count - at;
    if (left <= 0 || wf_verdict_skips(a.verdict))
        return;
    float scale = wf_sgd_gradient_scale(&a), rate = static_cast<float>(a.learning_rate);
    auto decay = static_cast<float>(a.weight_decay);
    Group weights = load(a.weights + at, left), gradient = load(a.gradient + at, left);
    WF_EACH(i) weights[i] = fmaf(fmaf(weights[i], decay, gradient[i] * scale), -rate, weights[i]);
    store(a.weights + at, weights, left);
}
WF_CUDA_DEFINE(wf_sgd_kernel, sgd, wf_sgd_args, WF_BLOCK);
