/* Microkernels that lay out blocks of fp32 or bf16 matrices as floats for a product. */
#ifndef WF_BACKEND_CPU_ISA_PACKING_H
#define WF_BACKEND_CPU_ISA_PACKING_H

#include "backend/cpu/isa/vector.h"

#include <string.h>

enum {
    PANEL_COLUMNS = TILE_VECTORS * LANES,
    ROWS_AHEAD = 8 /* how far a copy of scattered rows fetches ahead */
};

WF_SPECIALISED void pack_panels_as(wf_dtype type, float *to, const void *from, int64_t stride,
                                   int64_t depth, int64_t columns) {
    int64_t whole = columns - columns % PANEL_COLUMNS;
    for (int64_t row = 0; row < depth; row++, to += PANEL_COLUMNS) {
        for (int64_t column = 0; column < whole; column += PANEL_COLUMNS) {
            UNROLLED
            for (int64_t i = 0; i < PANEL_COLUMNS; i += LANES) {
                if (i % WF_LINE_FLOATS == 0)
                    __builtin_prefetch(wf_dtype_at(type, from, ROWS_AHEAD * stride + column + i));
                vec_store(to + column * depth + i, vec_load_as(type, from, column + i, LANES));
            }
        }
        for (int64_t i = whole; i < columns; i += LANES)
            vec_store(to + whole * depth + i - whole, vec_load_as(type, from, i, columns - i));
        from = wf_dtype_at(type, from, stride);
    }
}

static void pack_panels(wf_dtype type, float *to, const void *from, int64_t stride, int64_t depth,
                        int64_t columns) {
    WITH_TYPE(pack_panels_as, type, to, from, stride, depth, columns);
}

typedef uint32_t eight_words __attribute__((vector_size(32)));
typedef uint16_t eight_halves __attribute__((vector_size(16)));

/* Copies a tile's row in one move, and with it the slack. */
WF_SPECIALISED void copy_eight(wf_dtype type, float *to, const void *from) {
    eight_words words;
    eight_halves halves;
    if (type == WF_DTYPE_F32) {
        memcpy(&words, from, sizeof words);
    } else {
        memcpy(&halves, from, sizeof halves);
        words = __builtin_convertvector(halves, eight_words) << 16;
    }
    memcpy(to, &words, sizeof words);
}

WF_SPECIALISED void pack_tiles_as(wf_dtype type, float *to, int64_t to_stride, const void *from,
                                  int64_t stride, int64_t depth, int64_t rows, int64_t readable) {
    const int64_t whole = wf_min(rows, readable - WF_TILE_ROWS - WF_TILE_SLACK + 1);
    for (int64_t step = 0; step < depth; step++, to += WF_TILE_ROWS) {
        float *tile = to;
        int64_t row = 0;
        for (int64_t i = 0; i < rows; i += WF_LINE_FLOATS)
            __builtin_prefetch(wf_dtype_at(type, from, ROWS_AHEAD * stride + i));
        for (; row < whole; row += WF_TILE_ROWS, tile += to_stride)
            copy_eight(type, tile, wf_dtype_at(type, from, row));
        for (; row < rows; row += WF_TILE_ROWS, tile += to_stride)
            for (int64_t i = 0; i < wf_min(WF_TILE_ROWS, rows - row); i++)
                tile[i] = vec_load_as(type, from, row + i, 1)[0];
        from = wf_dtype_at(type, from, stride);
    }
}

static void pack_tiles(wf_dtype type, float *to, int64_t to_stride, const void *from,
                       int64_t stride, int64_t depth, int64_t rows, int64_t readable) {
    WITH_TYPE(pack_tiles_as, type, to, to_stride, from, stride, depth, rows, readable);
}

static void copy_rows(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                      int64_t rows, int64_t columns) {
    const int64_t whole = columns - columns % WF_LINE_FLOATS;
    for (int64_t row = 0; row < rows; row++, to += to_stride, from += from_stride) {
        for (int64_t line = 0; line < whole; line += WF_LINE_FLOATS) {
            __builtin_prefetch(from + ROWS_AHEAD * from_stride + line);
            UNROLLED
            for (int64_t i = 0; i < WF_LINE_FLOATS; i += LANES)
                vec_store(to + line + i, vec_load(from + line + i));
        }
        for (int64_t i = whole; i < columns; i += LANES)
            vec_store_some(to + i, vec_load_some(from + i, columns - i), columns - i);
    }
}

/* At most LANES rows and columns. */
WF_SPECIALISED void transpose_square(wf_dtype type, float *to, int64_t to_stride, const void *from,
                                     int64_t stride, int64_t rows, int64_t columns) {
    vec square[LANES];
    const char *row = from;
    UNROLLED
    for (int i = 0; i < LANES; i++) {
        square[i] = i < rows ? vec_load_as(type, row, 0, columns) : vec_splat(0);
        STEP(row, stride * (type == WF_DTYPE_F32 ? 4 : 2));
    }
    vec_transpose(square);
    UNROLLED
    for (int i = 0; i < LANES; i++) {
        if (i < columns)
            vec_store(to, square[i]);
        STEP(to, to_stride);
    }
}

WF_SPECIALISED void transpose_as(wf_dtype type, float *to, int64_t to_stride, const void *from,
                                 int64_t stride, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row += LANES) {
        for (int64_t column = 0; column < columns; column += LANES) {
            float *target = to + column * to_stride + row;
            const void *source = wf_dtype_at(type, from, row * stride + column);
            if (column % WF_LINE_FLOATS == 0) {
                UNROLLED
                for (int i = 0; i < LANES; i++)
                    __builtin_prefetch(wf_dtype_at(type, source, (WF_LINE_FLOATS + i) * stride), 0,
                                       2);
            }
            if (row + LANES <= rows && column + LANES <= columns)
                transpose_square(type, target, to_stride, source, stride, LANES, LANES);
            else
                transpose_square(type, target, to_stride, source, stride, rows - row,
                                 columns - column);
        }
    }
}

static void transpose(wf_dtype type, float *to, int64_t to_stride, const void *from, int64_t stride,
                      int64_t rows, int64_t columns) {
    WITH_TYPE(transpose_as, type, to, to_stride, from, stride, rows, columns);
}

#endif
