/* Puts the table of kernel cases through the GPU, in both types. */
#include "cuda/on_device.h"

#include <stdlib.h>
#include <string.h>

static void agrees_with_formulas_and_the_cpu(void **state) {
    proxy gpu;
    proxy_open(&gpu, open_gpu_or_skip(), *(const wf_dtype *)*state);
    wf_device *cpu = open_or_skip(NULL, 1);
    for (const kernel_case *c = kernel_cases; c < kernel_cases + kernel_case_count; c++) {
        trial t = {.reference = true};
        proxy_run(&gpu, &t, c);
        trial on_cpu = {.device = cpu, .name = c->name, .in_bf16 = t.in_bf16};
        c->run(&on_cpu, c);
        trial_check_expected(&t);
        trial_check_close(&t, &on_cpu);
        trial_finish(&t);
        trial_finish(&on_cpu);
    }
    cpu->methods->close(cpu);
    proxy_close(&gpu);
}

/* cuBLASLt chooses by alignment, so a shifted trial need only be close. */
static void repeats_exactly_and_takes_any_layout(void **state) {
    proxy gpu;
    proxy_open(&gpu, open_gpu_or_skip(), *(const wf_dtype *)*state);
    for (const kernel_case *c = kernel_cases; c < kernel_cases + kernel_case_count; c++) {
        if (c->flags & LARGE && strstr(gpu.device.description, "harness"))
            continue; /* the harness has no races, and these take it most of a minute */
        trial trials[] = {{0}, {0}, {.aliased = true, .shifted = true}};
        for (size_t i = 0; i < WF_COUNT(trials); i++)
            proxy_run(&gpu, &trials[i], c);
        trial_check_identical(&trials[1], &trials[0]);
        trial_check_close(&trials[2], &trials[0]);
        for (size_t i = 0; i < WF_COUNT(trials); i++)
            trial_finish(&trials[i]);
    }
    proxy_close(&gpu);
}

static void a_nan_reaches_just_what_depends_on_it(void **state) {
    proxy gpu;
    proxy_open(&gpu, open_gpu_or_skip(), *(const wf_dtype *)*state);
    for (const kernel_case *c = kernel_cases; c < kernel_cases + kernel_case_count; c++)
        proxy_check_nans(&gpu, c);
    proxy_close(&gpu);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_both_types(agrees_with_formulas_and_the_cpu),
        test_in_both_types(repeats_exactly_and_takes_any_layout),
        test_in_both_types(a_nan_reaches_just_what_depends_on_it),
    };
    setenv("HARNESS_UNGUARDED", "1", 1);
    cmocka_set_test_filter(getenv("CMOCKA_TEST_FILTER")); /* which only later versions read */
    return cmocka_run_group_tests(tests, NULL, NULL);
}
