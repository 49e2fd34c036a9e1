/* Attention's backward pass.
 *
 * Documents are cut into blocks of tokens. Round r pairs each block of queries with the keys r
 * blocks before it, so no two tasks of a round write the same gradient. Whatever the block size, a
 * query meets its tiles of keys from last to first, and a key its tiles of queries from first to
 * last: the size can follow the number of threads without changing a bit. */
#include "backend/cpu/attention_tile.h"

enum {
    MAX_BLOCK_TOKENS = 8 * WF_TILE_KEYS,
    TASKS_PER_THREAD = 4 /* in the first round, if blocks can be made small enough */
};

typedef struct round_job {
    const wf_attention_backward_args *args;
    int64_t block_tokens, distance;
} round_job;

/* One thread's part of the workspace. */
typedef struct buffers {
    float *weights, *d_scores;   /* [WF_TILE_KEYS, WF_QUERY_COLUMNS] */
    float *q, *d_out, *d_q;      /* [head_size, WF_QUERY_COLUMNS]; q is scaled, d_q is not yet */
    float *q_rows, *d_out_rows;  /* [WF_QUERY_COLUMNS, padded head size] */
    float *logsumexp, *expected; /* [WF_QUERY_COLUMNS]; the second is d_out . out */
    /* [block, padded head size]. Where they came from, a head's rows are scattered: they would
     * crowd into few of the cache's sets, beside lines that other threads are writing. */
    float *k, *v, *d_k, *d_v;
} buffers;

static int64_t buffer_floats(int64_t head_size) {
    int64_t size = wf_padded_head_size(head_size);
    return (2 * (int64_t)WF_TILE_KEYS + 5 * size + 2) * WF_QUERY_COLUMNS +
           4 * size * MAX_BLOCK_TOKENS;
}

static buffers buffers_of(const round_job *job, const wf_worker *worker) {
    int64_t size = wf_padded_head_size(job->args->shape.head_size),
            block = job->block_tokens * size;
    int64_t tile = size * WF_QUERY_COLUMNS, scores = (int64_t)WF_TILE_KEYS * WF_QUERY_COLUMNS;
    buffers own;
    own.weights = (float *)job->args->workspace + worker->index * buffer_floats(size);
    own.d_scores = own.weights + scores;
    own.q = own.d_scores + scores;
    own.d_out = own.q + tile;
    own.d_q = own.d_out + tile;
    own.q_rows = own.d_q + tile;
    own.d_out_rows = own.q_rows + tile;
    own.logsumexp = own.d_out_rows + tile;
    own.expected = own.logsumexp + WF_QUERY_COLUMNS;
    own.k = own.expected + WF_QUERY_COLUMNS;
    own.v = own.k + block;
    own.d_k = own.v + block;
    own.d_v = own.d_k + block;
    return own;
}

int64_t wf_cpu_attention_backward_workspace(const wf_device *device,
                                            const wf_attention_backward_args *args) {
    return device->threads * buffer_floats(args->shape.head_size) * (int64_t)sizeof(float);
}

static void load_queries(const round_job *job, const wf_query_tile *tile, const buffers *own) {
    const wf_attention_backward_args *args = job->args;
    int64_t size = tile->head_size;
    if (job->distance == 0)
        tile->isa->fill(own->d_q, 0, size * WF_QUERY_COLUMNS);
    else
        wf_query_tile_load(tile, own->q_rows, own->d_q, args->d_q, 1);
    wf_query_tile_load(tile, own->q_rows, own->q, args->q, args->shape.scale);
    wf_query_tile_load(tile, own->d_out_rows, own->d_out, args->d_out, 1);
    for (int64_t i = 0; i < tile->columns; i++) {
        int64_t offset = tile->heads[i] * size;
        own->logsumexp[i] = args->logsumexp[tile->heads[i]];
        own->expected[i] = (float)tile->isa->dot(WF_DTYPE_F32, (const float *)args->d_out + offset,
                                                 (const float *)args->out + offset, size);
    }
}

static void store_d_q(float *d_q, const wf_query_tile *tile, const buffers *own, float factor) {
    int64_t size = tile->head_size, stride = wf_padded_head_size(size);
    tile->isa->transpose(own->q_rows, stride, own->d_q, WF_QUERY_COLUMNS, size, tile->columns);
    for (int64_t i = 0; i < tile->columns; i++)
        tile->isa->scale(WF_DTYPE_F32, d_q + tile->heads[i] * size, own->q_rows + i * stride,
                         factor, size);
}

/* `offset` is where the tile's first key lies in the block. */
static void pair_tiles(const wf_query_tile *tile, const buffers *own, int64_t offset, int64_t first,
                       int64_t count) {
    wf_key_tile keys = {own->k + offset, wf_padded_head_size(tile->head_size), first, count};
    wf_key_tile values = {own->v + offset, keys.stride, first, count};
    wf_tile_score(tile, own->weights, &keys, own->q);
    wf_tile_score(tile, own->d_scores, &values, own->d_out);
    tile->isa->softmax_tile_backward(own->weights, own->d_scores, own->logsumexp, own->expected,
                                     count, tile->columns);
    wf_tile_mask(tile, own->weights, &keys, 0);
    wf_tile_mask(tile, own->d_scores, &keys, 0);
    wf_tile_add_to_keys(tile, own->d_v + offset, &keys, own->weights, own->d_out_rows);
    wf_tile_add_to_keys(tile, own->d_k + offset, &keys, own->d_scores, own->q_rows);
    wf_tile_add_to_queries(tile, own->d_q, &keys, own->d_scores);
}

