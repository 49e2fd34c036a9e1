/* The blocked matmul. It makes one pass for each slice of the depth. In a pass, a thread packs a
 * block of b's columns into its level 2 cache, and runs strips of a's rows past it.
 *
 * An element is ((addend + first slice) + second slice) + ..., each slice summed in order. Slices
 * depend on k and the form alone, so nothing else can change a bit of the result.
 *
 * The products of a grouped matmul make their passes together. Their strips are one list of tasks,
 * so the threads share the work evenly however uneven the groups are. */
#include "backend/cpu/matmul_narrow.h"
#include "backend/gram.h"

#include <math.h>

enum {
    FINE_SHARE = 16, /* with this many tasks each, one more or less hardly matters */
    STRIP_ROWS = 4 * WF_TILE_ROWS,
    TRANSPOSED_STRIP_ROWS = 8 * WF_TILE_ROWS, /* whole cache lines of a */
    TRANSPOSED_DEPTH = 256 /* shallow, so that blocks are wide and a is transposed less often */
};

typedef struct pass {
    wf_matmul_args args;
    int64_t start, depth;   /* the slice */
    int64_t blocks, strips; /* of columns and of rows: whole register tiles, shared out evenly */
    int64_t first_task;
} pass;

/* The passes that run together. */
typedef struct pass_list {
    pass *items;
    int64_t count;
    bool is_lower; /* what lies above the diagonal may be left out */
} pass_list;

/* An odd number of cache lines, so that the rows fall in different sets. */
static int64_t strip_stride(int64_t depth) {
    return (wf_divide_up(depth, WF_LINE_FLOATS) | 1) * WF_LINE_FLOATS;
}

int64_t wf_cpu_strip_floats(void) {
    return TRANSPOSED_STRIP_ROWS * strip_stride(TRANSPOSED_DEPTH);
}

static void pack_block(const wf_isa *isa, const pass *p, float *panels, int64_t first,
                       int64_t columns) {
    const wf_matmul_args *args = &p->args;
    if (!args->transpose_b) {
        isa->pack_panels(panels, (const float *)args->b + p->start * args->n + first, args->n,
                         p->depth, columns);
        return;
    }
    for (int64_t column = 0; column < columns; column += isa->panel_columns)
        isa->transpose(panels + column * p->depth, isa->panel_columns,
                       (const float *)args->b + (first + column) * args->k + p->start, args->k,
                       wf_min(columns - column, isa->panel_columns), p->depth);
}

static int64_t block_start(const wf_isa *isa, const pass *p, int64_t block) {
    int64_t panels = wf_divide_up(p->args.n, isa->panel_columns);
    return wf_min(panels * block / p->blocks * isa->panel_columns, p->args.n);
}

static int64_t strip_start(const pass *p, int64_t strip) {
    int64_t tiles = wf_divide_up(p->args.m, WF_TILE_ROWS);
    return wf_min(tiles * strip / p->strips * WF_TILE_ROWS, p->args.m);
}

/* Lists part `part` of `parts` of what pack_block reads for the slice at `start`. */
static void expect_block(const wf_isa *isa, const pass *p, wf_lookahead *ahead, int64_t start,
                         int64_t block, int64_t part, int64_t parts) {
    const wf_matmul_args *args = &p->args;
    int64_t column = block_start(isa, p, block), columns = block_start(isa, p, block + 1) - column;
    int64_t depth = wf_min(p->depth, args->k - start), rows = args->transpose_b ? columns : depth;
    int64_t first = rows * part / parts, count = rows * (part + 1) / parts - first;
    if (args->transpose_b)
        wf_lookahead_add(ahead, (const float *)args->b + (column + first) * args->k + start,
                         args->k, count, depth);
    else
        wf_lookahead_add(ahead, (const float *)args->b + (start + first) * args->n + column,
                         args->n, count, columns);
}

static const pass *pass_of_task(const pass_list *list, int64_t task) {
    int64_t low = 0, high = list->count;
    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        *(list->items[middle].first_task <= task ? &low : &high) = middle;
    }
    return &list->items[low];
}

/* Lists what the worker will pack after `task`, if it keeps to its share: in this pass, or else in
 * the next. The strips of one block each take a part of the next block. */
