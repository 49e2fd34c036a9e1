#include "support/small_engine.h"

#include <float.h>
#include <string.h>

static weft_sample sample_of(const weft_completion *completion, size_t prompt) {
    weft_sample sample = WEFT_INIT(weft_sample);
    assert_ok(weft_completion_at(&sample, completion, prompt));
    return sample;
}

/* The long prompt spans several passes and pages, beside a short one that finishes first. */
static void the_cache_gives_the_trainers_logprobs_exactly(void **state) {
    (void)state;
    enum {
        LONG = 1100,
        NEW = 70
    };
    weft_engine *engine = small_engine("data.seq_len=1200 train.batch_size=1");
    int32_t ids[LONG + NEW];
    for (int i = 0; i < LONG; i++)
        ids[i] = i * i % SMALL_VOCAB;
    const size_t lengths[] = {3, LONG, 64};
    weft_generate_options options = {.struct_size = sizeof options,
                                     .prompt_count = 3,
                                     .prompts = (const int32_t *[]){ids, ids, ids},
                                     .prompt_lengths = lengths,
                                     .max_tokens = NEW,
                                     .temperature = 0.6,
                                     .top_p = 0.8};
    weft_completion *completion;
    assert_ok(weft_engine_generate(&completion, engine, &options));
    assert_int_equal(weft_completion_count(completion), 3);
    for (size_t prompt = 0; prompt < 3; prompt++) {
        weft_sample sample = sample_of(completion, prompt);
        assert_true(sample.length == NEW && !sample.stopped);
        int32_t whole[LONG + NEW];
        float logprobs[LONG + NEW];
        memcpy(whole, ids, lengths[prompt] * sizeof *ids);
        memcpy(whole + lengths[prompt], sample.ids, NEW * sizeof *ids);
        weft_batch batch = {sizeof batch, 1, (int64_t)lengths[prompt] + NEW, whole};
        assert_ok(
            weft_engine_score(&(weft_scores){sizeof(weft_scores), logprobs}, engine, &batch, 0.6));
        assert_memory_equal(logprobs + lengths[prompt] - 1, sample.logprobs, NEW * sizeof(float));
    }
    weft_completion_free(completion);
    assert_ok(weft_engine_close(engine));
}

static void any_stop_id_ends_a_sample(void **state) {
    (void)state;
    enum {
        PROMPTS = 150 /* more than one pass takes */
    };
    small_config("\"eos_token_id\": [1, 6]");
    weft_engine *engine = small_engine("");
    const int32_t *prompts[PROMPTS], start = 9;
    size_t lengths[PROMPTS];
    for (size_t i = 0; i < PROMPTS; i++) {
        prompts[i] = &start;
        lengths[i] = 1;
    }
    weft_generate_options options = {sizeof options,    PROMPTS,          prompts,          lengths,
                                     .max_tokens = 500, .temperature = 5, .vocab_limit = 10};
    weft_completion *completion;
    assert_ok(weft_engine_generate(&completion, engine, &options));
    int endings[10] = {0};
    for (size_t i = 0; i < PROMPTS; i++) {
        weft_sample sample = sample_of(completion, i);
        assert_true(sample.stopped);
        for (size_t t = 0; t + 1 < sample.length; t++)
            assert_true(sample.ids[t] < 10 && sample.ids[t] != 1 && sample.ids[t] != 6);
        endings[sample.ids[sample.length - 1]]++;
    }
    assert_true(endings[1] > 0 && endings[6] > 0 && endings[1] + endings[6] == PROMPTS);
    weft_completion_free(completion);
    lengths[7] = 0;
    assert_fails(weft_engine_generate(&completion, engine, &options), WEFT_ERROR_ARGUMENT,
                 "prompt 7");
    assert_ok(weft_engine_close(engine));
}

static void a_prompts_own_seed_frees_it_from_the_rest_of_the_call(void **state) {
    (void)state;
    weft_engine *engine = small_engine("");
    const int32_t *prompts[] = {(int32_t[]){4, 5}, (int32_t[]){7, 8, 9}};
    weft_generate_options options = {.struct_size = sizeof options,
                                     .prompt_count = 2,
                                     .prompts = prompts,
                                     .prompt_lengths = (size_t[]){2, 3},
                                     .max_tokens = 12,
                                     .temperature = 1,
                                     .n = 3,
                                     .seeds = (uint64_t[]){11, 12}};
    weft_completion *both, *second;
    assert_ok(weft_engine_generate(&both, engine, &options));
    options.prompt_count = 1;
    options.prompts++;
    options.prompt_lengths++;
    options.seeds++;
    options.n = 2;
    assert_ok(weft_engine_generate(&second, engine, &options));
    const size_t size = 12 * sizeof(int32_t);
    assert_memory_equal(sample_of(both, 3).ids, sample_of(second, 0).ids, size);
    assert_memory_equal(sample_of(both, 4).ids, sample_of(second, 1).ids, size);
    assert_memory_not_equal(sample_of(both, 3).ids, sample_of(both, 4).ids, size);
    weft_completion_free(both);
    weft_completion_free(second);
    options.n = SIZE_MAX;
    assert_fails(weft_engine_generate(&both, engine, &options), WEFT_ERROR_ARGUMENT, "n times");
    assert_ok(weft_engine_close(engine));
}

static void logits_that_overflow_are_reported(void **state) {
    (void)state;
    weft_engine *engine = small_engine("");
    weft_parameter_info norm = WEFT_INIT(weft_parameter_info);
    assert_ok(weft_engine_parameter_find(&norm, engine, "model.norm.weight"));
    float values[256];
    for (size_t i = 0; i < 256; i++)
        values[i] = FLT_MAX;
    assert_ok(weft_engine_write_parameter(engine, norm.name, values, (size_t)norm.elements));
    weft_generate_options options = {sizeof options, 1, (const int32_t *[]){(int32_t[]){1}},
                                     (size_t[]){1},  4, .n = 2};
    weft_completion *completion;
    assert_fails(weft_engine_generate(&completion, engine, &options), WEFT_ERROR_DIVERGED,
                 "not finite");
    assert_ok(weft_engine_close(engine));
}

static void a_stop_id_that_cannot_come_is_reported(void **state) {
    (void)state;
    weft_engine *engine = small_engine("");
    weft_generate_options options = {.struct_size = sizeof options,
                                     .prompt_count = 1,
                                     .prompts = (const int32_t *[]){(int32_t[]){1}},
                                     .prompt_lengths = (size_t[]){1},
                                     .max_tokens = 1,
                                     .stop_id_count = 2,
                                     .stop_ids = (int32_t[]){1, 106}};
    weft_completion *completion;
    test_capture_log();
    assert_ok(weft_engine_generate(&completion, engine, &options));
    assert_true(test_logged("stop id 106 is outside") && !test_logged("stop id 1 "));
    weft_completion_free(completion);
    assert_ok(weft_engine_close(engine));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(the_cache_gives_the_trainers_logprobs_exactly),
        test_in_scratch(any_stop_id_ends_a_sample),
        test_in_scratch(a_prompts_own_seed_frees_it_from_the_rest_of_the_call),
        test_in_scratch(logits_that_overflow_are_reported),
        test_in_scratch(a_stop_id_that_cannot_come_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
