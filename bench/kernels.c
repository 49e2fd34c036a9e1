/* Times each CPU kernel on the workloads' shapes, in turns with a loop of bare multiply-adds.
 *
 *   cmake --build build --target bench_kernels && build/bin/bench_kernels [WORD...]
 *
 * Only the lines that contain every WORD are run. The word --peak prints just the loop's GFLOP/s.
 * WEFT_ISA and OMP_NUM_THREADS apply. */
#include "backend/device.h"
#include "base/memory.h"
#include "base/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    ARRAYS = 9,
    ARRAY_FLOATS = 32 << 20,
    MAX_TOKENS = 4096,
    MAX_HEAD_SIZE = 128,
    MAX_TURNS = 41,
    PEAK_STEPS = 100000
};

typedef struct workload {
    const char *name;
    int64_t vocab, width, mlp, heads, kv_heads, documents, tokens;
} workload;

/* The last two are there for their awkward sizes and their power-of-two strides. */
static const workload workloads[] = {
    {"tiny", 4096, 256, 768, 4, 2, 8, 2048},    {"long", 4096, 256, 768, 4, 2, 1, 4096},
    {"packed", 4096, 256, 768, 4, 2, 16, 4096}, {"smol", 49152, 576, 1536, 9, 3, 2, 1024},
    {"odd", 5003, 320, 872, 5, 5, 15, 1500},    {"wide", 4096, 2048, 4096, 16, 8, 1, 2048},
};

typedef struct bench {
    wf_device *device;
    char **words;
    const workload *workload;
    float *arrays[ARRAYS];
    int64_t filled[ARRAYS];
    int32_t counting[MAX_TOKENS], starts[MAX_TOKENS + 1];
    int64_t m, n, k; /* of the linear layer that is being timed */
    int64_t cursor;  /* moves through the weights, which a real step does not find in cache */
} bench;

/* Runs a kernel once. Returns its floating-point operations, or the bytes that it must move. */
typedef double kernel_run(bench *b);

/* Multiply-adds on independent registers, and nothing else. Returns the operations done. */
static double spin(const char *description) {
#if defined(__x86_64__)
#define SPIN(name)                                                                                 \
    __asm__ volatile("vzeroall\n1:\n.irp i,0,1,2,3,4,5,6,7,8,9,10,11\n"                            \
                     "vfmadd231ps %%" name "12, %%" name "13, %%" name "\\i\n.endr\n"              \
                     "dec %0\njnz 1b\nvzeroupper"                                                  \
                     : "+r"(steps)::"cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6",  \
                       "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14",        \
                       "xmm15")
    int64_t steps = PEAK_STEPS;
    if (strstr(description, "avx512")) {
        SPIN("zmm");
        return 2.0 * 12 * 16 * PEAK_STEPS;
    }
    if (strstr(description, "avx2")) {
        SPIN("ymm");
        return 2.0 * 12 * 8 * PEAK_STEPS;
    }
#elif defined(__aarch64__)
    int64_t steps = PEAK_STEPS;
    if (strstr(description, "neon")) {
        __asm__ volatile(
            "movi v0.4s, 0\n1:\n.irp i,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
            "fmla v\\i\\().4s, v0.4s, v0.4s\n.endr\nsubs %0, %0, 1\nb.ne 1b"
            : "+r"(steps)::"cc", "v0", "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23",
              "v24", "v25", "v26", "v27", "v28", "v29", "v30", "v31");
        return 2.0 * 16 * 4 * PEAK_STEPS;
    }
#endif
    return 0; /* plain C has no one instruction to measure */
}

static double peak(bench *b) {
    double operations = 0;
#pragma omp parallel num_threads(b->device->threads) reduction(+ : operations)
    operations += spin(b->device->description);
    return operations;
}

/* Small, varied values: a processor multiplies zeros at a higher clock. */
static float *array(bench *b, int index, int64_t count) {
    for (int64_t *i = &b->filled[index]; *i < count; ++*i)
        b->arrays[index][*i] = (float)((uint32_t)*i * 2654435761U >> 8) * 0x1p-26F - 0.125F;
    return b->arrays[index];
}

static float *weights(bench *b, int index) {
    b->cursor = b->cursor + 2 * b->n * b->k > ARRAY_FLOATS ? 0 : b->cursor + b->n * b->k;
    return array(b, index, ARRAY_FLOATS) + b->cursor;
}

static double matmul(bench *b, wf_matmul_args args) {
    b->device->kernels->matmul(b->device, &args);
    return 2.0 * (double)(args.m * args.n * args.k);
}

static double linear(bench *b) {
    return matmul(b, (wf_matmul_args){b->arrays[5], array(b, 0, b->m * b->k), weights(b, 1), NULL,
                                      b->m, b->n, b->k, .transpose_b = true});
}

static double linear_d_x(bench *b) {
    return matmul(b, (wf_matmul_args){b->arrays[5], array(b, 2, b->m * b->n), weights(b, 1), NULL,
                                      b->m, b->k, b->n});
}

