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
    void *logits;         /* [count, vocab], and then their gradient */
    void *rows;           /* [count, width]: of x, and then of d_x */
    float *at_targets;    /* [count]: in int8, what is held back from that gradient */
    float *wide_logits;   /* [threads, vocab], in bf16 */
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
        isa->widen(out, wf_dtype_at(args->type, args->x, row * args->width), args->type,
                   args->width);
        if (args->temperature != 1)
            isa->divide(out, out, args->temperature, args->width);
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

static void score_row(const wf_cpu *cpu, const void *job, int64_t i, wf_worker *worker) {
    const chunk *c = job;
    const wf_head_args *args = c->args;
    void *row = wf_dtype_at(args->type, c->logits, i * args->vocab);
    float *logits = args->type == WF_DTYPE_F32 ? row : c->wide_logits + worker->index * args->vocab;
    if (logits != row)
        cpu->isa->widen(logits, row, args->type, args->vocab);
    score_target(cpu->isa, args, logits, c->first + i);
    if (args->in_int8) {
        c->at_targets[i] = logits[args->targets[c->first + i]];
        logits[args->targets[c->first + i]] = 0;
    }
    if (logits != row && args->d_x)
        cpu->isa->narrow(row, args->type, logits, args->vocab);
}

/* A target's derivative is far larger than the others in its block, and would round them all to
 * zero. So in int8 these terms are added afterwards, in fp32. */
static void add_term(const wf_isa *isa, float *out, float factor, const float *x, int64_t count) {
    isa->mix(&(wf_mix_args){out, x, out, count, factor, 1}, 0, count);
}

/* The range is of cache lines of columns, since targets repeat. */
static void add_targets_to_d_weight(const wf_isa *isa, const void *job, int64_t first,
                                    int64_t count) {
    const chunk *c = job;
    const wf_head_args *args = c->args;
    int64_t column = first * WF_LINE_FLOATS;
    for (int64_t i = 0; i < c->count; i++)
        add_term(isa, args->d_weight + args->targets[c->first + i] * args->width + column,
                 c->at_targets[i], (float *)c->rows + i * args->width + column,
                 wf_min(count * WF_LINE_FLOATS, args->width - column));
}

static void clear_d_x(const wf_head_args *args, int64_t first, int64_t end) {
    memset(wf_dtype_at(args->type, args->d_x, first * args->width), 0,
           (size_t)((end - first) * args->width * wf_dtype_size(args->type)));
}

/* Each target also clears the rows without one that come before it. */
static void scatter_d_x(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    const chunk *c = job;
    const wf_head_args *args = c->args;
    for (int64_t i = first; i < first + count; i++) {
        int64_t target = c->first + i, row = args->rows[target];
        void *d_x = wf_dtype_at(args->type, args->d_x, row * args->width);
        clear_d_x(args, target > 0 ? args->rows[target - 1] + 1 : 0, row);
        memcpy(d_x, wf_dtype_at(args->type, c->rows, i * args->width),
               (size_t)(args->width * wf_dtype_size(args->type)));
        if (args->in_int8)
            add_term(isa, d_x, c->at_targets[i],
                     (const float *)args->weight + args->targets[target] * args->width,
                     args->width);
    }
}

static void run_backward(wf_device *device, const chunk *c) {
    const wf_head_args *args = c->args;
    const wf_cpu *cpu = wf_cpu_of(device);
    bool accumulate = args->accumulate || c->first > 0;
    if (args->d_weight)
        wf_cpu_matmul(device, &(wf_matmul_args){.out = args->d_weight,
                                                .a = c->logits,
                                                .b = c->rows,
                                                .addend = accumulate ? args->d_weight : NULL,
                                                .m = args->vocab,
                                                .n = args->width,
                                                .k = c->count,
                                                .transpose_a = true,
                                                .type = args->type,
                                                .in_int8 = args->in_int8});
    if (args->d_weight && args->in_int8)
        wf_cpu_run_ranges(cpu, add_targets_to_d_weight, c,
                          wf_divide_up(args->width, WF_LINE_FLOATS), c->count * WF_LINE_FLOATS);
    wf_cpu_matmul(device, &(wf_matmul_args){.out = c->rows,
                                            .a = c->logits,
                                            .b = args->weight,
                                            .m = c->count,
                                            .n = args->width,
                                            .k = args->vocab,
                                            .type = args->type,
                                            .out_type = args->type,
                                            .in_int8 = args->in_int8});
    wf_cpu_run_ranges(cpu, scatter_d_x, c, c->count, 2 * args->width);
}

static void run_chunk(wf_device *device, const chunk *c) {
    const wf_head_args *args = c->args;
    wf_cpu_gather(device, &(wf_gather_args){.out = c->rows,
                                            .rows = args->tokens,
                                            .table = args->x,
                                            .ids = args->rows + c->first,
                                            .count = c->count,
                                            .width = args->width,
                                            .type = args->type});
    wf_cpu_matmul(device, &(wf_matmul_args){.out = c->logits,
                                            .a = c->rows,
                                            .b = args->weight,
                                            .m = c->count,
                                            .n = args->vocab,
                                            .k = args->width,
                                            .transpose_b = true,
                                            .type = args->type,
                                            .out_type = args->type});
    wf_cpu_run(wf_cpu_of(device), score_row, c, c->count, SOFTMAX_COST * c->count * args->vocab);
    if (args->d_x)
        run_backward(device, c);
}

static int64_t chunk_capacity(const wf_head_args *args) {
    int64_t rows = wf_min(wf_max(CHUNK_LOGITS / args->vocab, MIN_CHUNK_ROWS), MAX_CHUNK_ROWS);
    return wf_min(rows, args->count);
}

/* Where a chunk's arrays begin in the workspace, in bytes, and then where they end. */
typedef struct layout {
    int64_t rows, at_targets, wide_logits, end;
} layout;

static layout lay_out(const wf_device *device, const wf_head_args *args) {
    const int64_t capacity = chunk_capacity(args), size = wf_dtype_size(args->type);
    const int64_t wide_rows = args->type == WF_DTYPE_F32 ? 0 : device->threads;
    layout at = {.rows = wf_round_up(capacity * args->vocab * size, 64)};
    at.at_targets = at.rows + wf_round_up(capacity * args->width * size, 64);
    at.wide_logits = at.at_targets + wf_round_up(capacity * (int64_t)sizeof(float), 64);
    at.end = at.wide_logits + wide_rows * args->vocab * (int64_t)sizeof(float);
    return at;
}

int64_t wf_cpu_head_workspace(const wf_device *device, const wf_head_args *args) {
    return lay_out(device, args).end;
}

void wf_cpu_head(wf_device *device, const wf_head_args *args) {
    const layout at = lay_out(device, args);
    int64_t chunks = args->count > 0 ? wf_divide_up(args->count, chunk_capacity(args)) : 0;
    for (int64_t i = 0; i < chunks; i++) {
        char *workspace = args->workspace;
        chunk c = {.args = args,
                   .first = args->count * i / chunks,
                   .logits = workspace,
                   .rows = workspace + at.rows,
                   .at_targets = (float *)(workspace + at.at_targets),
                   .wide_logits = (float *)(workspace + at.wide_logits)};
        c.count = args->count * (i + 1) / chunks - c.first;
        run_chunk(device, &c);
    }
    if (!args->d_x)
        return;
    clear_d_x(args, args->count > 0 ? args->rows[args->count - 1] + 1 : 0, args->tokens);
    if (args->d_weight && args->count == 0 && !args->accumulate)
        wf_cpu_of(device)->isa->fill(args->d_weight, 0, args->vocab * args->width);
}
