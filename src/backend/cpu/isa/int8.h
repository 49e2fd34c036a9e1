/* Microkernels: quantizing blocks to bytes, and their products. cpu/product.h has the format.
 *
 * Only rounded multiplications and additions appear here, never fused ones, so that every
 * instruction set gives the same bits. */
#ifndef WF_BACKEND_CPU_ISA_INT8_H
#define WF_BACKEND_CPU_ISA_INT8_H

#include "backend/cpu/isa/product.h"

#include <float.h>

typedef int32_t vec_ints __attribute__((vector_size(sizeof(vec))));

enum {
    BLOCK_WORDS = WF_INT8_BLOCK / 4,
    STAGED = WF_INT8_MOST_COLUMNS, /* floats from one row of a block's source to the next */
    LARGEST_PAIR = 127,            /* each of the two may yet round up by a half */
    LARGEST_NORM = 176,            /* and 64 of them by 4; one more is for the floats' own errors */
    WORDS_PER_FETCH = 8
};

WF_SPECIALISED vec vec_magnitude(vec value) {
    return (vec)((vec_bits)value & 0x7fffffff);
}

/* Of LANES blocks, side by side. That of a block with a NaN or an infinity is not finite. */
WF_SPECIALISED vec find_scales(const float *from, int64_t words) {
    vec pairs[2] = {vec_splat(0), vec_splat(0)};
    /* Starting here makes up for the squares that are too small for a float. */
    vec squares[2] = {vec_splat(WF_INT8_BLOCK * FLT_MIN), vec_splat(WF_INT8_BLOCK * FLT_MIN)};
    for (int64_t word = 0; word < words; word++) {
        UNROLLED
        for (int half = 0; half < 2; half++, from += 2 * (int64_t)STAGED) {
            vec x = vec_magnitude(vec_load(from)), y = vec_magnitude(vec_load(from + STAGED));
            pairs[half] = vec_max(pairs[half], x + y);
            squares[half] += x * x + y * y;
        }
    }
    vec pair = vec_max(pairs[0], pairs[1]), norm = vec_sqrt(vec_max(squares[0], squares[1]));
    norm = vec_min(norm, pair * 6.0F); /* also a bound, where squares overflow or vanish */
    vec scale = vec_max(pair * (1.0F / LARGEST_PAIR), norm * (1.0F / LARGEST_NORM));
    vec either = squares[0] + squares[1];
    return (vec)((vec_bits)vec_max(vec_splat(FLT_MIN), scale) | vec_is_nan(either));
}

/* Writes the words of LANES blocks, `stride` apart, with `offset` added to each byte. `sums`,
 * unless NULL, gets the total of each half's bytes. */
WF_SPECIALISED void round_words(float *to, int64_t stride, vec_bits *sums, const float *from,
                                int64_t words, vec scales, uint32_t offset, wf_lookahead *ahead) {
    const vec inverse = 1.0F / scales;
    /* Adding this rounds to an integer, and leaves that plus 128 alone in the lowest bits. */
    const vec rounder = vec_splat(0x1p23F + 128);
    vec_bits totals[2] = {{0}, {0}};
    for (int64_t word = 0; word < words; word++, to += stride) {
        vec_bits bytes[4];
        if (word % WORDS_PER_FETCH == 0)
            wf_lookahead_fetch(ahead, WORDS_PER_FETCH);
        UNROLLED
        for (int i = 0; i < 4; i++, from += STAGED) {
            bytes[i] = (vec_bits)(vec_load(from) * inverse + rounder);
            totals[i / 2] += bytes[i];
        }
        vec_bits packed = (bytes[0] & 0xff) | bytes[1] << 8 | bytes[2] << 16 | bytes[3] << 24;
        vec_store(to, (vec)(packed ^ (128 - offset) * 0x01010101U));
    }
    for (int half = 0; sums && half < 2; half++)
        sums[half] = totals[half] - (vec_bits)rounder * (uint32_t)(2 * words);
}

static void quantize_tiles(const wf_int8_block *block) {
    const int64_t words = (block->depth + 3) / 4, row_length = WF_INT8_STRIP_ROWS + WF_LINE_FLOATS;
    _Alignas(64) float rows[(1 + BLOCK_WORDS) * (WF_INT8_STRIP_ROWS + WF_LINE_FLOATS)];
    for (int64_t i = 0; i < block->count; i += LANES) {
        vec scales = find_scales(block->from + i, words);
        vec_store(rows + i, scales);
        round_words(rows + row_length + i, row_length, NULL, block->from + i, words, scales,
                    INT8_OFFSET, block->ahead);
    }
    for (int64_t i = 0; i < block->count; i += WF_TILE_ROWS) {
        float *to = block->to + i / WF_TILE_ROWS * block->to_stride;
        const float *from = rows + i;
        for (int64_t word = 0; word < words; word++, to += WF_TILE_ROWS, from += row_length)
            copy_eight(WF_DTYPE_F32, to, from);
        memcpy(to, from, WF_TILE_ROWS * sizeof(float)); /* what follows is another task's */
    }
}

