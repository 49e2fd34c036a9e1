/* Kernels that choose each token's experts, and that move its features to them and back. */
#include "backend/cpu/cpu.h"

#include <math.h>
#include <string.h>

/* Fills `out` with the softmax of `logits`, which it may be, and returns their log-sum-exp. */
static float softmax(const wf_isa *isa, float *out, const float *logits, int64_t count) {
    float highest = isa->maximum(logits, count);
    float total = (float)isa->exp_sum(out, logits, highest, count);
    isa->divide(out, out, total, count);
    return highest + logf(total);
}

static void read_row(const wf_isa *isa, float *out, const void *logits, wf_dtype type,
                     int64_t token, int64_t experts) {
    isa->widen(out, wf_dtype_at(type, logits, token * experts), type, experts);
}

static void write_row(const wf_isa *isa, void *d_logits, wf_dtype type, const float *row,
                      int64_t token, int64_t experts) {
    isa->narrow(wf_dtype_at(type, d_logits, token * experts), type, row, experts);
}

/* An insertion sort that keeps the best few. The first ones always get in, so whatever the logits
 * hold, the choices are different experts. */
static void choose(int32_t *best, const float *logits, int64_t experts, int64_t top_k) {
    for (int64_t e = 0; e < experts; e++) {
        int64_t place = wf_min(e, top_k);
        for (; place > 0 && logits[e] > logits[best[place - 1]]; place--)
            if (place < top_k)
                best[place] = best[place - 1];
        if (place < top_k)
            best[place] = (int32_t)e;
    }
}

static void route_tokens(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    const wf_route_args *args = job;
    float logits[WF_MAX_EXPERTS], probabilities[WF_MAX_EXPERTS];
    for (int64_t t = first; t < first + count; t++) {
        int32_t *choices = args->choices + t * args->top_k;
        float *weights = args->weights + t * args->top_k, total = 0;
        read_row(isa, logits, args->logits, args->type, t, args->experts);
        softmax(isa, probabilities, logits, args->experts);
        choose(choices, logits, args->experts, args->top_k);
        for (int64_t j = 0; j < args->top_k; j++)
            total += weights[j] = probabilities[choices[j]];
        for (int64_t j = 0; args->normalize && j < args->top_k; j++)
            weights[j] /= total;
    }
}

void wf_cpu_route(wf_device *device, const wf_route_args *args) {
    wf_cpu_run_ranges(wf_cpu_of(device), route_tokens, args, args->tokens, 32 * args->experts);
}

/* Normalised, the weights are a softmax of the chosen logits alone. */
static void route_tokens_backward(const wf_isa *isa, const void *job, int64_t first,
                                  int64_t count) {
    const wf_route_backward_args *args = job;
    float d_logits[WF_MAX_EXPERTS];
    for (int64_t t = first; t < first + count; t++) {
        const int32_t *choices = args->choices + t * args->top_k;
        const float *weights = args->weights + t * args->top_k;
        const float *d_weights = args->d_weights + t * args->top_k;
        float expected = 0;
        for (int64_t j = 0; j < args->top_k; j++)
            expected += weights[j] * d_weights[j];
        if (args->normalize) {
            isa->fill(d_logits, 0, args->experts);
        } else {
            read_row(isa, d_logits, args->logits, args->type, t, args->experts);
            softmax(isa, d_logits, d_logits, args->experts);
            isa->scale(WF_DTYPE_F32, d_logits, d_logits, -expected, args->experts);
        }
        for (int64_t j = 0; j < args->top_k; j++)
            d_logits[choices[j]] = weights[j] * (d_weights[j] - expected);
        write_row(isa, args->d_logits, args->type, d_logits, t, args->experts);
    }
}

void wf_cpu_route_backward(wf_device *device, const wf_route_backward_args *args) {
    wf_cpu_run_ranges(wf_cpu_of(device), route_tokens_backward, args, args->tokens,
                      8 * args->experts);
}

void wf_cpu_tally_choices(wf_device *device, const wf_tally_choices_args *args) {
    wf_cpu_of(device)->isa->fill(args->tallies, 0, args->rows * args->experts);
    for (int64_t t = 0; t < args->tokens; t++) {
        float *tally = args->tallies + args->token_rows[t] * args->experts;
        for (int64_t j = 0; j < args->top_k; j++)
            tally[args->choices[t * args->top_k + j]]++;
    }
}

static void router_loss_tokens(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    const wf_router_loss_args *args = job;
    const int64_t experts = args->experts;
    float probabilities[WF_MAX_EXPERTS], d_logits[WF_MAX_EXPERTS];
    for (int64_t t = first; t < first + count; t++) {
        const float *tally = args->tallies + args->token_rows[t] * experts;
        read_row(isa, probabilities, args->logits, args->type, t, experts);
        float logsumexp = softmax(isa, probabilities, probabilities, experts);
        float unit =
            (float)((double)(experts * args->top_k) / isa->sum(WF_DTYPE_F32, tally, experts));
        float balance = unit * (float)isa->dot(WF_DTYPE_F32, probabilities, tally, experts);
        if (args->losses) {
            args->losses[2 * t] = balance;
            args->losses[2 * t + 1] = logsumexp * logsumexp;
        }
        if (!args->d_logits)
            continue;
        float d_balance = args->token_weights[t] * args->balance_factor;
        float d_logsumexp = args->token_weights[t] * args->z_factor * 2 * logsumexp;
        for (int64_t e = 0; e < experts; e++)
            d_logits[e] =
                probabilities[e] * (d_balance * (unit * tally[e] - balance) + d_logsumexp);
        write_row(isa, args->d_logits, args->type, d_logits, t, experts);
    }
}

