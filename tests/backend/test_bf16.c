/* Puts every case of cases.c through the CPU in bf16, on every instruction set. */
#include "backend/proxy.h"

#include "backend/cpu/cpu.h"

#include <string.h>

static void agrees_with_formulas_however_it_is_run(void **state) {
    proxy one, three;
    proxy_open(&one, open_or_skip(*state, 1), WF_DTYPE_BF16);
    proxy_open(&three, open_or_skip(*state, 3), WF_DTYPE_BF16);
    for (const kernel_case *c = kernel_cases; c < kernel_cases + kernel_case_count; c++) {
        trial t = {.reference = true}, other = {.aliased = true, .shifted = true};
        proxy_run(&one, &t, c);
        proxy_run(&three, &other, c);
        trial_check_expected(&t);
        trial_check_identical(&other, &t);
        trial_finish(&t);
        trial_finish(&other);
    }
    proxy_close(&one);
    proxy_close(&three);
}

static void a_nan_reaches_just_what_depends_on_it(void **state) {
    proxy cpu;
    proxy_open(&cpu, open_or_skip(*state, 1), WF_DTYPE_BF16);
    for (const kernel_case *c = kernel_cases; c < kernel_cases + kernel_case_count; c++)
        proxy_check_nans(&cpu, c);
    proxy_close(&cpu);
}

/* Every bf16, with the lower halves that decide a rounding. The count leaves a partial vector. */
static void conversions_are_those_of_files(void **state) {
    static const uint32_t lower_halves[] = {0, 1, 0x7fff, 0x8000, 0x8001, 0xffff};
    const int64_t count = (1 << 16) + 3;
    trial t = {.device = open_or_skip(*state, 1), .name = "conversions"};
    const wf_isa *isa = wf_cpu_of(t.device)->isa;
    float *values = trial_output(&t, count), *widened = trial_output(&t, count);
    uint16_t *halves = trial_bytes(&t, 2 * count, 0), *expected = trial_bytes(&t, 2 * count, 0);
    for (size_t i = 0; i < WF_COUNT(lower_halves); i++) {
        for (uint32_t upper = 0; upper < count; upper++)
            memcpy(&values[upper], &(uint32_t){upper << 16 | lower_halves[i]}, sizeof(float));
        wf_dtype_narrow(expected, values, (size_t)count, WF_DTYPE_BF16);
        isa->narrow(halves, WF_DTYPE_BF16, values, count);
        assert_memory_equal(halves, expected, (size_t)count * sizeof *halves);
        wf_dtype_widen(values, halves, (size_t)count, WF_DTYPE_BF16);
        isa->widen(widened, halves, WF_DTYPE_BF16, count);
        assert_memory_equal(widened, values, (size_t)count * sizeof *values);
    }
    trial_finish(&t);
    t.device->methods->close(t.device);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_on_every_isa(agrees_with_formulas_however_it_is_run),
        test_on_every_isa(a_nan_reaches_just_what_depends_on_it),
        test_on_every_isa(conversions_are_those_of_files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
