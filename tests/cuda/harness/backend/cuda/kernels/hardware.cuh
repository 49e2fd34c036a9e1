/* The host's twin of src/backend/cuda/kernels/hardware.cuh, which says what each call does. */
#ifndef WF_BACKEND_CUDA_KERNELS_HARDWARE_CUH
#define WF_BACKEND_CUDA_KERNELS_HARDWARE_CUH

extern "C" {
#include "cuda/harness/threads.h"
}

#include <math.h>
#include <string.h>

#define __global__
#define __launch_bounds__(...)
#define __shared__ static
#define __syncthreads harness_barrier
#define WF_DEVICE inline
#define WF_UNROLL
#define WF_UNROLL_BY_4
#define WF_ROLLED
#define WF_CUDA_FUNCTION(...) (&harness_function_of<(__VA_ARGS__)>)

template <class Parameters> Parameters parameters_of(void (*)(Parameters));

template <auto Kernel> struct Calls {
    using Parameters = decltype(parameters_of(Kernel));

    static void run(const void *parameters) {
        Kernel(*static_cast<const Parameters *>(parameters));
    }
    static void copy_without_padding(void *to, const void *parameters) {
        __builtin_clear_padding(
            static_cast<Parameters *>(memcpy(to, parameters, sizeof(Parameters))));
    }
    static constexpr const char *name() {
        return __PRETTY_FUNCTION__;
    }
};

template <auto Kernel>
static harness_function harness_function_of = {
    Calls<Kernel>::run, Calls<Kernel>::copy_without_padding,
    sizeof(typename Calls<Kernel>::Parameters), Calls<Kernel>::name(), 0};

template <class To, class From> To with_bits_of(From from) {
    To to = {};
    memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

/* ---- CUDA's own intrinsics ---- */

inline float __uint_as_float(uint32_t bits) {
    return with_bits_of<float>(bits);
}

inline uint32_t __float_as_uint(float value) {
    return with_bits_of<uint32_t>(value);
}

inline float __fmul_rn(float a, float b) {
    return a * b;
}

inline float __fdividef(float a, float b) {
    return fabsf(b) > 0x1p126F ? a * 0 : a / b;
}

inline int __ffs(int bits) {
    return __builtin_ffs(bits);
}

inline int __popc(unsigned bits) {
    return __builtin_popcount(bits);
}

/* ---- Memory and numbers ---- */

template <class T> T *dynamic_shared() {
    return static_cast<T *>(harness_dynamic_shared());
}

inline void require_aligned(const void *address, size_t bytes) {
    if (reinterpret_cast<uintptr_t>(address) % bytes)
        harness_fault("a wide access is misaligned");
}

template <class P> P load_aligned(const void *from) {
    require_aligned(from, sizeof(P));
    P value;
    memcpy(&value, from, sizeof value);
    return value;
}

template <class P> void store_aligned(void *to, P value) {
    require_aligned(to, sizeof(P));
    memcpy(to, &value, sizeof value);
}

inline uint32_t pack_bf16(float low, float high) {
    auto narrow = [](float value) {
        uint32_t bits = __float_as_uint(value);
        return isnan(value) ? 0x7fffU : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    return narrow(low) | narrow(high) << 16;
}

inline float fast_exp2(float x) {
    return x < -126 ? 0 : exp2f(x);
}

/* ---- Across a warp ---- */

template <class T> T shuffle(T value, int from_lane) {
    static_assert(sizeof value <= 8);
    return with_bits_of<T>(
        harness_exchange("shuffle", with_bits_of<harness_offer>(value))[from_lane & 31]);
}

template <class T> T shuffle_xor(T value, int lane_bits) {
    return shuffle(value, static_cast<int>(threadIdx.x) ^ lane_bits);
}

inline uint32_t warp_ballot(bool vote) {
    const harness_offer *offers = harness_exchange("ballot", {{vote}});
    uint32_t votes = 0;
    for (int lane = 0; lane < 32; lane++)
        votes |= offers[lane].words[0] << lane;
    return votes;
}

/* ---- Tensor cores, from the PTX manual's tables of which lane holds which element ---- */

inline void multiply_fragments(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    const harness_offer *lanes = harness_exchange("mma", {{a[0], a[1], a[2], a[3], b0, b1}});
    for (unsigned i = 0; i < 4; i++) {
        unsigned row = threadIdx.x % 32 / 4 + i / 2 * 8, column = threadIdx.x % 4 * 2 + i % 2;
        for (unsigned k = 0; k < 16; k += 2) {
            uint32_t of_a = lanes[row % 8 * 4 + k % 8 / 2].words[row / 8 + k / 8 * 2];
            uint32_t of_b = lanes[column * 4 + k % 8 / 2].words[4 + k / 8];
            c[i] += __uint_as_float(of_a << 16) * __uint_as_float(of_b << 16) +
                    __uint_as_float(of_a & 0xffff0000) * __uint_as_float(of_b & 0xffff0000);
        }
    }
}

inline const harness_offer *exchange_rows(const char *operation, const void *row) {
    struct Row {
        uint32_t words[4];
    };
    if (!harness_is_shared(row, sizeof(Row)))
        harness_fault("ldmatrix reads outside the dynamic shared memory");
    return harness_exchange(operation, with_bits_of<harness_offer>(load_aligned<Row>(row)));
}

inline void load_matrices(uint32_t (&out)[4], const void *row) {
    const harness_offer *rows = exchange_rows("ldmatrix", row);
    for (unsigned i = 0; i < 4; i++)
        out[i] = rows[8 * i + threadIdx.x % 32 / 4].words[threadIdx.x % 4];
}

inline void load_matrices_transposed(uint32_t (&out)[4], const void *row) {
    const harness_offer *rows = exchange_rows("ldmatrix.trans", row);
    unsigned column = threadIdx.x % 32 / 4, first = threadIdx.x % 4 * 2;
    auto element = [&](unsigned r) {
        return rows[r].words[column / 2] >> column % 2 * 16 & 0xffff;
    };
    for (unsigned i = 0; i < 4; i++)
        out[i] = element(8 * i + first) | element(8 * i + first + 1) << 16;
}

/* ---- Copies that run behind the thread ---- */

inline void copy_async(void *to, const void *from, bool present) {
    require_aligned(from, 16);
    harness_copy_async(to, present ? from : nullptr);
}

inline void commit_copies() {
    harness_commit_copies();
}

template <int Newest> void wait_for_copies() {
    harness_wait_for_copies(Newest);
}

#endif
