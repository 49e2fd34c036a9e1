/* What kernels share: the two number types, groups of neighbouring elements, and sums in a fixed
 * order. Arithmetic is always fp32. */
#ifndef WF_BACKEND_CUDA_KERNELS_COMMON_CUH
#define WF_BACKEND_CUDA_KERNELS_COMMON_CUH

#include "backend/cuda/kernels/hardware.cuh"
#include "backend/cuda/kernels/kernel.h"

#include <math.h>

/* Defines what WF_CUDA_DECLARE declared: for a template on the type, and for a kernel of fp32. */
#define WF_CUDA_DEFINE_TYPED(name, kernel, Parameters, threads)                                    \
    extern "C" const wf_cuda_kernel name = {                                                       \
        #kernel,                                                                                   \
        sizeof(Parameters),                                                                        \
        {{WF_CUDA_FUNCTION(kernel<float>), threads}, {WF_CUDA_FUNCTION(kernel<bf16>), threads}}}
#define WF_CUDA_DEFINE(name, kernel, Parameters, threads)                                          \
    extern "C" const wf_cuda_kernel name = {                                                       \
        #kernel, sizeof(Parameters), {{WF_CUDA_FUNCTION(kernel), threads}}}

#define WF_KERNEL(threads) static __global__ void __launch_bounds__(threads)

struct bf16 {
    uint16_t bits;
};

WF_DEVICE float low_half(uint32_t pair) {
    return __uint_as_float(pair << 16);
}

WF_DEVICE float high_half(uint32_t pair) {
    return __uint_as_float(pair & 0xffff0000U);
}

WF_DEVICE float get(const float *from) {
    return *from;
}

WF_DEVICE float get(const bf16 *from) {
    return low_half(from->bits);
}

WF_DEVICE void put(float *to, float value) {
    *to = value;
}

WF_DEVICE void put(bf16 *to, float value) {
    to->bits = static_cast<uint16_t>(pack_bf16(value, 0));
}

/* Element `at` of an array of T that the kernel contract passes without its type. */
template <class T> WF_DEVICE const T *typed(const void *array, int64_t at = 0) {
    return static_cast<const T *>(array) + at;
}

template <class T> WF_DEVICE T *typed(void *array, int64_t at = 0) {
    return static_cast<T *>(array) + at;
}

/* ---- Groups. A whole one that is aligned moves in 16-byte accesses, any other element by element;
 * the arithmetic is the same, so no result depends on where an array lies. ---- */

#define WF_EACH(i) WF_UNROLL for (int i = 0; i < WF_GROUP; i++)

struct Group {
    float values[WF_GROUP];

    WF_DEVICE float &operator[](int i) {
        return values[i];
    }
    WF_DEVICE float operator[](int i) const {
        return values[i];
    }
};

struct alignas(16) Words {
    uint32_t word[4];
};

WF_DEVICE bool is_whole(const void *address, int64_t count) {
    return count >= WF_GROUP && reinterpret_cast<uintptr_t>(address) % sizeof(Words) == 0;
}

WF_DEVICE Group load_whole(const float *from) {
    Words halves[2] = {load_aligned<Words>(from), load_aligned<Words>(from + 4)};
    Group group;
    WF_EACH(i) group[i] = __uint_as_float(halves[i / 4].word[i % 4]);
    return group;
}

WF_DEVICE Group load_whole(const bf16 *from) {
    Words pairs = load_aligned<Words>(from);
    Group group;
    WF_EACH(i) group[i] = i % 2 ? high_half(pairs.word[i / 2]) : low_half(pairs.word[i / 2]);
    return group;
}

WF_DEVICE void store_whole(float *to, const Group &group) {
    Words halves[2];
    WF_EACH(i) halves[i / 4].word[i % 4] = __float_as_uint(group[i]);
    store_aligned(to, halves[0]);
    store_aligned(to + 4, halves[1]);
}

WF_DEVICE void store_whole(bf16 *to, const Group &g) {
    store_aligned(to, Words{{pack_bf16(g[0], g[1]), pack_bf16(g[2], g[3]), pack_bf16(g[4], g[5]),
                             pack_bf16(g[6], g[7])}});
}

/* `count` is how many elements are left, from here on; past them the group holds `filler`. */
template <class T> WF_DEVICE Group load(const T *from, int64_t count, float filler = 0) {
    if (is_whole(from, count))
        return load_whole(from);
    Group group;
    WF_EACH(i) group[i] = i < count ? get(from + i) : filler;
    return group;
}

template <class T> WF_DEVICE void store(T *to, const Group &group, int64_t count) {
    if (is_whole(to, count))
        return store_whole(to, group);
    WF_EACH(i) if (i < count) put(to + i, group[i]);
}

/* Stores the group, or adds it to what is there. */
template <class T> WF_DEVICE void deposit(T *to, Group group, int64_t count, bool accumulate) {
    if (accumulate) {
        Group before = load(to, count);
        WF_EACH(i) group[i] += before[i];
    }
    store(to, group, count);
}

/* ---- Which work is this thread's, in blocks of WF_BLOCK ---- */

WF_DEVICE int own_lane() {
    return static_cast<int>(threadIdx.x) % WF_WARP;
}

WF_DEVICE int own_warp() {
    return static_cast<int>(threadIdx.x) / WF_WARP;
}

/* With a thread for each item, with a group of a flat array for each, and with a warp for each. */
WF_DEVICE int64_t own_item() {
    return int64_t{blockIdx.x} * WF_BLOCK + threadIdx.x;
}

WF_DEVICE int64_t own_group() {
    return own_item() * WF_GROUP;
}

WF_DEVICE int64_t own_row() {
    return int64_t{blockIdx.x} * WF_BLOCK_WARPS + own_warp();
}

/* A lane's groups of its warp's row. */
#define WF_ALONG_ROW(column, width)                                                                \
    for (int64_t column = own_lane() * WF_GROUP; column < (width); column += WF_WARP * WF_GROUP)

/* With a thread for each group of each row of a matrix. */
struct Place {
    int64_t row, column;
};

WF_DEVICE Place own_place(int64_t width) {
    int64_t groups = (width + WF_GROUP - 1) / WF_GROUP;
    return {own_item() / groups, own_item() % groups * WF_GROUP};
}

/* ---- Reductions. Every thread gets the same bits. ---- */

struct Sum {
    template <class V> WF_DEVICE V operator()(V a, V b) const {
        return a + b;
    }
};

/* It passes a NaN over. */
struct Largest {
    WF_DEVICE float operator()(float a, float b) const {
        return fmaxf(a, b);
    }
    template <class Integer> WF_DEVICE Integer operator()(Integer a, Integer b) const {
        return a > b ? a : b;
    }
};

template <class V, class Join = Sum> WF_DEVICE V warp_reduce(V value, Join join = {}) {
    WF_UNROLL
    for (int bit = WF_WARP / 2; bit > 0; bit /= 2)
        value = join(value, shuffle_xor(value, bit));
    return value;
}

template <int Threads, class V, class Join = Sum>
WF_DEVICE V block_reduce(V value, Join join = {}) {
    __shared__ V of_warps[Threads / WF_WARP];
    value = warp_reduce(value, join);
    __syncthreads(); /* the previous call's readers are done */
    if (own_lane() == 0)
        of_warps[own_warp()] = value;
    __syncthreads();
    value = of_warps[0];
    for (int warp = 1; warp < Threads / WF_WARP; warp++)
        value = join(value, of_warps[warp]);
    return value;
}

/* ---- Others ---- */

constexpr float LOG2_E = 1.44269504088896341F;
constexpr float LOWEST = -1e30F; /* for a maximum to start from: differences from it are finite */

WF_DEVICE float fast_exp(float x) {
    return fast_exp2(x * LOG2_E);
}

/* The last i below `count` whose value_of(i) is at most `limit`, or 0. The values never fall. */
template <class ValueOf> WF_DEVICE int last_not_above(int limit, int count, ValueOf value_of) {
    int low = 0;
    for (int high = count; high - low > 1;) {
        int middle = (low + high) / 2;
        if (value_of(middle) <= limit)
            low = middle;
        else
            high = middle;
    }
    return low;
}

#endif
