#include "support/test.h"

#include "base/memory.h"
#include "optim/schedule.h"

static void each_schedule_passes_through_its_points(void **state) {
    (void)state;
    static const int64_t steps[] = {1, 10, 35, 60, 90, 100, 110, 200};
    static const double rates[][WF_COUNT(steps)] = {
        [WF_SCHEDULE_CONSTANT] = {0.2, 2, 2, 2, 2, 2, 2, 2},
        [WF_SCHEDULE_COSINE] = {0.2, 2, 1.736396, 1.1, 0.371885, 0.244049, 0.2, 0.2},
        [WF_SCHEDULE_LINEAR] = {0.2, 2, 1.55, 1.1, 0.56, 0.38, 0.2, 0.2},
        [WF_SCHEDULE_WSD] = {0.2, 2, 2, 2, 2, 1.1, 0.2, 0.2},
    };
    for (size_t schedule = 0; schedule < WF_COUNT(rates); schedule++) {
        wf_optimizer_settings settings = {
            .lr = 2, .schedule = (int)schedule, .warmup_steps = 10, .final_lr_ratio = 0.1};
        for (size_t i = 0; i < WF_COUNT(steps); i++)
            assert_near(wf_schedule_rate(&settings, steps[i], 110), rates[schedule][i], 1e-6);
    }
}

static void a_decay_needs_the_length_of_the_run(void **state) {
    (void)state;
    wf_optimizer_settings open = {.schedule = WF_AUTO, .warmup_steps = WF_AUTO}, bounded = open;
    assert_ok(wf_schedule_resolve(&open, WF_AUTO, true));
    assert_true(open.schedule == WF_SCHEDULE_CONSTANT && open.warmup_steps == 0);
    assert_ok(wf_schedule_resolve(&bounded, 1000, false));
    assert_true(bounded.schedule == WF_SCHEDULE_COSINE && bounded.warmup_steps == 50);
    bounded.warmup_steps = WF_AUTO;
    assert_ok(wf_schedule_resolve(&bounded, 1000, true));
    assert_int_equal(bounded.warmup_steps, 200);
    assert_fails(wf_schedule_resolve(&bounded, WF_AUTO, false), WEFT_ERROR_SETTINGS, "train.steps");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_schedule_passes_through_its_points),
        cmocka_unit_test(a_decay_needs_the_length_of_the_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
