/* Block-wise int8, for values on their way over a slow link. It is plain C on every instruction
 * set, so that ranks of different kinds decode the same bits. */
#include "backend/cpu/cpu.h"

#include <math.h>
#include <string.h>

enum {
    LARGEST_CODE = 127
};

/* Not finite if any value is not. */
static float largest_magnitude(const float *x, int64_t count) {
    float largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fabsf(x[i]) > largest || isnan(x[i]) ? fabsf(x[i]) : largest;
    return largest;
}

static void quantize_blocks(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    (void)isa;
    const wf_quantize_args *args = job;
    int8_t *codes = (int8_t *)(args->packed + wf_divide_up(args->count, WF_QUANTIZED_BLOCK));
    for (int64_t block = first; block < first + count; block++) {
        int64_t start = block * WF_QUANTIZED_BLOCK;
        int64_t end = wf_min(start + WF_QUANTIZED_BLOCK, args->count);
        float scale = largest_magnitude(args->x + start, end - start) / LARGEST_CODE;
        args->packed[block] = scale;
        bool has_codes = isnormal(scale);
        for (int64_t i = start; i < end; i++) {
            codes[i] = (int8_t)(has_codes ? lrintf(args->x[i] / scale) : 0);
            args->residual[i] = args->x[i] - (float)codes[i] * scale;
        }
        memset(codes + end, 0, (size_t)(wf_round_up(end, sizeof(float)) - end));
    }
}

void wf_cpu_quantize(wf_device *device, const wf_quantize_args *args) {
    wf_cpu_run_ranges(wf_cpu_of(device), quantize_blocks, args,
                      wf_divide_up(args->count, WF_QUANTIZED_BLOCK),
                      (int64_t)8 * WF_QUANTIZED_BLOCK);
}

static void dequantize_blocks(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    (void)isa;
    const wf_dequantize_args *args = job;
    const int8_t *codes =
        (const int8_t *)(args->packed + wf_divide_up(args->count, WF_QUANTIZED_BLOCK));
    int64_t end = wf_min((first + count) * WF_QUANTIZED_BLOCK, args->count);
    for (int64_t i = first * WF_QUANTIZED_BLOCK; i < end; i++) {
        float value = (float)codes[i] * args->packed[i / WF_QUANTIZED_BLOCK];
        args->out[i] = args->accumulate ? args->out[i] + value : value;
    }
}

void wf_cpu_dequantize(wf_device *device, const wf_dequantize_args *args) {
    wf_cpu_run_ranges(wf_cpu_of(device), dequantize_blocks, args,
                      wf_divide_up(args->count, WF_QUANTIZED_BLOCK),
                      (int64_t)4 * WF_QUANTIZED_BLOCK);
}
