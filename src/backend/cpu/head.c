/* The output projection with its log-softmax, a chunk of targets at a time. */
#include "backend/cpu/cpu.h"

#include <math.h>
#include <string.h>

/* Each chunk passes over the weight and its gradient, so it needs enough rows to repay that. */
enum {
    MIN_CHUNK_ROWS = 128,
    MAX_CHUNK_ROWS = 512,
    CHUNK_LOGITS = 17 << 20,
    SOFTMAX_COST = 4 /* of one logit */
};

typedef struct chunk {
    const wf_head_args *args;
    int64_t first, count; /* targets */
    float *logits;        /* [count, vocab], and then their gradient */
    float *rows;          /* [count, width]: of x, and then of d_x */
} chunk;

typedef struct softmax {
    float maximum, logsumexp;
    double total; /* of exp(logit - maximum) */
} softmax;

/* `exponentials` takes exp(logit - maximum), unless it is NULL. */
static softmax measure(const wf_isa *isa, float *exponentials, const float *logits, int64_t width) {
    softmax s = {.maximum = isa->maximum(logits, width)};
    s.total = isa->exp_sum(exponentials, logits, s.maximum, width);
    s.logsumexp = (float)(s.maximum + log(s.total));
    return s;
}

static void log_softmax_rows(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    const wf_log_softmax_args *args = job;
    for (int64_t row = first; row < first + count; row++) {
        float *out = args->out + row * args->width;
        isa->divide(out, (const float *)args->x + row * args->width, args->temperature,
                    args->width);
        isa->subtract(WF_DTYPE_F32, out, out, measure(isa, NULL, out, args->width).logsumexp,
                      args->width);
    }
}

void wf_cpu_log_softmax(wf_device *device, const wf_log_softmax_args *args) {
    wf_cpu_run_ranges(wf_cpu_of(device), log_softmax_rows, args, args->rows,
                      SOFTMAX_COST * args->width);
}

/* Scores target i. Going backward, it leaves in `logits` their gradient before the temperature:
 * p * (d_logsumexp - d_logprob - d_entropy * (log p + entropy)), plus d_logprob at the target. */
static void score_target(const wf_isa *isa, const wf_head_args *args, float *logits, int64_t i) {
    if (args->temperature != 1)
        isa->divide(logits, logits, args->temperature, args->vocab);
    float chosen = logits[args->targets[i]];
    bool with_entropy = args->entropy || (args->d_x && args->d_entropy);
    softmax s = measure(isa, args->d_x && !with_entropy ? logits : NULL, logits, args->vocab);
    double mean = with_entropy ? isa->exp_moment(logits, s.maximum, args->vocab) / s.total : 0;
    args->logprobs[i] = chosen - s.logsumexp;
    args->logsumexp[i] = s.logsumexp;
    if (args->entropy)
        args->entropy[i] = (float)(log(s.total) - mean);
    if (!args->d_x)
        return;

    double d_entropy = args->d_entropy ? args->d_entropy[i] : 0;
    double d_logsumexp = args->d_logsumexp ? args->d_logsumexp[i] : 0;
    double unit = 1 / (s.total * args->temperature);
    float constant = (float)((d_logsumexp - args->d_logprobs[i] + d_entropy * mean) * unit);
    if (with_entropy)
        isa->exp_linear(logits, s.maximum, constant, (float)(-d_entropy * unit), args->vocab);
    else
        isa->scale(WF_DTYPE_F32, logits, logits, constant, args->vocab);
    logits[args->targets[i]] += args->d_logprobs[i] / args->temperature;
}

static void score_targets(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    const chunk *c = job;
    for (int64_t i = first; i < first + count; i++)
        score_target(isa, c->args, c->logits + i * c->args->vocab, c->first + i);
}

/* Each target also clears the rows without one that come before it. */
static void scatter_d_x(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    const chunk *c = job;
    const wf_head_args *args = c->args;
    for (int64_t i = first; i < first + count; i++) {
        int64_t target = c->first + i, row = args->rows[target];
        int64_t gap = target > 0 ? args->rows[target - 1] + 1 : 0;
        isa->fill((float *)args->d_x + gap * args->width, 0, (row - gap) * args->width);
        memcpy((float *)args->d_x + row * args->width, c->rows + i * args->width,
               (size_t)args->width * sizeof(float));
    }
}

static void run_chunk(wf_device *device, const chunk *c) {
    const wf_head_args *args = c->args;
    wf_cpu_gather(device, &(wf_gather_args){.out = c->rows,
                                            .rows = args->tokens,
                                            .table = args->x,
                                            .ids = args->rows + c->first,
                                            .count = c->count,
                                            .width = args->width});
    wf_cpu_matmul(device, &(wf_matmul_args){.out = c->logits,
                                            .a = c->rows,
                                            .b = args->weight,
                                            .m = c->count,
                                            .n = args->vocab,
                                            .k = args->width,
                                            .transpose_b = true});
    wf_cpu_run_ranges(wf_cpu_of(device), score_targets, c, c->count, SOFTMAX_COST * args->vocab);
    if (!args->d_x)
        return;
    bool accumulate = args->accumulate || c->first > 0;
    if (args->d_weight)
        wf_cpu_matmul(device, &(wf_matmul_args){.out = args->d_weight,
                                                .a = c->logits,
                                                .b = c->rows,
                                                .addend = accumulate ? args->d_weight : NULL,
                                                .m = args->vocab,
                                                .n = args->width,
                                                .k = c->count,
                                                .transpose_a = true});
    wf_cpu_matmul(device, &(wf_matmul_args){.out = c->rows,
                                            .a = c->logits,
                                            .b = args->weight,
                                            .m = c->count,
                                            .n = args->width,
                                            .k = args->vocab});
    wf_cpu_run_ranges(wf_cpu_of(device), scatter_d_x, c, c->count, 2 * args->width);
}

static int64_t chunk_capacity(const wf_head_args *args) {
    int64_t rows = wf_min(wf_max(CHUNK_LOGITS / args->vocab, MIN_CHUNK_ROWS), MAX_CHUNK_ROWS);
    return wf_min(rows, args->count);
}

static int64_t logit_floats(const wf_head_args *args) {
    return wf_round_up(chunk_capacity(args) * args->vocab, WF_LINE_FLOATS);
}

int64_t wf_cpu_head_workspace(const wf_device *device, const wf_head_args *args) {
    (void)device;
    return (logit_floats(args) + chunk_capacity(args) * args->width) * (int64_t)sizeof(float);
}

void wf_cpu_head(wf_device *device, const wf_head_args *args) {
    int64_t chunks = args->count > 0 ? wf_divide_up(args->count, chunk_capacity(args)) : 0;
    for (int64_t i = 0; i < chunks; i++) {
        chunk c = {.args = args, .first = args->count * i / chunks, .logits = args->workspace};
        c.count = args->count * (i + 1) / chunks - c.first;
        c.rows = c.logits + logit_floats(args);
        run_chunk(device, &c);
    }
    if (!args->d_x)
        return;
    const wf_isa *isa = wf_cpu_of(device)->isa;
    int64_t done = args->count > 0 ? args->rows[args->count - 1] + 1 : 0;
    isa->fill((float *)args->d_x + done * args->width, 0, (args->tokens - done) * args->width);
    if (args->d_weight && args->count == 0 && !args->accumulate)
        isa->fill(args->d_weight, 0, args->vocab * args->width);
}
