/* The cases of the kernels that route tokens to experts and multiply them there. */
#include "backend/cases.h"

#include <math.h>
#include <string.h>

enum {
    MOST_EXPERTS = 200
};

/* The softmax of one token's logits, and their log-sum-exp. */
static double softmax(double *out, const float *logits, int64_t experts) {
    double total = 0;
    for (int64_t e = 0; e < experts; e++)
        total += out[e] = exp((double)logits[e]);
    for (int64_t e = 0; e < experts; e++)
        out[e] /= total;
    return log(total);
}

/* An expert's place among a token's choices is the number of experts that beat it. */
static void check_choices(const int32_t *choices, const float *logits, int64_t experts,
                          int64_t top_k, bool are_finite) {
    for (int64_t j = 0; j < top_k; j++) {
        assert_in_range(choices[j], 0, experts - 1);
        for (int64_t earlier = 0; earlier < j; earlier++)
            assert_int_not_equal(choices[earlier], choices[j]);
        int64_t better = 0;
        for (int64_t e = 0; e < experts; e++)
            better +=
                e < choices[j] ? logits[e] >= logits[choices[j]] : logits[e] > logits[choices[j]];
        assert_true(!are_finite || better == j);
    }
}

static void expect_route(trial *t, const wf_route_backward_args *args, int64_t token) {
    int64_t experts = args->experts, top_k = args->top_k;
    const int32_t *choices = args->choices + token * top_k;
    double p[MOST_EXPERTS], chosen = 0;
    double logsumexp = softmax(p, floats(args->logits) + token * experts, experts);
    check_choices(choices, floats(args->logits) + token * experts, experts, top_k,
                  isfinite(logsumexp));
    for (int64_t j = 0; j < top_k; j++)
        chosen += p[choices[j]];
    double *d_logits = trial_expected(t, args->d_logits) + token * experts;
    for (int64_t j = 0; j < top_k; j++) {
        double weight = p[choices[j]] / (args->normalize ? chosen : 1);
        double pull = weight * args->d_weights[token * top_k + j];
        trial_expected(t, args->weights)[token * top_k + j] = weight;
        d_logits[choices[j]] += pull;
        for (int64_t i = 0; args->normalize && i < top_k; i++)
            d_logits[choices[i]] -= pull * p[choices[i]] / chosen;
        for (int64_t e = 0; !args->normalize && e < experts; e++)
            d_logits[e] -= pull * p[e];
    }
}

void case_route(trial *t, const kernel_case *c) {
    int64_t tokens = c->sizes[0], experts = c->sizes[1], top_k = c->sizes[2];
    wf_route_args forward = {
        .tokens = tokens, .experts = experts, .top_k = top_k, .normalize = c->flags & NORMALIZE};
    forward.logits = trial_input(t, tokens * experts, c->flags & TIES ? 0 : 3);
    forward.weights = trial_output(t, tokens * top_k);
    forward.choices = trial_integers(t, tokens * top_k);
    t->device->kernels->route(t->device, &forward);

    wf_route_backward_args args = {trial_output(t, tokens * experts),
                                   .weights = forward.weights,
                                   .logits = forward.logits,
                                   .choices = forward.choices,
                                   .tokens = tokens,
                                   .experts = experts,
                                   .top_k = top_k,
                                   .normalize = forward.normalize};
    args.d_weights = trial_input(t, tokens * top_k, 1);
    t->device->kernels->route_backward(t->device, &args);

    /* Where a nudge could change a choice, there is no slope to measure. */
    trial_add_objective(t, args.d_weights, args.weights, tokens * top_k);
    if (top_k == experts)
        trial_set_gradient(t, args.logits, args.d_logits);
    for (int64_t token = 0; t->reference && token < tokens; token++)
        expect_route(t, &args, token);
}

/* Uneven, and with no token for the last expert. */
static int32_t *make_choices(trial *t, int64_t count, int64_t experts) {
    int32_t *choices = trial_integers(t, count);
    for (int64_t i = 0; i < count; i++)
        choices[i] = (int32_t)((i * i + i / 3) % (experts - 1));
    return choices;
}

