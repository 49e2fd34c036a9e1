/* Attention's backward pass.
 *
 * Documents are cut into blocks of tokens. Round r pairs each block of queries with the keys r
 * blocks before it, so no two tasks of a round write the same gradient. Whatever the block size, a
 * query meets its tiles of keys from last to first, and a key its tiles of queries from first to
 * last: the size can follow the number of threads without changing a bit. */
#include "backend/cpu/attention_tile.h"

#include <string.h>

enum {
    KEY_ARRAYS = 4,      /* k, v, d_k and d_v */
    QUERY_ARRAYS = 5,    /* q and d_out both ways round, and d_q */
    BLOCK_FEATURES = 768 /* tiles times the head size: about a megabyte for each thread */
};

/* Between rounds a gradient is in fp32, so that it is rounded to `type` just once. */
typedef struct gradient {
    void *result;
    float *partial; /* the same array, if that is fp32 */
    wf_dtype type;
} gradient;

typedef struct round_job {
    const wf_attention_backward_args *args;
    gradient d_q, d_k, d_v;
    int64_t block_tokens, distance;
} round_job;

/* A tile of keys, in a thread's part of the workspace. */
typedef struct held_keys {
    wf_tile tile;
    float *k, *v, *d_k, *d_v;
    bool finite;
} held_keys;

/* A task under way. */
typedef struct pairing {
    const round_job *job;
    const wf_isa *isa;
    wf_attention_task task;
    int64_t first_query, first_key; /* tokens of the document */
    int64_t key_tiles;
    held_keys keys[WF_MAX_BLOCK_TILES];
    wf_tile_pair pair;
    wf_pair_gradients gradients;
} pairing;

static int64_t most_tiles(int64_t head_size) {
    return wf_min(wf_max(BLOCK_FEATURES / head_size, WF_MAX_BLOCK_TILES / 2), WF_MAX_BLOCK_TILES);
}

static int64_t buffer_floats(int64_t head_size) {
    return 2 * (int64_t)WF_SCORE_FLOATS +
           (QUERY_ARRAYS + KEY_ARRAYS * most_tiles(head_size)) * wf_tile_floats(head_size);
}

/* The threads' parts, and then any partial gradients. */
int64_t wf_cpu_attention_backward_workspace(const wf_device *device,
                                            const wf_attention_backward_args *args) {
    const wf_attention_shape *shape = &args->shape;
    int64_t floats = device->threads * buffer_floats(shape->head_size);
    if (args->type != WF_DTYPE_F32) {
        int64_t each = (shape->heads + 2 * shape->kv_heads) * shape->head_size;
        floats = wf_size_add(floats, wf_size_multiply(shape->tokens, each));
    }
    return wf_size_multiply(floats, sizeof(float));
}

static void lay_out(pairing *p, float *room) {
    const int64_t tile = wf_tile_floats(p->job->args->shape.head_size);
    wf_pair_gradients *g = &p->gradients;
    p->pair.weights = room;
    g->d_scores = room + WF_SCORE_FLOATS;
    g->q = g->d_scores + WF_SCORE_FLOATS;
    g->d_out = g->q + tile;
    g->q_columns = g->d_out + tile;
    g->d_out_columns = g->q_columns + tile;
    g->d_q = g->d_out_columns + tile;
    for (int64_t i = 0; i < p->key_tiles; i++) {
        held_keys *keys = &p->keys[i];
        keys->k = g->d_q + (1 + KEY_ARRAYS * i) * tile;
        keys->v = keys->k + tile;
        keys->d_k = keys->v + tile;
        keys->d_v = keys->d_k + tile;
    }
}

static void load_gradient(const pairing *p, float *rows, const wf_tile *tile, const gradient *g) {
    if (p->job->distance == 0)
        memset(rows, 0, (size_t)(tile->count * tile->pitch) * sizeof(float));
    else
        p->isa->load_rows(WF_DTYPE_F32, rows, tile, g->partial);
}

static void store_gradient(const pairing *p, const gradient *g, const wf_tile *tile,
                           const float *rows, bool whole) {
    p->isa->store_rows(whole ? g->type : WF_DTYPE_F32, whole ? g->result : g->partial, tile, rows,
                       NULL);
}