static void look_ahead(const wf_isa *isa, const pass_list *list, const pass *p, int64_t task,
                       wf_worker *worker) {
    if (task < worker->first || task >= worker->end)
        return;
    int64_t first_of_block = task - (task - p->first_task) % p->strips;
    int64_t first = wf_max(first_of_block, worker->first);
    int64_t end = wf_min(first_of_block + p->strips, worker->end);

    int64_t coming = end < worker->end ? end : worker->first;
    const pass *next = pass_of_task(list, coming);
    int64_t start = next->start + (end < worker->end ? 0 : next->depth);
    if (start < next->args.k)
        expect_block(isa, next, &worker->ahead, start, (coming - next->first_task) / next->strips,
                     task - first, end - first);
    if (!p->args.transpose_a)
        return;

    coming = task + 1 < worker->end ? task + 1 : worker->first;
    next = pass_of_task(list, coming);
    start = next->start + (task + 1 < worker->end ? 0 : next->depth);
    const wf_matmul_args *args = &next->args;
    int64_t row = strip_start(next, (coming - next->first_task) % next->strips);
    if (start < args->k)
        wf_lookahead_add(&worker->ahead, (const float *)args->a + start * args->m + row, args->m,
                         wf_min(next->depth, args->k - start), TRANSPOSED_STRIP_ROWS);
}

static void multiply_strip(const wf_cpu *cpu, const void *job, int64_t task, wf_worker *worker) {
    const pass_list *list = job;
    const pass *p = pass_of_task(list, task);
    const wf_matmul_args *args = &p->args;
    const wf_isa *isa = cpu->isa;
    int64_t block = (task - p->first_task) / p->strips, strip = (task - p->first_task) % p->strips;
    int64_t row = strip_start(p, strip), first_of_block = task - strip;
    int64_t column = block_start(isa, p, block), offset = row * args->n + column;
    wf_product product = {.out = (float *)args->out + offset,
                          .addend = args->addend ? (const float *)args->addend + offset : NULL,
                          .b = worker->panels,
                          .rows = strip_start(p, strip + 1) - row,
                          .columns = block_start(isa, p, block + 1) - column,
                          .depth = p->depth,
                          .out_stride = args->n,
                          .ahead = &worker->ahead};
    int64_t needed = list->is_lower ? row + product.rows - column : product.columns;
    if (needed <= 0)
        return;
    if (worker->packed_block != first_of_block) {
        pack_block(isa, p, worker->panels, column, product.columns);
        worker->packed_block = first_of_block;
    }
    product.columns = wf_min(product.columns, wf_round_up(needed, isa->panel_columns));
    if (args->transpose_a) {
        product.a = worker->strip;
        product.a_stride = strip_stride(p->depth);
        /* Whole squares are quicker than partial ones. */
        int64_t rows = wf_min(wf_round_up(product.rows, WF_LINE_FLOATS), args->m - row);
        isa->transpose(worker->strip, product.a_stride,
                       (const float *)args->a + p->start * args->m + row, args->m, p->depth, rows);
    } else {
        product.a = (const float *)args->a + row * args->k + p->start;
        product.a_stride = args->k;
    }
    look_ahead(isa, list, p, task, worker);
    isa->multiply_panels(&product);
}

/* A thread reads least when its share of the output is square, or wider if it has to transpose
 * what it reads of a. The cache may allow less. */
static int64_t count_blocks(const wf_cpu *cpu, const wf_matmul_args *args, int64_t depth,
                            int64_t threads) {
    int64_t panel = cpu->isa->panel_columns;
    double share = (double)args->m * (double)args->n / (double)threads;
    int64_t side = (int64_t)sqrt(args->transpose_a ? 2 * share : share);
    int64_t panels = wf_min(wf_divide_up(side + 1, panel), cpu->panel_floats / (depth * panel));
    return wf_divide_up(args->n, panels * panel);
}

/* Rounded up until the threads get equal shares, which also gives each of very many threads one. */
static int64_t count_strips(const wf_matmul_args *args, int64_t blocks, int64_t threads) {
    int64_t strips = wf_divide_up(args->m, args->transpose_a ? TRANSPOSED_STRIP_ROWS : STRIP_ROWS);
    int64_t most = wf_divide_up(args->m, WF_TILE_ROWS);
    while (strips < most && strips * blocks < FINE_SHARE * threads &&
           strips * blocks % threads != 0)
        strips++;
    return strips;
}

static void copy_addend(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    const wf_matmul_args *args = job;
    if (args->addend)
        isa->scale(WF_DTYPE_F32, (float *)args->out + first, (const float *)args->addend + first, 1,
                   count);
    else
        isa->fill((float *)args->out + first, 0, count);
}

