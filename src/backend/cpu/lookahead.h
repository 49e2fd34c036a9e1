/* Memory that a thread will want soon. Packing and gathering read short, scattered rows, which the
 * processor does not foresee and would wait for. So drivers list them here, and the products that
 * run in the meantime fetch them, a few between multiplications. It is only ever a hint. */
#ifndef WF_BACKEND_CPU_LOOKAHEAD_H
#define WF_BACKEND_CPU_LOOKAHEAD_H

#include <stdint.h>

enum {
    WF_SPAN_FLOATS = 64,
    WF_MAX_SPANS = 2048
};

/* A stack: what was added last is fetched first. */
typedef struct wf_lookahead {
    int64_t count;
    const float *spans[WF_MAX_SPANS];
} wf_lookahead;

/* Adds as many of the first rows as there is room for. */
static inline void wf_lookahead_add(wf_lookahead *ahead, const float *start, int64_t stride,
                                    int64_t rows, int64_t columns) {
    int64_t spans = (columns + WF_SPAN_FLOATS - 1) / WF_SPAN_FLOATS, count = ahead->count;
    if (spans > 0 && rows * spans > WF_MAX_SPANS - count)
        rows = (WF_MAX_SPANS - count) / spans;
    for (int64_t row = rows - 1; row >= 0; row--)
        for (int64_t span = spans - 1; span >= 0; span--)
            ahead->spans[count++] = start + row * stride + span * WF_SPAN_FLOATS;
    ahead->count = count;
}

#endif
