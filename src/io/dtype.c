/* The conversions choose by masks, not branches, so that their loops vectorise. None of them passes
 * through a subnormal fp32 that matters, so flush-to-zero modes change nothing. */
#include "io/dtype.h"

#include "base/memory.h"

#include <stdbool.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

static const char *const names[] = {
    [WF_DTYPE_F32] = "F32", [WF_DTYPE_BF16] = "BF16", [WF_DTYPE_F16] = "F16"};

const char *wf_dtype_name(wf_dtype dtype) {
    return names[dtype];
}

int64_t wf_dtype_size(wf_dtype dtype) {
    return dtype == WF_DTYPE_F32 ? 4 : 2;
}

wf_dtype wf_dtype_from_name(const char *name) {
    int dtype = 0;
    while (dtype < WF_DTYPE_OTHER && strcmp(name, names[dtype]) != 0)
        dtype++;
    return (wf_dtype)dtype;
}

enum {
    F32_MAGNITUDE = 0x7fffffff,
    F32_INFINITY = 0x7f800000,
    F16_INFINITY = 0x7c00,
    F16_LEAST_NORMAL = 0x0400,
    F16_DROPPED_BITS = 13,
    F16_REBIAS = (127 - 15) << 23 /* the difference of the exponent biases, in place in an fp32 */
};

static inline uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t choose(bool condition, uint32_t yes, uint32_t no) {
    uint32_t mask = 0U - condition;
    return (yes & mask) | (no & ~mask);
}

static inline uint32_t shift_to_nearest_even(uint32_t bits, unsigned shift) {
    return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

static inline float widen_f16(uint32_t half) {
    uint32_t magnitude = half & 0x7fff;
    uint32_t bits = (magnitude << F16_DROPPED_BITS) + F16_REBIAS;
    bits = choose(magnitude >= F16_INFINITY, bits | F32_INFINITY, bits);
    bits =
        choose(magnitude < F16_LEAST_NORMAL, bits_of((float)(int32_t)magnitude * 0x1p-24F), bits);
    return float_of(bits | (half & 0x8000) << 16);
}

static inline uint16_t narrow_f16(uint32_t bits) {
    uint32_t magnitude = bits & F32_MAGNITUDE;
    uint32_t half = shift_to_nearest_even(magnitude - F16_REBIAS, F16_DROPPED_BITS);
    /* Beside 0.5 an fp32's last bit is worth 2^-24, as a subnormal fp16's is: the sum rounds it. */
    uint32_t subnormal = bits_of(float_of(magnitude) + 0.5F) - bits_of(0.5F);
    half = choose(magnitude < bits_of(0x1p-14F), subnormal, half);
    half = choose(magnitude >= bits_of(WF_F16_OVERFLOW), F16_INFINITY, half);
    half = choose(magnitude > F32_INFINITY, 0x7e00, half);
    return (uint16_t)(half | (bits >> 16 & 0x8000));
}

static inline uint16_t narrow_bf16(uint32_t bits) {
    bool is_nan = (bits & F32_MAGNITUDE) > F32_INFINITY;
    return (uint16_t)choose(is_nan, bits >> 16 | 0x40, shift_to_nearest_even(bits, 16));
}

void wf_dtype_widen(float *out, const uint16_t *values, size_t count, wf_dtype dtype) {
    if (dtype == WF_DTYPE_BF16) {
#pragma omp simd
        for (size_t i = 0; i < count; i++)
            out[i] = float_of((uint32_t)values[i] << 16);
        return;
    }
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        out[i] = widen_f16(values[i]);
}

void wf_dtype_narrow(uint16_t *out, const float *values, size_t count, wf_dtype dtype) {
    if (dtype == WF_DTYPE_BF16) {
#pragma omp simd
        for (size_t i = 0; i < count; i++)
            out[i] = narrow_bf16(bits_of(values[i]));
        return;
    }
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        out[i] = narrow_f16(bits_of(values[i]));
}

enum {
    SHARED_BLOCK = 1 << 14 /* elements */
};

void wf_dtype_widen_on(float *out, const uint16_t *values, int64_t count, wf_dtype dtype,
                       int threads) {
#pragma omp parallel for num_threads(threads) if (count > SHARED_BLOCK)
    for (int64_t first = 0; first < count; first += SHARED_BLOCK)
        wf_dtype_widen(out + first, values + first, (size_t)wf_min(SHARED_BLOCK, count - first),
                       dtype);
}

void wf_dtype_narrow_on(uint16_t *out, const float *values, int64_t count, wf_dtype dtype,
                        int threads) {
#pragma omp parallel for num_threads(threads) if (count > SHARED_BLOCK)
    for (int64_t first = 0; first < count; first += SHARED_BLOCK)
        wf_dtype_narrow(out + first, values + first, (size_t)wf_min(SHARED_BLOCK, count - first),
                        dtype);
}

#ifdef __SSE2__
/* narrow_bf16 of four values, each extended by its sign so that packing cannot saturate. */
static inline __m128i narrow_four(const float *values) {
    __m128 floats = _mm_loadu_ps(values);
    __m128i bits = _mm_castps_si128(floats),
            is_nan = _mm_castps_si128(_mm_cmpunord_ps(floats, floats));
    __m128i is_odd = _mm_srli_epi32(_mm_slli_epi32(bits, 15), 31);
    __m128i rounding = _mm_andnot_si128(is_nan, _mm_add_epi32(is_odd, _mm_set1_epi32(0x7fff)));
    __m128i quiet = _mm_and_si128(is_nan, _mm_set1_epi32(0x400000));
    return _mm_srai_epi32(_mm_or_si128(_mm_add_epi32(bits, rounding), quiet), 16);
}

/* Gives how many of the values it has stored. */
static size_t stream_vectors(void *out, const float *values, size_t count, wf_dtype dtype) {
    if ((uintptr_t)out % sizeof(__m128i) != 0)
        return 0;
    __m128i *next = out;
    size_t done = 0;
    for (; dtype == WF_DTYPE_F32 && done + 4 <= count; done += 4)
        _mm_stream_si128(next++, _mm_castps_si128(_mm_loadu_ps(values + done)));
    for (; dtype == WF_DTYPE_BF16 && done + 8 <= count; done += 8)
        _mm_stream_si128(
            next++, _mm_packs_epi32(narrow_four(values + done), narrow_four(values + done + 4)));
    _mm_sfence();
    return done;
}
#endif

void wf_dtype_stream(void *out, const float *values, size_t count, wf_dtype dtype) {
    size_t done = 0;
#ifdef __SSE2__
    done = stream_vectors(out, values, count, dtype);
#endif
    if (dtype == WF_DTYPE_F32)
        memcpy((float *)out + done, values + done, (count - done) * sizeof *values);
    else
        wf_dtype_narrow((uint16_t *)out + done, values + done, count - done, dtype);
}
