/* Drawing tokens. Candidates are always visited in the order of their ids, and nothing is sorted.
 */
#include "backend/cpu/cpu.h"

#include <math.h>
#include <string.h>

enum {
    BLOCK = 512, /* ids whose probabilities are summed together */
    DIGIT_BITS = 10,
    PROBABILITY_BITS = 3 * DIGIT_BITS, /* all that a float from 0 to below 2 uses */
    DRAW_COST = 4                      /* of one id */
};

/* Probabilities in proportion to the likeliest's, in one thread's part of the workspace. */
typedef struct candidates {
    float *weights;
    int32_t *ids;
    double *block_totals;
    int64_t count;
    double total;
} candidates;

static int64_t floats_of_thread(int64_t width) {
    return wf_round_up(width, BLOCK) / BLOCK * 2 * (BLOCK + WF_LINE_FLOATS);
}

int64_t wf_cpu_sample_workspace(const wf_device *device, const wf_sample_args *args) {
    return device->threads * floats_of_thread(args->width) * (int64_t)sizeof(float);
}

static uint32_t bits_of(float weight) {
    uint32_t bits;
    memcpy(&bits, &weight, sizeof bits);
    return bits;
}

/* The bits of the least weight that is needed to reach `*wanted`, likeliest first, found a digit at
 * a time. `*wanted` becomes what those of exactly that weight have to supply. */
static uint32_t find_threshold(const candidates *c, double *wanted) {
    uint32_t found = 0;
    for (int shift = PROBABILITY_BITS - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        double totals[1 << DIGIT_BITS] = {0};
        for (int64_t i = 0; i < c->count; i++) {
            uint32_t leading = bits_of(c->weights[i]) >> shift;
            if (leading >> DIGIT_BITS == found)
                totals[leading % WF_COUNT(totals)] += c->weights[i];
        }
        uint32_t digit = WF_COUNT(totals) - 1;
        for (; digit > 0 && totals[digit] < *wanted; digit--)
            *wanted -= totals[digit];
        found = found << DIGIT_BITS | digit;
    }
    return found;
}

/* Keeps the fewest likeliest that hold top_p of the total; among equals, the lower ids. */
static void keep_nucleus(candidates *c, double top_p) {
    /* All those below this cannot add up to the part that is cut. */
    float least = (float)((1 - top_p) * c->total / (double)c->count);
    int64_t count = 0;
    for (int64_t id = 0; id < c->count; id++) {
        c->ids[count] = (int32_t)id;
        c->weights[count] = c->weights[id];
        count += c->weights[count] >= least;
    }
    c->count = count;
    double wanted = top_p * c->total;
    uint32_t threshold = find_threshold(c, &wanted);
    c->total = 0;
    c->count = 0;
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits = bits_of(c->weights[i]);
        if (bits < threshold || (bits == threshold && wanted <= 0))
            continue;
        wanted -= bits == threshold ? c->weights[i] : 0;
        c->total += c->weights[i];
        c->ids[c->count] = c->ids[i];
        c->weights[c->count++] = c->weights[i];
    }
}

/* The weight within which `*place` falls, or through rounding the last that is not 0. */
static int64_t locate(const float *weights, int64_t count, double place) {
    int64_t found = 0;
    for (int64_t i = 0; i < count && place >= 0; i++) {
        found = weights[i] > 0 ? i : found;
        place -= weights[i];
    }
    return found;
}

static int64_t locate_by_blocks(const candidates *c, double place) {
    int64_t first = 0;
    double within = place;
    for (int64_t block = 0; block * BLOCK < c->count && place >= 0; block++) {
        if (c->block_totals[block] > 0) {
            first = block * BLOCK;
            within = place;
        }
        place -= c->block_totals[block];
    }
    return first + locate(c->weights + first, wf_min(BLOCK, c->count - first), within);
}

static int64_t choose(const wf_isa *isa, const wf_draw *draw, const float *logprobs,
                      candidates *c) {
    float highest = isa->maximum(logprobs, c->count);
    if (!isfinite(highest))
        return -1;
    if (draw->top_p == 0) {
        int64_t id = 0;
        while (logprobs[id] != highest)
            id++;
        return id;
    }
    for (int64_t first = 0; first < c->count; first += BLOCK) {
        c->block_totals[first / BLOCK] = isa->exp_sum(c->weights + first, logprobs + first, highest,
                                                      wf_min(BLOCK, c->count - first));
        c->total += c->block_totals[first / BLOCK];
    }
    if (!isfinite(c->total))
        return -1;
    if (draw->top_p == 1)
        return locate_by_blocks(c, draw->uniform * c->total);
    keep_nucleus(c, draw->top_p);
    return c->ids[locate(c->weights, c->count, draw->uniform * c->total)];
}

static void draw_one(const wf_cpu *cpu, const void *job, int64_t index, wf_worker *worker) {
    const wf_sample_args *args = job;
    wf_draw *draw = &args->draws[index];
    const float *logprobs = args->logprobs + draw->row * args->width;
    float *own = (float *)args->workspace + worker->index * floats_of_thread(args->width);
    int64_t padded = wf_round_up(args->width, BLOCK);
    candidates c = {own, (void *)(own + padded), (void *)(own + 2 * padded), draw->limit};
    draw->id = (int32_t)choose(cpu->isa, draw, logprobs, &c);
    draw->logprob = draw->id < 0 ? NAN : logprobs[draw->id];
}

void wf_cpu_sample(wf_device *device, const wf_sample_args *args) {
    wf_cpu_run(wf_cpu_of(device), draw_one, args, args->count,
               DRAW_COST * args->count * args->width);
}
