/* The blocked matmul in floats. It makes one pass for each slice of the depth. In a pass, a thread
 * packs a block of b's columns into its level 2 cache, and runs strips of a's rows past it.
 *
 * An element is ((addend + first slice) + second slice) + ..., each slice summed in order. In bf16
 * the addend comes last instead, and the result is rounded once. */
#include "backend/cpu/matmul.h"

enum {
    STRIP_ROWS = 4 * WF_TILE_ROWS,
    TRANSPOSED_STRIP_ROWS = 8 * WF_TILE_ROWS, /* whole cache lines of a */
    TRANSPOSED_DEPTH = 256,                   /* shallow, so that a is packed for wide blocks */
    CACHE_WAY_FLOATS = 1024                   /* rows this far apart fall in the same sets */
};

typedef struct pass {
    const wf_piece *piece;
    int64_t start, depth; /* the slice */
    wf_grid grid;
} pass;

/* The passes that run together. */
typedef struct pass_list {
    pass items[WF_MAX_PIECES];
    int64_t count;
} pass_list;

/* One task: a strip of a block, in some slice. */
typedef struct place {
    const pass *pass;
    int64_t start, depth, row, rows, column, columns;
} place;

/* An odd number of cache lines, so that rows fall in different sets. */
static int64_t odd_lines(int64_t floats) {
    return (wf_divide_up(floats, WF_LINE_FLOATS) | 1) * WF_LINE_FLOATS;
}

static int64_t tile_stride(int64_t depth) {
    return odd_lines(depth * WF_TILE_ROWS + WF_TILE_SLACK);
}

int64_t wf_cpu_strip_floats(void) {
    return TRANSPOSED_STRIP_ROWS / WF_TILE_ROWS * tile_stride(TRANSPOSED_DEPTH);
}

int64_t wf_slice_depth(const wf_cpu *cpu, const wf_matmul_args *args) {
    int64_t limit = args->transpose_a ? TRANSPOSED_DEPTH : cpu->isa->max_depth;
    return wf_even_part(args->k, limit, WF_LINE_FLOATS);
}

/* `later` takes the same task of the next pass. Its depth is 0 or less if there is none. */
static place find_place(const pass_list *list, int64_t task, bool later) {
    const pass *p = list->items + list->count - 1;
    while (p->grid.first_task > task)
        p--;
    int64_t block = (task - p->grid.first_task) / p->grid.strips;
    int64_t strip = (task - p->grid.first_task) % p->grid.strips;
    place at = {.pass = p,
                .start = p->start + (later ? p->depth : 0),
                .row = wf_grid_row(&p->grid, strip),
                .column = wf_grid_column(&p->grid, block)};
    at.depth = wf_min(p->depth, p->piece->args.k - at.start);
    at.rows = wf_grid_row(&p->grid, strip + 1) - at.row;
    at.columns = wf_grid_column(&p->grid, block + 1) - at.column;
    return at;
}

/* Where the thread will be when it comes to `task`, if it keeps to its share. */
static place foresee(const pass_list *list, int64_t task, const wf_worker *worker) {
    return find_place(list, task < worker->end ? task : worker->first, task >= worker->end);
}

static void pack_block(const wf_isa *isa, const place *at, float *panels) {
    const wf_piece *p = at->pass->piece;
    if (!p->args.transpose_b) {
        isa->pack_panels(p->args.type, panels, wf_piece_b(p, at->start, at->column), p->b_stride,
                         at->depth, at->columns);
        return;
    }
    for (int64_t column = 0; column < at->columns; column += isa->panel_columns)
        isa->transpose(p->args.type, panels + column * at->depth, isa->panel_columns,
                       wf_piece_b(p, at->start, at->column + column), p->b_stride,
                       wf_min(at->columns - column, isa->panel_columns), at->depth);
}

/* A region of a or b that is fetched in `parts` parts, from `part` on. */
typedef struct coming {
    wf_dtype type;
    const void *start;
    int64_t stride, rows, columns, part, parts;
} coming;

static void expect_part(wf_lookahead *ahead, coming *c) {
    if (c->rows <= 0 || c->columns <= 0)
        return;
    int64_t first = c->rows * c->part / c->parts, end = c->rows * ++c->part / c->parts;
    wf_lookahead_add_as(ahead, c->type, wf_dtype_at(c->type, c->start, first * c->stride),
                        c->stride, end - first, c->columns);
}

static coming strip_of(const place *at, int64_t parts) {
    const wf_piece *p = at->pass->piece;
    bool turned = p->args.transpose_a;
    return (coming){p->args.type,
                    wf_piece_a(p, at->row, at->depth > 0 ? at->start : 0),
                    p->a_stride,
                    turned ? at->depth : at->rows,
                    turned ? at->rows : at->depth,
                    .parts = parts};
}

static coming block_of(const place *at, int64_t part, int64_t parts) {
    const wf_piece *p = at->pass->piece;
    bool turned = p->args.transpose_b;
    return (coming){p->args.type,
                    wf_piece_b(p, at->depth > 0 ? at->start : 0, at->column),
                    p->b_stride,
                    turned ? at->columns : at->depth,
                    turned ? at->depth : at->columns,
                    part,
                    parts};
}

/* Each of a task's rows of tiles fetches a part of the next strip, and of the next block. */
static void look_ahead(coming regions[2], const pass_list *list, const place *at, int64_t task,
                       const wf_worker *worker) {
    if (task < worker->first || task >= worker->end)
        return;
    const wf_grid *grid = &at->pass->grid;
    int64_t tiles = wf_divide_up(at->rows, WF_TILE_ROWS);
    int64_t first_of_block = task - (task - grid->first_task) % grid->strips;
    int64_t end = wf_min(first_of_block + grid->strips, worker->end);
    /* Fetched too early, the block would be gone again. */
    int64_t first = wf_max(wf_max(first_of_block, worker->first), end - 4);
    place next = foresee(list, task + 1, worker);
    regions[0] = strip_of(&next, tiles);
    if (task < first)
        return;
    next = foresee(list, end, worker);
    regions[1] = block_of(&next, (task - first) * tiles, (end - first) * tiles);
}

