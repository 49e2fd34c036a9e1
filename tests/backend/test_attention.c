/* Attention in bf16 is attention in fp32 with each result rounded once, however many tiles, rounds
 * and pages lie between. */
#include "backend/cases.h"

enum {
    TOKENS = 300,
    HEADS = 4,
    KV_HEADS = 2,
    PAGES = 5
};

static void *narrowed(trial *t, const float *values, int64_t count) {
    uint16_t *halves = trial_workspace(t, count * 2);
    wf_dtype_narrow(halves, values, (size_t)count, WF_DTYPE_BF16);
    return halves;
}

static void assert_rounded(trial *t, const void *halves, const float *values, int64_t count) {
    assert_memory_equal(halves, narrowed(t, values, count), (size_t)count * 2);
}

/* All but the last token at once, and then that one. */
static void attend_through_cache(trial *t, wf_attention_args args) {
    static const int32_t table[PAGES] = {3, 0, 4, 1, 2};
    const wf_kernels *kernels = t->device->kernels;
    const int64_t size = args.shape.head_size, last = TOKENS - 1;
    int64_t page = kernels->kv_page_elements(t->device, KV_HEADS, size);
    int32_t past = 0, starts[] = {0, TOKENS - 1};
    args.cache = &(wf_kv_pages){trial_workspace(t, PAGES * page * 2), &past, table, PAGES};
    args.shape.starts = starts;
    args.shape.tokens = last;
    kernels->attention(t->device, &args);
    past = starts[1];
    args.shape.tokens = starts[1] = 1;
    args.out = wf_dtype_at(args.type, args.out, last * HEADS * size);
    args.logsumexp += last * HEADS;
    args.q = wf_dtype_at(args.type, args.q, last * HEADS * size);
    args.k = wf_dtype_at(args.type, args.k, last * KV_HEADS * size);
    args.v = wf_dtype_at(args.type, args.v, last * KV_HEADS * size);
    kernels->attention(t->device, &args);
}

static wf_attention_backward_args go_backward(trial *t, const wf_attention_args *forward,
                                              const void *d_out) {
    const int64_t bytes = TOKENS * forward->shape.head_size * wf_dtype_size(forward->type);
    wf_attention_backward_args args = {.d_q = trial_workspace(t, HEADS * bytes),
                                       .d_k = trial_workspace(t, KV_HEADS * bytes),
                                       .d_v = trial_workspace(t, KV_HEADS * bytes),
                                       .d_out = d_out,
                                       .out = forward->out,
                                       .logsumexp = forward->logsumexp,
                                       .q = forward->q,
                                       .k = forward->k,
                                       .v = forward->v,
                                       .shape = forward->shape,
                                       .type = forward->type};
    const wf_kernels *kernels = t->device->kernels;
    args.workspace = trial_workspace(t, kernels->attention_backward_workspace(t->device, &args));
    kernels->attention_backward(t->device, &args);
    return args;
}

static void check_rounding(wf_device *device, int64_t head_size, int64_t window) {
    trial t = {.device = device, .name = "attention", .in_bf16 = true};
    const int64_t q_count = head_size * TOKENS * HEADS, k_count = head_size * TOKENS * KV_HEADS;
    wf_attention_args wide = {
        .shape = attention_shape(&t, (int64_t[]){HEADS, KV_HEADS, head_size, TOKENS, 0})};
    wide.shape.window = window;
    wide.q = trial_input(&t, q_count, 2);
    wide.k = trial_input(&t, k_count, 2);
    wide.v = trial_input(&t, k_count, 1);
    wide.out = trial_output(&t, q_count);
    wide.logsumexp = trial_output(&t, (int64_t)TOKENS * HEADS);
    wide.workspace = trial_workspace(&t, device->kernels->attention_workspace(device, &wide));
    device->kernels->attention(device, &wide);

    wf_attention_args narrow = {.shape = wide.shape, .type = WF_DTYPE_BF16};
    narrow.q = narrowed(&t, wide.q, q_count);
    narrow.k = narrowed(&t, wide.k, k_count);
    narrow.v = narrowed(&t, wide.v, k_count);
    narrow.out = trial_workspace(&t, q_count * 2);
    narrow.logsumexp = trial_output(&t, (int64_t)TOKENS * HEADS);
    narrow.workspace = trial_workspace(&t, device->kernels->attention_workspace(device, &narrow));
    attend_through_cache(&t, narrow);
    assert_rounded(&t, narrow.out, wide.out, q_count);
    assert_memory_equal(narrow.logsumexp, wide.logsumexp, sizeof(float) * TOKENS * HEADS);

    wf_dtype_widen(wide.out, narrow.out, (size_t)q_count, WF_DTYPE_BF16);
    const float *d_out = trial_input(&t, q_count, 1);
    wf_attention_backward_args exact = go_backward(&t, &wide, d_out);
    wf_attention_backward_args rounded = go_backward(&t, &narrow, narrowed(&t, d_out, q_count));
    assert_rounded(&t, rounded.d_q, exact.d_q, q_count);
    assert_rounded(&t, rounded.d_k, exact.d_k, k_count);
    assert_rounded(&t, rounded.d_v, exact.d_v, k_count);
    trial_finish(&t);
}

static void bf16_results_are_rounded_once(void **state) {
    wf_device *device = open_or_skip(*state, 2);
    check_rounding(device, 16, 0);
    static const int64_t windows[] = {1, 2, 64, 65, 66, 150};
    for (size_t i = 0; i < WF_COUNT(windows); i++)
        check_rounding(device, 5, windows[i]);
    device->methods->close(device);
}

int main(void) {
    const struct CMUnitTest tests[] = {test_on_every_isa(bf16_results_are_rounded_once)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