static double linear_d_weight(bench *b) {
    return matmul(b, (wf_matmul_args){weights(b, 6), array(b, 2, b->m * b->n),
                                      array(b, 0, b->m * b->k), NULL, b->n, b->k, b->m,
                                      .transpose_a = true});
}

static double linear_streamed(bench *b) {
    return linear(b) / (double)b->m * 2;
}

static wf_attention_shape attention_shape(bench *b) {
    const workload *w = b->workload;
    for (int64_t i = 0; i <= w->documents; i++)
        b->starts[i] = (int32_t)(w->tokens * i / w->documents);
    return (wf_attention_shape){b->starts, w->documents, w->tokens,           b->starts[1],
                                w->heads,  w->kv_heads,  w->width / w->heads, 0.125F};
}

/* Counts only the pairs that the causal mask leaves. */
static double attention_product(const wf_attention_shape *shape) {
    return (double)(shape->tokens * (shape->longest + 1) * shape->heads * shape->head_size);
}

static double attention(bench *b) {
    int64_t count = b->workload->tokens * b->workload->width;
    wf_attention_args args = {
        b->arrays[5],       b->arrays[7],       array(b, 0, count),       array(b, 1, count),
        array(b, 2, count), attention_shape(b), .workspace = b->arrays[8]};
    b->device->kernels->attention(b->device, &args);
    return 2 * attention_product(&args.shape);
}

static double attention_backward(bench *b) {
    int64_t count = b->workload->tokens * b->workload->width;
    wf_attention_backward_args args = {
        b->arrays[6],       b->arrays[6] + count, b->arrays[6] + 2 * count,
        array(b, 3, count), b->arrays[5],         b->arrays[7],
        array(b, 0, count), array(b, 1, count),   array(b, 2, count),
        attention_shape(b), b->arrays[8]};
    b->device->kernels->attention_backward(b->device, &args);
    return 5 * attention_product(&args.shape);
}

static double head(bench *b) {
    const workload *w = b->workload;
    wf_head_args args = {.logprobs = b->arrays[7],
                         .logsumexp = b->arrays[7] + w->tokens,
                         .x = array(b, 0, w->tokens * w->width),
                         .weight = array(b, 1, w->vocab * w->width),
                         .rows = b->counting,
                         .targets = b->counting,
                         .count = w->tokens,
                         .tokens = w->tokens,
                         .width = w->width,
                         .vocab = w->vocab,
                         .temperature = 1,
                         .d_x = b->arrays[5],
                         .d_weight = b->arrays[6],
                         .d_logprobs = array(b, 2, w->tokens),
                         .workspace = b->arrays[8]};
    b->device->kernels->head(b->device, &args);
    return 6.0 * (double)(w->tokens * w->width * w->vocab);
}

static double rms_norm(bench *b) {
    const workload *w = b->workload;
    int64_t count = w->tokens * w->width;
    wf_rms_norm_args args = {
        b->arrays[5], b->arrays[7], array(b, 0, count), array(b, 1, w->width), w->tokens,
        w->width,     1e-5F};
    b->device->kernels->rms_norm(b->device, &args);
    return 8.0 * (double)count;
}

static double rms_norm_backward(bench *b) {
    const workload *w = b->workload;
    int64_t count = w->tokens * w->width;
    wf_rms_norm_backward_args args = {b->arrays[5],
                                      b->arrays[6],
                                      array(b, 3, count),
                                      array(b, 2, count),
                                      array(b, 0, count),
                                      array(b, 1, w->width),
                                      array(b, 4, w->tokens),
                                      w->tokens,
                                      w->width,
                                      .workspace = b->arrays[8]};
    b->device->kernels->rms_norm_backward(b->device, &args);
    return 16.0 * (double)count;
}

static double rotary(bench *b) {
    const workload *w = b->workload;
    int64_t count = w->tokens * w->width;
    wf_rotary_args args = {b->arrays[5], array(b, 0, count), array(b, 1, count), b->counting,
                           w->tokens,    w->heads,           w->width / w->heads};
    b->device->kernels->rotary(b->device, &args);
    return 8.0 * (double)count;
}

static double swiglu(bench *b) {
    int64_t count = b->workload->tokens * b->workload->mlp;
    wf_activate_args args = {b->arrays[5], array(b, 0, count), array(b, 1, count), count};
    b->device->kernels->activate(b->device, &args);
    return 12.0 * (double)count;
}

static double swiglu_backward(bench *b) {
    int64_t count = b->workload->tokens * b->workload->mlp;
    wf_activate_backward_args args = {b->arrays[5],       b->arrays[6],       array(b, 2, count),
                                      array(b, 0, count), array(b, 1, count), count};
    b->device->kernels->activate_backward(b->device, &args);
    return 20.0 * (double)count;
}

static double adamw(bench *b) {
    int64_t count = b->workload->vocab * b->workload->width;
    wf_adamw_args args = {
        b->arrays[5], b->arrays[6], b->arrays[8], array(b, 1, count), count, 1, 1, 1e-3, 0.9,
        0.95,         1e-8,         0.1};
    b->device->kernels->adamw(b->device, &args);
    return 28.0 * (double)count;
}