static void expect_router_loss(trial *t, const wf_router_loss_args *args, const int32_t *choices) {
    int64_t experts = args->experts, top_k = args->top_k;
    double *tallies = trial_expected(t, args->tallies), *losses = trial_expected(t, args->losses);
    for (int64_t i = 0; i < args->tokens * top_k; i++)
        tallies[args->token_rows[i / top_k] * experts + choices[i]]++;
    for (int64_t token = 0; token < args->tokens; token++) {
        const double *tally = tallies + args->token_rows[token] * experts;
        double p[MOST_EXPERTS], length = 0, balance = 0;
        double logsumexp = softmax(p, floats(args->logits) + token * experts, experts);
        for (int64_t other = 0; other < args->tokens; other++)
            length += args->token_rows[other] == args->token_rows[token];
        for (int64_t e = 0; e < experts; e++)
            balance += (double)experts * p[e] * tally[e] / length;
        losses[2 * token] = balance;
        losses[2 * token + 1] = logsumexp * logsumexp;
        for (int64_t e = 0; e < experts; e++)
            trial_expected(t, args->d_logits)[token * experts + e] =
                args->token_weights[token] * p[e] *
                (args->balance_factor * ((double)experts * tally[e] / length - balance) +
                 args->z_factor * 2 * logsumexp);
    }
}

void case_router_loss(trial *t, const kernel_case *c) {
    int64_t tokens = c->sizes[0], experts = c->sizes[1], top_k = c->sizes[2], rows = c->sizes[3];
    int32_t *token_rows = trial_integers(t, tokens);
    for (int64_t i = 0; i < tokens; i++)
        token_rows[i] = (int32_t)(i * i * rows / (tokens * tokens));
    wf_tally_choices_args tally = {trial_output(t, rows * experts),
                                   .token_rows = token_rows,
                                   .tokens = tokens,
                                   .rows = rows,
                                   .experts = experts,
                                   .top_k = top_k};
    tally.choices = make_choices(t, tokens * top_k, experts);
    t->device->kernels->tally_choices(t->device, &tally);

    wf_router_loss_args args = {.tallies = tally.tallies,
                                .token_rows = token_rows,
                                .tokens = tokens,
                                .experts = experts,
                                .top_k = top_k,
                                .balance_factor = 0.7F,
                                .z_factor = 0.2F};
    args.logits = trial_input(t, tokens * experts, 2);
    args.token_weights = trial_input(t, tokens, 1);
    args.losses = trial_output(t, 2 * tokens);
    args.d_logits = trial_output(t, tokens * experts);
    t->device->kernels->router_loss(t->device, &args);

    for (int64_t i = 0; i < tokens; i++)
        t->objective += args.token_weights[i] * ((double)args.balance_factor * args.losses[2 * i] +
                                                 (double)args.z_factor * args.losses[2 * i + 1]);
    trial_set_gradient(t, args.logits, args.d_logits);
    if (t->reference)
        expect_router_loss(t, &args, tally.choices);
}

static const int32_t *sort_choices(trial *t, int64_t count, int64_t experts) {
    wf_sort_choices_args args = {.count = count, .experts = experts};
    args.choices = make_choices(t, count, experts);
    args.places = trial_integers(t, count);
    args.counts = trial_integers(t, experts);
    t->device->kernels->sort_choices(t->device, &args);
    int64_t next = 0;
    for (int64_t e = 0; e < experts; e++) {
        int64_t first = next;
        for (int64_t i = 0; i < count; i++)
            if (args.choices[i] == e)
                assert_int_equal(args.places[i], next++);
        assert_int_equal(args.counts[e], next - first);
    }
    return args.places;
}

/* Combining, with dispatch as its backward pass. */
void case_combine(trial *t, const kernel_case *c) {
    int64_t tokens = c->sizes[0], top_k = c->sizes[1], width = c->sizes[2], count = tokens * top_k;
    bool is_weighted = !(c->flags & UNWEIGHTED);
    wf_combine_args forward = {.tokens = tokens, .top_k = top_k, .width = width};
    forward.places = sort_choices(t, count, 7);
    forward.x = trial_input(t, count * width, 1);
    forward.weights = is_weighted ? trial_input(t, count, 1) : NULL;
    const float *addend = c->flags & ADDEND ? trial_input(t, tokens * width, 1) : NULL;
    forward.addend = addend;
    forward.out = trial_output_over(t, &forward.addend, tokens * width);
    t->device->kernels->combine(t->device, &forward);

    wf_dispatch_args args = {.places = forward.places,
                             .weights = forward.weights,
                             .partners = is_weighted ? forward.x : NULL,
                             .tokens = tokens,
                             .top_k = top_k,
                             .width = width};
    args.x = trial_input(t, tokens * width, 1);
    args.out = trial_output_over(t, &args.partners, count * width);
    args.products = is_weighted ? trial_output(t, count) : NULL;
    t->device->kernels->dispatch(t->device, &args);

    trial_add_objective(t, args.x, forward.out, tokens * width);
    trial_set_gradient(t, forward.x, args.out);
    if (is_weighted)
        trial_set_gradient(t, args.weights, args.products);
    double *out = trial_expected(t, forward.out), *d_x = trial_expected(t, args.out);
    for (int64_t i = 0; t->reference && addend && i < tokens * width; i++)
        out[i] = addend[i];
    for (int64_t i = 0; t->reference && i < count * width; i++) {
        int64_t choice = i / width, own = choice / top_k * width + i % width;
        int64_t sorted = args.places[choice] * width + i % width;
        double weight = is_weighted ? args.weights[choice] : 1;
        out[own] += weight * floats(forward.x)[sorted];
        d_x[sorted] = weight * floats(args.x)[own];
        if (is_weighted)
            trial_expected(t, args.products)[choice] +=
                (double)floats(args.x)[own] * floats(forward.x)[sorted];
    }
}

