/* However sequences are batched, cut into passes or pushed out of the cache, samples are the same.
 */
#include "support/small_engine.h"

#include "base/memory.h"
#include "engine/engine.h"
#include "serve/scheduler.h"

enum {
    REQUESTS = 4,
    NEW = 70,
    LONGEST_PROMPT = 130
};

static int32_t prompt[LONGEST_PROMPT];

/* Prompts that end before, at and after the edge of a page. */
static weft_generate_options request(size_t index) {
    static const int32_t *const prompts[] = {prompt}, no_stop[1];
    static const size_t lengths[REQUESTS] = {LONGEST_PROMPT, 64, 1, 63};
    for (int i = 0; i < LONGEST_PROMPT; i++)
        prompt[i] = i * i % SMALL_VOCAB;
    return (weft_generate_options){.struct_size = sizeof(weft_generate_options),
                                   .prompt_count = 1,
                                   .prompts = prompts,
                                   .prompt_lengths = &lengths[index],
                                   .max_tokens = NEW,
                                   .temperature = 0.4 * (double)index,
                                   .top_p = index == 2 ? 0.8 : 1,
                                   .stop_ids = no_stop,
                                   .seed = index,
                                   .n = 4 - index % 2};
}

static wf_scheduler *open_scheduler(weft_engine *engine, int64_t tokens, int64_t sequences,
                                    int64_t pages) {
    wf_scheduler *scheduler;
    wf_scheduler_limits limits = {tokens, sequences, LONGEST_PROMPT + NEW, pages};
    assert_ok(wf_scheduler_open(&scheduler, &engine->executor, limits));
    return scheduler;
}

static weft_completion *add_request(wf_scheduler *scheduler, weft_engine *engine, size_t index) {
    weft_generate_options options = request(index);
    weft_completion *completion;
    assert_ok(wf_completion_open(&completion, &options, engine->model));
    assert_ok(wf_scheduler_add(scheduler, completion));
    return completion;
}

/* The reference gives each sample a prompt of its own, so it shares no page. */
static void check_and_free(weft_completion *completion, weft_engine *engine, size_t index) {
    weft_generate_options options = request(index);
    const size_t length = options.prompt_lengths[0];
    options.prompt_count = options.n;
    options.prompts = (const int32_t *[]){prompt, prompt, prompt, prompt};
    options.prompt_lengths = (size_t[]){length, length, length, length};
    options.n = 1;
    weft_completion *alone;
    assert_ok(weft_engine_generate(&alone, engine, &options));
    for (size_t i = 0; i < options.prompt_count; i++) {
        const wf_sequence *a = &alone->sequences[i], *b = &completion->sequences[i];
        assert_int_equal(b->length, length + NEW);
        assert_memory_equal(a->ids, b->ids, (length + NEW) * sizeof(int32_t));
        assert_memory_equal(a->logprobs, b->logprobs, NEW * sizeof(float));
    }
    weft_completion_free(alone);
    weft_completion_free(completion);
}

/* The requests arrive five passes apart. Returns the tokens that were computed. */
static int64_t serve_all(weft_engine *engine, int64_t tokens, int64_t sequences, int64_t pages) {
    wf_scheduler *scheduler = open_scheduler(engine, tokens, sequences, pages);
    weft_completion *completions[REQUESTS] = {0};
    for (size_t pass = 0; pass == 0 || wf_scheduler_inspect(scheduler).sequences > 0; pass++) {
        assert_true(pass < 5000);
        if (pass % 5 == 0 && pass / 5 < REQUESTS)
            completions[pass / 5] = add_request(scheduler, engine, pass / 5);
        assert_ok(wf_scheduler_step(scheduler));
    }
    wf_scheduler_load load = wf_scheduler_inspect(scheduler);
    assert_int_equal(load.pages, 0);
    wf_scheduler_close(scheduler);
    for (size_t i = 0; i < REQUESTS; i++)
        check_and_free(completions[i], engine, i);
    return load.computed_tokens;
}

static void batching_and_a_full_cache_change_no_sample(void **state) {
    (void)state;
    weft_engine *engine = small_engine("run.threads=1");
    const int64_t each_once = LONGEST_PROMPT + 64 + 1 + 63 + 14 * (NEW - 1);
    assert_int_equal(serve_all(engine, 1024, 128, 100), each_once);
    assert_int_equal(serve_all(engine, 17, 3, 100), each_once);
    assert_true(serve_all(engine, 50, 128, 9) > each_once);
    assert_true(serve_all(engine, 1024, 128, 4) > each_once);
    assert_ok(weft_engine_close(engine));
}

static void cancelling_frees_the_pages_and_spares_the_others(void **state) {
    (void)state;
    weft_engine *engine = small_engine("run.threads=1");
    wf_scheduler *scheduler = open_scheduler(engine, 1024, 128, 100);
    weft_completion *dropped = add_request(scheduler, engine, 0);
    weft_completion *kept = add_request(scheduler, engine, 1);
    assert_ok(wf_scheduler_step(scheduler));
    assert_int_equal(wf_scheduler_inspect(scheduler).pages, 3 + 1); /* seven samples share them */
    assert_ok(wf_scheduler_step(scheduler));
    wf_scheduler_cancel(scheduler, dropped);
    assert_int_equal(dropped->unfinished, 0);
    weft_completion_free(dropped);
    assert_int_equal(wf_scheduler_inspect(scheduler).pages, 1 + 3);
    while (kept->unfinished > 0)
        assert_ok(wf_scheduler_step(scheduler));
    wf_scheduler_close(scheduler);
    check_and_free(kept, engine, 1);
    assert_ok(weft_engine_close(engine));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(batching_and_a_full_cache_change_no_sample),
        test_in_scratch(cancelling_frees_the_pages_and_spares_the_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
