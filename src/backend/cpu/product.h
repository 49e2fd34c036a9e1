/* What an instruction set provides for matmuls: one thread's work on one row of register tiles, and
 * the packing that feeds it. */
#ifndef WF_BACKEND_CPU_PRODUCT_H
#define WF_BACKEND_CPU_PRODUCT_H

#include "backend/cpu/lookahead.h"

enum {
    WF_TILE_ROWS = 6, /* of a product, held in registers */
    WF_TILE_SLACK = 2 /* floats after a packed tile that packing may overwrite */
};

/* out = a b + addend. Each element's products are summed from zero in the order of depth, and the
 * addend comes last. */
typedef struct wf_product {
    float *out;
    const float *addend; /* laid out as `out`, which it may be; or NULL */
    const float *a;      /* [rows, depth], or when packed [depth, WF_TILE_ROWS] */
    const float *b;      /* [panels, depth, panel_columns]; the padding may hold anything */
    int64_t rows;        /* at most WF_TILE_ROWS */
    int64_t columns, depth;
    int64_t out_stride, a_stride; /* an a_stride of 0 says that a is packed */
    wf_lookahead *ahead;          /* it is fetched evenly along the way */
} wf_product;

/* In int8, each row of a and column of b is cut into blocks along the depth. A block has a scale,
 * and a byte for each value: the nearest multiple of the scale. Four bytes make a word.
 *
 * AVX2 has no dot product of bytes. Its multiply-add of byte pairs saturates, and widening each
 * result would take as long again. So the scale is the least that keeps, for the bytes q:
 *
 *   |q[0]| + |q[1]| <= 128 in each pair, and |q| <= 127: no pair's sum saturates;
 *   a Euclidean norm of at most 181 over the first pairs of all the words, and over the second: by
 *   Cauchy-Schwarz, either half of a block's dot product then fits in 16 bits.
 *
 * That costs a block of even values about one bit, and one with an outlier nothing. Every
 * instruction set keeps the rule, and so gives the same bits. */
enum {
    WF_INT8_BLOCK = 128,
    WF_INT8_STRIP_ROWS = 8 * WF_TILE_ROWS, /* of a, quantized together */
    WF_INT8_MOST_COLUMNS = 64              /* of b likewise: whole panels everywhere */
};

/* A tile of a is its blocks end to end, each [scales and then words, WF_TILE_ROWS]. A panel of b
 * has [scales, starting sums and then words, panel_columns] for each. These count four bytes. */
static inline int64_t wf_int8_tile_words(int64_t depth) {
    return ((depth + 3) / 4 + (depth + WF_INT8_BLOCK - 1) / WF_INT8_BLOCK) * WF_TILE_ROWS;
}

static inline int64_t wf_int8_panel_words(int64_t depth, int64_t panel_columns) {
    return ((depth + 3) / 4 + 2 * ((depth + WF_INT8_BLOCK - 1) / WF_INT8_BLOCK)) * panel_columns;
}

/* One block of some rows of a, or columns of b. */
typedef struct wf_int8_block {
    float *to;         /* the block's place in the first tile or panel */
    int64_t to_stride; /* to the next one */
    const float *from; /* [depth, WF_INT8_MOST_COLUMNS], with zeros up to whole words */
    int64_t depth, count;
    wf_lookahead *ahead;
} wf_int8_block;

typedef struct wf_int8_isa {
    int64_t panel_columns;
    void (*quantize_tiles)(const wf_int8_block *block);
    void (*quantize_panels)(const wf_int8_block *block);
    /* `a` is a tile and `b` is panels. An element is ((addend + first block) + second block) + ...,
     * each block's exact dot product being multiplied by b's scale and then by a's. */
    void (*multiply)(const wf_product *product);
} wf_int8_isa;

#endif
