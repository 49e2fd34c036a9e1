/* The matmul in int8. The threads first quantize both operands into the scratch, packing them as
 * they go, and then multiply tiles. Bytes are small enough to share through the last cache, so,
 * unlike floats, nothing is packed twice. */
#include "backend/cpu/matmul.h"

enum {
    STRIP_ROWS = 4 * WF_TILE_ROWS
};

/* One operand of a piece, as `count` rows of a or columns of b. */
typedef struct operand {
    const float *source;
    int64_t stride, count, depth;
    bool runs_along_depth; /* in the source */
    bool is_a;
    float *packed;
    int64_t width, packed_stride; /* of its tiles or panels */
    int64_t unit;                 /* of `count`, in one task */
    int64_t first_task;
} operand;

typedef struct job {
    const wf_piece *pieces;
    int64_t count;
    operand operands[2 * WF_MAX_PIECES]; /* each piece's a and b */
    wf_grid grids[WF_MAX_PIECES];
} job;

static int64_t a_floats(const wf_matmul_args *args) {
    int64_t tiles = wf_divide_up(args->m, WF_TILE_ROWS);
    return wf_round_up(tiles * wf_int8_tile_words(args->k), WF_LINE_FLOATS);
}

int64_t wf_int8_scratch_floats(const wf_cpu *cpu, const wf_matmul_args *args) {
    int64_t width = cpu->int8->panel_columns;
    return a_floats(args) + wf_divide_up(args->n, width) * wf_int8_panel_words(args->k, width);
}

/* One block of one unit. Neighbouring tasks read neighbouring memory. */
typedef struct block {
    const operand *of;
    int64_t first, start;
    const float *source;
    int64_t rows, columns; /* of the source */
} block;

static block find_block(const job *j, int64_t task) {
    const operand *o = j->operands + 2 * j->count - 1;
    while (o->first_task > task)
        o--;
    task -= o->first_task;
    int64_t units = wf_divide_up(o->count, o->unit), blocks = wf_divide_up(o->depth, WF_INT8_BLOCK);
    int64_t first = (o->runs_along_depth ? task / blocks : task % units) * o->unit;
    int64_t start = (o->runs_along_depth ? task % blocks : task / units) * WF_INT8_BLOCK;
    int64_t count = wf_min(o->count - first, o->unit);
    int64_t depth = wf_min(o->depth - start, WF_INT8_BLOCK);
    if (o->runs_along_depth)
        return (block){o, first, start, o->source + first * o->stride + start, count, depth};
    return (block){o, first, start, o->source + start * o->stride + first, depth, count};
}

static void quantize_block(const wf_cpu *cpu, const void *context, int64_t task,
                           wf_worker *worker) {
    const block b = find_block(context, task);
    const operand *o = b.of;
    const int64_t before =
        o->is_a ? wf_int8_tile_words(b.start) : wf_int8_panel_words(b.start, o->width);
    wf_int8_block staged = {.to = o->packed + b.first / o->width * o->packed_stride + before,
                            .to_stride = o->packed_stride,
                            .from = worker->strip,
                            .depth = o->runs_along_depth ? b.columns : b.rows,
                            .count = o->runs_along_depth ? b.rows : b.columns,
                            .ahead = &worker->ahead};
    if (o->runs_along_depth)
        cpu->isa->transpose(WF_DTYPE_F32, worker->strip, WF_INT8_MOST_COLUMNS, b.source, o->stride,
                            b.rows, b.columns);
    else
        cpu->isa->copy_rows(worker->strip, WF_INT8_MOST_COLUMNS, b.source, o->stride, b.rows,
                            b.columns);
    cpu->isa->fill(worker->strip + staged.depth * WF_INT8_MOST_COLUMNS, 0,
                   (3 - (staged.depth + 3) % 4) * WF_INT8_MOST_COLUMNS);
    if (task >= worker->first && task + 1 < worker->end) {
        const block next = find_block(context, task + 1);
        wf_lookahead_add(&worker->ahead, next.source, next.of->stride, next.rows, next.columns);
    }
    (o->is_a ? cpu->int8->quantize_tiles : cpu->int8->quantize_panels)(&staged);
}

