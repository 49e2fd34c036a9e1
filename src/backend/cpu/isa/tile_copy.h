/* Microkernels: attention's tiles on their way in from the kernel's arrays, and out again. */
#ifndef WF_BACKEND_CPU_ISA_TILE_COPY_H
#define WF_BACKEND_CPU_ISA_TILE_COPY_H

#include "backend/cpu/isa/vector.h"

enum {
    COPY_FLOATS = 2 * WF_LINE_FLOATS /* unrolled, so that more lines are on their way at once */
};

/* Returns a zero for each finite value, and a NaN for any other. */
WF_SPECIALISED vec_bits load_vector(wf_dtype type, float *row, const void *head, int64_t i,
                                    int64_t left) {
    vec values = vec_load_as(type, head, i, left);
    vec_store(row + i, values);
    return (vec_bits)(values * 0.0F);
}

WF_SPECIALISED bool load_rows_as(wf_dtype type, float *rows, const wf_tile *t, const void *array) {
    const int64_t count = t->count, size = t->head_size, pitch = t->pitch;
    vec_bits seen = {0};
    for (int64_t row = 0; row < count; row++, rows += pitch) {
        const void *head = wf_dtype_at(type, array, t->heads[row] * size);
        int64_t i = 0;
        for (; i + COPY_FLOATS <= size; i += COPY_FLOATS) {
            UNROLLED
            for (int j = 0; j < COPY_FLOATS; j += LANES)
                seen |= load_vector(type, rows, head, i + j, LANES);
        }
        for (; i < size; i += LANES)
            seen |= load_vector(type, rows, head, i, size - i);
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
        void *head = wf_dtype_at(type, array, t->heads[row] * size);
        const float factor = divisors ? 1 / divisors[row] : 1;
        int64_t i = 0;
        for (; i + COPY_FLOATS <= size; i += COPY_FLOATS) {
            UNROLLED
            for (int j = 0; j < COPY_FLOATS; j += LANES)
                vec_store_as(type, head, i + j, vec_load(rows + i + j) * factor, LANES);
        }
        for (; i < size; i += LANES)
            vec_store_as(type, head, i, vec_load(rows + i) * factor, size - i);
    }
}

static void store_rows(wf_dtype type, void *array, const wf_tile *t, const float *rows,
                       const float *divisors) {
    WITH_TYPE(store_rows_as, type, array, t, rows, divisors);
}

#endif
