/* The vector layer for AVX-512F. */
#include "backend/cpu/isa.h"

#ifdef __x86_64__
#include <immintrin.h>

#define ISA_TABLE wf_isa_avx512

typedef __m512 vec;

enum {
    LANES = 16,
    TILE_VECTORS = 4,
    MAX_DEPTH = 576,
    INT8_OFFSET = 128,
    INT8_SUMS_HALVES = 0
};

static inline vec vec_splat(float value) {
    return _mm512_set1_ps(value);
}

static inline vec vec_load(const float *from) {
    return _mm512_loadu_ps(from);
}

static inline void vec_store(float *to, vec value) {
    _mm512_storeu_ps(to, value);
}

static inline __mmask16 first_lanes(int64_t count) {
    return (__mmask16)((1U << count) - 1);
}

static inline vec vec_load_part(const float *from, int64_t count, float rest) {
    return _mm512_mask_loadu_ps(vec_splat(rest), first_lanes(count), from);
}

static inline void vec_store_part(float *to, vec value, int64_t count) {
    _mm512_mask_storeu_ps(to, first_lanes(count), value);
}

static inline vec vec_load_halves(const uint16_t *from) {
    __m512i halves = _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i_u *)from));
    return _mm512_castsi512_ps(_mm512_slli_epi32(halves, 16));
}

static inline void vec_store_halves(uint16_t *to, vec value) {
    __m512i halves = _mm512_srli_epi32(_mm512_castps_si512(value), 16);
    _mm256_storeu_si256((__m256i_u *)to, _mm512_cvtepi32_epi16(halves));
}

static inline vec vec_fma(vec a, vec b, vec c) {
    return _mm512_fmadd_ps(a, b, c);
}

static inline vec vec_max(vec a, vec b) {
    return _mm512_max_ps(a, b);
}

static inline vec vec_min(vec a, vec b) {
    return _mm512_min_ps(a, b);
}

static inline vec vec_sqrt(vec value) {
    return _mm512_sqrt_ps(value);
}

WF_SPECIALISED void vec_transpose(vec rows[LANES]) {
    vec mixed[LANES];
#pragma GCC unroll 8
    for (int i = 0; i < LANES; i += 2) {
        mixed[i] = _mm512_unpacklo_ps(rows[i], rows[i + 1]);
        mixed[i + 1] = _mm512_unpackhi_ps(rows[i], rows[i + 1]);
    }
#pragma GCC unroll 4
    for (int i = 0; i < LANES; i += 4) {
        rows[i] = _mm512_shuffle_ps(mixed[i], mixed[i + 2], 0x44);
        rows[i + 1] = _mm512_shuffle_ps(mixed[i], mixed[i + 2], 0xee);
        rows[i + 2] = _mm512_shuffle_ps(mixed[i + 1], mixed[i + 3], 0x44);
        rows[i + 3] = _mm512_shuffle_ps(mixed[i + 1], mixed[i + 3], 0xee);
    }
    /* Each 4x4 block is now transposed. What is left is to move the blocks. */
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        vec top_even = _mm512_shuffle_f32x4(rows[i], rows[i + 4], 0x88);
        vec top_odd = _mm512_shuffle_f32x4(rows[i], rows[i + 4], 0xdd);
        vec bottom_even = _mm512_shuffle_f32x4(rows[i + 8], rows[i + 12], 0x88);
        vec bottom_odd = _mm512_shuffle_f32x4(rows[i + 8], rows[i + 12], 0xdd);
        rows[i] = _mm512_shuffle_f32x4(top_even, bottom_even, 0x88);
        rows[i + 4] = _mm512_shuffle_f32x4(top_odd, bottom_odd, 0x88);
        rows[i + 8] = _mm512_shuffle_f32x4(top_even, bottom_even, 0xdd);
        rows[i + 12] = _mm512_shuffle_f32x4(top_odd, bottom_odd, 0xdd);
    }
}

/* VNNI, which the compiler must not use for anything else in this file. */
static inline vec vec_dot_bytes(vec sums, vec a, vec b) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}

static inline vec vec_dot_total(vec sums) {
    return sums;
}

#include "backend/cpu/isa/table.h"
#endif
