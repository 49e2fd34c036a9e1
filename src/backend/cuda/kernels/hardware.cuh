/* All that kernels ask of the GPU beyond C++, threadIdx, blockIdx, gridDim, __shared__ and
 * __syncthreads. The test harness has a file of this name that does the same on the host, so
 * whatever is added here needs its twin there. All 32 lanes take part in each warp-wide call. */
#ifndef WF_BACKEND_CUDA_KERNELS_HARDWARE_CUH
#define WF_BACKEND_CUDA_KERNELS_HARDWARE_CUH

#include <stdint.h>

#define WF_DEVICE __device__ __forceinline__
#define WF_UNROLL _Pragma("unroll")
#define WF_UNROLL_BY_4 _Pragma("unroll 4")
#define WF_ROLLED _Pragma("unroll 1")
#define WF_CUDA_FUNCTION(...) ((const void *)(__VA_ARGS__))

/* 16-byte aligned. */
template <class T> WF_DEVICE T *dynamic_shared() {
    extern __shared__ __align__(16) unsigned char bytes[];
    return reinterpret_cast<T *>(bytes);
}

/* One access as wide as P, to which the address must be aligned. */
template <class P> WF_DEVICE P load_aligned(const void *from) {
    return *static_cast<const P *>(from);
}

template <class P> WF_DEVICE void store_aligned(void *to, P value) {
    *static_cast<P *>(to) = value;
}

/* Two bf16, each rounded to nearest even. */
WF_DEVICE uint32_t pack_bf16(float low, float high) {
    uint32_t packed;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(high), "f"(low));
    return packed;
}

/* To about two units in the last place; what would be denormal is 0. */
WF_DEVICE float fast_exp2(float x) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

/* ---- Across a warp ---- */

template <class T> WF_DEVICE T shuffle(T value, int from_lane) {
    return __shfl_sync(~0U, value, from_lane);
}

template <class T> WF_DEVICE T shuffle_xor(T value, int lane_bits) {
    return __shfl_xor_sync(~0U, value, lane_bits);
}

WF_DEVICE uint32_t warp_ballot(bool vote) {
    return __ballot_sync(~0U, vote);
}

/* ---- Tensor cores. Lane l is g = l / 4 and t = l % 4, and a word holds two neighbours. ---- */

/* c += a b, for a [16, 16] and b [16, 8] in bf16. The words of `a` begin at (g, 2t), (g + 8, 2t),
 * (g, 2t + 8) and (g + 8, 2t + 8); those of b at (2t, g) and (2t + 8, g), running down. `c` is
 * (g, 2t), (g, 2t + 1), (g + 8, 2t) and (g + 8, 2t + 1). */
WF_DEVICE void multiply_fragments(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

WF_DEVICE uint32_t shared_address(const void *pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/* Four [8, 8] matrices of bf16 from shared memory. Lane 8i + r gives row r of matrix i, which is
 * 16-byte aligned. `out[i]` begins at (g, 2t) of matrix i, or of its transpose. */
WF_DEVICE void load_matrices(uint32_t (&out)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row))
                 : "memory");
}

WF_DEVICE void load_matrices_transposed(uint32_t (&out)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row))
                 : "memory");
}

/* ---- Copies from global to shared memory that run behind the thread ---- */

/* 16 bytes, aligned at both ends. Without `present` it writes zeros and reads nothing. */
WF_DEVICE void copy_async(void *to, const void *from, bool present) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(present ? 16 : 0)
                 : "memory");
}

/* Closes a batch of this thread's copies. */
WF_DEVICE void commit_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits for all but this thread's newest batches. Other threads need a barrier after it. */
template <int Newest> WF_DEVICE void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(Newest) : "memory");
}

#endif
