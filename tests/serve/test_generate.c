#include "support/small_engine.h"

#include "base/memory.h"
#include "serve/sampler.h"

#include <math.h>
#include <string.h>

static weft_sample sample_of(const weft_completion *completion, size_t prompt) {
    weft_sample sample = WEFT_INIT(weft_sample);
    assert_ok(weft_completion_get(&sample, completion, prompt));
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

static void sampling_follows_the_nucleus(void **state) {
    (void)state;
    const float logprobs[] = {logf(0.15F), logf(0.5F), logf(0.05F), logf(0.3F)};
    static const struct {
        double top_p;
        int counts[4];
    } cases[] = {{1, {150, 500, 50, 300}}, {0.7, {0, 625, 0, 375}}, {0.01, {0, 1000, 0, 0}}};
    wf_candidate candidates[4];
    int32_t id;
    for (size_t c = 0; c < WF_COUNT(cases); c++) {
        wf_sampler sampler = {.vocab_size = 4, .top_p = cases[c].top_p, .candidates = candidates};
        int counts[4] = {0};
        for (int i = 0; i < 1000; i++) {
            assert_ok(wf_sample(&id, &sampler, logprobs, (i + 0.5) / 1000));
            counts[id]++;
        }
        assert_memory_equal(counts, cases[c].counts, sizeof counts);
    }
    wf_sampler greedy = {.vocab_size = 2, .is_greedy = true};
    assert_fails(wf_sample(&id, &greedy, (const float[]){NAN, NAN}, 0), WEFT_ERROR_DIVERGED,
                 "not finite");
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
        cmocka_unit_test(sampling_follows_the_nucleus),
        test_in_scratch(a_stop_id_that_cannot_come_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
