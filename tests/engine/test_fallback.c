/* What a run hears when its optimizer's decomposition fails. */
#include "support/small_engine.h"

#include "engine/engine.h"
#include "optim/factors.h"

#include <math.h>

static void a_failed_decomposition_is_logged_and_counted(void **state) {
    (void)state;
    weft_engine *engine = small_engine(
        "optimizer.name=shampoo optimizer.precondition_start=1 optimizer.precondition_every=1");
    test_capture_log();
    small_step(engine, "50", 1);
    assert_true(isnan(small_metric(engine, "failed_decompositions")));
    assert_false(test_logged("decomposition"));

    const wf_tensor *first_blocks_factor =
        &engine->executor.preconditioner.state.tensors[WF_FACTOR];
    wf_tensor_write_local(first_blocks_factor, &(float){INFINITY}, 0, 1);
    small_vector before = small_weights(engine);
    small_step(engine, "50", 2);
    assert_near(small_metric(engine, "failed_decompositions"), 1, 0);
    assert_true(test_logged("step 2: the decomposition failed for 1 of the optimizer's blocks"));
    double moved = small_distance(before, small_weights(engine));
    assert_true(isfinite(moved) && moved > 0);
    assert_ok(weft_engine_close(engine));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(a_failed_decomposition_is_logged_and_counted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