/* Points the product at the strip's rows from `row` on: where they lie, if they are fit for that.
 */
static void find_rows(wf_product *product, const wf_isa *isa, const place *at, int64_t row,
                      float *strip) {
    const wf_piece *p = at->pass->piece;
    if (p->args.transpose_a) {
        product->a = strip + row / WF_TILE_ROWS * tile_stride(at->depth);
    } else if (p->args.type == WF_DTYPE_F32 && p->a_stride % CACHE_WAY_FLOATS != 0) {
        product->a = wf_piece_a(p, at->row + row, at->start);
        product->a_stride = p->a_stride;
    } else {
        product->a = strip;
        product->a_stride = odd_lines(at->depth);
        for (int64_t i = 0; i < product->rows; i++)
            isa->widen(strip + i * product->a_stride, wf_piece_a(p, at->row + row + i, at->start),
                       p->args.type, at->depth);
    }
}

static void find_sums(wf_product *product, const place *at, int64_t row) {
    const wf_piece *p = at->pass->piece;
    bool is_direct = p->args.out_type == WF_DTYPE_F32;
    product->out_stride = is_direct ? p->out_stride : p->args.n;
    int64_t offset = (at->row + row) * product->out_stride + at->column;
    product->out = (is_direct ? (float *)p->args.out : p->scratch) + offset;
    if (at->start > 0)
        product->addend = product->out;
    else if (is_direct && p->args.addend)
        product->addend = (const float *)p->args.addend + offset;
}

static void round_sums(const wf_isa *isa, const wf_product *product, const place *at, int64_t row) {
    const wf_piece *p = at->pass->piece;
    const wf_dtype type = p->args.out_type;
    for (int64_t i = 0; i < product->rows; i++) {
        int64_t offset = (at->row + row + i) * p->out_stride + at->column;
        const float *sums = product->out + i * product->out_stride;
        void *out = wf_dtype_at(type, p->args.out, offset);
        if (p->args.addend)
            isa->add(type, out, wf_dtype_at(type, p->args.addend, offset), sums, WF_DTYPE_F32,
                     at->columns);
        else
            isa->narrow(out, type, sums, at->columns);
    }
}

static void multiply_strip(const wf_cpu *cpu, const void *job, int64_t task, wf_worker *worker) {
    const wf_isa *isa = cpu->isa;
    const place at = find_place(job, task, false);
    const wf_piece *p = at.pass->piece;
    int64_t needed = p->is_lower ? at.row + at.rows - at.column : at.columns;
    if (needed <= 0)
        return;
    int64_t first_of_block = task - (task - at.pass->grid.first_task) % at.pass->grid.strips;
    if (worker->packed_block != first_of_block)
        pack_block(isa, &at, worker->panels);
    worker->packed_block = first_of_block;
    if (p->args.transpose_a)
        isa->pack_tiles(p->args.type, worker->strip, tile_stride(at.depth),
                        wf_piece_a(p, at.row, at.start), p->a_stride, at.depth, at.rows,
                        p->args.m - at.row);
    coming regions[2] = {{0}};
    look_ahead(regions, job, &at, task, worker);
    const int64_t columns = wf_min(at.columns, wf_round_up(needed, isa->panel_columns));
    for (int64_t row = 0; row < at.rows; row += WF_TILE_ROWS) {
        wf_product product = {.b = worker->panels,
                              .rows = wf_min(at.rows - row, WF_TILE_ROWS),
                              .columns = columns,
                              .depth = at.depth,
                              .ahead = &worker->ahead};
        find_rows(&product, isa, &at, row, worker->strip);
        find_sums(&product, &at, row);
        expect_part(&worker->ahead, &regions[1]);
        expect_part(&worker->ahead, &regions[0]);
        isa->multiply_panels(&product);
        if (p->args.out_type != WF_DTYPE_F32 && at.start + at.depth == p->args.k)
            round_sums(isa, &product, &at, row);
    }
}

/* Moves each product on to its next slice, and drops those that have none. */
static void advance(pass_list *list) {
    int64_t kept = 0;
    for (int64_t i = 0; i < list->count; i++) {
        pass p = list->items[i];
        p.start += p.depth;
        p.depth = wf_min(p.depth, p.piece->args.k - p.start);
        if (p.depth > 0)
            list->items[kept++] = p;
    }
    list->count = kept;
}

void wf_multiply_floats(const wf_cpu *cpu, const wf_piece *pieces, int64_t count) {
    pass_list list;
    for (list.count = 0; list.count < count; list.count++) {
        const wf_piece *p = &pieces[list.count];
        int64_t depth = wf_min(p->slice_depth, p->args.k);
        list.items[list.count] =
            (pass){p, 0, depth,
                   wf_grid_of(p, cpu->isa->panel_columns, cpu->panel_floats / depth,
                              p->args.transpose_a ? TRANSPOSED_STRIP_ROWS : STRIP_ROWS)};
    }
    for (; list.count > 0; advance(&list)) {
        int64_t tasks = 0, cost = 0;
        for (pass *p = list.items; p < list.items + list.count; p++) {
            p->grid.first_task = tasks;
            tasks += p->grid.blocks * p->grid.strips;
            cost += p->grid.columns * p->depth * (1 + p->grid.rows / WF_PRODUCTS_PER_COST);
        }
        wf_cpu_run(cpu, multiply_strip, &list, tasks, cost);
    }
}