void case_regroup(trial *t, const kernel_case *c) {
    wf_regroup_args args = {.sources = c->sizes[0], .experts = c->sizes[1], .width = c->sizes[2]};
    int32_t *counts = trial_integers(t, args.sources * args.experts);
    for (int64_t i = 0; i < args.sources * args.experts; i++)
        args.rows += counts[i] = (int32_t)(i * i % 5 * c->sizes[3]);
    const float *x = trial_input(t, args.rows * args.width, 1);
    float *sorted = trial_output(t, args.rows * args.width);
    args.counts = counts;
    args.x = x;
    args.out = sorted;
    t->device->kernels->regroup(t->device, &args);
    args.x = sorted;
    args.out = trial_output(t, args.rows * args.width);
    args.inverse = true;
    t->device->kernels->regroup(t->device, &args);

    double *next = trial_expected(t, sorted), *back = trial_expected(t, args.out);
    for (int64_t expert = 0; t->reference && expert < args.experts; expert++)
        for (int64_t run = 0, i = 0; run < args.sources * args.experts; run++)
            for (int64_t end = i + counts[run] * args.width; i < end; i++)
                if (run % args.experts == expert)
                    back[i] = *next++ = x[i];
}

/* Each group must be just what matmul gives, which has its own cases. */
void case_grouped_matmul(trial *t, const kernel_case *c) {
    const wf_kernels *kernels = t->device->kernels;
    bool cuts_depth = c->flags & TRANSPOSE_A;
    int64_t n = c->sizes[0], other = c->sizes[1], groups = c->sizes[2], rows = 0;
    int32_t *counts = trial_integers(t, groups);
    for (int64_t g = 0; g < groups; g++)
        rows += counts[g] = (int32_t)c->sizes[3 + g];
    wf_matmul_args all = {.m = cuts_depth ? other : rows,
                          .n = n,
                          .k = cuts_depth ? rows : other,
                          .transpose_a = cuts_depth,
                          .transpose_b = c->flags & TRANSPOSE_B};
    int64_t outputs = all.m * n * (cuts_depth ? groups : 1);
    all.a = trial_input(t, rows * other, 1);
    all.b = trial_input(t, all.k * n * (cuts_depth ? 1 : groups), 1);
    const float *addend = c->flags & ADDEND ? trial_input(t, outputs, 1) : NULL;
    all.addend = addend;
    all.out = trial_output_over(t, &all.addend, outputs);
    wf_grouped_matmul_args args = {all, counts, groups};
    args.workspace = trial_workspace(t, kernels->grouped_matmul_workspace(t->device, &args));
    kernels->grouped_matmul(t->device, &args);

    float *apart = trial_workspace(t, outputs * (int64_t)sizeof(float));
    for (int64_t g = 0, first = 0; g < groups; first += counts[g++]) {
        int64_t offset = (cuts_depth ? g * other : first) * n;
        wf_matmul_args one = all;
        *(cuts_depth ? &one.k : &one.m) = counts[g];
        one.a = floats(all.a) + first * other;
        one.b = floats(all.b) + (cuts_depth ? first : g * other) * n;
        one.out = apart + offset;
        one.addend = addend ? addend + offset : NULL;
        kernels->matmul(t->device, &one);
    }
    if (!t->device->multiplies_by_tiles)
        assert_memory_equal(all.out, apart, (size_t)outputs * sizeof(float));
    double *expected = trial_expected(t, all.out);
    for (int64_t i = 0; i < outputs; i++)
        expected[i] = apart[i];
}
