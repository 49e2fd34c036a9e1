/* What a step computes, however its batch is laid out. */
#include "support/small_engine.h"

#include "base/memory.h"

#include <math.h>
#include <string.h>

typedef struct result {
    small_vector gradients;
    double loss, tokens;
} result;

/* `layouts` is one or two micro-batches. */
static result step_of(const weft_loss *loss, const char *first, const char *second) {
    weft_engine *engine = small_engine("");
    assert_ok(weft_engine_set_loss(engine, loss));
    small_fwd_bwd(engine, first, 1);
    if (second)
        small_fwd_bwd(engine, second, 1);
    result r = {small_gradients(engine)};
    assert_ok(weft_engine_update(engine, NULL));
    r.loss = small_metric(engine, "loss");
    r.tokens = small_metric(engine, "tokens");
    assert_ok(weft_engine_close(engine));
    return r;
}

static void assert_same_step(result a, result b) {
    assert_near(a.loss, b.loss, 1e-7);
    assert_near(a.tokens, b.tokens, 0);
    assert_near(small_distance(a.gradients, b.gradients), 0, 1e-5);
}

static void micro_batches_count_by_their_targets(void **state) {
    (void)state;
    assert_same_step(step_of(NULL, "2|100", NULL), step_of(NULL, "2", "100"));
    assert_same_step(step_of(NULL, "2|100", NULL), step_of(NULL, "1", "100|2"));
    weft_loss per_sample = {.struct_size = sizeof per_sample, .kind = WEFT_LOSS_PER_SAMPLE};
    assert_same_step(step_of(&per_sample, "2 1|100", NULL), step_of(&per_sample, "2", "100"));
}

static void packed_equals_unpacked(void **state) {
    (void)state;
    result packed = step_of(NULL, "3 2", NULL);
    assert_near(packed.tokens, 3, 0);
    assert_same_step(packed, step_of(NULL, "3|2", NULL));
    assert_same_step(step_of(NULL, "7 70 23", NULL), step_of(NULL, "23|70|7", NULL));
}

static void score(float *out, weft_engine *engine, const weft_batch *batch) {
    weft_scores scores = {.struct_size = sizeof scores, .logprobs = out};
    assert_ok(weft_engine_score(&scores, engine, batch, 1));
}

static void a_document_never_sees_its_neighbour(void **state) {
    (void)state;
    small_config("\"eos_token_id\": 5");
    weft_engine *engine = small_engine("");
    small_batch b;
    float before[SMALL_CELLS], after[SMALL_CELLS];
    small_batch_fill(&b, "3 7", 1);
    b.ids[6] = 5;
    score(before, engine, &b.batch);
    b.ids[0] = (b.ids[0] + 1) % SMALL_VOCAB;
    score(after, engine, &b.batch);
    assert_true(before[1] != after[1] && before[2] == 0);
    assert_memory_equal(before + 3, after + 3, 7 * sizeof(float));
    /* An end token is no boundary. */
    b.ids[3] = (b.ids[3] + 1) % SMALL_VOCAB;
    score(after, engine, &b.batch);
    assert_true(before[8] != after[8]);
    assert_ok(weft_engine_close(engine));
}

static void losses_are_the_documented_means_of_the_scores(void **state) {
    (void)state;
    weft_engine *engine = small_engine("");
    small_batch b;
    float logprobs[SMALL_CELLS], weights[SMALL_CELLS] = {3, 9, 1, 0.5F, 9};
    uint8_t mask[SMALL_CELLS] = {1, 1, 1, 1, 1, 0};
    small_batch_fill(&b, "2 4", 1);
    b.batch.mask = mask;
    b.batch.array_count = 1;
    b.batch.array_names = (const char *[]){"w"};
    b.batch.arrays = (const float *[]){weights};
    score(logprobs, engine, &b.batch);
    double first = -logprobs[0], second = -logprobs[2], third = -logprobs[3];
    assert_true(first > 0 && logprobs[1] == 0 && logprobs[4] == 0);
    const struct {
        weft_loss loss;
        double expected;
    } cases[] = {
        {{sizeof(weft_loss), WEFT_LOSS_PER_TOKEN}, (first + second + third) / 3},
        {{sizeof(weft_loss), WEFT_LOSS_PER_SAMPLE}, (first + (second + third) / 2) / 2},
        {{sizeof(weft_loss), WEFT_LOSS_PER_TOKEN, "w"}, (3 * first + second + third / 2) / 4.5},
    };
    for (size_t i = 0; i < WF_COUNT(cases); i++) {
        assert_ok(weft_engine_set_loss(engine, &cases[i].loss));
        assert_ok(weft_engine_eval_step(engine, &b.batch));
        assert_ok(weft_engine_eval_finish(NULL, engine, NULL));
        assert_near(small_metric(engine, "eval_loss"), cases[i].expected, 1e-12);
    }
    weights[0] = -1;
    assert_fails(weft_engine_fwd_bwd(engine, &b.batch), WEFT_ERROR_ARGUMENT, "not negative");
    b.batch.array_count = 0;
    assert_fails(weft_engine_fwd_bwd(engine, &b.batch), WEFT_ERROR_ARGUMENT, "no such array");
    assert_ok(weft_engine_close(engine));
}