void wf_cpu_router_loss(wf_device *device, const wf_router_loss_args *args) {
    wf_cpu_run_ranges(wf_cpu_of(device), router_loss_tokens, args, args->tokens,
                      16 * args->experts);
}

/* A counting sort, in which each part of the choices has its own tallies. */
enum {
    SORT_PART = 1 << 10,
    SORT_TALLIES = 4 * WF_MAX_EXPERTS
};

typedef struct sort_job {
    const wf_sort_choices_args *args;
    int64_t parts;
    int32_t *tallies; /* [parts, experts]: first how many, and then the place of the first */
} sort_job;

static void count_part(const wf_cpu *cpu, const void *context, int64_t part, wf_worker *worker) {
    (void)cpu;
    (void)worker;
    const sort_job *job = context;
    const wf_sort_choices_args *args = job->args;
    size_t bytes = (size_t)args->experts * sizeof(int32_t);
    int32_t counts[WF_MAX_EXPERTS]; /* neighbouring parts' tallies share cache lines */
    memset(counts, 0, bytes);
    int64_t end = args->count * (part + 1) / job->parts;
    for (int64_t i = args->count * part / job->parts; i < end; i++)
        counts[args->choices[i]]++;
    memcpy(job->tallies + part * args->experts, counts, bytes);
}

static void place_part(const wf_cpu *cpu, const void *context, int64_t part, wf_worker *worker) {
    (void)cpu;
    (void)worker;
    const sort_job *job = context;
    const wf_sort_choices_args *args = job->args;
    int32_t next[WF_MAX_EXPERTS];
    memcpy(next, job->tallies + part * args->experts, (size_t)args->experts * sizeof *next);
    int64_t end = args->count * (part + 1) / job->parts;
    for (int64_t i = args->count * part / job->parts; i < end; i++)
        args->places[i] = next[args->choices[i]]++;
}

void wf_cpu_sort_choices(wf_device *device, const wf_sort_choices_args *args) {
    int32_t tallies[SORT_TALLIES], next = 0;
    sort_job job = {args, wf_min(args->count / SORT_PART + 1, SORT_TALLIES / args->experts),
                    tallies};
    wf_cpu_run(wf_cpu_of(device), count_part, &job, job.parts, 4 * args->count);
    for (int64_t e = 0; e < args->experts; e++) {
        int32_t first = next;
        for (int64_t part = 0; part < job.parts; part++) {
            int32_t count = tallies[part * args->experts + e];
            tallies[part * args->experts + e] = next;
            next += count;
        }
        args->counts[e] = next - first;
    }
    wf_cpu_run(wf_cpu_of(device), place_part, &job, job.parts, 4 * args->count);
}

static void dispatch_tokens(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    const wf_dispatch_args *args = job;
    const wf_dtype type = args->type;
    const int64_t width = args->width;
    for (int64_t i = first * args->top_k; i < (first + count) * args->top_k; i++) {
        const void *x = wf_dtype_at(type, args->x, i / args->top_k * width);
        int64_t offset = args->places[i] * width;
        void *out = wf_dtype_at(type, args->out, offset);
        if (args->products)
            args->products[i] =
                (float)isa->dot(type, x, wf_dtype_at(type, args->partners, offset), width);
        if (args->weights)
            isa->scale(type, out, x, args->weights[i], width);
        else
            memcpy(out, x, (size_t)(width * wf_dtype_size(type)));
    }
}

void wf_cpu_dispatch(wf_device *device, const wf_dispatch_args *args) {
    wf_cpu_run_ranges(wf_cpu_of(device), dispatch_tokens, args, args->tokens,
                      (1 + args->top_k) * args->width);
}

static void combine_tokens(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    isa->combine(job, first, count);
}

void wf_cpu_combine(wf_device *device, const wf_combine_args *args) {
    wf_cpu_run_ranges(wf_cpu_of(device), combine_tokens, args, args->tokens,
                      (1 + args->top_k) * args->width);
}

static void regroup_run(const wf_cpu *cpu, const void *job, int64_t index, wf_worker *worker) {
    (void)cpu;
    (void)worker;
    const wf_regroup_args *args = job;
    int64_t own_expert = index % args->experts, by_source = 0, by_expert = 0;
    for (int64_t i = 0; i < args->sources * args->experts; i++) {
        int64_t expert = i % args->experts;
        by_source += i < index ? args->counts[i] : 0;
        by_expert +=
            expert < own_expert || (expert == own_expert && i < index) ? args->counts[i] : 0;
    }
    int64_t to = args->inverse ? by_source : by_expert,
            from = args->inverse ? by_expert : by_source;
    memcpy(wf_dtype_at(args->type, args->out, to * args->width),
           wf_dtype_at(args->type, args->x, from * args->width),
           (size_t)(args->counts[index] * args->width * wf_dtype_size(args->type)));
}

void wf_cpu_regroup(wf_device *device, const wf_regroup_args *args) {
    wf_cpu_run(wf_cpu_of(device), regroup_run, args, args->sources * args->experts,
               2 * args->rows * args->width);
}
