/* Operations built from any vector layer (see table.h). */
#ifndef WF_BACKEND_CPU_ISA_VECTOR_H
#define WF_BACKEND_CPU_ISA_VECTOR_H

#include "backend/cpu/isa.h"
#include "base/memory.h"

#ifdef WF_SANITIZED /* unrolled, and with every access checked, these take minutes to compile */
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

enum {
    SUM_BLOCK = 64 * LANES /* long sums are floats within a block, and doubles across blocks */
};

typedef uint32_t vec_bits __attribute__((vector_size(sizeof(vec))));

/* Steps to the next row. Unrolled, `row += stride` becomes a pointer for each row, kept on the
 * stack, unless the compiler loses track of it. */
#define STEP(row, stride) __asm__("" : "=r"(row) : "0"((row) + (stride)))

/* sum + a * b, in sum's register. Left to choose among the instruction's forms, GCC moves a tile's
 * sums from register to register, and spills them. */
WF_SPECIALISED vec vec_accumulate(vec sum, vec a, vec b) {
#if defined(__FMA__) && !defined(ISA_IS_PLAIN_C)
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return vec_fma(a, b, sum);
#endif
}

/* These take the number of floats that are left, which may be more than a vector. An array's tail
 * thus goes through the same arithmetic as the rest of it. */
WF_SPECIALISED vec vec_load_or(const float *from, int64_t left, float rest) {
    return __builtin_expect(left >= LANES, 1) ? vec_load(from) : vec_load_part(from, left, rest);
}

WF_SPECIALISED vec vec_load_some(const float *from, int64_t left) {
    return vec_load_or(from, left, 0);
}

WF_SPECIALISED void vec_store_some(float *to, vec value, int64_t left) {
    if (__builtin_expect(left >= LANES, 1))
        vec_store(to, value);
    else
        vec_store_part(to, value, left);
}

WF_SPECIALISED vec_bits vec_is_nan(vec value) {
    return (vec_bits)(value != value); /* NOLINT(misc-redundant-expression) */
}

/* The upper half of each lane becomes the nearest bf16, of two the even one. A NaN stays one. */
WF_SPECIALISED vec vec_round_halves(vec value) {
    vec_bits bits = (vec_bits)value, is_nan = vec_is_nan(value);
    return (vec)((bits + ((0x7fff + (bits >> 16 & 1)) & ~is_nan)) | (is_nan & 0x400000));
}

/* vec_load_some and vec_store_some at element `index` of an array of fp32 or bf16. The test of
 * `type` is free where that is a constant: see WITH_TYPE. */
WF_SPECIALISED vec vec_load_as(wf_dtype type, const void *array, int64_t index, int64_t left) {
    if (type == WF_DTYPE_F32)
        return vec_load_some((const float *)array + index, left);
    const uint16_t *from = (const uint16_t *)array + index;
    if (__builtin_expect(left >= LANES, 1))
        return vec_load_halves(from);
    vec_bits some = {0};
    for (int i = 0; i < left; i++)
        some[i] = from[i];
    return (vec)(some << 16);
}

WF_SPECIALISED void vec_store_as(wf_dtype type, void *array, int64_t index, vec value,
                                 int64_t left) {
    if (type == WF_DTYPE_F32) {
        vec_store_some((float *)array + index, value, left);
        return;
    }
    uint16_t *to = (uint16_t *)array + index;
    vec rounded = vec_round_halves(value);
    if (__builtin_expect(left >= LANES, 1))
        vec_store_halves(to, rounded);
    else
        for (int i = 0; i < left; i++)
            to[i] = (uint16_t)(((vec_bits)rounded)[i] >> 16);
}

/* Calls a WF_SPECIALISED function with `type`, its first argument, as a constant. */
#define WITH_TYPE(function, type, ...)                                                             \
    ((type) == WF_DTYPE_F32 ? function(WF_DTYPE_F32, __VA_ARGS__)                                  \
                            : function(WF_DTYPE_BF16, __VA_ARGS__))

WF_SPECIALISED float vec_sum(vec value) {
    float quarters[4] = {value[0], value[1], value[2], value[3]};
    UNROLLED
    for (int i = 4; i < LANES; i++)
        quarters[i % 4] += value[i];
    return (quarters[0] + quarters[2]) + (quarters[1] + quarters[3]);
}

/* exp(x) for x up to 89, within 3 units in the last place. It is exactly 1 at 0, 0 below -87.7 and
 * infinite above 88.4. */
WF_SPECIALISED vec vec_exp_bounded(vec x) {
    x = vec_max(vec_splat(-88), x);
    /* x = n ln 2 + r. Adding this rounds to an integer, and leaves n + 127 in the lowest bits. */
    const vec rounder = vec_splat(0x1.8p23F + 127);
    vec biased = vec_fma(x, vec_splat(1.44269504F), rounder), n = biased - rounder;
    vec r = vec_fma(n, vec_splat(-0x1.62e4p-1F), x); /* ln 2 in two parts, the first exact */
    r = vec_fma(n, vec_splat(-1.42860682e-6F), r);
    /* The polynomial of least relative error over |r| <= ln 2 / 2. */
    vec series = vec_fma(vec_splat(0.00829026476F), r, vec_splat(0.0418982431F));
    series = vec_fma(series, r, vec_splat(0.166676387F));
    series = vec_fma(series, r, vec_splat(0.499991477F));
    series = vec_fma(series, r, vec_splat(0.999999702F));
    series = vec_fma(series, r, vec_splat(1));
    return series * (vec)((vec_bits)biased << 23);
}

WF_SPECIALISED vec vec_exp(vec x) {
    return vec_exp_bounded(vec_min(vec_splat(89), x));
}

#endif
