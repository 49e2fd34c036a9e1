/* Opening the CPU, its memory, and the limits of its arithmetic and sizes. */
#define _DEFAULT_SOURCE /* NOLINT: for mincore */
#include "backend/trial.h"

#include <fenv.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void the_instruction_set_can_be_forced(void **state) {
    (void)state;
    wf_device *device;
    assert_int_equal(setenv("WEFT_ISA", "c", 1), 0);
    assert_ok(wf_cpu_open(&device, 3, NULL));
    assert_string_equal(device->description, "cpu (c, 3 threads)");
    device->methods->close(device);

    assert_int_equal(setenv("WEFT_ISA", "sse9", 1), 0);
    assert_fails(wf_cpu_open(&device, 1, NULL), WEFT_ERROR_SETTINGS,
                 "WEFT_ISA: unknown instruction set \"sse9\"; choose avx512, avx2, neon or c");
    assert_null(device);
    assert_ok(wf_cpu_open(&device, 1, "c"));
    device->methods->close(device);
    assert_int_equal(unsetenv("WEFT_ISA"), 0);
}

static void what_cannot_run_is_refused(void **state) {
    (void)state;
    wf_device *device;
#ifdef __aarch64__
    assert_fails(wf_cpu_open(&device, 1, "avx2"), WEFT_ERROR_SETTINGS, "lacks avx2");
#else
    assert_fails(wf_cpu_open(&device, 1, "neon"), WEFT_ERROR_SETTINGS, "lacks neon");
#endif
    assert_fails(wf_cpu_open(&device, 0, NULL), WEFT_ERROR_ARGUMENT, "at least 1 thread");
}

static int64_t resident_pages(void *memory, int64_t bytes) {
    unsigned char pages[1 << 13] = {0};
    int64_t count = 0;
    assert_int_equal(mincore(memory, (size_t)bytes, pages), 0);
    for (size_t i = 0; i < sizeof pages; i++)
        count += pages[i] & 1;
    return count;
}

static void placing_takes_a_tensors_pages_and_no_others(void **state) {
    (void)state;
    const int64_t mebibyte = 1 << 20, room = 16 * mebibyte, used = 10 * mebibyte;
    /* With fewer threads than the tensor has huge pages, and with more. */
    for (int threads = 3; threads <= 7; threads += 4) {
        wf_device *device = open_or_skip(NULL, threads);
        void *memory;
        assert_ok(device->methods->allocate(&memory, device, room));
        char *bytes = memory;
        memset(bytes, 1, 64);
        device->methods->place(device, bytes + 64, 0);
        device->methods->place(device, bytes + 64, used - 64);
        assert_int_equal(resident_pages(bytes, used), used / sysconf(_SC_PAGESIZE));
        assert_int_equal(resident_pages(bytes + used, room - used), 0);
        assert_null(memchr(bytes, 0, 64));
        device->methods->release(device, memory, room);
        device->methods->close(device);
    }
}

static void memory_is_zeroed_and_aligned(void **state) {
    (void)state;
    wf_device *device = open_or_skip(NULL, 1);
    void *memory;
    char text[8] = "1234567";
    assert_ok(device->methods->allocate(&memory, device, sizeof text));
    assert_int_equal((uintptr_t)memory % 64, 0);
    device->methods->upload(device, memory, "abc", 3);
    device->methods->download(device, text, memory, sizeof text);
    assert_memory_equal(text, "abc\0\0\0\0", sizeof text);
    device->methods->release(device, memory, sizeof text);
    assert_fails(device->methods->allocate(&memory, device, INT64_C(1) << 60), WEFT_ERROR_MEMORY,
                 "out of memory");
    device->methods->close(device);
}

static void the_callers_float_mode_is_ignored_and_kept(void **state) {
    (void)state;
    wf_device *device = open_or_skip(NULL, 1);
    float one = 1, tiny = 1e-10F, sum;
    assert_int_equal(fesetround(FE_UPWARD), 0);
    device->kernels->add(device, &(wf_add_args){&sum, &one, &tiny, 1});
    int rounding = fegetround();
    assert_int_equal(fesetround(FE_TONEAREST), 0);
    assert_int_equal(rounding, FE_UPWARD);
    assert_true(sum == 1);
    volatile float smallest = FLT_MIN;
    assert_true(smallest / 4 > 0);
    device->methods->close(device);
}