static void quantize_panels(const wf_int8_block *block) {
    const int64_t words = (block->depth + 3) / 4;
    for (int64_t i = 0; i < block->count; i += LANES) {
        float *to = block->to + i / PANEL_COLUMNS * block->to_stride + i % PANEL_COLUMNS;
        vec scales = find_scales(block->from + i, words);
        vec_bits sums[2];
        round_words(to + 2 * (int64_t)PANEL_COLUMNS, PANEL_COLUMNS, sums, block->from + i, words,
                    scales, 0, block->ahead);
        vec_store(to, scales);
        /* The sums start at minus what a's offset is going to add. */
        vec_bits first = 0U - sums[0] * INT8_OFFSET, second = 0U - sums[1] * INT8_OFFSET;
        vec_store(to + PANEL_COLUMNS,
                  (vec)(INT8_SUMS_HALVES ? (first & 0xffff) | second << 16 : first + second));
    }
}

/* The bits of a vector, which the sums are kept in, are integers here. */
WF_SPECIALISED void int8_step(tile_sums sums, const float *a, const float *b) {
    vec b_row[TILE_VECTORS];
    UNROLLED
    for (int64_t v = 0; v < TILE_VECTORS; v++)
        b_row[v] = vec_load(b + v * LANES);
    UNROLLED
    for (int row = 0; row < WF_TILE_ROWS; row++) {
        vec word = vec_splat(a[row]);
        UNROLLED
        for (int64_t v = 0; v < TILE_VECTORS; v++)
            sums[row][v] = vec_dot_bytes(sums[row][v], word, b_row[v]);
    }
}

/* Adds one block to a whole tile of the output. */
WF_SPECIALISED void int8_block(float *out, const float *addend, int64_t stride, const float *a,
                               const float *b, int64_t words) {
    tile_sums sums;
    UNROLLED
    for (int row = 0; row < WF_TILE_ROWS; row++) {
        UNROLLED
        for (int64_t v = 0; v < TILE_VECTORS; v++)
            sums[row][v] = vec_load(b + PANEL_COLUMNS + v * LANES);
    }
    const float *a_word = a + WF_TILE_ROWS, *b_word = b + 2 * (int64_t)PANEL_COLUMNS;
    for (; words >= 8; words -= 8) {
        UNROLLED
        for (int64_t i = 0; i < 8; i++)
            int8_step(sums, a_word + i * WF_TILE_ROWS, b_word + i * PANEL_COLUMNS);
        STEP(a_word, 8 * (int64_t)WF_TILE_ROWS);
        STEP(b_word, 8 * (int64_t)PANEL_COLUMNS);
    }
    for (; words > 0; words--, a_word += WF_TILE_ROWS, b_word += PANEL_COLUMNS)
        int8_step(sums, a_word, b_word);
    UNROLLED
    for (int row = 0; row < WF_TILE_ROWS; row++) {
        UNROLLED
        for (int64_t v = 0; v < TILE_VECTORS; v++) {
            vec exact = __builtin_convertvector((vec_ints)vec_dot_total(sums[row][v]), vec);
            sums[row][v] = exact * vec_load(b + v * LANES) * a[row];
        }
    }
    tile_store(sums, &(tile){out, addend}, stride, WF_TILE_ROWS, TILE_VECTORS, LANES);
}

static __attribute__((noinline)) void int8_tile(const wf_product *p, const tile *t,
                                                int64_t stride) {
    const float *a = p->a, *b = t->b, *addend = t->addend;
    for (int64_t left = (p->depth + 3) / 4; left > 0; left -= BLOCK_WORDS, addend = t->out) {
        int8_block(t->out, addend, stride, a, b, wf_min(left, BLOCK_WORDS));
        a += (1 + (int64_t)BLOCK_WORDS) * WF_TILE_ROWS;
        b += (2 + (int64_t)BLOCK_WORDS) * PANEL_COLUMNS;
    }
}

/* An edge is computed whole, beside the output. */
static void int8_edge(const wf_product *p, const tile *t) {
    float whole[WF_TILE_ROWS * PANEL_COLUMNS] = {0};
    if (t->addend)
        copy_rows(whole, PANEL_COLUMNS, t->addend, p->out_stride, p->rows, t->columns);
    int8_tile(p, &(tile){whole, t->addend ? whole : NULL, t->b}, PANEL_COLUMNS);
    copy_rows(t->out, p->out_stride, whole, PANEL_COLUMNS, p->rows, t->columns);
}

static void multiply_bytes(const wf_product *p) {
    const int64_t panel_words = wf_int8_panel_words(p->depth, PANEL_COLUMNS);
    const int64_t spans = wf_divide_up(p->ahead->count, wf_divide_up(p->columns, PANEL_COLUMNS));
    for (int64_t column = 0; column < p->columns; column += PANEL_COLUMNS) {
        tile t = tile_at(p, column, panel_words);
        bool is_last = column + PANEL_COLUMNS >= p->columns;
        fetch_output(&t, is_last ? WF_TILE_ROWS * p->out_stride - column : PANEL_COLUMNS,
                     p->out_stride, WF_TILE_ROWS);
        wf_lookahead_fetch(p->ahead, spans);
        if (p->rows < WF_TILE_ROWS || t.columns < PANEL_COLUMNS)
            int8_edge(p, &t);
        else
            int8_tile(p, &t, p->out_stride);
    }
}

#endif
