/* The device's copies and its failures. Those that need the harness to go wrong are skipped on a
 * GPU.
 */
#include "cuda/on_device.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int forget_options(void **state) {
    (void)state;
    static const char *const names[] = {"HARNESS_EAGER", "HARNESS_FAIL_CALL", "HARNESS_DEVICES",
                                        "HARNESS_MAJOR"};
    for (size_t i = 0; i < WF_COUNT(names); i++)
        unsetenv(names[i]);
    return 0;
}

/* More than the ring holds at once, and then many small copies around a kernel. */
static void check_copies(void) {
    enum {
        COUNT = (9 << 20) + 7,
        ROUNDS = 50
    };
    float *host, seen[ROUNDS];
    assert_ok(WF_NEW(host, COUNT));
    for (int i = 0; i < COUNT; i++)
        host[i] = (float)i;
    on_device d = {open_gpu_or_skip()};
    const wf_device_methods *methods = d.device->methods;
    float *array = on_device_numbers(&d, host, COUNT, WF_DTYPE_F32);
    memset(host, 0, COUNT * sizeof *host);
    on_device_read(host, &d, array, COUNT, WF_DTYPE_F32);
    for (int i = 0; i < COUNT; i++)
        if (host[i] != (float)i)
            fail_msg("element %d came back as %g", i, host[i]);
    int64_t tickets[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        methods->upload(d.device, array, &(float){(float)round}, sizeof(float));
        d.device->kernels->scale(d.device, &(wf_scale_args){array, array, 1, 3});
        tickets[round] = methods->start_download(d.device, &seen[round], array, sizeof(float));
    }
    for (int round = 0; round < ROUNDS; round++) {
        while (!methods->has_arrived(d.device, tickets[round]))
            sched_yield();
        assert_near(seen[round], 3 * round, 0);
    }
    on_device_close(&d);
    wf_free(host);
}

static void copies_keep_their_place_among_kernels(void **state) {
    (void)state;
    check_copies();
    setenv("HARNESS_EAGER", "1", 1);
    check_copies();
}

static void too_much_memory_is_refused_and_the_device_goes_on(void **state) {
    (void)state;
    on_device d = {open_gpu_or_skip()};
    void *memory;
    assert_fails(d.device->methods->allocate(&memory, d.device, (int64_t)1 << 45),
                 WEFT_ERROR_MEMORY, "model.recompute=1");
    float *array = on_device_numbers(&d, (float[]){3, 4}, 2, WF_DTYPE_F32);
    assert_near(d.device->kernels->sum_squares(d.device, array, 2), 25, 0);
    on_device_close(&d);
}

static weft_status square_three(float *out) {
    wf_device *gpu;
    void *memory = NULL;
    WF_TRY(wf_cuda_open(&gpu, 0, 1));
    weft_status status = gpu->methods->allocate(&memory, gpu, 2 * sizeof(float));
    if (status == WEFT_OK) {
        float *x = memory;
        gpu->methods->upload(gpu, x, &(float){1}, sizeof(float));
        gpu->kernels->scale(gpu, &(wf_scale_args){x, x, 1, 3});
        gpu->kernels->matmul(gpu, &(wf_matmul_args){x + 1, x, x, NULL, 1, 1, 1});
        gpu->methods->download(gpu, out, x + 1, sizeof(float));
        status = gpu->methods->status(gpu);
        gpu->methods->release(gpu, memory, 2 * sizeof(float));
    }
    gpu->methods->close(gpu);
    return status;
}

static void whichever_call_fails_is_reported(void **state) {
    (void)state;
    need_harness();
    float square = 0;
    int call = 0;
    for (weft_status status = WEFT_ERROR_DEVICE; status != WEFT_OK;) {
        char number[16];
        snprintf(number, sizeof number, "%d", ++call);
        setenv("HARNESS_FAIL_CALL", number, 1);
        if ((status = square_three(&square)) != WEFT_OK)
            assert_fails(status, WEFT_ERROR_DEVICE, "GPU 0 failed");
    }
    assert_near(square, 9, 0);
    assert_true(call > 80);
}

static void unusable_machines_are_named(void **state) {
    (void)state;
    need_harness();
    wf_device *gpu;
    int count;
    setenv("HARNESS_MAJOR", "7", 1);
    assert_fails(wf_cuda_open(&gpu, 0, 1), WEFT_ERROR_UNSUPPORTED, "compute capability 7.0");
    setenv("HARNESS_DEVICES", "0", 1);
    assert_fails(wf_cuda_count(&count), WEFT_ERROR_NOT_FOUND, "sees no GPU");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(copies_keep_their_place_among_kernels, forget_options),
        cmocka_unit_test(too_much_memory_is_refused_and_the_device_goes_on),
        cmocka_unit_test_teardown(whichever_call_fails_is_reported, forget_options),
        cmocka_unit_test_teardown(unusable_machines_are_named, forget_options),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
