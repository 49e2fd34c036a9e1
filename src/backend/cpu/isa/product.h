/* Microkernels: products of floats, a register tile at a time. */
#ifndef WF_BACKEND_CPU_ISA_PRODUCT_H
#define WF_BACKEND_CPU_ISA_PRODUCT_H

#include "backend/cpu/isa/packing.h"

enum {
    /* Steps along the depth between two looks at what to fetch: more, where a step is less work. */
    GROUP_STEPS = PANEL_COLUMNS > 16 ? 8 : 32,
    UNROLLED_STEPS = PANEL_COLUMNS > 16 ? 8 : 16
};

/* The part of a product that is held in registers. */
typedef struct tile {
    float *out;
    const float *addend, *b;
    int64_t columns;
    int64_t spans; /* of the lookahead, to fetch in each group of steps */
} tile;

typedef vec tile_sums[WF_TILE_ROWS][TILE_VECTORS];

WF_SPECIALISED void tile_clear(tile_sums sums, int rows, int vectors) {
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int64_t v = 0; v < vectors; v++)
            sums[row][v] = vec_splat(0);
    }
}

/* One step along the depth, with element `at` of each row of a. */
WF_SPECIALISED void tile_step(tile_sums sums, const float *const *a_rows, int64_t at,
                              const float *b, int rows, int vectors) {
    vec b_row[TILE_VECTORS];
    UNROLLED
    for (int64_t v = 0; v < vectors; v++)
        b_row[v] = vec_load(b + v * LANES);
    UNROLLED
    for (int row = 0; row < rows; row++) {
        vec factor = vec_splat(a_rows[row][at]);
        UNROLLED
        for (int64_t v = 0; v < vectors; v++)
            sums[row][v] = vec_accumulate(sums[row][v], factor, b_row[v]);
    }
}

WF_SPECIALISED void find_rows(const float **rows, const float *first, int64_t stride, int count) {
    UNROLLED
    for (int row = 0; row < count; row++)
        rows[row] = first + row * stride;
}

/* `last` is the number of columns in each row's last vector. */
WF_SPECIALISED void tile_store(tile_sums sums, const tile *t, int64_t stride, int rows, int vectors,
                               int64_t last) {
    float *out = t->out;
    const float *addend = t->addend;
    if (addend) {
        UNROLLED
        for (int row = 0; row < rows; row++, addend += stride) {
            UNROLLED
            for (int64_t v = 0; v < vectors; v++)
                sums[row][v] += vec_load_some(addend + v * LANES, v + 1 < vectors ? LANES : last);
        }
    }
    UNROLLED
    for (int row = 0; row < rows; row++, out += stride) {
        UNROLLED
        for (int64_t v = 0; v < vectors; v++)
            vec_store_some(out + v * LANES, sums[row][v], v + 1 < vectors ? LANES : last);
    }
}

WF_SPECIALISED void tile_multiply(const wf_product *p, const tile *t, int rows, int vectors) {
    tile_sums sums;
    tile_clear(sums, rows, vectors);
    const float *a_rows[WF_TILE_ROWS], *b = t->b;
    const int64_t a_step = p->a_stride ? 1 : WF_TILE_ROWS;
    find_rows(a_rows, p->a, p->a_stride ? p->a_stride : 1, rows);
    for (int64_t left = p->depth, at = 0; left > 0; left--, at += a_step, b += PANEL_COLUMNS)
        tile_step(sums, a_rows, at, b, rows, vectors);
    tile_store(sums, t, p->out_stride, rows, vectors, t->columns - (int64_t)(vectors - 1) * LANES);
}

WF_SPECIALISED void tile_multiply_rows(const wf_product *p, const tile *t, int rows) {
    int64_t vectors = wf_divide_up(t->columns, LANES);
    if (vectors == TILE_VECTORS)
        tile_multiply(p, t, rows, TILE_VECTORS);
    else if (TILE_VECTORS > 3 && vectors == 3)
        tile_multiply(p, t, rows, 3);
    else if (TILE_VECTORS > 2 && vectors == 2)
        tile_multiply(p, t, rows, 2);
    else
        tile_multiply(p, t, rows, 1);
}

static void tile_multiply_any(const wf_product *p, const tile *t) {
    wf_lookahead_fetch(p->ahead, t->spans * (p->depth / GROUP_STEPS));
    switch (p->rows) {
    case 1:
        tile_multiply_rows(p, t, 1);
        break;
    case 2:
        tile_multiply_rows(p, t, 2);
        break;
    case 3:
        tile_multiply_rows(p, t, 3);
        break;
    case 4:
        tile_multiply_rows(p, t, 4);
        break;
    case 5:
        tile_multiply_rows(p, t, 5);
        break;
    default:
        tile_multiply_rows(p, t, WF_TILE_ROWS);
    }
}

