/* Kernels that work token by token: gathering, norms, biases and rotary positions. */
#include "backend/cpu/cpu.h"

#include <math.h>
#include <string.h>

enum {
    NORM_BLOCK_TOKENS = 32, /* share one partial sum of a vector's gradient */
    TABLE_PARTS_PER_THREAD = 4
};

static void gather_rows(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    (void)isa;
    const wf_gather_args *args = job;
    size_t bytes = (size_t)(args->width * wf_dtype_size(args->type));
    for (int64_t i = first; i < first + count; i++) {
        int64_t row = args->ids[i] - args->first_id;
        void *out = wf_dtype_at(args->type, args->out, i * args->width);
        if (row >= 0 && row < args->rows)
            memcpy(out, wf_dtype_at(args->type, args->table, row * args->width), bytes);
        else
            memset(out, 0, bytes);
    }
}

void wf_cpu_gather(wf_device *device, const wf_gather_args *args) {
    wf_cpu_run_ranges(wf_cpu_of(device), gather_rows, args, args->count, 2 * args->width);
}

static int64_t table_parts(const wf_cpu *cpu) {
    return (int64_t)TABLE_PARTS_PER_THREAD * cpu->device.threads;
}

/* A task owns some of the table's rows, and picks their ids out of all of them, in order. */
static void scatter_rows(const wf_cpu *cpu, const void *job, int64_t index, wf_worker *worker) {
    (void)worker;
    const wf_gather_backward_args *args = job;
    int64_t first = args->rows * index / table_parts(cpu);
    int64_t end = args->rows * (index + 1) / table_parts(cpu);
    if (!args->accumulate)
        cpu->isa->fill(args->d_table + first * args->width, 0, (end - first) * args->width);
    for (int64_t i = 0; i < args->count; i++) {
        int64_t local = args->ids[i] - args->first_id;
        if (local < first || local >= end ||
            (args->padding_id && args->ids[i] == *args->padding_id))
            continue;
        float *row = args->d_table + local * args->width;
        const void *d_out = wf_dtype_at(args->type, args->d_out, i * args->width);
        cpu->isa->add(WF_DTYPE_F32, row, row, d_out, args->type, args->width);
    }
}

void wf_cpu_gather_backward(wf_device *device, const wf_gather_backward_args *args) {
    const wf_cpu *cpu = wf_cpu_of(device);
    int64_t rows = 2 * args->count + (args->accumulate ? 0 : args->rows);
    wf_cpu_run(cpu, scatter_rows, args, table_parts(cpu), rows * args->width);
}

/* The range is of elements, so that one long row is shared out too. */
static void copy_range(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    const wf_copy_args *args = job;
    for (int64_t end = first + count, length; first < end; first += length) {
        int64_t row = first / args->width, column = first % args->width;
        void *to = wf_dtype_at(args->to_type, args->to, row * args->to_stride + column);
        const void *from =
            wf_dtype_at(args->from_type, args->from, row * args->from_stride + column);
        length = wf_min(args->width - column, end - first);
        if (args->accumulate)
            isa->add(args->to_type, to, to, from, args->from_type, length);
        else if (args->to_type == args->from_type)
            memcpy(to, from, (size_t)(length * wf_dtype_size(args->to_type)));
        else if (args->to_type == WF_DTYPE_F32)
            isa->widen(to, from, args->from_type, length);
        else
            isa->narrow(to, args->to_type, from, length);
    }
}

void wf_cpu_copy(wf_device *device, const wf_copy_args *args) {
    wf_cpu_run_ranges(wf_cpu_of(device), copy_range, args, args->rows * args->width, 2);
}

static void normalize_rows(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    const wf_rms_norm_args *args = job;
    for (int64_t i = first; i < first + count; i++) {
        const void *x = wf_dtype_at(args->type, args->x, i * args->width);
        float mean_square = (float)isa->dot(args->type, x, x, args->width) / (float)args->width;
        args->inverse_rms[i] = 1 / sqrtf(mean_square + args->epsilon);
    }
    /* A loop of its own, so that no row waits for its square root. */
    for (int64_t i = first; i < first + count; i++)
        isa->normalize(args, i);
}

void wf_cpu_rms_norm(wf_device *device, const wf_rms_norm_args *args) {
    wf_cpu_run_ranges(wf_cpu_of(device), normalize_rows, args, args->tokens, 2 * args->width);
}

