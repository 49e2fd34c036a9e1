/* The vector layer for AVX2 with FMA. */
#include "backend/cpu/isa.h"

#ifdef __x86_64__
#include <immintrin.h>

#define ISA_TABLE wf_isa_avx2

typedef __m256 vec;

enum {
    LANES = 8,
    TILE_VECTORS = 2,
    MAX_DEPTH = 384,
    INT8_OFFSET = 128,
    INT8_SUMS_HALVES = 1
};

static inline vec vec_splat(float value) {
    return _mm256_set1_ps(value);
}

static inline vec vec_load(const float *from) {
    return _mm256_loadu_ps(from);
}

static inline void vec_store(float *to, vec value) {
    _mm256_storeu_ps(to, value);
}

static inline __m256i first_lanes(int64_t count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

static inline vec vec_load_part(const float *from, int64_t count, float rest) {
    __m256i mask = first_lanes(count);
    return _mm256_blendv_ps(vec_splat(rest), _mm256_maskload_ps(from, mask),
                            _mm256_castsi256_ps(mask));
}

static inline void vec_store_part(float *to, vec value, int64_t count) {
    _mm256_maskstore_ps(to, first_lanes(count), value);
}

static inline vec vec_load_halves(const uint16_t *from) {
    const __m256i spread = _mm256_setr_epi16(-1, 0x0100, -1, 0x0302, -1, 0x0504, -1, 0x0706, -1,
                                             0x0908, -1, 0x0b0a, -1, 0x0d0c, -1, 0x0f0e);
    __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i_u *)from));
    return _mm256_castsi256_ps(_mm256_shuffle_epi8(twice, spread));
}

static inline void vec_store_halves(uint16_t *to, vec value) {
    __m256i halves = _mm256_srli_epi32(_mm256_castps_si256(value), 16);
    _mm_storeu_si128((__m128i_u *)to, _mm_packus_epi32(_mm256_castsi256_si128(halves),
                                                       _mm256_extracti128_si256(halves, 1)));
}

static inline vec vec_fma(vec a, vec b, vec c) {
    return _mm256_fmadd_ps(a, b, c);
}

static inline vec vec_max(vec a, vec b) {
    return _mm256_max_ps(a, b);
}

static inline vec vec_min(vec a, vec b) {
    return _mm256_min_ps(a, b);
}

static inline vec vec_sqrt(vec value) {
    return _mm256_sqrt_ps(value);
}

WF_SPECIALISED void vec_transpose(vec rows[LANES]) {
    vec blocks[LANES];
#pragma GCC unroll 2
    for (int i = 0; i < LANES; i += 4) {
        vec top_low = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
        vec top_high = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
        vec bottom_low = _mm256_unpacklo_ps(rows[i + 2], rows[i + 3]);
        vec bottom_high = _mm256_unpackhi_ps(rows[i + 2], rows[i + 3]);
        blocks[i] = _mm256_shuffle_ps(top_low, bottom_low, 0x44);
        blocks[i + 1] = _mm256_shuffle_ps(top_low, bottom_low, 0xee);
        blocks[i + 2] = _mm256_shuffle_ps(top_high, bottom_high, 0x44);
        blocks[i + 3] = _mm256_shuffle_ps(top_high, bottom_high, 0xee);
    }
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(blocks[i], blocks[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(blocks[i], blocks[i + 4], 0x31);
    }
}

/* One statement, so that the compiler finds a register for the products and spills no sum. */
static inline vec vec_dot_bytes(vec sums, vec a, vec b) {
    vec products;
    __asm__("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
            : "+x"(sums), "=&x"(products)
            : "x"(a), "x"(b));
    return sums;
}

static inline vec vec_dot_total(vec sums) {
    return _mm256_castsi256_ps(_mm256_madd_epi16(_mm256_castps_si256(sums), _mm256_set1_epi16(1)));
}

#include "backend/cpu/isa/table.h"
#endif