WF_SPECIALISED void fetch_output(const tile *t, int64_t offset, int64_t stride, int rows) {
    UNROLLED
    for (int row = 0; row < rows; row++, offset += stride) {
        UNROLLED
        for (int64_t i = 0; i < PANEL_COLUMNS; i += WF_LINE_FLOATS) {
            __builtin_prefetch(t->out + offset + i, 1);
            if (t->addend && t->addend != t->out)
                __builtin_prefetch(t->addend + offset + i);
        }
    }
}

/* Every address in here is a register plus a constant. Loads through an index register cost up to
 * a quarter of the speed on a core whose other thread is busy. */
WF_SPECIALISED void tile_steps(tile_sums sums, const float **a_rows, bool is_packed,
                               const float **b, int64_t count) {
    const int64_t a_step = is_packed ? WF_TILE_ROWS : 1;
    UNROLLED
    for (int64_t i = 0; i < count; i++)
        tile_step(sums, a_rows, i * a_step, *b + i * PANEL_COLUMNS, WF_TILE_ROWS, TILE_VECTORS);
    STEP(*b, count * PANEL_COLUMNS);
    STEP(a_rows[0], count * a_step);
    UNROLLED
    for (int row = 1; row < WF_TILE_ROWS; row++) {
        if (is_packed)
            a_rows[row] = a_rows[0] + row;
        else
            STEP(a_rows[row], count);
    }
}

/* A whole tile: nearly all of training's time is spent here. */
WF_SPECIALISED void tile_multiply_whole(const wf_product *p, const tile *t, bool is_packed) {
    tile_sums sums;
    tile_clear(sums, WF_TILE_ROWS, TILE_VECTORS);
    const float *a_rows[WF_TILE_ROWS], *b = t->b;
    find_rows(a_rows, p->a, is_packed ? 1 : p->a_stride, WF_TILE_ROWS);
    const int rows_fetched = PANEL_COLUMNS > 16 ? 1 : WF_TILE_ROWS;
    const int64_t depth = p->depth;
    for (int64_t done = 0, row = 0; done + UNROLLED_STEPS <= depth; done += UNROLLED_STEPS) {
        if (done % GROUP_STEPS == 0) {
            if (row < WF_TILE_ROWS)
                fetch_output(t, row * p->out_stride, p->out_stride, rows_fetched);
            row += rows_fetched;
            wf_lookahead_fetch(p->ahead, t->spans);
        }
        tile_steps(sums, a_rows, is_packed, &b, UNROLLED_STEPS);
    }
    for (int64_t left = depth % UNROLLED_STEPS; left > 0; left--)
        tile_steps(sums, a_rows, is_packed, &b, 1);
    tile_store(sums, t, p->out_stride, WF_TILE_ROWS, TILE_VECTORS, LANES);
}

/* Out of line, the loops have the registers to themselves. */
static __attribute__((noinline)) void tile_multiply_in_place(const wf_product *p, const tile *t) {
    tile_multiply_whole(p, t, false);
}

static __attribute__((noinline)) void tile_multiply_packed(const wf_product *p, const tile *t) {
    tile_multiply_whole(p, t, true);
}

static tile tile_at(const wf_product *p, int64_t column, int64_t panel_floats) {
    return (tile){.out = p->out + column,
                  .addend = p->addend ? p->addend + column : NULL,
                  .b = p->b + column / PANEL_COLUMNS * panel_floats,
                  .columns = wf_min(p->columns - column, PANEL_COLUMNS)};
}

static void multiply_panels(const wf_product *p) {
    int64_t groups = wf_divide_up(p->columns, PANEL_COLUMNS) * wf_divide_up(p->depth, GROUP_STEPS);
    int64_t spans = wf_divide_up(p->ahead->count, groups);
    for (int64_t column = 0; column < p->columns; column += PANEL_COLUMNS) {
        tile t = tile_at(p, column, p->depth * PANEL_COLUMNS);
        t.spans = spans;
        if (p->rows < WF_TILE_ROWS || t.columns < PANEL_COLUMNS)
            tile_multiply_any(p, &t);
        else if (p->a_stride)
            tile_multiply_in_place(p, &t);
        else
            tile_multiply_packed(p, &t);
    }
}

#endif