static int64_t slice_depth(const wf_cpu *cpu, const wf_matmul_args *args) {
    int64_t limit = args->transpose_a ? TRANSPOSED_DEPTH : cpu->isa->max_depth;
    return wf_round_up(wf_divide_up(args->k, wf_divide_up(args->k, limit)), WF_LINE_FLOATS);
}

/* Adds a product to the list, unless it has nothing to multiply. `share` is its part of the work.
 */
static void add_product(pass_list *list, const wf_cpu *cpu, const wf_matmul_args *args,
                        double share) {
    if (args->m == 0 || args->n == 0 || args->k == 0) {
        if (args->addend != args->out)
            wf_cpu_run_ranges(cpu, copy_addend, args, args->m * args->n, 1);
        return;
    }
    int64_t depth = slice_depth(cpu, args);
    int64_t threads = (int64_t)ceil(share * cpu->device.threads);
    int64_t blocks = count_blocks(cpu, args, depth, threads);
    list->items[list->count++] = (pass){.args = *args,
                                        .depth = wf_min(depth, args->k),
                                        .blocks = blocks,
                                        .strips = count_strips(args, blocks, threads)};
}

/* Moves each product on to its next slice, and drops those that have none. */
static void advance(pass_list *list) {
    int64_t kept = 0;
    for (int64_t i = 0; i < list->count; i++) {
        pass p = list->items[i];
        p.start += p.depth;
        p.depth = wf_min(p.depth, p.args.k - p.start);
        p.args.addend = p.args.out;
        if (p.depth > 0)
            list->items[kept++] = p;
    }
    list->count = kept;
}

static void multiply_all(const wf_cpu *cpu, pass_list *list) {
    for (; list->count > 0; advance(list)) {
        int64_t tasks = 0, cost = 0;
        for (pass *p = list->items; p < list->items + list->count; p++) {
            p->first_task = tasks;
            tasks += p->blocks * p->strips;
            cost += p->args.n * p->depth * (1 + p->args.m / WF_PRODUCTS_PER_COST);
        }
        wf_cpu_run(cpu, multiply_strip, list, tasks, cost);
    }
}

static void multiply(const wf_cpu *cpu, const wf_matmul_args *args, bool is_lower) {
    pass only;
    pass_list list = {&only, .is_lower = is_lower};
    add_product(&list, cpu, args, 1);
    multiply_all(cpu, &list);
}

void wf_cpu_matmul(wf_device *device, const wf_matmul_args *args) {
    const wf_cpu *cpu = wf_cpu_of(device);
    if (args->m == 0 || args->k == 0 ||
        !wf_cpu_try_narrow_matmul(cpu, args, slice_depth(cpu, args)))
        multiply(cpu, args, false);
}

int64_t wf_cpu_grouped_matmul_workspace(const wf_device *device,
                                        const wf_grouped_matmul_args *args) {
    (void)device;
    return args->groups * (int64_t)sizeof(pass);
}

void wf_cpu_grouped_matmul(wf_device *device, const wf_grouped_matmul_args *args) {
    pass_list list = {args->workspace};
    wf_matmul_args one = args->all;
    int64_t *cut = one.transpose_a ? &one.k : &one.m, rows = wf_max(*cut, 1);
    for (int64_t group = 0; group < args->groups; group++) {
        *cut = args->counts[group];
        add_product(&list, wf_cpu_of(device), &one, (double)*cut / (double)rows);
        one.a = wf_dtype_at(one.type, one.a, one.m * one.k);
        one.b = wf_dtype_at(one.type, one.b, one.k * one.n);
        one.out = wf_dtype_at(one.out_type, one.out, one.m * one.n);
        one.addend = one.addend ? wf_dtype_at(one.out_type, one.addend, one.m * one.n) : NULL;
    }
    multiply_all(wf_cpu_of(device), &list);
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
        cpu->isa->transpose(out + first * size + end, size, out + end * size + first, size, whole,
                            end - first);
    for (int64_t row = first; row < end; row++) {
        for (int64_t column = row + 1; column < end; column++)
            out[row * size + column] = out[column * size + row];
        for (int64_t column = end + whole; column < size; column++)
            out[row * size + column] = out[column * size + row];
    }
}

void wf_cpu_gram(wf_device *device, const wf_gram_args *args) {
    const wf_cpu *cpu = wf_cpu_of(device);
    wf_matmul_args product = wf_gram_as_matmul(args);
    multiply(cpu, &product, true);
    wf_cpu_run(cpu, mirror_band, args, wf_divide_up(args->size, WF_LINE_FLOATS),
               args->size * args->size);
}