static double sum_squares(bench *b) {
    int64_t count = b->workload->vocab * b->workload->width;
    b->device->kernels->sum_squares(b->device, array(b, 1, count), count);
    return 4.0 * (double)count;
}

static double rate(bench *b, kernel_run *run) {
    double start = wf_system_seconds(), amount = run(b);
    return amount / (wf_system_seconds() - start) * 1e-9;
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, compare_doubles);
    return values[count / 2];
}

static void report(bench *b, const char *name, kernel_run *run, bool by_operations) {
    char label[80];
    if (b->m > 0)
        snprintf(label, sizeof label, "%-6s %s %lld x %lld -> %lld", b->workload->name, name,
                 (long long)b->m, (long long)b->k, (long long)b->n);
    else
        snprintf(label, sizeof label, "%-6s %s", b->workload->name, name);
    for (char **word = b->words; *word; word++)
        if (!strstr(label, *word))
            return;
    if (run == attention_backward)
        attention(b);
    run(b);
    double rates[MAX_TURNS], peaks[MAX_TURNS], end = wf_system_seconds() + 0.1;
    size_t turns = 0;
    for (; turns < MAX_TURNS && (turns < 3 || wf_system_seconds() < end); turns++) {
        peaks[turns] = rate(b, peak);
        rates[turns] = rate(b, run);
    }
    double typical = median(rates, turns), best = median(peaks, turns);
    if (by_operations && best > 0)
        printf("%-44s %6.1f GFLOP/s %3.0f%% of %.0f\n", label, typical, 100 * typical / best, best);
    else
        printf("%-44s %6.1f %s\n", label, typical, by_operations ? "GFLOP/s" : "GB/s");
}

static void report_workload(bench *b, const workload *w) {
    const int64_t layers[][2] = {{w->width, w->width},
                                 {w->width, w->width / w->heads * w->kv_heads},
                                 {w->width, w->mlp},
                                 {w->mlp, w->width}};
    b->workload = w;
    for (size_t i = 0; i < WF_COUNT(layers); i++) {
        b->m = w->tokens;
        b->k = layers[i][0];
        b->n = layers[i][1];
        report(b, "linear", linear, true);
        report(b, "linear d_x", linear_d_x, true);
        report(b, "linear d_weight", linear_d_weight, true);
    }
    for (b->m = 1; b->m <= 8; b->m *= 8)
        report(b, "generation", linear_streamed, false);
    b->m = 0;
    report(b, "attention", attention, true);
    report(b, "attention backward", attention_backward, true);
    report(b, "head, with backward", head, true);
    report(b, "rms_norm", rms_norm, false);
    report(b, "rms_norm backward", rms_norm_backward, false);
    report(b, "rotary", rotary, false);
    report(b, "swiglu", swiglu, false);
    report(b, "swiglu backward", swiglu_backward, false);
    report(b, "adamw", adamw, false);
    report(b, "sum_squares", sum_squares, false);
}

static weft_status report_peak(bench *b) {
    WF_TRY(wf_cpu_open(&b->device, wf_system_threads(0), NULL));
    double peaks[MAX_TURNS];
    /* New threads take a while to spread over the cores, and those to reach their clock. */
    for (double warm = wf_system_seconds() + 0.2; wf_system_seconds() < warm;)
        peak(b);
    for (size_t turn = 0; turn < MAX_TURNS; turn++)
        peaks[turn] = rate(b, peak);
    printf("%.1f\n", median(peaks, MAX_TURNS));
    b->device->methods->close(b->device);
    return WEFT_OK;
}

static weft_status run_all(bench *b) {
    WF_TRY(wf_cpu_open(&b->device, wf_system_threads(0), NULL));
    /* The last array is the workspace, of which attention takes a part for each thread. */
    wf_attention_backward_args widest = {.shape.head_size = MAX_HEAD_SIZE};
    const int64_t bytes = (int64_t)ARRAYS * (ARRAY_FLOATS + MAX_TOKENS) * (int64_t)sizeof(float) +
                          b->device->kernels->attention_backward_workspace(b->device, &widest);
    void *memory;
    weft_status status = b->device->methods->allocate(&memory, b->device, bytes);
    if (status == WEFT_OK) {
        for (int64_t i = 0; i < ARRAYS; i++)
            b->arrays[i] = (float *)memory + i * (ARRAY_FLOATS + MAX_TOKENS);
        for (int32_t i = 0; i < MAX_TOKENS; i++)
            b->counting[i] = i;
        printf("%s\n", b->device->description);
        for (size_t i = 0; i < WF_COUNT(workloads); i++)
            report_workload(b, &workloads[i]);
        b->device->methods->release(b->device, memory, bytes);
    }
    b->device->methods->close(b->device);
    return status;
}

int main(int count, char **arguments) {
    static bench b;
    b.words = arguments + (count > 0);
    bool only_peak = count == 2 && strcmp(b.words[0], "--peak") == 0;
    if ((only_peak ? report_peak(&b) : run_all(&b)) == WEFT_OK)
        return 0;
    fprintf(stderr, "%s\n", weft_last_error());
    return 1;
}
