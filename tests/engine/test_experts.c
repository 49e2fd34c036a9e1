/* What holds for a mixture of experts on one process, however its batches are cut. */
#include "support/small_engine.h"

#include "base/memory.h"

#include <string.h>

#define LOSSES "moe.balance_coef=0.5 moe.z_coef=0.1"

static const char *const measures[] = {"loss",   "grad_norm",       "balance_loss",
                                       "z_loss", "expert_load_max", "expert_load_min"};

static weft_engine *mixture(const char *settings) {
    small_config("\"model_type\": \"mixtral\", \"num_local_experts\": 5");
    return small_engine(settings);
}

/* Ends the step of both, and closes them. */
static void assert_same_step(weft_engine *a, weft_engine *b, double tolerance) {
    float routers[2][5 * 20];
    double error = 0, size = 0;
    for (int e = 0; e < 2; e++)
        assert_ok(weft_engine_read_gradient(routers[e], WF_COUNT(routers[e]), e ? b : a,
                                            "model.layers.1.block_sparse_moe.gate.weight"));
    for (size_t i = 0; i < WF_COUNT(routers[0]); i++) {
        error += (double)(routers[0][i] - routers[1][i]) * (routers[0][i] - routers[1][i]);
        size += (double)routers[0][i] * routers[0][i];
    }
    assert_near(error / size, 0, tolerance * tolerance);
    assert_near(small_distance(small_gradients(a), small_gradients(b)), 0, tolerance);
    assert_ok(weft_engine_update(a, NULL));
    assert_ok(weft_engine_update(b, NULL));
    for (size_t i = 0; i < WF_COUNT(measures); i++) {
        double expected = small_metric(a, measures[i]);
        assert_near(small_metric(b, measures[i]), expected, tolerance * expected);
    }
    assert_ok(weft_engine_close(a));
    assert_ok(weft_engine_close(b));
}

static void padding_changes_nothing(void **state) {
    (void)state;
    weft_engine *tight = mixture(LOSSES), *padded = mixture(LOSSES);
    small_batch b;
    small_batch_fill(&b, "8", 1);
    b.batch.row_length = 8;
    assert_ok(weft_engine_fwd_bwd(tight, &b.batch));
    b.batch.row_length = 8 + 56;
    b.batch.rows = 2; /* the second has nothing else */
    assert_ok(weft_engine_fwd_bwd(padded, &b.batch));
    assert_same_step(tight, padded, 0);
}

static void one_micro_batch_is_as_four(void **state) {
    (void)state;
    static const char *const rows[] = {"8", "30 2 50", "2", "99"};
    weft_engine *whole = mixture(LOSSES), *cut = mixture(LOSSES);
    small_fwd_bwd(whole, "8|30 2 50|2|99", 1);
    for (size_t i = 0; i < WF_COUNT(rows); i++)
        small_fwd_bwd(cut, rows[i], 1);
    assert_same_step(whole, cut, 1e-5);
}

static void recomputing_counts_nothing_twice(void **state) {
    (void)state;
    weft_engine *kept = mixture(LOSSES), *recomputed = mixture(LOSSES " model.recompute=1");
    small_fwd_bwd(kept, "8 20|77", 1);
    small_fwd_bwd(recomputed, "8 20|77", 1);
    assert_same_step(kept, recomputed, 0);
}

static void a_save_within_a_step_keeps_the_load(void **state) {
    (void)state;
    weft_engine *first = mixture(LOSSES " run.dir=run"), *second = mixture(LOSSES);
    small_fwd_bwd(first, "8 20|77", 1);
    assert_ok(weft_engine_save(first, &(weft_save_options){sizeof(weft_save_options)}));
    assert_ok(weft_engine_wait(first));
    assert_ok(weft_engine_restore(NULL, second, "run"));
    small_fwd_bwd(first, "9", 2);
    small_fwd_bwd(second, "9", 2);
    assert_same_step(first, second, 0);

    small_config(
        "\"model_type\": \"mixtral\", \"num_local_experts\": 5, \"num_experts_per_tok\": 3");
    weft_engine *other = small_engine("");
    assert_fails(weft_engine_restore(NULL, other, "run"), WEFT_ERROR_FORMAT, "num_experts_per_tok");
    assert_ok(weft_engine_close(other));
}

/* Generation sees each token nearly alone, through the cache. Scoring sees it among others. */
static void a_tokens_score_has_the_same_bits_in_any_batch(void **state) {
    (void)state;
    enum {
        PROMPT = 5,
        SAMPLED = 40
    };
    weft_engine *generator = mixture(""), *scorer = mixture("run.threads=3");
    small_batch b;
    small_batch_fill(&b, "100|45|100|100", 1);
    int32_t *row = b.ids + SMALL_ROW_LENGTH;
    weft_generate_options options = {sizeof options,           1,
                                     (const int32_t *[]){row}, (size_t[]){PROMPT},
                                     .max_tokens = SAMPLED,    .temperature = 0.8};
    weft_completion *completion;
    weft_sample sample = WEFT_INIT(weft_sample);
    assert_ok(weft_engine_generate(&completion, generator, &options));
    assert_ok(weft_completion_at(&sample, completion, 0));
    memcpy(row + PROMPT, sample.ids, SAMPLED * sizeof *row);
    float logprobs[SMALL_CELLS];
    assert_ok(
        weft_engine_score(&(weft_scores){sizeof(weft_scores), logprobs}, scorer, &b.batch, 0.8));
    assert_memory_equal(logprobs + SMALL_ROW_LENGTH + PROMPT - 1, sample.logprobs,
                        SAMPLED * sizeof(float));
    weft_completion_free(completion);
    assert_ok(weft_engine_close(generator));
    assert_ok(weft_engine_close(scorer));
}

static weft_status faulty_loss(weft_loss_output *out, const weft_loss_input *in, void *takes_name) {
    (void)in;
    out->weight = 1;
    out->row_weights[0] = takes_name ? 1 : -1;
    return takes_name ? weft_metrics_add_sum(out->metrics, "z_loss", 1, 1) : WEFT_OK;
}

static void a_loss_cannot_spoil_the_routers_metrics(void **state) {
    weft_engine *engine = mixture("");
    for (int takes_name = 0; takes_name < 2; takes_name++) {
        weft_loss loss = {sizeof loss, WEFT_LOSS_CALLBACK, .callback = faulty_loss,
                          .user = takes_name ? (void *)state : NULL};
        assert_ok(weft_engine_set_loss(engine, &loss));
        small_fwd_bwd(engine, "9", 1);
        assert_fails(weft_engine_wait(engine),
                     takes_name ? WEFT_ERROR_ARGUMENT : WEFT_ERROR_CALLBACK,
                     takes_name ? "own metric named \"z_loss\"" : "row 0 a weight of -1");
    }
    assert_ok(weft_engine_close(engine));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(padding_changes_nothing),
        test_in_scratch(one_micro_batch_is_as_four),
        test_in_scratch(recomputing_counts_nothing_twice),
        test_in_scratch(a_save_within_a_step_keeps_the_load),
        test_in_scratch(a_tokens_score_has_the_same_bits_in_any_batch),
        test_in_scratch(a_loss_cannot_spoil_the_routers_metrics),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
