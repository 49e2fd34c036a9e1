/* Puts every case of cases.c through every kind of check, on every instruction set. */
#include "backend/cases.h"

#include "backend/cpu/cpu.h"

#include <math.h>
#include <omp.h>

static trial run_case(const kernel_case *c, trial t) {
    t.name = c->name;
    c->run(&t, c);
    return t;
}

static void agrees_with_formulas_and_plain_c(void **state) {
    wf_device *device = open_or_skip(*state, 1), *plain = open_or_skip("c", 1);
    for (size_t i = 0; i < kernel_case_count; i++) {
        trial t = run_case(&kernel_cases[i], (trial){.device = device, .reference = true});
        trial other = run_case(&kernel_cases[i], (trial){.device = plain});
        trial_check_expected(&t);
        trial_check_close(&t, &other);
        trial_finish(&t);
        trial_finish(&other);
    }
    device->methods->close(device);
    plain->methods->close(plain);
}

static void threads_caches_and_layout_change_no_bit(void **state) {
    wf_device *device = open_or_skip(*state, 1);
    const trial variants[] = {
        {.device = open_or_skip(*state, 2), .aliased = true},
        {.device = open_or_skip(*state, 3), .shifted = true},
        {.device = open_or_skip(*state, 7), .aliased = true, .shifted = true},
    };
    wf_cpu *small_cache = (wf_cpu *)variants[0].device;
    small_cache->panel_floats = small_cache->isa->max_depth * small_cache->isa->panel_columns;
    for (size_t i = 0; i < kernel_case_count; i++) {
        trial first = run_case(&kernel_cases[i], (trial){.device = device});
        for (size_t j = 0; j < WF_COUNT(variants); j++) {
            trial t = run_case(&kernel_cases[i], variants[j]);
            trial_check_identical(&t, &first);
            trial_finish(&t);
        }
        trial_finish(&first);
    }
    for (size_t j = 0; j < WF_COUNT(variants); j++)
        device->methods->close(variants[j].device);
    device->methods->close(device);
}

/* Work is then cut finer than on any number of threads that a test machine has cores for. */
static void many_threads_change_no_bit(void **state) {
    (void)state;
    wf_device *one = open_or_skip(NULL, 1), *many = open_or_skip(NULL, 64);
    for (const kernel_case *c = kernel_cases; c < kernel_cases + kernel_case_count; c++) {
        trial first = run_case(c, (trial){.device = one});
        trial t = run_case(c, (trial){.device = many, .aliased = true});
        trial_check_identical(&t, &first);
        trial_finish(&t);
        trial_finish(&first);
    }
    one->methods->close(one);
    many->methods->close(many);
}

static void works_when_granted_fewer_threads(void **state) {
    (void)state;
    wf_device *device = open_or_skip(NULL, 5);
    int levels = omp_get_max_active_levels();
    omp_set_max_active_levels(0);
    for (size_t i = 0; i < kernel_case_count; i++) {
        trial t = run_case(&kernel_cases[i], (trial){.device = device, .reference = true});
        trial_check_expected(&t);
        trial_finish(&t);
    }
    omp_set_max_active_levels(levels);
    device->methods->close(device);
}

/* `input` is the case's input number `number`. */
static void check_gradient(wf_device *device, const kernel_case *c, const trial_buffer *input,
                           int number) {
    const float step = 0.01F;
    double slope = 0, squares = 0;
    for (int64_t i = 0; i < input->bytes / 4; i++) {
        slope += (double)input->gradient[i] * trial_direction(i);
        squares += (double)input->gradient[i] * input->gradient[i];
    }
    trial up = run_case(c, (trial){.device = device, .changed_input = number, .nudge = step});
    trial down = run_case(c, (trial){.device = device, .changed_input = number, .nudge = -step});
    double measured = (up.objective - down.objective) / (2 * step);
    if (!(fabs(measured - slope) <= 1e-3 * sqrt(squares) + 1e-6))
        fail_msg("%s: the slope of input %d is %g, not %g", c->name, number, measured, slope);
    trial_finish(&up);
    trial_finish(&down);
}

static void gradients_match_finite_differences(void **state) {
    wf_device *device = open_or_skip(*state, 1);
    int checked = 0;
    for (size_t i = 0; i < kernel_case_count; i++) {
        if (kernel_cases[i].flags & (LARGE | EXTREME))
            continue;
        trial t = run_case(&kernel_cases[i], (trial){.device = device});
        for (int b = 0, number = 0; b < t.count; b++) {
            number += t.buffers[b].original != NULL;
            if (t.buffers[b].gradient) {
                check_gradient(device, &kernel_cases[i], &t.buffers[b], number);
                checked++;
            }
        }
        trial_finish(&t);
    }
    assert_true(checked > 40);
    device->methods->close(device);
}

static void a_nan_reaches_just_what_depends_on_it(void **state) {
    wf_device *device = open_or_skip(*state, 1);
    for (size_t i = 0; i < kernel_case_count; i++) {
        if (kernel_cases[i].flags & (LARGE | EXTREME))
            continue;
        for (int number = 1, inputs = 1; number <= inputs; number++) {
            trial t = {.device = device, .reference = true, .changed_input = number, .poison = NAN};
            t = run_case(&kernel_cases[i], t);
            trial_check_expected(&t);
            inputs = t.inputs;
            trial_finish(&t);
        }
    }
    device->methods->close(device);
}

/* Every shape of register tile, whole and partial. */
static void matmul_handles_every_edge(void **state) {
    wf_device *device = open_or_skip(*state, 1);
    const int forms[] = {ADDEND, TRANSPOSE_A, TRANSPOSE_B | ADDEND};
    for (int64_t m = 1; m <= 7; m++) {
        for (int64_t n = 1; n <= 66; n++) {
            kernel_case c = {"an edge", case_matmul, {m, n, 1 + (m + n) % 19}, forms[(m + n) % 3]};
            trial t = run_case(&c, (trial){.device = device, .reference = true});
            trial_check_expected(&t);
            trial_finish(&t);
        }
    }
    device->methods->close(device);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_on_every_isa(agrees_with_formulas_and_plain_c),
        test_on_every_isa(threads_caches_and_layout_change_no_bit),
        cmocka_unit_test(many_threads_change_no_bit),
        cmocka_unit_test(works_when_granted_fewer_threads),
        test_on_every_isa(gradients_match_finite_differences),
        test_on_every_isa(a_nan_reaches_just_what_depends_on_it),
        test_on_every_isa(matmul_handles_every_edge),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
