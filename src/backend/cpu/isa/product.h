/* Microkernels: products of blocks, and the packing that feeds them. */
#ifndef WF_BACKEND_CPU_ISA_PRODUCT_H
#define WF_BACKEND_CPU_ISA_PRODUCT_H

#include "backend/cpu/isa/vector.h"

enum {
    PANEL_COLUMNS = TILE_VECTORS * LANES
};

/* The part of a product that is held in registers. */
typedef struct tile {
    float *out;
    const float *addend, *a, *b;
    int64_t columns;
} tile;

typedef vec tile_sums[WF_TILE_ROWS][TILE_VECTORS];

SPECIALISED void tile_clear(tile_sums sums, int rows, int vectors) {
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int64_t v = 0; v < vectors; v++)
            sums[row][v] = vec_splat(0);
    }
}

/* One step along the depth. */
SPECIALISED void tile_step(tile_sums sums, const float *a, int64_t a_stride, const float *b,
                           int rows, int vectors) {
    vec b_row[TILE_VECTORS];
    UNROLLED
    for (int64_t v = 0; v < vectors; v++)
        b_row[v] = vec_load(b + v * LANES);
    UNROLLED
    for (int row = 0; row < rows; row++) {
        vec factor = vec_splat(a[row * a_stride]);
        UNROLLED
        for (int64_t v = 0; v < vectors; v++)
            sums[row][v] = vec_fma(factor, b_row[v], sums[row][v]);
    }
}

/* `last` is the number of columns in each row's last vector. */
SPECIALISED void tile_store(tile_sums sums, const tile *t, int64_t stride, int rows, int vectors,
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

SPECIALISED void tile_multiply(const wf_product *p, const tile *t, int rows, int vectors) {
    tile_sums sums;
    tile_clear(sums, rows, vectors);
    const float *a = t->a, *b = t->b;
    for (int64_t left = p->depth; left > 0; left--, a += p->a_step, b += p->b_stride)
        tile_step(sums, a, p->a_stride, b, rows, vectors);
    tile_store(sums, t, p->out_stride, rows, vectors, t->columns - (int64_t)(vectors - 1) * LANES);
}

SPECIALISED void tile_multiply_rows(const wf_product *p, const tile *t, int rows) {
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

static void tile_multiply_any(const wf_product *p, const tile *t, int64_t rows) {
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

/* A whole tile of packed panels. As it goes, it fetches its own output and the next rows of `a`. */
static __attribute__((noinline)) void tile_multiply_streaming(const wf_product *p, const tile *t) {
    tile_sums sums;
    tile_clear(sums, WF_TILE_ROWS, TILE_VECTORS);
    const float *a = t->a, *b = t->b;
    int64_t a_stride = p->a_stride, left = p->depth;
    for (int64_t line = 0; left >= WF_LINE_FLOATS; left -= WF_LINE_FLOATS, line++) {
        if (line < WF_TILE_ROWS) {
            UNROLLED
            for (int64_t i = 0; i < PANEL_COLUMNS; i += WF_LINE_FLOATS) {
                __builtin_prefetch(t->out + line * p->out_stride + i, 1);
                if (t->addend)
                    __builtin_prefetch(t->addend + line * p->out_stride + i);
            }
        }
        const float *ahead = a + WF_TILE_ROWS * a_stride;
        UNROLLED
        for (int row = 0; row < WF_TILE_ROWS; row++)
            __builtin_prefetch(ahead + row * a_stride, 0, 2);
#pragma GCC unroll 2
        for (int i = 0; i < WF_LINE_FLOATS; i++, a++, b += PANEL_COLUMNS)
            tile_step(sums, a, a_stride, b, WF_TILE_ROWS, TILE_VECTORS);
    }
    for (; left > 0; left--, a++, b += PANEL_COLUMNS)
        tile_step(sums, a, a_stride, b, WF_TILE_ROWS, TILE_VECTORS);
    tile_store(sums, t, p->out_stride, WF_TILE_ROWS, TILE_VECTORS, LANES);
}

SPECIALISED void multiply_tiles(const wf_product *p, bool panels) {
    for (int64_t row = 0; row < p->rows; row += WF_TILE_ROWS) {
        int64_t rows = wf_min(p->rows - row, WF_TILE_ROWS);
        for (int64_t column = 0; column < p->columns; column += PANEL_COLUMNS) {
            int64_t offset = row * p->out_stride + column;
            tile t = {.out = p->out + offset,
                      .addend = p->addend ? p->addend + offset : NULL,
                      .a = p->a + row * p->a_stride,
                      .b = p->b + (panels ? column * p->depth : column),
                      .columns = wf_min(p->columns - column, PANEL_COLUMNS)};
            if (panels && rows == WF_TILE_ROWS && t.columns == PANEL_COLUMNS)
                tile_multiply_streaming(p, &t);
            else
                tile_multiply_any(p, &t, rows);
        }
    }
}

static void multiply(const wf_product *product) {
    multiply_tiles(product, false);
}

static void multiply_panels(const wf_product *product) {
    multiply_tiles(product, true);
}

static void pack_panels(float *to, const float *from, int64_t from_stride, int64_t depth,
                        int64_t columns) {
    enum {
        ROWS_AHEAD = 8
    };
    for (int64_t row = 0; row < depth; row++, from += from_stride, to += PANEL_COLUMNS) {
        for (int64_t column = 0; column < columns; column += PANEL_COLUMNS) {
            UNROLLED
            for (int64_t i = 0; i < PANEL_COLUMNS; i += LANES) {
                int64_t left = columns - column - i;
                if (left <= 0)
                    break;
                if (i % WF_LINE_FLOATS == 0)
                    __builtin_prefetch(from + ROWS_AHEAD * from_stride + column + i);
                vec_store(to + column * depth + i, vec_load_some(from + column + i, left));
            }
        }
    }
}

/* At most LANES rows and columns. */
SPECIALISED void transpose_square(float *to, int64_t to_stride, const float *from,
                                  int64_t from_stride, int64_t rows, int64_t columns) {
    vec square[LANES];
    const float *ahead = from + WF_LINE_FLOATS * from_stride;
    UNROLLED
    for (int i = 0; i < LANES; i++, from += from_stride, ahead += from_stride) {
        square[i] = i < rows ? vec_load_some(from, columns) : vec_splat(0);
        __builtin_prefetch(ahead, 0, 2);
    }
    vec_transpose(square);
    UNROLLED
    for (int i = 0; i < LANES; i++, to += to_stride)
        if (i < columns)
            vec_store(to, square[i]);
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
