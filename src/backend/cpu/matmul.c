/* The matmul kernels. No way of cutting a product, here or in the drivers, changes a bit of it. */
#include "backend/cpu/matmul.h"
#include "backend/gram.h"

#include <math.h>
#include <string.h>

enum {
    FINE_SHARE = 16,          /* with this many tasks each, one more or less hardly matters */
    SMALL_OUTPUT = 128 << 10, /* elements for each thread */
    SCRATCH_UNIT = 16 * 1025, /* so that pieces' scratch begins in different sets of the cache */
};

/* Pieces that wait to be multiplied together, so that the threads share the work evenly however
 * uneven they are. */
typedef struct batch {
    const wf_cpu *cpu;
    int64_t count, scratch_used;
    wf_piece pieces[WF_MAX_PIECES];
} batch;

wf_grid wf_grid_of(const wf_piece *piece, int64_t panel_columns, int64_t widest,
                   int64_t strip_rows) {
    const wf_matmul_args *args = &piece->args;
    const int64_t threads = piece->threads;
    /* A thread reads least when its share of the output is square. */
    int64_t side = (int64_t)sqrt(2 * (double)args->m * (double)args->n / (double)threads);
    int64_t panels = wf_min(wf_divide_up(side + 1, panel_columns), widest / panel_columns);
    wf_grid grid = {.rows = args->m,
                    .columns = args->n,
                    .panel_columns = panel_columns,
                    .blocks = wf_divide_up(args->n, wf_max(panels, 1) * panel_columns),
                    .strips = wf_divide_up(args->m, strip_rows)};
    /* Equal shares also give each of very many threads a task. */
    while (grid.strips < wf_divide_up(args->m, WF_TILE_ROWS) &&
           grid.strips * grid.blocks < FINE_SHARE * threads &&
           grid.strips * grid.blocks % threads != 0)
        grid.strips++;
    return grid;
}

static double arithmetic(const wf_piece *piece) {
    return (double)piece->args.m * (double)piece->args.n * (double)piece->args.k;
}

static wf_piece whole_of(const wf_cpu *cpu, const wf_matmul_args *args) {
    return (wf_piece){.args = *args,
                      .a_stride = args->transpose_a ? args->m : args->k,
                      .b_stride = args->transpose_b ? args->k : args->n,
                      .out_stride = args->n,
                      .slice_depth = wf_slice_depth(cpu, args)};
}

/* What begins at this row, column and depth, up to those sizes. */
static wf_piece part_of(const wf_piece *whole, const int64_t at[3], const int64_t most[3]) {
    wf_piece part = *whole;
    wf_matmul_args *args = &part.args;
    int64_t offset = at[0] * whole->out_stride + at[1];
    args->a = wf_piece_a(whole, at[0], at[2]);
    args->b = wf_piece_b(whole, at[2], at[1]);
    args->out = wf_dtype_at(args->out_type, args->out, offset);
    if (args->addend)
        args->addend = wf_dtype_at(args->out_type, args->addend, offset);
    if (at[2] > 0)
        args->addend = args->out;
    args->m = wf_min(args->m - at[0], most[0]);
    args->n = wf_min(args->n - at[1], most[1]);
    args->k = wf_min(args->k - at[2], most[2]);
    return part;
}

static void flush(batch *b) {
    double total = 0;
    for (const wf_piece *p = b->pieces; p < b->pieces + b->count; p++)
        total += arithmetic(p);
    for (wf_piece *p = b->pieces; p < b->pieces + b->count; p++)
        p->threads = (int64_t)ceil(arithmetic(p) / total * b->cpu->device.threads);
    if (b->count > 0)
        (b->pieces[0].args.in_int8 ? wf_multiply_int8 : wf_multiply_floats)(b->cpu, b->pieces,
                                                                            b->count);
    b->count = b->scratch_used = 0;
}

static void add_piece(batch *b, wf_piece piece) {
    const wf_matmul_args *args = &piece.args;
    int64_t floats = args->in_int8                    ? wf_int8_scratch_floats(b->cpu, args)
                     : args->out_type != WF_DTYPE_F32 ? args->m * args->n
                                                      : 0;
    if (b->count == WF_MAX_PIECES || b->scratch_used + floats > WF_SCRATCH_FLOATS)
        flush(b);
    piece.scratch = b->cpu->scratch + b->scratch_used;
    b->scratch_used += wf_round_up(floats, WF_LINE_FLOATS);
    b->pieces[b->count++] = piece;
}

static void copy_addend(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    (void)isa;
    const wf_matmul_args *args = job;
    void *out = wf_dtype_at(args->out_type, args->out, first);
    size_t bytes = (size_t)(count * wf_dtype_size(args->out_type));
    if (args->addend)
        memcpy(out, wf_dtype_at(args->out_type, args->addend, first), bytes);
    else
        memset(out, 0, bytes);
}

