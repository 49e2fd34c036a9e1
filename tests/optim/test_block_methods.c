/* Muon, Shampoo and SOAP on awkward gradients. tests/python and tests/reference check their values.
 */
#include "optim/rig.h"

#include "base/memory.h"
#include "base/random.h"
#include "support/test.h"

#include <math.h>
#include <string.h>

enum {
    ROWS = 8,
    COLUMNS = 6,
    CELLS = ROWS * COLUMNS
};

static const char *const names[] = {"muon", "shampoo", "soap"};

static void open_small(rig *r, const char *name) {
    *r = (rig){.layouts = {{.shape = {2, {ROWS, COLUMNS}}}}, .settings = rig_settings(name)};
    assert_ok(rig_open(r));
}

static float *random_step(rig *r, float *values, float scale) {
    for (int64_t i = 0; i < rig_elements(r); i++)
        values[i] = scale * wf_random_normal((uint64_t)r->updates, (uint64_t)i);
    assert_ok(rig_step(r, values));
    return values;
}

static double dot(const float *a, const float *b) {
    double sum = 0;
    for (int i = 0; i < CELLS; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

/* Every other eigenvalue of both factors is rounding, which must not steer the update. */
static void a_rank_one_gradient_is_followed(void **state) {
    (void)state;
    const float scales[] = {1e-4F, 1, 1e4F};
    for (size_t i = 0; i < WF_COUNT(names) * WF_COUNT(scales); i++) {
        rig r;
        open_small(&r, names[i / WF_COUNT(scales)]);
        float gradient[CELLS], direction[CELLS];
        for (uint64_t j = 0; j < CELLS; j++)
            gradient[j] = scales[i % WF_COUNT(scales)] * wf_random_normal(1, j / COLUMNS) *
                          wf_random_normal(2, j % COLUMNS);
        for (int step = 1; step <= 10; step++) {
            assert_ok(rig_step(&r, memcpy(direction, gradient, sizeof gradient)));
            double length = sqrt(dot(direction, direction));
            double along = dot(direction, gradient) / sqrt(dot(gradient, gradient));
            assert_true(along > 0.3 && length < 1.5 * sqrt(CELLS));
            if (step >= r.settings.precondition_start)
                assert_true(along > 0.999 * length);
        }
        assert_int_equal(r.failures, 0);
        rig_close(&r);
    }
}

/* As for an expert that no token chooses, or LoRA's first factor while the second is zero. */
static void no_gradient_moves_nothing_and_a_later_one_does(void **state) {
    (void)state;
    for (size_t i = 0; i < WF_COUNT(names); i++) {
        rig r;
        open_small(&r, names[i]);
        float values[CELLS];
        for (int step = 1; step <= 3; step++)
            assert_true(dot(random_step(&r, values, 0), values) == 0);
        for (int step = 4; step <= 7; step++) {
            double squares = dot(random_step(&r, values, 1), values);
            assert_true(squares > 0.01 * CELLS && squares < CELLS);
        }
        assert_int_equal(r.failures, 0);
        rig_close(&r);
    }
}

static wf_tensor *state_named(rig *r, const char *name) {
    const wf_block_method *method = r->preconditioner.table.plan.method;
    size_t i = 0;
    while (strcmp(method->states[i].name, name) != 0)
        i++;
    return &r->preconditioner.state.tensors[i];
}

/* With a broken factor from `broken` on, it is as one that is not due again after that. */
static void check_fallback(const char *name, int64_t broken, int64_t start, int64_t failures) {
    rig failing, idle;
    open_small(&failing, name);
    open_small(&idle, name);
    idle.settings.precondition_start = start;
    idle.settings.precondition_every = 1000;
    for (int step = 1; step <= 7; step++) {
        if (step == broken)
            wf_tensor_write_local(state_named(&failing, "right_factor"), &(float){INFINITY}, 0, 1);
        float a[CELLS], b[CELLS];
        random_step(&failing, a, 1);
        random_step(&idle, b, 1);
        assert_true(dot(a, a) > 0.1);
        assert_memory_equal(a, b, sizeof a);
    }
    assert_int_equal(failing.failures, failures);
    rig_close(&failing);
    rig_close(&idle);
}

static void a_failed_decomposition_keeps_the_last_and_is_counted(void **state) {
    (void)state;
    check_fallback("shampoo", 3, 2, 2);
    check_fallback("soap", 3, 2, 2);
}

static void without_any_decomposition_it_is_adam(void **state) {
    (void)state;
    check_fallback("shampoo", 1, 1000, 3);
    check_fallback("soap", 1, 1000, 3);
}

/* The blocks are large enough for LAPACK to work in the BLAS's buffers, on every thread at once. */
static void threads_and_buckets_change_no_bit(void **state) {
    (void)state;
    for (size_t i = 0; i < WF_COUNT(names); i++) {
        rig one = {.layouts = {{.shape = {2, {300, 290}}}, {.shape = {3, {3, 40, 150}}}},
                   .settings = rig_settings(names[i])};
        one.settings.block_size = 140;
        rig many = one;
        many.threads = 5;
        one.bucket_elements = 7000;
        assert_ok(rig_open(&one));
        assert_ok(rig_open(&many));
        float *a, *b;
        assert_ok(WF_NEW(a, rig_elements(&one)));
        assert_ok(WF_NEW(b, rig_elements(&one)));
        for (int step = 1; step <= 3; step++)
            assert_memory_equal(random_step(&one, a, 1), random_step(&many, b, 1),
                                (size_t)rig_elements(&one) * sizeof(float));
        wf_free(a);
        wf_free(b);
        rig_close(&one);
        rig_close(&many);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rank_one_gradient_is_followed),
        cmocka_unit_test(no_gradient_moves_nothing_and_a_later_one_does),
        cmocka_unit_test(a_failed_decomposition_keeps_the_last_and_is_counted),
        cmocka_unit_test(without_any_decomposition_it_is_adam),
        cmocka_unit_test(threads_and_buckets_change_no_bit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