static void multiply_strip(const wf_cpu *cpu, const void *context, int64_t task,
                           wf_worker *worker) {
    const job *j = context;
    int64_t index = j->count - 1;
    while (j->grids[index].first_task > task)
        index--;
    const wf_grid *grid = &j->grids[index];
    const wf_piece *p = &j->pieces[index];
    const operand *a = &j->operands[2 * index], *b = a + 1;
    task -= grid->first_task;
    const int64_t column = wf_grid_column(grid, task / grid->strips);
    const int64_t end = wf_grid_row(grid, task % grid->strips + 1);
    wf_product product = {.b = b->packed + column / b->width * b->packed_stride,
                          .columns = wf_grid_column(grid, task / grid->strips + 1) - column,
                          .depth = p->args.k,
                          .out_stride = p->out_stride,
                          .ahead = &worker->ahead};
    for (int64_t row = wf_grid_row(grid, task % grid->strips); row < end; row += WF_TILE_ROWS) {
        int64_t offset = row * p->out_stride + column;
        product.out = (float *)p->args.out + offset;
        product.addend = p->args.addend ? (const float *)p->args.addend + offset : NULL;
        product.a = a->packed + row / WF_TILE_ROWS * a->packed_stride;
        product.rows = wf_min(end - row, WF_TILE_ROWS);
        wf_lookahead_add(&worker->ahead, product.a + a->packed_stride, 0, 1, a->packed_stride);
        cpu->int8->multiply(&product);
    }
}

static void describe_operands(operand *out, const wf_cpu *cpu, const wf_piece *p) {
    const wf_matmul_args *args = &p->args;
    const int64_t width = cpu->int8->panel_columns;
    out[0] = (operand){.source = args->a,
                       .stride = p->a_stride,
                       .count = args->m,
                       .depth = args->k,
                       .runs_along_depth = !args->transpose_a,
                       .is_a = true,
                       .packed = p->scratch,
                       .width = WF_TILE_ROWS,
                       .packed_stride = wf_int8_tile_words(args->k),
                       .unit = WF_INT8_STRIP_ROWS};
    out[1] = (operand){.source = args->b,
                       .stride = p->b_stride,
                       .count = args->n,
                       .depth = args->k,
                       .runs_along_depth = args->transpose_b,
                       .packed = p->scratch + a_floats(args),
                       .width = width,
                       .packed_stride = wf_int8_panel_words(args->k, width),
                       .unit = WF_INT8_MOST_COLUMNS};
}

void wf_multiply_int8(const wf_cpu *cpu, const wf_piece *pieces, int64_t count) {
    job j;
    j.pieces = pieces;
    j.count = count;
    int64_t blocks = 0, floats = 0, strips = 0, cost = 0;
    for (int64_t i = 0; i < count; i++) {
        operand *pair = &j.operands[2 * i];
        describe_operands(pair, cpu, &pieces[i]);
        for (operand *o = pair; o < pair + 2; o++) {
            o->first_task = blocks;
            blocks += wf_divide_up(o->count, o->unit) * wf_divide_up(o->depth, WF_INT8_BLOCK);
            floats += o->count * o->depth;
        }
        wf_grid *grid = &j.grids[i];
        *grid = wf_grid_of(&pieces[i], pair[1].width,
                           cpu->panel_floats / pair[1].packed_stride * pair[1].width, STRIP_ROWS);
        grid->first_task = strips;
        strips += grid->blocks * grid->strips;
        cost += grid->columns * pair->depth * (1 + grid->rows / WF_PRODUCTS_PER_COST) / 2;
    }
    wf_cpu_run(cpu, quantize_block, &j, blocks, 2 * floats);
    wf_cpu_run(cpu, multiply_strip, &j, strips, cost);
}
