/* A token's forward result has the same bits however the token reaches the kernel. */
#include "backend/cases.h"

#include <string.h>

static void assert_same_floats(const float *a, const float *b, int64_t count) {
    assert_memory_equal(a, b, (size_t)count * sizeof(float));
}

static void finish(trial *t) {
    trial_finish(t);
    t->device->methods->close(t->device);
}

static void a_linear_layer_ignores_the_other_rows(void **state) {
    trial t = {.device = open_or_skip(*state, 2), .name = "matmul"};
    wf_matmul_args whole = {.m = 150, .n = 261, .k = 801, .transpose_b = true};
    whole.a = trial_input(&t, whole.m * whole.k, 1);
    whole.b = trial_input(&t, whole.n * whole.k, 1);
    whole.addend = trial_input(&t, whole.m * whole.n, 1);
    whole.out = trial_output(&t, whole.m * whole.n);
    t.device->kernels->matmul(t.device, &whole);
    static const int64_t counts[] = {1, 2, 3, 4, 5, 6, 7, 8, 17, 31, 64, 70, 128, 131};
    for (size_t i = 0; i < WF_COUNT(counts); i++) {
        wf_matmul_args part = whole;
        int64_t m = counts[i], first = (int64_t)i + 1;
        part.m = m;
        part.a = floats(whole.a) + first * whole.k;
        part.addend = floats(whole.addend) + first * whole.n;
        part.out = trial_output(&t, m * whole.n);
        t.device->kernels->matmul(t.device, &part);
        assert_same_floats(part.out, floats(whole.out) + first * whole.n, m * whole.n);
    }
    finish(&t);
}

static void row_kernels_ignore_the_other_rows(void **state) {
    trial t = {.device = open_or_skip(*state, 2), .name = "rows"};
    const wf_kernels *kernels = t.device->kernels;
    const int64_t tokens = 9, width = 43;
    const float *x = trial_input(&t, tokens * width, 4),
                *other = trial_input(&t, tokens * width, 1);
    float *normed = trial_output(&t, tokens * width), *gated = trial_output(&t, tokens * width);
    float *alone = trial_output(&t, width), *inverse = trial_output(&t, tokens);
    kernels->rms_norm(t.device, &(wf_rms_norm_args){normed, inverse, x, other, tokens, width, 0});
    kernels->activate(t.device, &(wf_activate_args){gated, x, other, tokens * width});
    for (int64_t at = 0; at < tokens * width; at += width) {
        kernels->rms_norm(t.device,
                          &(wf_rms_norm_args){alone, inverse, x + at, other, 1, width, 0});
        assert_same_floats(alone, normed + at, width);
        kernels->activate(t.device, &(wf_activate_args){alone, x + at, other + at, width});
        assert_same_floats(alone, gated + at, width);
    }
    finish(&t);
}

/* What a sampler computes for one token is what training computes for it in a batch. */
static void the_head_scores_as_matmul_and_log_softmax_do(void **state) {
    trial t = {.device = open_or_skip(*state, 2), .name = "head"};
    const wf_kernels *kernels = t.device->kernels;
    const int64_t count = 7, width = 21, vocab = 1101;
    int32_t *rows = trial_integers(&t, count), *targets = trial_integers(&t, count);
    for (int32_t i = 0; i < count; i++) {
        rows[i] = i;
        targets[i] = 157 * i;
    }
    wf_head_args args = {.rows = rows,
                         .targets = targets,
                         .count = count,
                         .tokens = count,
                         .width = width,
                         .vocab = vocab};
    args.x = trial_input(&t, count * width, 1);
    args.weight = trial_input(&t, vocab * width, 1);
    args.d_logprobs = trial_input(&t, count, 1);
    args.logprobs = trial_output(&t, count);
    args.logsumexp = trial_output(&t, count);
    args.d_weight = trial_output(&t, vocab * width);
    float *d_x = trial_output(&t, count * width), *entropy = trial_output(&t, count);
    float *logits = trial_output(&t, vocab);
    args.workspace = trial_workspace(&t, kernels->head_workspace(t.device, &args));
    for (int variant = 0; variant < 8; variant++) {
        args.temperature = variant & 1 ? 0.6F : 1;
        args.d_x = variant & 2 ? d_x : NULL;
        args.entropy = variant & 4 ? entropy : NULL;
        kernels->head(t.device, &args);
        for (int64_t i = 0; i < count; i++) {
            kernels->matmul(t.device,
                            &(wf_matmul_args){logits, floats(args.x) + i * width, args.weight, NULL,
                                              1, vocab, width, false, true});
            kernels->log_softmax(
                t.device, &(wf_log_softmax_args){logits, logits, 1, vocab, args.temperature});
            assert_same_floats(&logits[targets[i]], &args.logprobs[i], 1);
        }
    }
    finish(&t);
}

enum {
    DOCUMENTS = 3,
    PAGES_EACH = 3
};

static wf_attention_args attend_to_batch(trial *t, int64_t head_size, int64_t window) {
    const int64_t sizes[] = {6, 2, head_size, 5, 140, 64, 0};
    wf_attention_args args = {.shape = attention_shape(t, sizes)};
    args.shape.window = window;
    const wf_attention_shape *shape = &args.shape;
    args.q = trial_input(t, shape->tokens * shape->heads * shape->head_size, 2);
    args.k = trial_input(t, shape->tokens * shape->kv_heads * shape->head_size, 2);
    args.v = trial_input(t, shape->tokens * shape->kv_heads * shape->head_size, 1);
    args.out = trial_output(t, shape->tokens * shape->heads * shape->head_size);
    args.logsumexp = trial_output(t, shape->tokens * shape->heads);
    args.workspace = trial_workspace(t, t->device->kernels->attention_workspace(t->device, &args));
    t->device->kernels->attention(t->device, &args);
    return args;
}