/* Returns whether they are finite. */
static bool load_queries(pairing *p, const wf_tile *tile) {
    const wf_attention_backward_args *args = p->job->args;
    const wf_dtype type = args->type;
    const float scale = args->shape.scale;
    wf_pair_gradients *g = &p->gradients;
    bool finite_q = p->isa->load_rows(type, g->q, tile, args->q);
    p->isa->load_columns(type, g->q_columns, tile, args->q, scale);
    bool finite_d_out = p->isa->load_rows(type, g->d_out, tile, args->d_out);
    p->isa->load_columns(type, g->d_out_columns, tile, args->d_out, scale);
    for (int64_t i = 0; i < tile->count; i++) {
        int64_t start = tile->heads[i] * tile->head_size;
        g->logsumexp[i] = args->logsumexp[tile->heads[i]];
        g->expected[i] =
            scale * (float)p->isa->dot(type, wf_dtype_at(type, args->d_out, start),
                                       wf_dtype_at(type, args->out, start), tile->head_size);
    }
    load_gradient(p, g->d_q, tile, &p->job->d_q);
    return finite_q && finite_d_out;
}

static void pair_tile_with_block(pairing *p, const wf_tile *queries) {
    const int64_t horizon = wf_tile_horizon(queries, &p->job->args->shape);
    if (p->first_key + p->job->block_tokens <= horizon)
        return;
    const bool finite = load_queries(p, queries);
    wf_tile_pair *pair = &p->pair;
    pair->queries = queries;
    for (int64_t i = p->key_tiles - 1; i >= 0; i--) {
        const held_keys *keys = &p->keys[i];
        pair->first_key = keys->tile.first;
        pair->keys = wf_min(keys->tile.count, wf_tile_reach(queries) - pair->first_key);
        if (pair->keys <= 0 || pair->first_key + pair->keys <= horizon)
            continue;
        pair->k = keys->k;
        pair->v = keys->v;
        pair->finite = finite && keys->finite;
        p->gradients.d_k = keys->d_k;
        p->gradients.d_v = keys->d_v;
        p->isa->attend_backward(pair, &p->gradients);
    }
    store_gradient(p, &p->job->d_q, queries, p->gradients.d_q, p->first_key <= horizon);
}

static void load_keys(const pairing *p, held_keys *keys) {
    const wf_attention_backward_args *args = p->job->args;
    keys->finite = p->isa->load_rows(args->type, keys->k, &keys->tile, args->k);
    p->isa->load_rows(args->type, keys->v, &keys->tile, args->v);
    load_gradient(p, keys->d_k, &keys->tile, &p->job->d_k);
    load_gradient(p, keys->d_v, &keys->tile, &p->job->d_v);
}

/* False when the task is an empty one. */
static bool find_blocks(pairing *p, const round_job *job, int64_t index) {
    const wf_attention_shape *shape = &job->args->shape;
    p->job = job;
    p->task = wf_attention_find_task(shape, 1, job->block_tokens, index);
    p->first_query = p->task.piece * job->block_tokens;
    p->first_key = p->first_query - job->distance * job->block_tokens;
    if (p->first_key < 0 || p->first_query >= p->task.tokens)
        return false;
    int64_t keys = wf_min(p->task.tokens - p->first_key, job->block_tokens);
    p->key_tiles = wf_divide_up(keys, WF_TILE_HEADS);
    for (int64_t i = 0; i < p->key_tiles; i++)
        wf_tile_of_keys(&p->keys[i].tile, shape, &p->task, p->first_key + i * WF_TILE_HEADS);
    return true;
}

/* Finds the queries from number `first` on, and lists them in the lookahead. */
static void expect_queries(wf_tile *tile, const pairing *p, int64_t first, wf_lookahead *ahead) {
    const wf_attention_backward_args *args = p->job->args;
    wf_tile_of_queries(tile, &args->shape, &p->task, first, 0);
    wf_tile_expect(ahead, tile, WF_DTYPE_F32, p->job->d_q.partial);
    wf_tile_expect(ahead, tile, args->type, args->out);
    wf_tile_expect(ahead, tile, args->type, args->d_out);
    wf_tile_expect(ahead, tile, args->type, args->q);
}

