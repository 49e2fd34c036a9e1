/* Microkernels: products of attention's tiles, which are in cache and padded to whole vectors. */
#ifndef WF_BACKEND_CPU_ISA_TILE_PRODUCT_H
#define WF_BACKEND_CPU_ISA_TILE_PRODUCT_H

#include "backend/cpu/isa/vector.h"

enum {
    BLOCK_COLUMNS = TILE_VECTORS * LANES,
    LEAST_ROWS = 4,     /* with fewer, a multiply-add waits for the one before it */
    SPANS_PER_BLOCK = 4 /* of the lookahead */
};

typedef struct interval {
    int64_t first, end;
} interval;

/* Each element's products are summed from zero in the order of depth. That sum replaces `out`, or
 * with `accumulate` is added to it, after `out` has been multiplied by any factor of its row. */
typedef struct tile_product {
    float *out;
    const float *a, *b;
    int64_t out_pitch;
    int64_t a_pitch, a_step; /* from row to row, and along depth */
    int64_t b_pitch;         /* along depth */
    bool accumulate;
    const float *factors;
    wf_lookahead *ahead;
} tile_product;

/* The part of a product that is held in registers. */
WF_SPECIALISED void multiply_block(const tile_product *p, int64_t row, int64_t column,
                                   interval depth, int rows, int vectors) {
    vec sums[WF_TILE_ROWS][TILE_VECTORS];
    UNROLLED
    for (int64_t v = 0; v < vectors; v++) {
        UNROLLED
        for (int i = 0; i < rows; i++)
            sums[i][v] = vec_splat(0);
    }
    const int64_t a_pitch = p->a_pitch, a_step = p->a_step, b_pitch = p->b_pitch;
    const float *a = p->a + row * a_pitch + depth.first * a_step;
    const float *b = p->b + depth.first * b_pitch + column;
    for (const float *end = b + (depth.end - depth.first) * b_pitch; b != end;
         a += a_step, b += b_pitch) {
        UNROLLED
        for (int i = 0; i < rows; i++) {
            UNROLLED
            for (int64_t v = 0; v < vectors; v++)
                sums[i][v] =
                    vec_fma(vec_splat(a[i * a_pitch]), vec_load(b + v * LANES), sums[i][v]);
        }
    }
    const int64_t out_pitch = p->out_pitch;
    const float *factors = p->factors;
    const bool accumulate = p->accumulate;
    float *out = p->out + row * out_pitch + column;
    UNROLLED
    for (int i = 0; i < rows; i++, out += out_pitch) {
        UNROLLED
        for (int64_t v = 0; v < vectors; v++) {
            vec sum = sums[i][v];
            if (factors)
                sum = vec_fma(vec_load(out + v * LANES), vec_splat(factors[row + i]), sum);
            else if (accumulate)
                sum += vec_load(out + v * LANES);
            vec_store(out + v * LANES, sum);
        }
    }
}

/* How many of the rows that are left to take next, so that the last block is not too short. */
static inline int64_t block_rows(int64_t left) {
    return left <= WF_TILE_ROWS               ? left
           : left < WF_TILE_ROWS + LEAST_ROWS ? LEAST_ROWS
                                              : WF_TILE_ROWS;
}

WF_SPECIALISED void multiply_column(const tile_product *p, interval rows, int64_t column,
                                    interval depth, int vectors) {
    for (int64_t row = rows.first, count; row < rows.end; row += count) {
        wf_lookahead *ahead = p->ahead;
        for (int i = 0; i < SPANS_PER_BLOCK && ahead->count > 0; i++) {
            const float *wanted = ahead->spans[--ahead->count];
            UNROLLED
            for (int j = 0; j < WF_SPAN_FLOATS; j += WF_LINE_FLOATS)
                __builtin_prefetch(wanted + j, 0, 2);
        }
        count = block_rows(rows.end - row);
        if (count == WF_TILE_ROWS)
            multiply_block(p, row, column, depth, WF_TILE_ROWS, vectors);
        else if (count == 5)
            multiply_block(p, row, column, depth, 5, vectors);
        else if (count == 4)
            multiply_block(p, row, column, depth, 4, vectors);
        else if (count == 3)
            multiply_block(p, row, column, depth, 3, vectors);
        else if (count == 2)
            multiply_block(p, row, column, depth, 2, vectors);
        else
            multiply_block(p, row, column, depth, 1, vectors);
    }
}

/* Only these rows, columns and steps along the depth. Columns start at a whole vector. */
static __attribute__((noinline)) void multiply_part(const tile_product *p, interval rows,
                                                    interval columns, interval depth) {
    for (int64_t column = columns.first; column < columns.end; column += BLOCK_COLUMNS) {
        int64_t vectors = wf_divide_up(columns.end - column, LANES);
        if (vectors >= TILE_VECTORS)
            multiply_column(p, rows, column, depth, TILE_VECTORS);
        else if (TILE_VECTORS > 3 && vectors == 3)
            multiply_column(p, rows, column, depth, 3);
        else if (TILE_VECTORS > 2 && vectors == 2)
            multiply_column(p, rows, column, depth, 2);
        else
            multiply_column(p, rows, column, depth, 1);
    }
}

#endif