/* Runs `counts[i]` tokens of the batch from each `firsts[i]` on as documents of their own, and
 * compares them with the batch's results. */
static void check_pieces(wf_device *device, const wf_attention_args *batch,
                         const wf_kv_pages *cache, const int64_t *firsts, const int64_t *counts,
                         int64_t documents) {
    trial t = {.device = device, .name = "pieces"};
    int64_t heads = batch->shape.heads, q_width = heads * batch->shape.head_size;
    int64_t k_width = batch->shape.kv_heads * batch->shape.head_size;
    int32_t starts[DOCUMENTS + 1] = {0};
    for (int64_t i = 0; i < documents; i++)
        starts[i + 1] = starts[i] + (int32_t)counts[i];
    int64_t tokens = starts[documents];
    float *q = trial_output(&t, tokens * q_width), *k = trial_output(&t, tokens * k_width);
    float *v = trial_output(&t, tokens * k_width);
    for (int64_t i = 0; i < documents; i++) {
        size_t bytes = (size_t)counts[i] * sizeof(float);
        memcpy(q + starts[i] * q_width, floats(batch->q) + firsts[i] * q_width,
               bytes * (size_t)q_width);
        memcpy(k + starts[i] * k_width, floats(batch->k) + firsts[i] * k_width,
               bytes * (size_t)k_width);
        memcpy(v + starts[i] * k_width, floats(batch->v) + firsts[i] * k_width,
               bytes * (size_t)k_width);
    }
    wf_attention_args args = {.q = q, .k = k, .v = v, .shape = batch->shape, .cache = cache};
    args.shape.starts = starts;
    args.shape.documents = documents;
    args.shape.tokens = tokens;
    args.out = trial_output(&t, tokens * q_width);
    args.logsumexp = trial_output(&t, tokens * heads);
    args.workspace = trial_workspace(&t, device->kernels->attention_workspace(device, &args));
    device->kernels->attention(device, &args);
    for (int64_t i = 0; i < documents; i++) {
        assert_same_floats(floats(args.out) + starts[i] * q_width,
                           floats(batch->out) + firsts[i] * q_width, counts[i] * q_width);
        assert_same_floats(args.logsumexp + starts[i] * heads, batch->logsumexp + firsts[i] * heads,
                           counts[i] * heads);
    }
    trial_finish(&t);
}

static void attention_ignores_other_documents_and_later_tokens(void **state) {
    trial t = {.device = open_or_skip(*state, 2), .name = "attention"};
    wf_attention_args batch = attend_to_batch(&t, 10, 0);
    const int32_t *starts = batch.shape.starts;
    check_pieces(t.device, &batch, NULL, (int64_t[]){starts[1]}, (int64_t[]){140}, 1);
    check_pieces(t.device, &batch, NULL, (int64_t[]){starts[2], starts[0], starts[1]},
                 (int64_t[]){33, 1, 71}, 3);
    finish(&t);
}

/* Feeds all documents together, `step` tokens of each at a time, into pages that hold NaNs. */
static void check_cached(trial *t, const wf_attention_args *batch, int64_t step) {
    static const int32_t pages[DOCUMENTS][PAGES_EACH] = {{2, -1, -1}, {4, 0, 3}, {1, -1, -1}};
    const wf_attention_shape *shape = &batch->shape;
    int32_t past[DOCUMENTS], table[DOCUMENTS][PAGES_EACH];
    int64_t page =
        t->device->kernels->kv_page_elements(t->device, shape->kv_heads, shape->head_size);
    wf_kv_pages cache = {trial_output(t, 5 * page), past, table[0], PAGES_EACH};
    for (int64_t done = 0; done < shape->longest; done += step) {
        int64_t firsts[DOCUMENTS], counts[DOCUMENTS], active = 0;
        for (int64_t i = 0; i < DOCUMENTS; i++) {
            firsts[active] = shape->starts[i] + done;
            counts[active] = wf_min(shape->starts[i + 1] - firsts[active], step);
            past[active] = (int32_t)done;
            memcpy(table[active], pages[i], sizeof pages[i]);
            active += counts[active] > 0;
        }
        check_pieces(t->device, batch, &cache, firsts, counts, active);
    }
}

static void the_kv_cache_changes_no_bit(void **state) {
    wf_device *device = open_or_skip(*state, 2);
    static const int64_t windows[] = {0, 4, 70};
    static const int64_t head_sizes[] = {10, 16}; /* a lone token reads the second in place */
    for (size_t i = 0; i < 2 * WF_COUNT(windows); i++) {
        trial t = {.device = device, .name = "cache"};
        wf_attention_args batch = attend_to_batch(&t, head_sizes[i % 2], windows[i / 2]);
        check_cached(&t, &batch, 1);
        check_cached(&t, &batch, 37);
        check_cached(&t, &batch, 1000);
        trial_finish(&t);
    }
    device->methods->close(device);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_on_every_isa(a_linear_layer_ignores_the_other_rows),
        test_on_every_isa(row_kernels_ignore_the_other_rows),
        test_on_every_isa(the_head_scores_as_matmul_and_log_softmax_do),
        test_on_every_isa(attention_ignores_other_documents_and_later_tokens),
        test_on_every_isa(the_kv_cache_changes_no_bit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