static void add_product(batch *b, const wf_matmul_args *args) {
    if (args->m == 0 || args->n == 0 || args->k == 0) {
        if (args->addend != args->out)
            wf_cpu_run_ranges(b->cpu, copy_addend, args, args->m * args->n, 1);
        return;
    }
    const wf_piece whole = whole_of(b->cpu, args);
    int64_t most[3] = {args->m, args->n, args->k}, at[3];
    if (args->in_int8 || args->out_type != WF_DTYPE_F32) {
        most[0] =
            wf_even_part(args->m, WF_MAX_PIECE_SIZE / (args->in_int8 ? 1 : 2), WF_LINE_FLOATS);
        most[1] = wf_even_part(args->n, WF_MAX_PIECE_SIZE, WF_INT8_MOST_COLUMNS);
    }
    if (args->in_int8)
        most[2] = wf_even_part(args->k, WF_MAX_PIECE_SIZE, WF_INT8_BLOCK);
    for (at[2] = 0; at[2] < args->k; at[2] += most[2]) {
        if (at[2] > 0) /* these add to the ones before */
            flush(b);
        for (at[1] = 0; at[1] < args->n; at[1] += most[1])
            for (at[0] = 0; at[0] < args->m; at[0] += most[0])
                add_piece(b, part_of(&whole, at, most));
    }
}

typedef struct slices {
    const wf_matmul_args *args;
    const float *addend, *sums; /* the second is [count, stride] */
    int64_t count, stride;
} slices;

static void add_slices(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    const slices *s = job;
    float *out = (float *)s->args->out + first;
    const float *sum = s->addend ? s->addend + first : out;
    for (int64_t i = 0; i < s->count; i++, sum = out)
        isa->add(WF_DTYPE_F32, out, sum, s->sums + i * s->stride + first, WF_DTYPE_F32, count);
}

/* A small output with a long depth, such as a weight's gradient, has too few tiles to share out
 * between two barriers. So its slices are multiplied all at once, and then added in order. */
static bool try_slices_at_once(batch *b, const wf_matmul_args *args) {
    const wf_cpu *cpu = b->cpu;
    const int64_t size = args->m * args->n, stride = wf_round_up(size, SCRATCH_UNIT);
    if (args->in_int8 || args->out_type != WF_DTYPE_F32 || size == 0 || args->k == 0 ||
        cpu->device.threads == 1 || size > (int64_t)SMALL_OUTPUT * cpu->device.threads)
        return false;
    const wf_piece whole = whole_of(cpu, args);
    const int64_t room = wf_min(WF_SCRATCH_FLOATS / stride, WF_MAX_PIECES - 1);
    if (room < 2 || args->k <= 2 * whole.slice_depth)
        return false;
    int64_t most[3] = {args->m, args->n, whole.slice_depth}, at[3] = {0};
    for (slices s = {args, args->addend, cpu->scratch, 0, stride}; at[2] < args->k;
         s.addend = NULL) {
        for (s.count = 0; s.count < room && at[2] < args->k; at[2] += most[2]) {
            wf_piece slice = part_of(&whole, at, most);
            slice.args.addend = NULL;
            if (at[2] > 0 || args->addend)
                slice.args.out = cpu->scratch + s.count++ * stride;
            add_piece(b, slice);
        }
        flush(b);
        wf_cpu_run_ranges(cpu, add_slices, &s, size, 2 * s.count);
    }
    return true;
}

void wf_cpu_matmul(wf_device *device, const wf_matmul_args *args) {
    batch b;
    b.cpu = wf_cpu_of(device);
    b.count = b.scratch_used = 0;
    if (wf_try_narrow_matmul(b.cpu, args) || try_slices_at_once(&b, args))
        return;
    add_product(&b, args);
    flush(&b);
}

int64_t wf_cpu_grouped_matmul_workspace(const wf_device *device,
                                        const wf_grouped_matmul_args *args) {
    (void)device;
    (void)args;
    return 0;
}

void wf_cpu_grouped_matmul(wf_device *device, const wf_grouped_matmul_args *args) {
    batch b = {wf_cpu_of(device)};
    wf_matmul_args one = args->all;
    for (int64_t group = 0; group < args->groups; group++) {
        *(one.transpose_a ? &one.k : &one.m) = args->counts[group];
        add_product(&b, &one);
        one.a = wf_dtype_at(one.type, one.a, one.m * one.k);
        one.b = wf_dtype_at(one.type, one.b, one.k * one.n);
        one.out = wf_dtype_at(one.out_type, one.out, one.m * one.n);
        one.addend = one.addend ? wf_dtype_at(one.out_type, one.addend, one.m * one.n) : NULL;
    }
    flush(&b);
}

/* Fills one band of rows, to the right of the diagonal, from the columns below it. */
static void mirror_band(const wf_cpu *cpu, const void *job, int64_t index, wf_worker *worker) {
    (void)worker;
    const wf_gram_args *args = job;
    int64_t size = args->size, first = index * WF_LINE_FLOATS;
    int64_t end = wf_min(first + WF_LINE_FLOATS, size);
    int64_t whole = (size - end) / WF_LINE_FLOATS * WF_LINE_FLOATS; /* a transpose pads the rest */
    float *out = args->out;
    if (whole > 0)
        cpu->isa->transpose(WF_DTYPE_F32, out + first * size + end, size, out + end * size + first,
                            size, whole, end - first);
    for (int64_t row = first; row < end; row++) {
        for (int64_t column = row + 1; column < end; column++)
            out[row * size + column] = out[column * size + row];
        for (int64_t column = end + whole; column < size; column++)
            out[row * size + column] = out[column * size + row];
    }
}

void wf_cpu_gram(wf_device *device, const wf_gram_args *args) {
    batch b = {wf_cpu_of(device)};
    wf_matmul_args product = wf_gram_as_matmul(args);
    add_product(&b, &product);
    b.pieces[0].is_lower = true;
    flush(&b);
    wf_cpu_run(b.cpu, mirror_band, args, wf_divide_up(args->size, WF_LINE_FLOATS),
               args->size * args->size);
}
