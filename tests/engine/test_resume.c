/* Saving and restoring a whole engine. */
#include "support/faults.h"
#include "support/small_engine.h"

#include "io/file.h"
#include "io/path.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const char guarded[] = "train.spike_factor=1.0001 train.spike_window=2";

static void first_part(weft_engine *engine) {
    for (uint64_t step = 0; step < 3; step++)
        small_step(engine, "30 9", step);
    small_fwd_bwd(engine, "77", 5);
    weft_metrics *metrics;
    assert_ok(weft_metrics_new(&metrics));
    assert_ok(weft_metrics_add_sum(metrics, "mine", 1, 3));
    assert_ok(weft_engine_record(engine, metrics));
    weft_metrics_free(metrics);
}

static double second_part(weft_engine *engine) {
    small_step(engine, "12", 6);
    assert_near(small_metric(engine, "mine"), 1.0 / 3, 0);
    assert_near(small_metric(engine, "tokens"), 76 + 11, 0);
    double loss = small_metric(engine, "loss");
    for (uint64_t step = 0; step < 6; step++)
        small_step(engine, "30 9", 10 + step);
    return loss;
}

static void a_checkpoint_between_micro_batches_resumes_exactly(void **state) {
    (void)state;
    const char *const variants[] = {"", "optimizer.name=sgd", guarded};
    for (size_t i = 0; i < 3; i++) {
        weft_engine *original = small_engine(variants[i]), *resumed = small_engine(variants[i]);
        first_part(original);
        weft_save_options options = {sizeof options, .folder = "saved", .metadata = "cursor é"};
        assert_ok(weft_engine_save(original, &options));
        double loss = second_part(original); /* while the copy is being written */
        assert_ok(weft_engine_wait(original));

        char *metadata;
        small_step(resumed, "50", 99);
        assert_ok(weft_engine_restore(&metadata, resumed, "saved"));
        assert_string_equal(metadata, "cursor é");
        weft_free(metadata);
        weft_progress progress = WEFT_INIT(weft_progress);
        assert_ok(weft_engine_get_progress(&progress, resumed));
        assert_true(progress.step == 3 && progress.finished_step == 3 && progress.micro_step == 1);
        assert_near(second_part(resumed), loss, 0);
        assert_near(small_distance(small_weights(original), small_weights(resumed)), 0, 0);
        assert_ok(weft_engine_close(original));
        assert_ok(weft_engine_close(resumed));
    }
}

static int logged_lines(void) {
    wf_buffer text = {0};
    assert_ok(wf_file_load(&text, "run/metrics.jsonl", 1 << 22));
    int lines = 0;
    for (size_t i = 0; i < text.length; i++)
        lines += text.data[i] == '\n';
    wf_buffer_release(&text);
    return lines;
}

static void a_runs_folder_is_never_trained_over(void **state) {
    (void)state;
    weft_engine *engine = small_engine("run.dir=run"), *second;
    assert_fails(small_engine_try(&second, "run.dir=run"), WEFT_ERROR_BUSY, "in use");
    assert_fails(weft_engine_restore(NULL, engine, NULL), WEFT_ERROR_NOT_FOUND, "checkpoint");
    small_step(engine, "9", 1);
    assert_ok(weft_engine_save(engine, NULL));
    small_step(engine, "9", 2);
    assert_ok(weft_engine_close(engine));

    small_batch b;
    engine = small_engine("run.dir=run");
    assert_fails(weft_engine_fwd_bwd(engine, small_batch_fill(&b, "9", 1)), WEFT_ERROR_STATE,
                 "restore");
    assert_fails(weft_engine_save(engine, NULL), WEFT_ERROR_STATE, "restore");
    assert_int_equal(logged_lines(), 2);
    assert_ok(weft_engine_restore(NULL, engine, NULL));
    assert_int_equal(logged_lines(), 1);
    assert_ok(weft_engine_eval_step(engine, &b.batch));
    assert_ok(weft_engine_eval_finish(NULL, engine, NULL));
    assert_true(small_metric(engine, "eval_loss") > 0 && small_metric(engine, "loss") > 0);
    assert_int_equal(logged_lines(), 1);
    assert_ok(weft_engine_close(engine));
}

static void assert_refuses_checkpoint(const char *settings, weft_status status, const char *words) {
    weft_engine *engine = small_engine(settings);
    small_vector before = small_weights(engine);
    assert_fails(weft_engine_restore(NULL, engine, "run/checkpoints"), status, words);
    assert_near(small_distance(before, small_weights(engine)), 0, 0);
    assert_ok(weft_engine_close(engine));
}

static void another_models_checkpoint_is_refused_whole(void **state) {
    (void)state;
    weft_engine *engine = small_engine("run.dir=run");
    small_step(engine, "9", 1);
    assert_ok(weft_engine_save(engine, NULL));
    assert_ok(weft_engine_close(engine));
    assert_refuses_checkpoint("optimizer.name=sgd", WEFT_ERROR_SETTINGS, "optimizer.name=adamw");
    small_config("\"num_hidden_layers\": 2");
    assert_refuses_checkpoint("", WEFT_ERROR_FORMAT, "another model");
    small_config("\"intermediate_size\": 28");
    assert_refuses_checkpoint("", WEFT_ERROR_FORMAT, "intermediate_size");
    small_config("\"rope_theta\": 500");
    assert_refuses_checkpoint("", WEFT_ERROR_FORMAT, "different rope_");
    small_config("\"num_attention_heads\": 2, \"num_key_value_heads\": 1, \"head_dim\": 12");
    assert_refuses_checkpoint("", WEFT_ERROR_FORMAT, "different num_attention_heads");

    small_config("\"max_position_embeddings\": 4096, \"rope_theta\": 10000");
    engine = small_engine("");
    assert_ok(weft_engine_restore(NULL, engine, "run/checkpoints"));
    assert_ok(weft_engine_close(engine));
}

