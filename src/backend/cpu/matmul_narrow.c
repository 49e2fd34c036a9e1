/* With few rows in a, packing the weight would take as long as much of the arithmetic. So this
 * computes the transposed product: a is packed, and the weight streams past it from where it lies,
 * once and in order. Products commute, so no bit changes. */
#include "backend/cpu/matmul.h"

enum {
    MOST_ROWS = 128,
    STRIP_COLUMNS = 8 * WF_TILE_ROWS /* of the output, in one task: whole cache lines */
};

/* As many slices of the depth as can be packed at once. */
typedef struct pass {
    const wf_matmul_args *args;
    const float *addend;
    int64_t start, end, depth;
    int64_t computed_rows; /* m, and some padding that makes for quicker tiles */
    int64_t padded_rows;   /* to whole panels */
} pass;

static void pack_rows(const wf_isa *isa, const pass *p, float *panels) {
    const wf_matmul_args *args = p->args;
    for (int64_t start = p->start; start < p->end; start += p->depth) {
        int64_t depth = wf_min(p->depth, p->end - start);
        for (int64_t row = 0; row < args->m; row += isa->panel_columns)
            isa->transpose(WF_DTYPE_F32, panels + (start - p->start) * p->padded_rows + row * depth,
                           isa->panel_columns, (const float *)args->a + row * args->k + start,
                           args->k, wf_min(args->m - row, isa->panel_columns), depth);
    }
}

static void multiply_strip(const wf_cpu *cpu, const void *job, int64_t index, wf_worker *worker) {
    const pass *p = job;
    const wf_matmul_args *args = p->args;
    const wf_isa *isa = cpu->isa;
    int64_t first = index * STRIP_COLUMNS, count = wf_min(args->n - first, STRIP_COLUMNS);
    int64_t stride = wf_round_up(args->m, WF_LINE_FLOATS);
    float *sums = worker->strip;                   /* [count, stride] */
    float *turned = sums + STRIP_COLUMNS * stride; /* [m, STRIP_COLUMNS] */
    if (worker->packed_block != 0)
        pack_rows(isa, p, worker->panels);
    worker->packed_block = 0;
    if (p->addend)
        isa->transpose(WF_DTYPE_F32, sums, stride, p->addend + first, args->n, args->m, count);
    for (int64_t column = 0; column < count; column += WF_TILE_ROWS) {
        float *out = sums + column * stride;
        for (int64_t start = p->start; start < p->end; start += p->depth) {
            wf_product product = {.out = out,
                                  .addend = p->addend || start > p->start ? out : NULL,
                                  .a = (const float *)args->b + (first + column) * args->k + start,
                                  .b = worker->panels + (start - p->start) * p->padded_rows,
                                  .rows = wf_min(count - column, WF_TILE_ROWS),
                                  .columns = p->computed_rows,
                                  .depth = wf_min(p->depth, p->end - start),
                                  .out_stride = stride,
                                  .a_stride = args->k,
                                  .ahead = &worker->ahead};
            wf_lookahead_add(product.ahead, product.a + WF_TILE_ROWS * args->k, args->k,
                             WF_TILE_ROWS, product.depth);
            isa->multiply_panels(&product);
        }
    }
    isa->transpose(WF_DTYPE_F32, turned, STRIP_COLUMNS, sums, stride, count, args->m);
    isa->copy_rows((float *)args->out + first, args->n, turned, STRIP_COLUMNS, args->m, count);
}

bool wf_try_narrow_matmul(const wf_cpu *cpu, const wf_matmul_args *args) {
    if (!args->transpose_b || args->type != WF_DTYPE_F32 || args->in_int8 || args->k == 0 ||
        args->m == 0 || args->m > MOST_ROWS || args->n < 2 * args->m)
        return false;
    const int64_t depth = wf_slice_depth(cpu, args);
    pass p = {.args = args,
              .addend = args->addend,
              .depth = depth,
              .computed_rows = wf_max(wf_round_up(args->m, WF_LINE_FLOATS / 2), WF_LINE_FLOATS),
              .padded_rows = wf_round_up(args->m, cpu->isa->panel_columns)};
    int64_t span = cpu->panel_floats / (p.padded_rows * depth) * depth;
    bool has_room = span > 0 && 2 * (int64_t)STRIP_COLUMNS * MOST_ROWS <= wf_cpu_strip_floats();
    /* Only whole tiles fetch the weight ahead. */
    bool has_whole_tile = p.computed_rows >= cpu->isa->panel_columns;
    if (!has_room || !has_whole_tile)
        return false;
    for (; p.start < args->k; p.start = p.end, p.addend = args->out) {
        p.end = wf_min(p.start + span, args->k);
        wf_cpu_run(cpu, multiply_strip, &p, wf_divide_up(args->n, STRIP_COLUMNS),
                   args->n * (p.end - p.start) * (1 + args->m / WF_PRODUCTS_PER_COST));
    }
    return true;
}
