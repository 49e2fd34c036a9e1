#include "backend/cuda/kernels/elementwise.h"

#include "backend/cuda/kernels/common.cuh"

/* Both activations are x * sigmoid(u(x)). */
struct Activated {
    float value, slope;
};

WF_DEVICE Activated activation_of(float x, wf_activation activation) {
    constexpr float linear = 1.59576912160573071F, cubic = linear * 0.044715F;
    bool is_gelu = activation == WF_ACTIVATION_GELU_TANH;
    float u = is_gelu ? x * (linear + cubic * x * x) : x;
    float d_u = is_gelu ? linear + 3 * cubic * x * x : 1;
    float small = fast_exp(-fabsf(u)), larger = __fdividef(1, 1 + small);
    float sigmoid = u < 0 ? small * larger : larger;
    return {x * sigmoid, sigmoid + x * d_u * (small * larger * larger)};
}

template <class T> WF_KERNEL(WF_BLOCK) activate(wf_activate_args a) {
    int64_t at = own_group(), left = a.count - at;
    if (left <= 0)
        return;
    Group out = load(typed<T>(a.gate, at), left);
    Group up = a.up ? load(typed<T>(a.up, at), left) : Group{};
    WF_EACH(i) out[i] = activation_of(out[i], a.activation).value * (a.up ? up[i] : 1);
    store(typed<T>(a.out, at), out, left);
}
WF_CUDA_DEFINE_TYPED(wf_activate_kernel, activate, wf_activate_args, WF_BLOCK);

template <class T> WF_KERNEL(WF_BLOCK) activate_backward(wf_activate_backward_args a) {
    int64_t at = own_group(), left = a.count - at;
    if (left <= 0)
        return;
    Group d_out = load(typed<T>(a.d_out, at), left), gate = load(typed<T>(a.gate, at), left);
    Group up = a.up ? load(typed<T>(a.up, at), left) : Group{}, d_gate, d_up;
    WF_EACH(i) {
        Activated activated = activation_of(gate[i], a.activation);
        d_gate[i] = d_out[i] * (a.up ? up[i] : 1) * activated.slope;
        d_up[i] = d_out[i] * activated.value;
    }
    store(typed<T>(a.d_gate, at), d_gate, left);
    if (a.up)
        store(typed<T>(a.d_up, at), d_up, left);
}
WF_CUDA_DEFINE_TYPED(wf_activate_backward_kernel, activate_backward, wf_activate_backward_args,
                     WF_BLOCK);

template <class T> WF_KERNEL(WF_BLOCK) mix(wf_mix_args a) {
    int64_t at = own_group(), left = a.count - at;
    if (left <= 0)
        return;
    Group out = load(typed<T>(a.a, at), left);
    WF_EACH(i) out[i] *= a.a_factor;
    if (a.b) {
        Group b = load(typed<T>(a.b, at), left);
        WF_EACH(i) out[i] = fmaf(b[i], a.b_factor, out[i]);
    }
    store(typed<T>(a.out, at), out, left);
}
WF_CUDA_DEFINE_TYPED(wf_mix_kernel, mix, wf_mix_args, WF_BLOCK);

/* Without `accumulate`, fp32 to fp32 keeps every bit, so it also moves integers. */
template <class To, class From> WF_DEVICE void copy(const wf_copy_args &a) {
    auto [row, column] = own_place(a.width);
    if (row >= a.rows)
        return;
    Group group = load(typed<From>(a.from, row * a.from_stride + column), a.width - column);
    deposit(typed<To>(a.to, row * a.to_stride + column), group, a.width - column, a.accumulate);
}

template <class From> WF_KERNEL(WF_BLOCK) copy_to_f32(wf_copy_args a) {
    copy<float, From>(a);
}
WF_CUDA_DEFINE_TYPED(wf_copy_to_f32_kernel, copy_to_f32, wf_copy_args, WF_BLOCK);

template <class From> WF_KERNEL(WF_BLOCK) copy_to_bf16(wf_copy_args a) {
    copy<bf16, From>(a);
}
WF_CUDA_DEFINE_TYPED(wf_copy_to_bf16_kernel, copy_to_bf16, wf_copy_args, WF_BLOCK);

template <class T> WF_KERNEL(WF_BLOCK) add_bias(wf_bias_args a) {
    auto [row, column] = own_place(a.width);
    if (row >= a.tokens)
        return;
    int64_t at = row * a.width + column, left = a.width - column;
    Group out = load(typed<T>(a.x, at), left), bias = load(typed<T>(a.bias, column), left);
    WF_EACH(i) out[i] += bias[i];
    store(typed<T>(a.out, at), out, left);
}
WF_CUDA_DEFINE_TYPED(wf_bias_kernel, add_bias, wf_bias_args, WF_BLOCK);

/* A row is a head, and a thread takes a group of its pairs. The unturned features are left. */
template <class T> WF_KERNEL(WF_BLOCK) rotary(wf_rotary_args a) {
    int64_t half = (a.head_size - a.unturned) / 2;
    auto [head, pair] = own_place(half);
    if (head >= a.tokens * a.heads)
        return;
    int64_t at = head * a.head_size + pair, left = half - pair;
    const float *angles = a.table + a.positions[head / a.heads] * 2 * half + pair;
    Group cosine = load(angles, left), sine = load(angles + half, left), first, second;
    Group x = load(typed<T>(a.x, at), left), y = load(typed<T>(a.x, at + half), left);
    WF_EACH(i) {
        float turn = a.inverse ? -sine[i] : sine[i];
        first[i] = x[i] * cosine[i] - y[i] * turn;
        second[i] = y[i] * cosine[i] + x[i] * turn;
    }
    store(typed<T>(a.out, at), first, left);
    store(typed<T>(a.out, at + half), second, left);
}
WF_CUDA_DEFINE_TYPED(wf_rotary_kernel, rotary, wf_rotary_args, WF_BLOCK);

WF_KERNEL(WF_BLOCK) mirror(wf_mirror_parameters p) {
    int64_t row = own_item() / p.size, column = own_item() % p.size;
    if (row < p.size && column < row)
        p.matrix[row * p.size + column] = p.matrix[column * p.size + row];
}
WF_CUDA_DEFINE(wf_mirror_kernel, mirror, wf_mirror_parameters, WF_BLOCK);
