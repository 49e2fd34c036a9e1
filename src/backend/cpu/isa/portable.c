/* The vector layer in plain C: the compiler lowers it to whatever the target has. */
#include "backend/cpu/isa.h"

#include <math.h>
#include <string.h>

#define ISA_TABLE wf_isa_portable
#define ISA_IS_PLAIN_C

enum {
    LANES = 4,
    TILE_VECTORS = 2,
    MAX_DEPTH = 384,
    INT8_OFFSET = 0,
    INT8_SUMS_HALVES = 0
};

typedef float vec __attribute__((vector_size(LANES * sizeof(float))));

static inline vec vec_splat(float value) {
    return (vec){value, value, value, value};
}

static inline vec vec_load(const float *from) {
    return (vec){from[0], from[1], from[2], from[3]};
}

static inline void vec_store(float *to, vec value) {
    memcpy(to, &value, sizeof value);
}

static inline vec vec_load_part(const float *from, int64_t count, float rest) {
    return (vec){from[0], count > 1 ? from[1] : rest, count > 2 ? from[2] : rest, rest};
}

static inline void vec_store_part(float *to, vec value, int64_t count) {
    to[0] = value[0];
    if (count > 1)
        to[1] = value[1];
    if (count > 2)
        to[2] = value[2];
}

typedef uint32_t lane_bits __attribute__((vector_size(sizeof(vec))));

static inline vec vec_load_halves(const uint16_t *from) {
    return (vec)((lane_bits){from[0], from[1], from[2], from[3]} << 16);
}

static inline void vec_store_halves(uint16_t *to, vec value) {
    for (int i = 0; i < LANES; i++)
        to[i] = (uint16_t)(((lane_bits)value)[i] >> 16);
}

/* Rounds twice: without the instruction, fmaf is many times slower. */
static inline vec vec_fma(vec a, vec b, vec c) {
    return a * b + c;
}

static inline vec vec_max(vec a, vec b) {
    for (int i = 0; i < LANES; i++)
        b[i] = a[i] > b[i] ? a[i] : b[i];
    return b;
}

static inline vec vec_min(vec a, vec b) {
    for (int i = 0; i < LANES; i++)
        b[i] = a[i] < b[i] ? a[i] : b[i];
    return b;
}

static inline vec vec_sqrt(vec value) {
    return (vec){sqrtf(value[0]), sqrtf(value[1]), sqrtf(value[2]), sqrtf(value[3])};
}

WF_SPECIALISED void vec_transpose(vec rows[LANES]) {
    vec a = rows[0], b = rows[1], c = rows[2], d = rows[3];
#pragma GCC unroll 4
    for (int i = 0; i < LANES; i++)
        rows[i] = (vec){a[i], b[i], c[i], d[i]};
}

typedef int32_t integers __attribute__((vector_size(sizeof(vec))));

static inline vec vec_dot_bytes(vec sums, vec a, vec b) {
    integers total = (integers)sums;
#pragma GCC unroll 4
    for (int shift = 0; shift < 32; shift += 8)
        total +=
            ((integers)((lane_bits)a << shift) >> 24) * ((integers)((lane_bits)b << shift) >> 24);
    return (vec)total;
}

static inline vec vec_dot_total(vec sums) {
    return sums;
}

#include "backend/cpu/isa/table.h"