static void expect_next_task(const round_job *job, int64_t index, wf_worker *worker) {
    const wf_attention_backward_args *args = job->args;
    pairing next;
    while (++index < worker->end) {
        if (find_blocks(&next, job, index)) {
            wf_tile queries;
            expect_queries(&queries, &next,
                           next.first_query * (args->shape.heads / args->shape.kv_heads),
                           &worker->ahead);
            for (int64_t i = 0; i < next.key_tiles; i++) {
                wf_tile_expect(&worker->ahead, &next.keys[i].tile, args->type, args->v);
                wf_tile_expect(&worker->ahead, &next.keys[i].tile, args->type, args->k);
            }
            return;
        }
    }
}

/* Of a document that has `tokens`, the first one that sees no key before `end`. */
static int64_t end_of_sight(const wf_attention_shape *shape, int64_t tokens, int64_t end) {
    return wf_min(tokens, end - 1 + wf_attention_window(shape));
}

static void pair_blocks(const wf_cpu *cpu, const void *context, int64_t index, wf_worker *worker) {
    const round_job *job = context;
    const wf_attention_shape *shape = &job->args->shape;
    pairing p = {.isa = cpu->isa};
    if (!find_blocks(&p, job, index))
        return;
    p.pair = (wf_tile_pair){.key_pitch = wf_tile_pitch(shape->head_size),
                            .window = wf_attention_window(shape),
                            .ahead = &worker->ahead};
    lay_out(&p, (float *)job->args->workspace + worker->index * buffer_floats(shape->head_size));
    for (int64_t i = 0; i < p.key_tiles; i++)
        load_keys(&p, &p.keys[i]);

    const int64_t group = shape->heads / shape->kv_heads;
    const int64_t end = wf_min(p.first_query + job->block_tokens, p.task.tokens);
    wf_tile next;
    wf_tile_of_queries(&next, shape, &p.task, p.first_query * group, 0);
    for (bool more = true; more;) {
        const wf_tile queries = next;
        more = queries.first + WF_TILE_HEADS < end * group;
        worker->ahead.count = 0;
        if (more) {
            expect_queries(&next, &p, queries.first + WF_TILE_HEADS, &worker->ahead);
        } else {
            expect_next_task(job, index, worker);
            for (int64_t i = 0; i < p.key_tiles; i++) {
                wf_tile_expect(&worker->ahead, &p.keys[i].tile, WF_DTYPE_F32, job->d_v.partial);
                wf_tile_expect(&worker->ahead, &p.keys[i].tile, WF_DTYPE_F32, job->d_k.partial);
            }
        }
        pair_tile_with_block(&p, &queries);
    }
    const bool whole = end >= end_of_sight(shape, p.task.tokens, p.first_key + job->block_tokens);
    for (int64_t i = 0; i < p.key_tiles; i++) {
        store_gradient(&p, &job->d_k, &p.keys[i].tile, p.keys[i].d_k, whole);
        store_gradient(&p, &job->d_v, &p.keys[i].tile, p.keys[i].d_v, whole);
    }
}

void wf_cpu_attention_backward(wf_device *device, const wf_attention_backward_args *args) {
    const wf_cpu *cpu = wf_cpu_of(device);
    const wf_attention_shape *shape = &args->shape;
    if (shape->tokens == 0)
        return;
    const int64_t keys = shape->tokens * shape->kv_heads, size = shape->head_size;
    const int64_t tiles = wf_min(wf_attention_block_tiles(device, keys), most_tiles(size));
    round_job job = {.args = args,
                     .d_q = {args->d_q, args->d_q, args->type},
                     .d_k = {args->d_k, args->d_k, args->type},
                     .d_v = {args->d_v, args->d_v, args->type},
                     .block_tokens = tiles * WF_TILE_HEADS};
    if (args->type != WF_DTYPE_F32) {
        job.d_k.partial = (float *)args->workspace + device->threads * buffer_floats(size);
        job.d_v.partial = job.d_k.partial + keys * size;
        job.d_q.partial = job.d_v.partial + keys * size;
    }
    int64_t longest = 0;
    for (int64_t i = 0; i < shape->documents; i++)
        longest = wf_max(longest, shape->starts[i + 1] - shape->starts[i]);
    int64_t tasks = wf_attention_count_tasks(shape, 1, job.block_tokens);
    for (; job.distance * job.block_tokens < end_of_sight(shape, longest, job.block_tokens);
         job.distance++)
        wf_cpu_run(cpu, pair_blocks, &job, tasks, wf_attention_cost(shape));
}