/* Cross-entropy times `*factor`. */
static weft_status scaled_loss(weft_loss_output *out, const weft_loss_input *in, void *factor) {
    for (int64_t i = 0; i < in->batch->rows * in->batch->row_length; i++) {
        if (in->batch->targets[i] == WEFT_NO_TARGET)
            continue;
        out->d_logprobs[i] = -*(float *)factor;
        out->sum -= in->logprobs[i];
        out->weight++;
    }
    return weft_metrics_add_sum(out->metrics, "own", out->sum, out->weight);
}

static void a_callback_can_restate_cross_entropy(void **state) {
    (void)state;
    weft_loss loss = {sizeof loss, WEFT_LOSS_CALLBACK, .callback = scaled_loss,
                      .user = &(float){1}};
    assert_same_step(step_of(NULL, "9 30", "100"), step_of(&loss, "9 30", "100"));
}

static void skipped_steps_leave_weights_and_optimizer_alone(void **state) {
    (void)state;
    float factor = 1;
    weft_loss loss = {sizeof loss, WEFT_LOSS_CALLBACK, .callback = scaled_loss, .user = &factor};
    weft_engine *plain = small_engine("train.spike_factor=20 train.spike_window=3");
    weft_engine *troubled = small_engine("train.spike_factor=20 train.spike_window=3");
    assert_ok(weft_engine_set_loss(plain, &loss));
    assert_ok(weft_engine_set_loss(troubled, &loss));
    for (uint64_t step = 0; step < 3; step++) {
        small_step(plain, "50", step);
        small_step(troubled, "50", step);
    }
    assert_true(isnan(small_metric(plain, "skipped")) && isnan(small_metric(troubled, "skipped")));
    small_step(troubled, "1 1", 0);
    assert_true(small_metric(troubled, "skipped") == 1 && small_metric(troubled, "loss") == 0);
    const float factors[] = {NAN, INFINITY, 1e30F, 1000};
    for (size_t i = 0; i < WF_COUNT(factors); i++) {
        factor = factors[i];
        small_step(troubled, "50", 0);
        assert_true(small_metric(troubled, "skipped") == 1);
    }
    factor = 1;
    small_step(plain, "50", 7);
    small_step(troubled, "50", 7);
    assert_near(small_distance(small_weights(plain), small_weights(troubled)), 0, 0);
    assert_near(small_metric(troubled, "step"), 9, 0);
    assert_near(small_metric(troubled, "own"), small_metric(troubled, "loss"), 0);
    assert_ok(weft_engine_close(plain));
    assert_ok(weft_engine_close(troubled));
}

static void measuring_in_mid_step_touches_no_gradient(void **state) {
    (void)state;
    weft_engine *engine = small_engine("");
    small_batch b;
    float logprobs[SMALL_CELLS];
    small_fwd_bwd(engine, "40", 1);
    small_vector before = small_gradients(engine);
    score(logprobs, engine, small_batch_fill(&b, "90|80", 2));
    assert_ok(weft_engine_eval_step(engine, &b.batch));
    assert_ok(weft_engine_compile(engine, 9, 200));
    assert_near(small_distance(before, small_gradients(engine)), 0, 0);
    assert_ok(weft_engine_close(engine));
}

static void bad_batches_are_named_and_change_nothing(void **state) {
    (void)state;
    weft_engine *engine = small_engine("train.micro_batch_size=2");
    small_batch b;
    int32_t targets[SMALL_CELLS] = {0};
    const weft_batch *batch = small_batch_fill(&b, "9|9|9", 1);
    assert_fails(weft_engine_fwd_bwd(engine, batch), WEFT_ERROR_ARGUMENT, "capacity of 2 rows");
    b.batch.rows = 2;
    b.ids[103] = SMALL_VOCAB;
    assert_fails(weft_engine_fwd_bwd(engine, batch), WEFT_ERROR_ARGUMENT,
                 "row 1, position 3: token id 37 is outside");
    b.batch.rows = 1;
    b.batch.targets = targets;
    assert_fails(weft_engine_fwd_bwd(engine, batch), WEFT_ERROR_ARGUMENT, "padding");
    assert_fails(weft_engine_fwd_bwd(engine, NULL), WEFT_ERROR_ARGUMENT, "NULL");
    assert_fails(weft_engine_fwd_bwd(NULL, batch), WEFT_ERROR_ARGUMENT, "NULL");
    assert_fails(weft_engine_fwd_bwd_payload(engine, batch), WEFT_ERROR_STATE, "adapter");
    assert_fails(weft_engine_update(engine, NULL), WEFT_ERROR_STATE, "call fwd_bwd first");
    assert_fails(weft_engine_eval_finish(NULL, engine, NULL), WEFT_ERROR_STATE, "eval_step");
    assert_fails(weft_engine_compile(engine, 1 << 20, 1 << 20), WEFT_ERROR_MEMORY, "seq_len");
    small_step(engine, "9", 1);
    assert_near(small_metric(engine, "tokens"), 8, 0);
    assert_ok(weft_engine_close(engine));
}

