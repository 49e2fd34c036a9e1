/* Microkernels: products of blocks, and the packing that feeds them. */
#ifndef WF_BACKEND_CPU_ISA_PRODUCT_H
#define WF_BACKEND_CPU_ISA_PRODUCT_H

#include "backend/cpu/isa/vector.h"

enum {
    PANEL_COLUMNS = TILE_VECTORS * LANES,
    ROWS_AHEAD = 8, /* how far a copy of scattered rows fetches ahead */
    EDGE_SPANS = 4, /* of the lookahead, fetched before a tile that is not whole */
    SPAN_STEPS = 8, /* along the depth, for each span of the lookahead */
    /* Steps between two looks at what to fetch: more, where a step is less work. */
    GROUP_STEPS = PANEL_COLUMNS > 16 ? SPAN_STEPS : 4 * SPAN_STEPS,
    UNROLLED_STEPS = PANEL_COLUMNS > 16 ? SPAN_STEPS : 2 * SPAN_STEPS
};

/* The part of a product that is held in registers. */
typedef struct tile {
    float *out;
    const float *addend, *a, *b;
    int64_t columns;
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
    find_rows(a_rows, t->a, p->a_stride, rows);
    for (int64_t at = 0; at < p->depth; at++, b += PANEL_COLUMNS)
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

WF_SPECIALISED void fetch_spans(wf_lookahead *ahead, int most) {
    for (; most > 0 && ahead->count > 0; most--) {
        const float *span = ahead->spans[--ahead->count];
        UNROLLED
        for (int i = 0; i < WF_SPAN_FLOATS; i += WF_LINE_FLOATS)
            __builtin_prefetch(span + i, 0, 2);
    }
}

static void tile_multiply_any(const wf_product *p, const tile *t, int64_t rows) {
    fetch_spans(p->ahead, EDGE_SPANS);
    switch (rows) {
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

WF_SPECIALISED void fetch_output(const tile *t, int64_t stride, int64_t first, int rows) {
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int64_t i = 0; i < PANEL_COLUMNS; i += WF_LINE_FLOATS) {
            __builtin_prefetch(t->out + (first + row) * stride + i, 1);
            if (t->addend && t->addend != t->out)
                __builtin_prefetch(t->addend + (first + row) * stride + i);
        }
    }
}

/* Every address in here is a register plus a constant. With an index register, a load takes a
 * second place in the processor's queue, and a core whose other thread is busy loses a quarter of
 * its speed. So each row of a has its own pointer. */
WF_SPECIALISED void tile_steps(tile_sums sums, const float **a_rows, const float **b, int count) {
    UNROLLED
    for (int i = 0; i < count; i++, *b += PANEL_COLUMNS)
        tile_step(sums, a_rows, i, *b, WF_TILE_ROWS, TILE_VECTORS);
    UNROLLED
    for (int row = 0; row < WF_TILE_ROWS; row++)
        STEP(a_rows[row], count);
}

/* A whole tile: nearly all of training's time is spent here. Out of line, the loops have the
 * registers to themselves. */
static __attribute__((noinline)) void tile_multiply_panel(const wf_product *p, const tile *t) {
    tile_sums sums;
    tile_clear(sums, WF_TILE_ROWS, TILE_VECTORS);
    const float *a_rows[WF_TILE_ROWS], *b = t->b;
    find_rows(a_rows, t->a, p->a_stride, WF_TILE_ROWS);
    const int rows_fetched = GROUP_STEPS > SPAN_STEPS ? WF_TILE_ROWS : 1;
    for (int64_t done = 0, row = 0; done + UNROLLED_STEPS <= p->depth; done += UNROLLED_STEPS) {
        if (done % GROUP_STEPS == 0) {
            if (row < WF_TILE_ROWS) {
                fetch_output(t, p->out_stride, row, rows_fetched);
                row += rows_fetched;
            }
            fetch_spans(p->ahead, GROUP_STEPS / SPAN_STEPS);
        }
        tile_steps(sums, a_rows, &b, UNROLLED_STEPS);
    }
    for (int64_t left = p->depth % UNROLLED_STEPS; left > 0; left--)
        tile_steps(sums, a_rows, &b, 1);
    tile_store(sums, t, p->out_stride, WF_TILE_ROWS, TILE_VECTORS, LANES);
}

static void multiply_panels(const wf_product *p) {
    for (int64_t row = 0; row < p->rows; row += WF_TILE_ROWS) {
        int64_t rows = wf_min(p->rows - row, WF_TILE_ROWS);
        wf_lookahead_add(p->ahead, p->a + (row + WF_TILE_ROWS) * p->a_stride, p->a_stride,
                         WF_TILE_ROWS, p->depth);
        for (int64_t column = 0; column < p->columns; column += PANEL_COLUMNS) {
            int64_t offset = row * p->out_stride + column;
            tile t = {.out = p->out + offset,
                      .addend = p->addend ? p->addend + offset : NULL,
                      .a = p->a + row * p->a_stride,
                      .b = p->b + column * p->depth,
                      .columns = wf_min(p->columns - column, PANEL_COLUMNS)};
            if (rows < WF_TILE_ROWS || t.columns < PANEL_COLUMNS)
                tile_multiply_any(p, &t, rows);
            else
                tile_multiply_panel(p, &t);
        }
    }
}

static void pack_panels(float *to, const float *from, int64_t from_stride, int64_t depth,
                        int64_t columns) {
    int64_t whole = columns - columns % PANEL_COLUMNS;
    for (int64_t row = 0; row < depth; row++, from += from_stride, to += PANEL_COLUMNS) {
        for (int64_t column = 0; column < whole; column += PANEL_COLUMNS) {
            UNROLLED
            for (int64_t i = 0; i < PANEL_COLUMNS; i += LANES) {
                if (i % WF_LINE_FLOATS == 0)
                    __builtin_prefetch(from + ROWS_AHEAD * from_stride + column + i);
                vec_store(to + column * depth + i, vec_load(from + column + i));
            }
        }
        for (int64_t i = 0; whole + i < columns; i += LANES)
            vec_store(to + whole * depth + i, vec_load_some(from + whole + i, columns - whole - i));
    }
}

static void copy_rows(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                      int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++, to += to_stride, from += from_stride) {
        for (int64_t i = 0; i < columns; i += LANES) {
            __builtin_prefetch(from + ROWS_AHEAD * from_stride + i);
            vec_store_some(to + i, vec_load_some(from + i, columns - i), columns - i);
        }
    }
}

/* At most LANES rows and columns. */
WF_SPECIALISED void transpose_square(float *to, int64_t to_stride, const float *from,
                                     int64_t from_stride, int64_t rows, int64_t columns) {
    vec square[LANES];
    UNROLLED
    for (int i = 0; i < LANES; i++) {
        square[i] = i < rows ? vec_load_some(from, columns) : vec_splat(0);
        __builtin_prefetch(from + WF_LINE_FLOATS * from_stride, 0, 2);
        STEP(from, from_stride);
    }
    vec_transpose(square);
    UNROLLED
    for (int i = 0; i < LANES; i++) {
        if (i < columns)
            vec_store(to, square[i]);
        STEP(to, to_stride);
    }
}

static void transpose(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                      int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row += LANES) {
        for (int64_t column = 0; column < columns; column += LANES) {
            float *target = to + column * to_stride + row;
            const float *source = from + row * from_stride + column;
            if (row + LANES <= rows && column + LANES <= columns)
                transpose_square(target, to_stride, source, from_stride, LANES, LANES);
            else
                transpose_square(target, to_stride, source, from_stride, rows - row,
                                 columns - column);
        }
    }
}

#endif