static void silu_is_accurate_over_its_whole_range(void **state) {
    enum {
        COUNT = 4001
    };
    static float gate[COUNT], up[COUNT], out[COUNT];
    wf_device *device = open_or_skip(*state, 1);
    for (int i = 0; i < COUNT; i++) {
        gate[i] = (float)i * 0.0601F - 120;
        up[i] = 1;
    }
    device->kernels->activate(device, &(wf_activate_args){out, gate, up, COUNT});
    for (int i = 0; i < COUNT; i++) {
        double expected = gate[i] / (1 + exp(-(double)gate[i]));
        assert_near(out[i], expected, 3 * FLT_EPSILON * fabs(expected) + 1e-36);
    }
    device->methods->close(device);
}

static void a_forbidden_token_has_no_probability(void **state) {
    wf_device *device = open_or_skip(*state, 1);
    float logits[] = {2, -INFINITY, 2};
    device->kernels->log_softmax(device, &(wf_log_softmax_args){logits, logits, 1, 3, 0.5F});
    assert_near(logits[0], log(0.5), 1e-6);
    assert_true(logits[1] == -INFINITY);
    device->methods->close(device);
}

static void a_long_sum_of_squares_does_not_drift(void **state) {
    trial t = {.device = open_or_skip(*state, 2), .name = "sum_squares"};
    const int64_t count = 5000011;
    float *values = trial_workspace(&t, count * 4);
    for (int64_t i = 0; i < count; i++)
        values[i] = 0.1F;
    double expected = (double)count * 0.1F * 0.1F;
    assert_near(t.device->kernels->sum_squares(t.device, values, count), expected, 1e-6 * expected);
    trial_finish(&t);
    t.device->methods->close(t.device);
}

/* The table's pages cost nothing until they are touched. */
static void offsets_pass_32_bits(void **state) {
    (void)state;
    enum {
        WIDTH = 32768,
        ROWS = 70001
    };
    static float row[WIDTH], read[WIDTH];
    const int64_t bytes = (int64_t)ROWS * WIDTH * 4;
    const int32_t id = ROWS - 1;
    wf_device *device = open_or_skip(NULL, 1);
    void *table;
    if (device->methods->allocate(&table, device, bytes) != WEFT_OK) {
        device->methods->close(device);
        print_message("skipped: the system will not map so much: %s\n", weft_last_error());
        skip();
    }
    row[WIDTH - 1] = 7;
    device->kernels->gather_backward(
        device, &(wf_gather_backward_args){table, row, &id, 1, WIDTH, ROWS, true});
    device->kernels->gather(device, &(wf_gather_args){read, table, &id, 1, WIDTH, ROWS});
    assert_true(read[WIDTH - 1] == 7 && ((float *)table)[bytes / 4 - 1] == 7);
    device->methods->release(device, table, bytes);
    device->methods->close(device);
}

static void workspaces_stay_bounded(void **state) {
    (void)state;
    wf_device *device = open_or_skip(NULL, 2);
    wf_head_args head = {.count = 32768, .tokens = 32768, .width = 896, .vocab = 151936};
    assert_in_range(device->kernels->head_workspace(device, &head), 1, 80 << 20);
    wf_attention_backward_args attention = {.shape = {.documents = 1,
                                                      .tokens = 1 << 20,
                                                      .longest = 1 << 20,
                                                      .heads = 32,
                                                      .kv_heads = 8,
                                                      .head_size = 128}};
    int64_t bytes = device->kernels->attention_backward_workspace(device, &attention);
    attention.shape.tokens = attention.shape.longest = 4096;
    assert_int_equal(device->kernels->attention_backward_workspace(device, &attention), bytes);
    assert_in_range(bytes, 1, 2 * (1 << 20) + (1 << 19)); /* each thread's keys, and the tiles */
    device->methods->close(device);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_instruction_set_can_be_forced),
        cmocka_unit_test(what_cannot_run_is_refused),
        cmocka_unit_test(memory_is_zeroed_and_aligned),
        cmocka_unit_test(placing_takes_a_tensors_pages_and_no_others),
        cmocka_unit_test(the_callers_float_mode_is_ignored_and_kept),
        test_on_every_isa(silu_is_accurate_over_its_whole_range),
        test_on_every_isa(a_forbidden_token_has_no_probability),
        test_on_every_isa(a_long_sum_of_squares_does_not_drift),
        cmocka_unit_test(offsets_pass_32_bits),
        cmocka_unit_test(workspaces_stay_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