static void an_evaluation_can_be_given_up(void **state) {
    (void)state;
    weft_engine *engine = small_engine("");
    small_batch b;
    assert_ok(weft_engine_eval_step(engine, small_batch_fill(&b, "9", 1)));
    assert_ok(weft_engine_discard(engine));
    assert_fails(weft_engine_eval_finish(NULL, engine, NULL), WEFT_ERROR_STATE, "eval_step first");
    assert_ok(weft_engine_eval_step(engine, &b.batch));
    assert_ok(weft_engine_eval_finish(NULL, engine, NULL));
    assert_near(small_metric(engine, "eval_tokens"), 8, 0);
    assert_ok(weft_engine_close(engine));
}

static weft_status loss_of_tiny_weight(weft_loss_output *out, const weft_loss_input *in,
                                       void *user) {
    (void)in;
    (void)user;
    out->weight = 1e-60;
    return WEFT_OK;
}

static void factors_beyond_fp32_never_reach_the_weights(void **state) {
    (void)state;
    weft_engine *engine = small_engine("");
    small_vector before = small_weights(engine);
    weft_loss loss = {sizeof loss, WEFT_LOSS_CALLBACK, .callback = loss_of_tiny_weight};
    assert_ok(weft_engine_set_loss(engine, &loss));
    small_fwd_bwd(engine, "9", 1);
    weft_update_options options = {sizeof options, .learning_rate = &(double){1e60}};
    assert_fails(weft_engine_update(engine, &options), WEFT_ERROR_ARGUMENT, "learning rate");
    assert_ok(weft_engine_update(engine, NULL));
    assert_near(small_metric(engine, "skipped"), 1, 0);
    assert_near(small_distance(before, small_weights(engine)), 0, 0);
    assert_ok(weft_engine_close(engine));
}

static weft_status layout_adapter(weft_batch *out, const void *layout, void *memory) {
    if (!layout)
        return weft_set_error("no layout");
    *out = *small_batch_fill(memory, layout, 1);
    return WEFT_OK;
}

static void an_adapter_stands_for_its_batch_and_may_fail(void **state) {
    (void)state;
    weft_engine *plain = small_engine(""), *adapted = small_engine("");
    small_batch memory;
    assert_fails(weft_engine_fwd_bwd_payload(adapted, "9"), WEFT_ERROR_STATE, "needs an adapter");
    assert_ok(weft_engine_set_payload_adapter(adapted, layout_adapter, &memory));
    assert_ok(weft_engine_fwd_bwd_payload(adapted, "9 4"));
    assert_fails(weft_engine_fwd_bwd_payload(adapted, NULL), WEFT_ERROR_CALLBACK,
                 "the adapter failed: no layout");
    assert_ok(weft_engine_eval_step_payload(adapted, "30"));
    assert_ok(weft_engine_update(adapted, NULL));
    assert_ok(weft_engine_eval_finish(NULL, adapted, NULL));
    assert_near(small_metric(adapted, "eval_tokens"), 29, 0);
    small_step(plain, "9 4", 1);
    assert_near(small_distance(small_weights(plain), small_weights(adapted)), 0, 0);
    assert_ok(weft_engine_close(plain));
    assert_ok(weft_engine_close(adapted));
}

static void a_hopeless_capacity_is_refused_before_anything_is_built(void **state) {
    (void)state;
    small_config("\"head_dim\": 4096, \"num_hidden_layers\": 1");
    weft_engine *engine = small_engine("");
    assert_fails(weft_engine_compile(engine, 1, 1 << 28), WEFT_ERROR_MEMORY, "1 rows of 268435456");
    small_step(engine, "3", 1);
    assert_ok(weft_engine_close(engine));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(micro_batches_count_by_their_targets),
        test_in_scratch(packed_equals_unpacked),
        test_in_scratch(a_document_never_sees_its_neighbour),
        test_in_scratch(losses_are_the_documented_means_of_the_scores),
        test_in_scratch(a_callback_can_restate_cross_entropy),
        test_in_scratch(skipped_steps_leave_weights_and_optimizer_alone),
        test_in_scratch(measuring_in_mid_step_touches_no_gradient),
        test_in_scratch(bad_batches_are_named_and_change_nothing),
        test_in_scratch(an_evaluation_can_be_given_up),
        test_in_scratch(factors_beyond_fp32_never_reach_the_weights),
        test_in_scratch(an_adapter_stands_for_its_batch_and_may_fail),
        test_in_scratch(a_hopeless_capacity_is_refused_before_anything_is_built),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
