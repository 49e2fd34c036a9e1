/* A warp has one block. No product is fused into a sum, since the bits must be the CPU's. */
#include "backend/cuda/kernels/quantize.h"

#include "backend/cuda/kernels/common.cuh"

static_assert(int{WF_QUANTIZED_BLOCK} == WF_WARP * int{WF_GROUP});

WF_DEVICE int64_t blocks_of(int64_t count) {
    return (count + WF_QUANTIZED_BLOCK - 1) / WF_QUANTIZED_BLOCK;
}

WF_KERNEL(WF_BLOCK) quantize(wf_quantize_args a) {
    int64_t at = own_group(), left = a.count - at;
    if (own_row() >= blocks_of(a.count))
        return;
    Group x = load(a.x + at, left);
    /* As integers, magnitudes keep their order, and a NaN is above all. */
    uint32_t largest = 0, words[2] = {};
    WF_EACH(i) largest = Largest{}(largest, __float_as_uint(x[i]) & 0x7fffffffU);
    float scale = __uint_as_float(warp_reduce(largest, Largest{})) / 127;
    bool has_codes = scale >= 0x1p-126F && scale < INFINITY;
    WF_EACH(i) {
        int code = has_codes ? static_cast<int>(rintf(x[i] / scale)) : 0;
        words[i / 4] |= (static_cast<uint32_t>(code) & 0xff) << i % 4 * 8;
        x[i] -= __fmul_rn(static_cast<float>(code), scale);
    }
    if (own_lane() == 0)
        a.packed[own_row()] = scale;
    uint32_t *codes = typed<uint32_t>(a.packed, blocks_of(a.count) + at / 4);
    if (left > 0)
        codes[0] = words[0];
    if (left > 4)
        codes[1] = words[1];
    store(a.residual + at, x, left);
}
WF_CUDA_DEFINE(wf_quantize_kernel, quantize, wf_quantize_args, WF_BLOCK);

WF_KERNEL(WF_BLOCK) dequantize(wf_dequantize_args a) {
    int64_t at = own_group(), left = a.count - at;
    if (left <= 0)
        return;
    const int8_t *codes = typed<int8_t>(a.packed + blocks_of(a.count), at);
    Group values;
    WF_EACH(i) values[i] = __fmul_rn(i < left ? codes[i] : int8_t{0}, a.packed[own_row()]);
    deposit(a.out + at, values, left, a.accumulate);
}
WF_CUDA_DEFINE(wf_dequantize_kernel, dequantize, wf_dequantize_args, WF_BLOCK);
