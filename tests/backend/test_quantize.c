/* Block-wise int8: its bound, its residual, its edges. */
#include "backend/trial.h"

#include <math.h>

static void check_round_trip(wf_device *device, int64_t count) {
    trial t = {.device = device, .name = "quantize"};
    const float *x = trial_input(&t, count, 3);
    float *packed = trial_output(&t, wf_quantized_words(count));
    float *residual = trial_output(&t, count), *out = trial_output(&t, count);
    float *sum = trial_output_from(&t, x, count);
    device->kernels->quantize(device, &(wf_quantize_args){packed, residual, x, count});
    device->kernels->dequantize(device, &(wf_dequantize_args){out, packed, count});
    device->kernels->dequantize(device, &(wf_dequantize_args){sum, packed, count, true});
    for (int64_t first = 0; first < count; first += WF_QUANTIZED_BLOCK) {
        int64_t end = wf_min(first + WF_QUANTIZED_BLOCK, count);
        double largest = 0;
        for (int64_t i = first; i < end; i++)
            largest = fmax(largest, fabs((double)x[i]));
        for (int64_t i = first; i < end; i++) {
            double code = out[i] * 127.0 / largest;
            assert_true(fabs(code - round(code)) < 1e-4);
            assert_true(fabs(code - x[i] * 127.0 / largest) < 0.5 + 1e-4);
            assert_true(residual[i] == x[i] - out[i] && sum[i] == x[i] + out[i]);
        }
    }
    trial_finish(&t);
}

static void a_value_becomes_the_nearest_multiple_of_its_blocks_scale(void **state) {
    wf_device *device = open_or_skip(*state, 3);
    static const int64_t counts[] = {0, 1, 7, 256, 257, 70001};
    for (size_t i = 0; i < WF_COUNT(counts); i++)
        check_round_trip(device, counts[i]);
    device->methods->close(device);
}

static void zeros_and_values_that_are_not_finite_keep_to_their_block(void **state) {
    enum {
        BLOCK = WF_QUANTIZED_BLOCK,
        COUNT = 5 * BLOCK
    };
    wf_device *device = open_or_skip(*state, 1);
    float x[COUNT] = {[BLOCK] = NAN,
                      [BLOCK + 1] = 1,
                      [2 * BLOCK] = -INFINITY,
                      [3 * BLOCK] = 1e-37F,
                      [4 * BLOCK] = -127};
    float packed[COUNT], out[COUNT];
    device->kernels->quantize(device, &(wf_quantize_args){packed, x, x, COUNT});
    device->kernels->dequantize(device, &(wf_dequantize_args){out, packed, COUNT});
    for (int i = 0; i < COUNT; i++) {
        if (i / BLOCK == 1 || i / BLOCK == 2)
            assert_true(isnan(out[i]));
        else
            assert_true(out[i] == (i == 4 * BLOCK ? -127 : 0) &&
                        x[i] == (i == 3 * BLOCK ? 1e-37F : 0));
    }
    device->methods->close(device);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_on_isa(a_value_becomes_the_nearest_multiple_of_its_blocks_scale, "c"),
        test_on_isa(zeros_and_values_that_are_not_finite_keep_to_their_block, "c"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
