/* Microkernels: softmax along a row. */
#ifndef WF_BACKEND_CPU_ISA_SOFTMAX_H
#define WF_BACKEND_CPU_ISA_SOFTMAX_H

#include "backend/cpu/isa/vector.h"

#include <math.h>

/* Lane by lane, over `start` and `count` vectors. Four chains hide the instruction's latency. */
WF_SPECIALISED vec largest_of(vec start, const float *x, int64_t stride, int64_t count) {
    vec chains[4] = {start, start, start, start};
    for (; count >= 4; count -= 4) {
        UNROLLED
        for (int i = 0; i < 4; i++, x += stride)
            chains[i] = vec_max(chains[i], vec_load(x));
    }
    for (; count > 0; count--, x += stride)
        chains[0] = vec_max(chains[0], vec_load(x));
    return vec_max(vec_max(chains[0], chains[1]), vec_max(chains[2], chains[3]));
}

static float maximum(const float *x, int64_t count) {
    int64_t tail = count % LANES;
    vec lanes = tail ? vec_load_part(x + count - tail, tail, -INFINITY) : vec_splat(-INFINITY);
    lanes = largest_of(lanes, x, LANES, count / LANES);
    float largest = lanes[0];
    for (int i = 1; i < LANES; i++)
        largest = lanes[i] > largest ? lanes[i] : largest;
    return largest;
}

static double exp_sum(float *out, const float *x, float shift, int64_t count) {
    double total = 0;
    for (int64_t start = 0; start < count; start += SUM_BLOCK) {
        vec sum = vec_splat(0);
        for (int64_t i = start; i < wf_min(start + SUM_BLOCK, count); i += LANES) {
            vec e = vec_exp_bounded(vec_load_or(x + i, count - i, -INFINITY) - shift);
            if (out)
                vec_store_some(out + i, e, count - i);
            sum += e;
        }
        total += vec_sum(sum);
    }
    return total;
}

static double exp_moment(const float *x, float shift, int64_t count) {
    double total = 0;
    for (int64_t start = 0; start < count; start += SUM_BLOCK) {
        vec sum = vec_splat(0);
        for (int64_t i = start; i < wf_min(start + SUM_BLOCK, count); i += LANES) {
            vec y = vec_load_or(x + i, count - i, shift) - shift;
            sum = vec_fma(y, vec_exp_bounded(y), sum);
        }
        total += vec_sum(sum);
    }
    return total;
}

static void exp_linear(float *x, float shift, float constant, float slope, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        vec y = vec_load_or(x + i, count - i, shift) - shift;
        vec factor = vec_fma(y, vec_splat(slope), vec_splat(constant));
        vec_store_some(x + i, vec_exp_bounded(y) * factor, count - i);
    }
}

#endif