static void a_run_whose_disk_is_full_can_be_saved_elsewhere(void **state) {
    (void)state;
    enum {
        ROOM = 1 << 20
    }; /* for any file of a checkpoint, and less than the metrics take */
    static char long_line[ROOM + 64];
    snprintf(long_line, sizeof long_line, "{\"step\": 0%*s}\n", ROOM, "");
    test_write("run/metrics.jsonl", long_line);
    weft_engine *engine = small_engine("run.dir=run"), *resumed = small_engine("");
    weft_save_options elsewhere = {sizeof elsewhere, .folder = "elsewhere", .direct = true};
    test_capture_log();
    test_fill_disk(ROOM);
    small_step(engine, "9", 1);
    weft_status stepped = weft_engine_wait(engine), saved_here = weft_engine_save(engine, NULL);
    weft_status saved_elsewhere = weft_engine_save(engine, &elsewhere);
    test_free_disk();
    assert_true(stepped == WEFT_ERROR_IO && saved_here == WEFT_ERROR_IO);
    assert_ok(saved_elsewhere);
    assert_true(test_logged("metrics are not written"));
    assert_ok(weft_engine_restore(NULL, resumed, "elsewhere"));
    assert_near(small_distance(small_weights(engine), small_weights(resumed)), 0, 0);
    assert_ok(weft_engine_close(engine));
    assert_ok(weft_engine_close(resumed));
    assert_int_equal(logged_lines(), 2);
}

/* Three steps, with a checkpoint after the first that an evaluation follows. */
static void run_and_save(const char *settings, const char *folder) {
    weft_engine *engine = small_engine(settings);
    small_batch b;
    small_step(engine, "9", 1);
    assert_ok(weft_engine_save(engine, &(weft_save_options){sizeof(weft_save_options), folder}));
    assert_ok(weft_engine_eval_step(engine, small_batch_fill(&b, "9", 1)));
    assert_ok(weft_engine_eval_finish(NULL, engine, NULL));
    small_step(engine, "9", 2);
    small_step(engine, "9", 3);
    assert_ok(weft_engine_close(engine));
}

static void another_runs_checkpoint_never_trims_this_ones_metrics(void **state) {
    (void)state;
    run_and_save("run.dir=run", "own");
    run_and_save("train.seed=1", "run2");
    weft_engine *engine = small_engine("run.dir=run");
    assert_fails(weft_engine_restore(NULL, engine, "run2"), WEFT_ERROR_STATE, "a different run");
    assert_fails(weft_engine_restore(NULL, engine, "run/../run2"), WEFT_ERROR_STATE, "different");
    assert_int_equal(logged_lines(), 3);
    assert_ok(weft_engine_restore(NULL, engine, "own"));
    assert_int_equal(logged_lines(), 1);
    assert_ok(weft_engine_close(engine));
}

static void a_runs_folder_stands_for_its_checkpoints_and_no_name_for_none(void **state) {
    (void)state;
    run_and_save("run.dir=run", NULL);
    weft_engine *engine = small_engine("");
    weft_save_options nameless = {sizeof nameless, .folder = ""};
    assert_fails(weft_engine_save(engine, &nameless), WEFT_ERROR_ARGUMENT, "empty");
    assert_fails(weft_engine_restore(NULL, engine, ""), WEFT_ERROR_ARGUMENT, "empty");
    assert_ok(weft_engine_restore(NULL, engine, "run"));
    small_step(engine, "9", 2);
    assert_near(small_metric(engine, "step"), 2, 0);
    assert_ok(weft_engine_close(engine));
}

static void the_runs_folder_stays_put_when_the_program_moves(void **state) {
    (void)state;
    weft_engine *engine = small_engine("run.dir=run");
    test_write("away/notes.txt", "");
    assert_int_equal(chdir("away"), 0);
    small_step(engine, "9", 1);
    assert_ok(weft_engine_save(engine, NULL));
    assert_ok(weft_engine_close(engine));
    assert_int_equal(chdir(".."), 0);
    assert_false(wf_path_exists("away/run"));
    assert_true(wf_path_exists("run/checkpoints") && logged_lines() == 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(a_checkpoint_between_micro_batches_resumes_exactly),
        test_in_scratch(a_runs_folder_is_never_trained_over),
        test_in_scratch(another_models_checkpoint_is_refused_whole),
        test_in_scratch(a_run_whose_disk_is_full_can_be_saved_elsewhere),
        test_in_scratch(another_runs_checkpoint_never_trims_this_ones_metrics),
        test_in_scratch(a_runs_folder_stands_for_its_checkpoints_and_no_name_for_none),
        test_in_scratch(the_runs_folder_stays_put_when_the_program_moves),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
