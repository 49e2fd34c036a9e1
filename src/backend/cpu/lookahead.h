/* Memory that a thread will want soon. Packing and gathering read short, scattered rows, which the
 * processor does not foresee and would wait for. So drivers list them here, and the products that
 * run in the meantime fetch them, a few between multiplications. It is only ever a hint. */
#ifndef WF_BACKEND_CPU_LOOKAHEAD_H
#define WF_BACKEND_CPU_LOOKAHEAD_H

#include "io/dtype.h"

enum {
    WF_LINE_FLOATS = 16, /* a cache line, and a whole number of vectors everywhere */
    WF_SPAN_FLOATS = 4 * WF_LINE_FLOATS,
    WF_MAX_SPANS = 2048
};

/* A stack: what was added last is fetched first. */
typedef struct wf_lookahead {
    int64_t count;
    const void *spans[WF_MAX_SPANS];
} wf_lookahead;

/* Adds as many of the first rows as there is room for. */
static inline void wf_lookahead_add_as(wf_lookahead *ahead, wf_dtype type, const void *start,
                                       int64_t stride, int64_t rows, int64_t columns) {
    const int64_t span = type == WF_DTYPE_F32 ? WF_SPAN_FLOATS : 2 * WF_SPAN_FLOATS;
    int64_t spans = (columns + span - 1) / span, count = ahead->count;
    if (spans > 0 && rows * spans > WF_MAX_SPANS - count)
        rows = (WF_MAX_SPANS - count) / spans;
    for (int64_t row = rows - 1; row >= 0; row--)
        for (int64_t i = spans - 1; i >= 0; i--)
            ahead->spans[count++] = wf_dtype_at(type, start, row * stride + i * span);
    ahead->count = count;
}

static inline void wf_lookahead_add(wf_lookahead *ahead, const float *start, int64_t stride,
                                    int64_t rows, int64_t columns) {
    wf_lookahead_add_as(ahead, WF_DTYPE_F32, start, stride, rows, columns);
}

/* Into the level 2 cache. */
static inline __attribute__((always_inline)) void wf_lookahead_fetch(wf_lookahead *ahead,
                                                                     int64_t most) {
    for (; most > 0 && ahead->count > 0; most--) {
        const char *span = ahead->spans[--ahead->count];
#pragma GCC unroll 4
        for (size_t i = 0; i < WF_SPAN_FLOATS; i += WF_LINE_FLOATS)
            __builtin_prefetch(span + i * sizeof(float), 0, 2);
    }
}

#endif
