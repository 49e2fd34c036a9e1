/* What the CPU's matmul drivers share. matmul.c cuts products into pieces that fit the device's
 * scratch, and hands a batch of them at a time to a driver, whose threads share all their tiles. */
#ifndef WF_BACKEND_CPU_MATMUL_H
#define WF_BACKEND_CPU_MATMUL_H

#include "backend/cpu/cpu.h"

enum {
    WF_MAX_PIECES = 64,
    WF_MAX_PIECE_SIZE = 2048 /* rows, columns or depth of a piece that needs scratch */
};

/* A part of a product. None of m, n and k is 0. */
typedef struct wf_piece {
    wf_matmul_args args;
    int64_t a_stride, b_stride, out_stride;
    int64_t slice_depth; /* the whole product's */
    int64_t threads;     /* those that its share of the batch's arithmetic is worth, at least one */
    bool is_lower;       /* what lies above the diagonal may be left out */
    float *scratch;
} wf_piece;

static inline const void *wf_piece_a(const wf_piece *p, int64_t row, int64_t depth) {
    return wf_dtype_at(p->args.type, p->args.a,
                       p->args.transpose_a ? depth * p->a_stride + row : row * p->a_stride + depth);
}

static inline const void *wf_piece_b(const wf_piece *p, int64_t depth, int64_t column) {
    return wf_dtype_at(p->args.type, p->args.b,
                       p->args.transpose_b ? column * p->b_stride + depth
                                           : depth * p->b_stride + column);
}

/* A piece's output in tasks: blocks of columns that fit a thread's cache, each cut into strips of
 * rows. Both are whole register tiles, shared out evenly. */
typedef struct wf_grid {
    int64_t rows, columns, panel_columns;
    int64_t blocks, strips;
    int64_t first_task;
} wf_grid;

/* With at most `widest` columns in a block. */
wf_grid wf_grid_of(const wf_piece *piece, int64_t panel_columns, int64_t widest,
                   int64_t strip_rows);

static inline int64_t wf_grid_column(const wf_grid *grid, int64_t block) {
    int64_t panels = wf_divide_up(grid->columns, grid->panel_columns);
    return wf_min(panels * block / grid->blocks * grid->panel_columns, grid->columns);
}

static inline int64_t wf_grid_row(const wf_grid *grid, int64_t strip) {
    int64_t tiles = wf_divide_up(grid->rows, WF_TILE_ROWS);
    return wf_min(tiles * strip / grid->strips * WF_TILE_ROWS, grid->rows);
}

/* The multiple of `unit`, up to `most`, that cuts `size` into the fewest, nearly equal parts. */
static inline int64_t wf_even_part(int64_t size, int64_t most, int64_t unit) {
    return wf_min(wf_round_up(wf_divide_up(size, wf_divide_up(size, most)), unit), most);
}

/* In floats, the depth is cut into slices that follow from k and the form alone. */
int64_t wf_slice_depth(const wf_cpu *cpu, const wf_matmul_args *args);

/* An output in bf16 needs [m, n] floats of scratch. */
void wf_multiply_floats(const wf_cpu *cpu, const wf_piece *pieces, int64_t count);

int64_t wf_int8_scratch_floats(const wf_cpu *cpu, const wf_matmul_args *args);
void wf_multiply_int8(const wf_cpu *cpu, const wf_piece *pieces, int64_t count);

/* For few rows of fp32, with the same bits. False, with nothing done, if it would not pay. */
bool wf_try_narrow_matmul(const wf_cpu *cpu, const wf_matmul_args *args);

#endif
