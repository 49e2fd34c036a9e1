/* Microkernels: attention's tiles on their way in from the kernel's arrays, and out again. */
#ifndef WF_BACKEND_CPU_ISA_TILE_COPY_H
#define WF_BACKEND_CPU_ISA_TILE_COPY_H

#include "backend/cpu/isa/vector.h"

WF_SPECIALISED bool load_rows_as(wf_dtype type, float *rows, const wf_tile *t, const void *array) {
    const int64_t count = t->count, size = t->head_size, pitch = t->pitch;
    vec_bits seen = {0};
    for (int64_t row = 0; row < count; row++, rows += pitch) {
        const int64_t start = t->heads[row] * size;
        for (int64_t i = 0; i < size; i += LANES) {
            vec values = vec_load_as(type, array, start + i, size - i);
            vec_store(rows + i, values);
            seen |= (vec_bits)(values * 0.0F); /* a zero or a NaN */
        }
    }
    return vec_sum((vec)seen) == 0;
}

static bool load_rows(wf_dtype type, float *rows, const wf_tile *t, const void *array) {
    return WITH_TYPE(load_rows_as, type, rows, t, array);
}

/* The last head repeats, to fill the last vector. */
WF_SPECIALISED void load_columns_as(wf_dtype type, float *columns, const wf_tile *t,
                                    const void *array, float factor) {
    const int64_t count = t->count, size = t->head_size;
    for (int64_t column = 0; column < count; column += LANES) {
        const void *heads[LANES];
        for (int j = 0; j < LANES; j++)
            heads[j] = wf_dtype_at(type, array, t->heads[wf_min(column + j, count - 1)] * size);
        for (int64_t i = 0; i < size; i += LANES) {
            vec square[LANES];
            UNROLLED
            for (int j = 0; j < LANES; j++)
                square[j] = vec_load_as(type, heads[j], i, size - i) * factor;
            vec_transpose(square);
            UNROLLED
            for (int j = 0; j < LANES; j++)
                vec_store(columns + (i + j) * WF_COLUMN_PITCH + column, square[j]);
        }
    }
}

static void load_columns(wf_dtype type, float *columns, const wf_tile *t, const void *array,
                         float factor) {
    WITH_TYPE(load_columns_as, type, columns, t, array, factor);
}

WF_SPECIALISED void store_rows_as(wf_dtype type, void *array, const wf_tile *t, const float *rows,
                                  const float *divisors) {
    const int64_t count = t->count, size = t->head_size, pitch = t->pitch;
    for (int64_t row = 0; row < count; row++, rows += pitch) {
        const int64_t start = t->heads[row] * size;
        const float factor = divisors ? 1 / divisors[row] : 1;
        for (int64_t i = 0; i < size; i += LANES)
            vec_store_as(type, array, start + i, vec_load(rows + i) * factor, size - i);
    }
}

static void store_rows(wf_dtype type, void *array, const wf_tile *t, const float *rows,
                       const float *divisors) {
    WITH_TYPE(store_rows_as, type, array, t, rows, divisors);
}

#endif
