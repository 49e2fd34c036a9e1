#include "support/test.h"

#include "base/memory.h"
#include "io/file.h"
#include "io/path.h"

#include <weft/run.h>

#include <string.h>

enum {
    STEPS = 7
};

typedef struct watcher {
    int asks_left;     /* should_stop says yes once these run out; negative is never */
    int64_t failing;   /* the step at which on_step fails */
    int64_t next_step; /* that on_step expects */
    int starts;
    double eval_losses[STEPS + 1];
} watcher;

static weft_status on_start(const weft_train_plan *plan, void *user) {
    watcher *watch = user;
    assert_int_equal(plan->steps, STEPS);
    assert_int_equal(plan->steps_per_epoch, 2);
    watch->next_step = plan->first_step;
    watch->starts++;
    return WEFT_OK;
}

static weft_status on_step(const weft_metrics *metrics, void *user) {
    watcher *watch = user;
    double step;
    assert_ok(weft_metrics_value(&step, metrics, "step"));
    bool was_validated = watch->eval_losses[(int)step] != 0;
    double eval_loss;
    if (weft_metrics_value(&eval_loss, metrics, "eval_loss") == WEFT_OK)
        watch->eval_losses[(int)step] = eval_loss;
    if ((int64_t)step == watch->next_step - 1)
        assert_true(!was_validated && watch->eval_losses[(int)step] != 0);
    else
        assert_int_equal((int64_t)step, watch->next_step++);
    return (int64_t)step == watch->failing ? weft_set_error("had enough") : WEFT_OK;
}

static bool should_stop(void *user) {
    watcher *watch = user;
    return watch->asks_left >= 0 && watch->asks_left-- == 0;
}

static weft_settings *small_run(const char *folder) {
    test_write("model.json", "{\"model_type\": \"llama\", \"vocab_size\": 16, \"hidden_size\": 8, "
                             "\"intermediate_size\": 8, \"num_hidden_layers\": 1, "
                             "\"num_attention_heads\": 2}");
    test_write("ids.jsonl", "{\"input_ids\": [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14]}\n");
    const char *const values[][2] = {
        {"run.dir", folder},        {"run.threads", "1"},      {"model.config", "model.json"},
        {"data.path", "ids.jsonl"}, {"data.seq_len", "4"},     {"data.cache_dir", "cache"},
        {"eval.path", "ids.jsonl"}, {"eval.every", "2"},       {"train.steps", "7"},
        {"train.batch_size", "3"},  {"checkpoint.every", "4"}, {"train.micro_batch_size", "2"}};
    weft_settings *settings;
    assert_ok(weft_settings_new(&settings));
    for (size_t i = 0; i < WF_COUNT(values); i++)
        assert_ok(weft_settings_set(settings, values[i][0], values[i][1]));
    return settings;
}

static weft_status train(bool *finished, const char *folder, watcher *watch) {
    weft_settings *settings = small_run(folder);
    weft_train_options options = {sizeof options, on_start, on_step, should_stop, watch};
    weft_train_result result = WEFT_INIT(weft_train_result);
    weft_status status = weft_train(&result, settings, &options);
    weft_settings_free(settings);
    if (status == WEFT_OK)
        assert_string_equal(result.folder, folder);
    *finished = result.finished;
    weft_free(result.folder);
    return status;
}

static wf_buffer load(const char *path) {
    wf_buffer bytes = {0};
    assert_ok(wf_file_load(&bytes, path, SIZE_MAX));
    return bytes;
}

static int count(const char *text, const char *word) {
    int found = 0;
    for (const char *at = text; (at = strstr(at, word)); at++)
        found++;
    return found;
}

static void expect_the_whole_run(void) {
    wf_buffer whole = load("whole/model/model.safetensors");
    wf_buffer resumed = load("run/model/model.safetensors"), metrics = load("run/metrics.jsonl");
    assert_int_equal(whole.length, resumed.length);
    assert_memory_equal(whole.data, resumed.data, whole.length);
    assert_int_equal(count(metrics.data, "\n"), STEPS);
    assert_int_equal(count(metrics.data, "\"loss\""), STEPS);
    assert_int_equal(count(metrics.data, "\"eval_loss\""), 4);
    wf_buffer_release(&whole);
    wf_buffer_release(&resumed);
    wf_buffer_release(&metrics);
}

/* That covers a stop before the first step, inside a step, and inside each validation. */
static void a_stop_at_every_chance_resumes_exactly(void **state) {
    (void)state;
    bool finished;
    watcher whole = {.asks_left = -1};
    assert_ok(train(&finished, "whole", &whole));
    int stops = 0;
    for (;; stops++) {
        watcher watch = {.asks_left = stops};
        assert_ok(wf_path_remove("run"));
        assert_ok(train(&finished, "run", &watch));
        if (finished)
            break;
        assert_false(wf_path_exists("run/model"));
        watch.asks_left = -1;
        assert_ok(train(&finished, "run", &watch));
        assert_true(finished);
        expect_the_whole_run();
        assert_memory_equal(watch.eval_losses, whole.eval_losses, sizeof whole.eval_losses);
    }
    assert_true(stops > 2 * STEPS);
}

static void a_failing_callback_saves_the_run(void **state) {
    (void)state;
    bool finished;
    watcher watch = {.asks_left = -1};
    assert_ok(train(&finished, "whole", &watch));
    watch.failing = 2;
    assert_fails(train(&finished, "run", &watch), WEFT_ERROR_CALLBACK, "had enough");
    assert_ok(train(&finished, "run", &watch));
    expect_the_whole_run();
    assert_ok(train(&finished, "run", &watch));
    assert_true(finished);
    assert_int_equal(watch.starts, 3);
}

static void an_evaluation_can_be_given_up(void **state) {
    (void)state;
    weft_settings *settings = small_run("run");
    assert_ok(weft_train(NULL, settings, NULL));
    watcher watch = {.asks_left = 1};
    weft_evaluate_options options = {sizeof options, should_stop, &watch};
    weft_metrics *metrics;
    assert_fails(weft_evaluate(&metrics, settings, &options), WEFT_ERROR_CALLBACK, "stopped");
    assert_null(metrics);
    assert_ok(weft_evaluate(&metrics, settings, NULL));
    double tokens;
    assert_ok(weft_metrics_value(&tokens, metrics, "tokens"));
    assert_true(tokens == 13);
    weft_metrics_free(metrics);
    weft_settings_free(settings);
}

static void bad_arguments_are_refused_before_any_work(void **state) {
    (void)state;
    weft_settings *settings = small_run("run");
    weft_train_result uninitialised = {0};
    weft_metrics *metrics;
    assert_fails(weft_train(&uninitialised, settings, NULL), WEFT_ERROR_ARGUMENT, "WEFT_INIT");
    assert_fails(weft_train(NULL, NULL, NULL), WEFT_ERROR_ARGUMENT, "settings");
    assert_fails(weft_evaluate(&metrics, NULL, NULL), WEFT_ERROR_ARGUMENT, "settings");
    assert_false(wf_path_exists("run"));
    weft_settings_free(settings);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(a_stop_at_every_chance_resumes_exactly),
        test_in_scratch(a_failing_callback_saves_the_run),
        test_in_scratch(an_evaluation_can_be_given_up),
        test_in_scratch(bad_arguments_are_refused_before_any_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
