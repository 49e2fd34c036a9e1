/* When an engine allocates, and what it does if it cannot. tests/faults has whole runs. */
#include "support/small_engine.h"

#include "support/injection.h"
#include "sync/weights.h"

static void check_passes(const char *config) {
    small_config(config);
    fault_arm((fault){FAULT_ALLOCATION});
    weft_engine *engine = small_engine("model.recompute=0.5");
    for (uint64_t slot = 0; slot < 2; slot++)
        small_fwd_bwd(engine, "100|100|100|100", slot);
    assert_ok(weft_engine_wait(engine));
    assert_true(fault_disarm() > 0);
    fault_arm((fault){FAULT_ALLOCATION});
    small_fwd_bwd(engine, "3 50|100", 1);
    small_fwd_bwd(engine, "9|9|9|9 9", 2);
    assert_ok(weft_engine_wait(engine));
    assert_int_equal(fault_disarm(), 0);
    assert_ok(weft_engine_close(engine));
}

static void a_pass_allocates_nothing(void **state) {
    (void)state;
    check_passes("");
    check_passes("\"model_type\": \"mixtral\"");
}

static weft_status train_briefly(const weft_settings *settings) {
    small_batch b;
    weft_engine *engine;
    weft_status status = weft_engine_open(&engine, settings);
    if (status == WEFT_OK)
        status = weft_engine_fwd_bwd(engine, small_batch_fill(&b, "5 4", 1));
    if (status == WEFT_OK)
        status = weft_engine_update(engine, NULL);
    weft_status closed = weft_engine_close(engine);
    return status == WEFT_OK ? closed : status;
}

static void fail_each_allocation(const char *config) {
    small_config(config);
    weft_settings *settings = small_settings("train.micro_batch_size=1");
    fault_arm((fault){FAULT_ALLOCATION});
    assert_ok(train_briefly(settings));
    for (int64_t n = fault_disarm(); n > 0; n--) {
        fault_arm((fault){FAULT_ALLOCATION, n});
        assert_fails(train_briefly(settings), WEFT_ERROR_MEMORY, "memory");
    }
    fault_disarm();
    weft_settings_free(settings);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    fail_each_allocation("\"num_hidden_layers\": 1");
    fail_each_allocation("\"num_hidden_layers\": 1, \"model_type\": \"mixtral\", "
                         "\"num_local_experts\": 2");
}

/* Tidying up behind a version may fail without failing it, so not every failure comes back. */
static weft_status stage_and_adopt(const weft_settings *settings, const weft_weights *weights) {
    weft_engine *engine;
    weft_status status = weft_engine_open_with_weights(&engine, settings, weights);
    if (status == WEFT_OK)
        status = weft_engine_prepare_weight_sync(NULL, engine);
    weft_status closed = weft_engine_close(engine);
    return status == WEFT_OK ? closed : status;
}

static weft_weights *map_latest(void) {
    weft_weights *weights;
    assert_ok(wf_weights_map(&weights, "sync/latest"));
    assert_ok(wf_weights_verify(weights, 1));
    return weights;
}

static void any_allocation_of_weight_sync_may_fail(void **state) {
    (void)state;
    small_config("\"num_hidden_layers\": 1");
    weft_settings *settings = small_settings("sync.dir=sync train.micro_batch_size=1");
    weft_engine *trainer;
    assert_ok(weft_engine_open(&trainer, settings));
    assert_ok(weft_engine_prepare_weight_sync(NULL, trainer));
    assert_ok(weft_engine_close(trainer));
    assert_ok(weft_settings_set(settings, "model.config", NULL));
    weft_weights *first = map_latest();
    fault_arm((fault){FAULT_ALLOCATION});
    assert_ok(stage_and_adopt(settings, first));
    for (int64_t n = fault_disarm(); n > 0; n--) {
        fault_arm((fault){FAULT_ALLOCATION, n});
        weft_status status = stage_and_adopt(settings, first);
        fault_disarm();
        if (status != WEFT_OK)
            assert_fails(status, WEFT_ERROR_MEMORY, "memory");
        weft_weights *latest = map_latest();
        assert_string_equal(latest->read->digest, first->read->digest);
        weft_weights_free(latest);
    }
    weft_weights_free(first);
    weft_settings_free(settings);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(a_pass_allocates_nothing),
        test_in_scratch(any_allocation_may_fail),
        test_in_scratch(any_allocation_of_weight_sync_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
