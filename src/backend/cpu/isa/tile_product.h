/* Microkernels: products of attention's tiles, which are in cache and padded to whole vectors. */
#ifndef WF_BACKEND_CPU_ISA_TILE_PRODUCT_H
#define WF_BACKEND_CPU_ISA_TILE_PRODUCT_H

#include "backend/cpu/isa/product.h"

enum {
    LEAST_ROWS = 4,     /* with fewer, a multiply-add waits for the one before it */
    BLOCK_STEPS = 8,    /* along the depth, unrolled */
    SPANS_PER_BLOCK = 4 /* of the lookahead */
};

typedef struct interval {
    int64_t first, end;
} interval;

typedef enum product_form {
    INTO_SCORES,  /* out [keys, queries] = a [keys, depth] b [depth, queries] */
    INTO_QUERIES, /* out [queries, head_size] += the transpose of a [depth, queries], times b */
    INTO_KEYS     /* out [keys, head_size] += a [keys, depth] b [depth, head_size] */
} product_form;

/* An operand whose rows are heads has a pitch here. The others' is WF_COLUMN_PITCH. An element's
 * products are summed from zero in the order of depth, and what `out` held comes last. */
typedef struct tile_product {
    float *out;
    const float *a, *b;
    int64_t key_pitch, query_pitch;
    const float *factors; /* for what each row of `out` held; or NULL */
    wf_lookahead *ahead;
} tile_product;

/* The part of a product that is held in registers. */
typedef struct block_state {
    tile_sums sums;
    const float *a[WF_TILE_ROWS], *b;
} block_state;

/* As in tile_steps, every address is a register plus a constant. */
WF_SPECIALISED void block_steps(product_form form, block_state *s, int64_t b_pitch, int rows,
                                int vectors, int steps) {
    const int64_t a_step = form == INTO_QUERIES ? WF_COLUMN_PITCH : 1;
    const int pointers = form == INTO_SCORES ? rows : 1;
    if (form != INTO_SCORES)
        find_rows(s->a, s->a[0], form == INTO_QUERIES ? 1 : WF_COLUMN_PITCH, rows);
    UNROLLED
    for (int i = 0; i < steps; i++) {
        tile_step(s->sums, s->a, i * a_step, s->b, rows, vectors);
        if (form == INTO_SCORES)
            s->b += WF_COLUMN_PITCH;
        else
            STEP(s->b, b_pitch);
    }
    UNROLLED
    for (int row = 0; row < pointers; row++)
        STEP(s->a[row], steps * a_step);
}

WF_SPECIALISED void block_store(product_form form, const tile_product *p, tile_sums sums,
                                int64_t row, int64_t column, int rows, int vectors) {
    const int64_t pitch = form == INTO_SCORES    ? WF_COLUMN_PITCH
                          : form == INTO_QUERIES ? p->query_pitch
                                                 : p->key_pitch;
    const float *factors = form == INTO_QUERIES ? p->factors : NULL;
    float *out = p->out + row * pitch + column;
    UNROLLED
    for (int i = 0; i < rows; i++) {
        UNROLLED
        for (int64_t v = 0; v < vectors; v++) {
            vec sum = sums[i][v];
            if (factors)
                sum = vec_fma(vec_load(out + v * LANES), vec_splat(factors[row + i]), sum);
            else if (form != INTO_SCORES)
                sum += vec_load(out + v * LANES);
            vec_store(out + v * LANES, sum);
        }
        STEP(out, pitch);
    }
}

WF_SPECIALISED void block_multiply(product_form form, const tile_product *p, int64_t row,
                                   int64_t column, interval depth, int rows, int vectors) {
    const int64_t b_pitch = form == INTO_SCORES    ? WF_COLUMN_PITCH
                            : form == INTO_QUERIES ? p->key_pitch
                                                   : p->query_pitch;
    block_state s;
    tile_clear(s.sums, rows, vectors);
    if (form == INTO_SCORES)
        find_rows(s.a, p->a + row * p->key_pitch + depth.first, p->key_pitch, rows);
    else if (form == INTO_QUERIES)
        s.a[0] = p->a + depth.first * WF_COLUMN_PITCH + row;
    else
        s.a[0] = p->a + row * WF_COLUMN_PITCH + depth.first;
    s.b = p->b + depth.first * b_pitch + column;
    int64_t left = depth.end - depth.first;
    if (rows >= LEAST_ROWS) /* fewer are rare */
        for (; left >= BLOCK_STEPS; left -= BLOCK_STEPS)
            block_steps(form, &s, b_pitch, rows, vectors, BLOCK_STEPS);
    for (; left > 0; left--)
        block_steps(form, &s, b_pitch, rows, vectors, 1);
    block_store(form, p, s.sums, row, column, rows, vectors);
}

/* How many of the rows that are left to take next, so that the last block is not too short. */
static inline int64_t block_rows(int64_t left) {
    if (left <= WF_TILE_ROWS)
        return left;
    return left < WF_TILE_ROWS + LEAST_ROWS ? LEAST_ROWS : WF_TILE_ROWS;
}

WF_SPECIALISED void multiply_column(product_form form, const tile_product *p, interval rows,
                                    int64_t column, interval depth, int vectors) {
    for (int64_t row = rows.first, count; row < rows.end; row += count) {
        wf_lookahead_fetch(p->ahead, SPANS_PER_BLOCK);
        count = block_rows(rows.end - row);
        if (count == WF_TILE_ROWS)
            block_multiply(form, p, row, column, depth, WF_TILE_ROWS, vectors);
        else if (count == 4)
            block_multiply(form, p, row, column, depth, 4, vectors);
        else if (count == 5)
            block_multiply(form, p, row, column, depth, 5, vectors);
        else if (count == 3)
            block_multiply(form, p, row, column, depth, 3, vectors);
        else if (count == 2)
            block_multiply(form, p, row, column, depth, 2, vectors);
        else
            block_multiply(form, p, row, column, depth, 1, vectors);
    }
}

/* Only these rows, columns and steps along the depth. Columns start at a whole vector. */
WF_SPECIALISED void multiply_part(product_form form, const tile_product *p, interval rows,
                                  interval columns, interval depth) {
    for (int64_t column = columns.first; column < columns.end; column += PANEL_COLUMNS) {
        int64_t vectors = wf_divide_up(columns.end - column, LANES);
        if (vectors >= TILE_VECTORS)
            multiply_column(form, p, rows, column, depth, TILE_VECTORS);
        else if (TILE_VECTORS > 3 && vectors == 3)
            multiply_column(form, p, rows, column, depth, 3);
        else if (TILE_VECTORS > 2 && vectors == 2)
            multiply_column(form, p, rows, column, depth, 2);
        else
            multiply_column(form, p, rows, column, depth, 1);
    }
}

#endif