static int64_t norm_blocks(const wf_rms_norm_backward_args *args) {
    return wf_divide_up(args->tokens, NORM_BLOCK_TOKENS);
}

int64_t wf_cpu_rms_norm_backward_workspace(const wf_device *device,
                                           const wf_rms_norm_backward_args *args) {
    (void)device;
    return norm_blocks(args) * args->width * (int64_t)sizeof(float);
}

static void norm_block_backward(const wf_cpu *cpu, const void *job, int64_t block,
                                wf_worker *worker) {
    (void)worker;
    const wf_rms_norm_backward_args *args = job;
    float *partial = (float *)args->workspace + block * args->width;
    cpu->isa->fill(partial, 0, args->width);
    int64_t first = block * NORM_BLOCK_TOKENS;
    for (int64_t i = first; i < wf_min(first + NORM_BLOCK_TOKENS, args->tokens); i++)
        cpu->isa->normalize_backward(args, i, partial);
}

static void add_partials(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    const wf_rms_norm_backward_args *args = job;
    const float *partials = args->workspace;
    float *d_weight = args->d_weight + first;
    if (!args->accumulate)
        isa->fill(d_weight, 0, count);
    for (int64_t block = 0; block < norm_blocks(args); block++)
        isa->add(WF_DTYPE_F32, d_weight, d_weight, partials + block * args->width + first,
                 WF_DTYPE_F32, count);
}

void wf_cpu_rms_norm_backward(wf_device *device, const wf_rms_norm_backward_args *args) {
    const wf_cpu *cpu = wf_cpu_of(device);
    wf_cpu_run(cpu, norm_block_backward, args, norm_blocks(args), 4 * args->tokens * args->width);
    wf_cpu_run_ranges(cpu, add_partials, args, args->width, norm_blocks(args));
}

static void center_rows(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    const wf_center_args *args = job;
    for (int64_t i = first; i < first + count; i++) {
        const void *x = wf_dtype_at(args->type, args->x, i * args->width);
        double mean = isa->sum(args->type, x, args->width) / (double)args->width;
        isa->subtract(args->type, wf_dtype_at(args->type, args->out, i * args->width), x,
                      (float)mean, args->width);
    }
}

void wf_cpu_center(wf_device *device, const wf_center_args *args) {
    wf_cpu_run_ranges(wf_cpu_of(device), center_rows, args, args->tokens, 2 * args->width);
}

static void bias_rows(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    const wf_bias_args *args = job;
    wf_dtype type = args->type;
    for (int64_t i = first; i < first + count; i++)
        isa->add(type, wf_dtype_at(type, args->out, i * args->width),
                 wf_dtype_at(type, args->x, i * args->width), args->bias, type, args->width);
}

void wf_cpu_bias(wf_device *device, const wf_bias_args *args) {
    wf_cpu_run_ranges(wf_cpu_of(device), bias_rows, args, args->tokens, 2 * args->width);
}

/* The range is of cache lines of columns. */
static void sum_columns(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    const wf_bias_backward_args *args = job;
    int64_t column = first * WF_LINE_FLOATS;
    int64_t columns = wf_min(count * WF_LINE_FLOATS, args->width - column);
    if (!args->accumulate)
        isa->fill(args->d_bias + column, 0, columns);
    for (int64_t i = 0; i < args->tokens; i += NORM_BLOCK_TOKENS)
        isa->add_rows(args->type, args->d_bias + column,
                      wf_dtype_at(args->type, args->d_out, i * args->width + column), args->width,
                      wf_min(NORM_BLOCK_TOKENS, args->tokens - i), columns);
}

void wf_cpu_bias_backward(wf_device *device, const wf_bias_backward_args *args) {
    wf_cpu_run_ranges(wf_cpu_of(device), sum_columns, args,
                      wf_divide_up(args->width, WF_LINE_FLOATS),
                      (args->tokens + 1) * WF_LINE_FLOATS);
}

static void rotate_rows(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    for (int64_t i = first; i < first + count; i++)
        isa->rotate(job, i);
}

void wf_cpu_rotary(wf_device *device, const wf_rotary_args *args) {
    wf_cpu_run_ranges(wf_cpu_of(device), rotate_rows, args, args->tokens,
                      2 * args->heads * args->head_size);
}
