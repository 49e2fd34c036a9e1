/* The cases of log-softmax, the head and attention. */
#include "backend/cases.h"

#include <math.h>

/* Turns logits into log-probabilities, and returns their log-sum-exp. */
static double log_softmax(double *values, int64_t count) {
    double largest = -INFINITY, total = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fmax(largest, values[i]);
    for (int64_t i = 0; i < count; i++)
        total += exp(values[i] - largest);
    double logsumexp = largest + log(total);
    for (int64_t i = 0; i < count; i++)
        values[i] -= logsumexp;
    return logsumexp;
}

static double dot(const float *a, const float *b, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

static void add_scaled(double *to, double factor, const float *from, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        to[i] += factor * from[i];
}

static double *new_doubles(trial *t, int64_t count) {
    return trial_workspace(t, count * (int64_t)sizeof(double));
}

void case_log_softmax(trial *t, const kernel_case *c) {
    wf_log_softmax_args args = {.rows = c->sizes[0],
                                .width = c->sizes[1],
                                .temperature = c->flags & TEMPERATURE ? 0.6F : 1};
    args.x = trial_input(t, args.rows * args.width, c->flags & EXTREME ? 1e30F : 8);
    args.out = trial_output_over(t, &args.x, args.rows * args.width);
    t->device->kernels->log_softmax(t->device, &args);
    for (int64_t row = 0; t->reference && row < args.rows; row++) {
        double *out = trial_expected(t, args.out) + row * args.width;
        add_scaled(out, 1.0 / args.temperature, floats(args.x) + row * args.width, args.width);
        log_softmax(out, args.width);
    }
}

static void expect_target(trial *t, const wf_head_args *args, double *logprobs, int64_t i) {
    int64_t width = args->width;
    const float *x = floats(args->x) + args->rows[i] * width;
    for (int64_t j = 0; j < args->vocab; j++)
        logprobs[j] = dot(x, floats(args->weight) + j * width, width) / args->temperature;
    trial_expected(t, args->logsumexp)[i] = log_softmax(logprobs, args->vocab);
    trial_expected(t, args->logprobs)[i] = logprobs[args->targets[i]];
    double entropy = 0;
    for (int64_t j = 0; j < args->vocab; j++)
        entropy -= exp(logprobs[j]) * logprobs[j];
    if (args->entropy)
        trial_expected(t, args->entropy)[i] = entropy;
    if (!args->d_x)
        return;
    double *d_x = trial_expected(t, args->d_x);
    double *d_weight = args->d_weight ? trial_expected(t, args->d_weight) : NULL;
    for (int64_t j = 0; j < args->vocab; j++) {
        double p = exp(logprobs[j]), slope = args->d_logprobs[i] * ((j == args->targets[i]) - p);
        if (args->d_logsumexp)
            slope += p * (args->d_logsumexp[i] - args->d_entropy[i] * (logprobs[j] + entropy));
        slope /= args->temperature;
        add_scaled(d_x + args->rows[i] * width, slope, floats(args->weight) + j * width, width);
        if (d_weight)
            add_scaled(d_weight + j * width, slope, x, width);
    }
}

void case_head(trial *t, const kernel_case *c) {
    int64_t count = c->sizes[0], width = c->sizes[1], vocab = c->sizes[2];
    int32_t *rows = trial_integers(t, count), *targets = trial_integers(t, count);
    for (int64_t i = 0; i < count; i++) {
        rows[i] = (int32_t)(1 + i + i / 3); /* rows without a target come first, between and last */
        targets[i] = (int32_t)(vocab - 1 - 7 * i % vocab);
    }
    wf_head_args args = {.rows = rows,
                         .targets = targets,
                         .count = count,
                         .tokens = count + count / 3 + 3,
                         .width = width,
                         .vocab = vocab,
                         .temperature = c->flags & TEMPERATURE ? 0.6F : 1,
                         .accumulate = c->flags & ACCUMULATE};
    args.x = trial_input(t, args.tokens * width, 1);
    args.weight = trial_input(t, vocab * width, 1);
    args.logprobs = trial_output(t, count);
    args.logsumexp = trial_output(t, count);
    args.entropy = c->flags & ENTROPY ? trial_output(t, count) : NULL;
    const float *before = args.accumulate ? trial_input(t, vocab * width, 1) : NULL;
    if (c->flags & BACKWARD) {
        args.d_logprobs = trial_input(t, count, 1);
        args.d_x = trial_output(t, args.tokens * width);
        args.d_weight = c->flags & FROZEN ? NULL : trial_output_from(t, before, vocab * width);
    }
    if (c->flags & DERIVATIVES) {
        args.d_logsumexp = trial_input(t, count, 1);
        args.d_entropy = trial_input(t, count, 1);
    }
    args.workspace = trial_workspace(t, t->device->kernels->head_workspace(t->device, &args));
    t->device->kernels->head(t->device, &args);

    if (args.entropy || !args.d_entropy) {
        trial_add_objective(t, args.d_logprobs, args.logprobs, count);
        trial_add_objective(t, args.d_logsumexp, args.logsumexp, count);
        trial_add_objective(t, args.d_entropy, args.entropy, count);
        trial_add_objective(t, before, args.weight, vocab * width);
        trial_set_gradient(t, args.x, args.d_x);
        trial_set_gradient(t, args.weight, args.d_weight);
    }
    double *logprobs = new_doubles(t, vocab);
    for (int64_t i = 0; t->reference && i < count; i++)
        expect_target(t, &args, logprobs, i);
}

wf_attention_shape attention_shape(trial *t, const int64_t *sizes) {
    wf_attention_shape shape = {.heads = sizes[0],
                                .kv_heads = sizes[1],
                                .head_size = sizes[2],
                                .scale = 1 / sqrtf((float)sizes[2])};
    const int64_t *lengths = sizes + 3;
    while (lengths[shape.documents] > 0)
        shape.documents++;
    int32_t *starts = trial_integers(t, shape.documents + 1);
    starts[0] = 0;
    for (int64_t i = 0; i < shape.documents; i++) {
        shape.tokens += lengths[i];
        shape.longest = wf_max(shape.longest, lengths[i]);
        starts[i + 1] = (int32_t)shape.tokens;
    }
    shape.starts = starts;
    return shape;
}

/* `query` is an index in [tokens, heads], whose document begins at token `start`. */
static void expect_query(trial *t, const wf_attention_backward_args *args, double *logprobs,
                         int64_t start, int64_t query) {
    const wf_attention_shape *shape = &args->shape;
    int64_t size = shape->head_size, stride = shape->kv_heads * size, own = query * size;
    if (shape->window > 0)
        start = wf_max(start, query / shape->heads + 1 - shape->window);
    int64_t keys = query / shape->heads - start + 1;
    int64_t origin =
        start * stride + query % shape->heads / (shape->heads / shape->kv_heads) * size;
    for (int64_t j = 0; j < keys; j++)
        logprobs[j] =
            shape->scale * dot(floats(args->q) + own, floats(args->k) + origin + j * stride, size);
    trial_expected(t, args->logsumexp)[query] = log_softmax(logprobs, keys);

    double *out = trial_expected(t, args->out), *d_q = trial_expected(t, args->d_q);
    double *d_k = trial_expected(t, args->d_k), *d_v = trial_expected(t, args->d_v), mean = 0;
    for (int64_t j = 0; j < keys; j++)
        mean += exp(logprobs[j]) *
                dot(floats(args->d_out) + own, floats(args->v) + origin + j * stride, size);
    for (int64_t j = 0, key = origin; j < keys; j++, key += stride) {
        double p = exp(logprobs[j]);
        double slope =
            shape->scale * p * (dot(floats(args->d_out) + own, floats(args->v) + key, size) - mean);
        add_scaled(out + own, p, floats(args->v) + key, size);
        add_scaled(d_v + key, p, floats(args->d_out) + own, size);
        add_scaled(d_q + own, slope, floats(args->k) + key, size);
        add_scaled(d_k + key, slope, floats(args->q) + own, size);
    }
}

void case_attention(trial *t, const kernel_case *c) {
    const wf_kernels *kernels = t->device->kernels;
    wf_attention_shape shape = attention_shape(t, c->sizes);
    shape.window = c->window;
    int64_t q_count = shape.tokens * shape.heads * shape.head_size;
    int64_t k_count = shape.tokens * shape.kv_heads * shape.head_size;
    wf_attention_args forward = {.shape = shape};
    forward.q = trial_input(t, q_count, c->flags & EXTREME ? 10 : 2);
    forward.k = trial_input(t, k_count, c->flags & EXTREME ? 10 : 2);
    forward.v = trial_input(t, k_count, 1);
    forward.out = trial_output(t, q_count);
    forward.logsumexp = trial_output(t, shape.tokens * shape.heads);
    forward.workspace = trial_workspace(t, kernels->attention_workspace(t->device, &forward));
    kernels->attention(t->device, &forward);

    wf_attention_backward_args args = {.out = forward.out,
                                       .logsumexp = forward.logsumexp,
                                       .q = forward.q,
                                       .k = forward.k,
                                       .v = forward.v,
                                       .shape = shape};
    args.d_out = trial_input(t, q_count, 1);
    args.d_q = trial_output(t, q_count);
    args.d_k = trial_output(t, k_count);
    args.d_v = trial_output(t, k_count);
    args.workspace = trial_workspace(t, kernels->attention_backward_workspace(t->device, &args));
    kernels->attention_backward(t->device, &args);
    trial_add_objective(t, args.d_out, args.out, q_count);
    trial_set_gradient(t, args.q, args.d_q);
    trial_set_gradient(t, args.k, args.d_k);
    trial_set_gradient(t, args.v, args.d_v);

    double *logprobs = new_doubles(t, shape.longest);
    for (int64_t i = 0; t->reference && i < shape.documents; i++)
        for (int64_t query = shape.starts[i] * shape.heads;
             query < shape.starts[i + 1] * shape.heads; query++)
            expect_query(t, &args, logprobs, shape.starts[i], query);
}
