/* The vector layer for 64-bit Arm. */
#include "backend/cpu/isa.h"

#ifdef __aarch64__
#include <arm_neon.h>

#define ISA_TABLE wf_isa_neon

typedef float32x4_t vec;

enum {
    LANES = 4,
    TILE_VECTORS = 4,
    MAX_DEPTH = 384,
    INT8_OFFSET = 0,
    INT8_SUMS_HALVES = 0
};

static inline vec vec_splat(float value) {
    return vdupq_n_f32(value);
}

static inline vec vec_load(const float *from) {
    return vld1q_f32(from);
}

static inline void vec_store(float *to, vec value) {
    vst1q_f32(to, value);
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

static inline vec vec_load_halves(const uint16_t *from) {
    return vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(from), 16));
}

static inline void vec_store_halves(uint16_t *to, vec value) {
    vst1_u16(to, vshrn_n_u32(vreinterpretq_u32_f32(value), 16));
}

static inline vec vec_fma(vec a, vec b, vec c) {
    return vfmaq_f32(c, a, b);
}

static inline vec vec_max(vec a, vec b) {
    return vmaxq_f32(a, b);
}

static inline vec vec_min(vec a, vec b) {
    return vminq_f32(a, b);
}

static inline vec vec_sqrt(vec value) {
    return vsqrtq_f32(value);
}

WF_SPECIALISED void vec_transpose(vec rows[LANES]) {
    float32x4x2_t even = vzipq_f32(rows[0], rows[2]), odd = vzipq_f32(rows[1], rows[3]);
    rows[0] = vzip1q_f32(even.val[0], odd.val[0]);
    rows[1] = vzip2q_f32(even.val[0], odd.val[0]);
    rows[2] = vzip1q_f32(even.val[1], odd.val[1]);
    rows[3] = vzip2q_f32(even.val[1], odd.val[1]);
}

/* SDOT is an extension, which the compiler must not use for anything else in this file. It is given
 * by its encoding: clang 14 cannot enable it with a directive, and under GCC one would take away
 * what -mcpu has allowed in the rest of the file. */
WF_SPECIALISED vec vec_dot_bytes(vec sums, vec a, vec b) {
    __asm__(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,"
            "29,30,31\n\t.set .Lnumber_of_v\\n, \\n\n\t.endr\n\t"
            ".inst 0x4e809400 | .Lnumber_of_%0 | (.Lnumber_of_%1 << 5) | (.Lnumber_of_%2 << 16)"
            : "+w"(sums)
            : "w"(a), "w"(b));
    return sums;
}

static inline vec vec_dot_total(vec sums) {
    return sums;
}

#include "backend/cpu/isa/table.h"
#endif