static void pair_tile_with_block(const round_job *job, const wf_query_tile *tile,
                                 const buffers *own, int64_t first_key) {
    int64_t size = wf_padded_head_size(tile->head_size);
    int64_t end = wf_min(first_key + job->block_tokens, wf_query_tile_reach(tile));
    int64_t horizon = wf_query_tile_horizon(tile, 0);
    if (end <= horizon)
        return;
    load_queries(job, tile, own);
    while (end > wf_max(first_key, horizon)) {
        int64_t first = (end - 1) / WF_TILE_KEYS * WF_TILE_KEYS;
        pair_tiles(tile, own, (first - first_key) * size, first, end - first);
        end = first;
    }
    store_d_q(job->args->d_q, tile, own, first_key <= horizon ? job->args->shape.scale : 1);
}

static void expect_queries(const wf_attention_backward_args *args, const wf_query_tile *tile) {
    wf_query_tile_expect(tile, args->d_q);
    wf_query_tile_expect(tile, args->out);
    wf_query_tile_expect(tile, args->d_out);
    wf_query_tile_expect(tile, args->q);
}

/* `offset` is where the block's first key lies in k, and so in v, d_k and d_v. */
static void load_keys(const wf_isa *isa, const round_job *job, const buffers *own, int64_t offset,
                      int64_t count) {
    const wf_attention_backward_args *args = job->args;
    int64_t size = args->shape.head_size, padded = wf_padded_head_size(size),
            stride = args->shape.kv_heads * size;
    isa->copy_rows(own->k, padded, (const float *)args->k + offset, stride, count, size);
    isa->copy_rows(own->v, padded, (const float *)args->v + offset, stride, count, size);
    if (job->distance == 0) {
        isa->fill(own->d_k, 0, count * padded);
        isa->fill(own->d_v, 0, count * padded);
    } else {
        isa->copy_rows(own->d_k, padded, (float *)args->d_k + offset, stride, count, size);
        isa->copy_rows(own->d_v, padded, (float *)args->d_v + offset, stride, count, size);
    }
}

static void pair_blocks(const wf_cpu *cpu, const void *context, int64_t index, wf_worker *worker) {
    const round_job *job = context;
    const wf_attention_backward_args *args = job->args;
    const wf_attention_shape *shape = &args->shape;
    int64_t block = job->block_tokens, size = shape->head_size, stride = shape->kv_heads * size;
    wf_attention_task task = wf_attention_find_task(shape, 1, block, index);
    int64_t first_query = task.piece * block, first_key = first_query - job->distance * block;
    if (first_key < 0 || first_query >= task.tokens)
        return;

    buffers own = buffers_of(job, worker);
    int64_t keys = wf_min(task.tokens - first_key, block);
    int64_t offset = (task.start + first_key) * stride + task.kv_head * size;
    load_keys(cpu->isa, job, &own, offset, keys);
    int64_t group = shape->heads / shape->kv_heads, column = first_query * group;
    int64_t end = wf_min(first_query + block, task.tokens) * group;
    wf_query_tile next;
    wf_query_tile_init(&next, cpu, worker, shape, &task, column, 0);
    while (column < end) {
        wf_query_tile tile = next;
        column += WF_QUERY_COLUMNS;
        worker->ahead.count = 0;
        if (column < end) {
            wf_query_tile_init(&next, cpu, worker, shape, &task, column, 0);
            expect_queries(args, &next);
        } else {
            wf_lookahead_add(&worker->ahead, (float *)args->d_v + offset, stride, keys, size);
            wf_lookahead_add(&worker->ahead, (float *)args->d_k + offset, stride, keys, size);
        }
        pair_tile_with_block(job, &tile, &own, first_key);
    }
    cpu->isa->copy_rows((float *)args->d_k + offset, stride, own.d_k, wf_padded_head_size(size),
                        keys, size);
    cpu->isa->copy_rows((float *)args->d_v + offset, stride, own.d_v, wf_padded_head_size(size),
                        keys, size);
}

void wf_cpu_attention_backward(wf_device *device, const wf_attention_backward_args *args) {
    const wf_attention_shape *shape = &args->shape;
    if (shape->tokens == 0)
        return;
    int64_t even = shape->tokens * shape->kv_heads / ((int64_t)TASKS_PER_THREAD * device->threads);
    round_job job = {.args = args,
                     .block_tokens = wf_min(wf_round_up(even + 1, WF_TILE_KEYS), MAX_BLOCK_TOKENS)};
    int64_t longest = 0;
    for (int64_t i = 0; i < shape->documents; i++)
        longest = wf_max(longest, shape->starts[i + 1] - shape->starts[i]);
    if (shape->window > 0) /* from a block's start, no later query sees any of its keys */
        longest = wf_min(longest, shape->window + job.block_tokens - 1);
    int64_t tasks = wf_attention_count_tasks(shape, 1, job.block_tokens);
    for (; job.distance * job.block_tokens < longest; job.distance++)
        wf_cpu_run(wf_cpu_of(device), pair_blocks, &job, tasks, wf_attention_cost(shape));
}
