/* An engine that is opened for inference, and so in bf16 has no master weights. */
#include "support/small_engine.h"

#include <string.h>

static weft_engine *open_for_inference(const char *assignments) {
    weft_settings *given = small_settings(assignments), *settings;
    weft_engine *engine;
    assert_ok(weft_run_inference_settings(&settings, given, NULL));
    assert_ok(weft_engine_open(&engine, settings));
    weft_settings_free(given);
    weft_settings_free(settings);
    return engine;
}

static void score(float out[SMALL_CELLS], weft_engine *engine) {
    small_batch batch;
    assert_ok(weft_engine_score(&(weft_scores){sizeof(weft_scores), out}, engine,
                                small_batch_fill(&batch, "30 2|100", 1), 1));
}

static void refuses_to_train_and_scores_as_a_trainer_does(void **state) {
    (void)state;
    weft_engine *reader = open_for_inference("model.precision=bf16");
    weft_engine *trainer = small_engine("model.precision=bf16");
    small_batch batch;
    assert_int_equal(weft_engine_fwd_bwd(reader, small_batch_fill(&batch, "9", 1)),
                     WEFT_ERROR_STATE);
    assert_non_null(strstr(weft_last_error(), "opened for inference"));
    weft_save_options options = WEFT_INIT(weft_save_options);
    options.folder = "saved";
    assert_int_equal(weft_engine_save(reader, &options), WEFT_ERROR_STATE);
    assert_ok(weft_engine_save(trainer, &options));
    assert_ok(weft_engine_wait(trainer));
    assert_int_equal(weft_engine_restore(NULL, reader, "saved"), WEFT_ERROR_STATE);

    float read[SMALL_CELLS] = {0}, expected[SMALL_CELLS] = {0};
    score(read, reader);
    score(expected, trainer);
    assert_true(expected[0] < 0);
    assert_memory_equal(read, expected, sizeof read);
    assert_ok(weft_engine_close(reader));
    assert_ok(weft_engine_close(trainer));
}

static void an_export_of_a_checkpoint_is_not_rounded_by_such_settings(void **state) {
    (void)state;
    weft_engine *trainer = small_engine("model.precision=bf16");
    small_step(trainer, "9", 1);
    assert_ok(weft_engine_save(trainer, &(weft_save_options){sizeof(weft_save_options), "saved"}));
    assert_ok(weft_engine_wait(trainer));
    weft_engine *reader = open_for_inference("model.precision=bf16");
    assert_ok(weft_checkpoint_export(weft_engine_settings(reader), "saved", "model"));
    weft_engine *exported = small_engine("model.path=model");
    assert_near(small_distance(small_weights(trainer), small_weights(exported)), 0, 0);
    assert_ok(weft_engine_close(exported));
    assert_ok(weft_engine_close(reader));
    assert_ok(weft_engine_close(trainer));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(refuses_to_train_and_scores_as_a_trainer_does),
        test_in_scratch(an_export_of_a_checkpoint_is_not_rounded_by_such_settings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
