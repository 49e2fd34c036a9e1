/* Attention's forward pass, with or without the KV cache. A task is a block of tiles of queries,
 * which share each tile of keys that it brings in. */
#include "backend/cpu/attention_tile.h"

#include <float.h>
#include <math.h>
#include <string.h>

typedef struct forward_job {
    const wf_attention_args *args;
    int64_t group, block_tiles;
} forward_job;

typedef struct block {
    wf_attention_task task;
    int64_t reach; /* the key after the last that it sees */
    int64_t count;
    wf_tile tiles[WF_MAX_BLOCK_TILES];
} block;

/* A tile of keys, and the arrays that its heads count in. */
typedef struct key_source {
    wf_tile tile;
    const void *k, *v;
} key_source;

/* One thread's part of the workspace: weights, keys, values, and each tile's queries and sums. */
static int64_t buffer_floats(int64_t head_size) {
    return WF_SCORE_FLOATS + (2 + 2 * WF_MAX_BLOCK_TILES) * wf_tile_floats(head_size);
}

int64_t wf_cpu_attention_workspace(const wf_device *device, const wf_attention_args *args) {
    return device->threads * buffer_floats(args->shape.head_size) * (int64_t)sizeof(float);
}

/* A page is [kv_heads, keys then values, WF_KV_PAGE_TOKENS, head_size]. */
int64_t wf_cpu_kv_page_elements(const wf_device *device, int64_t kv_heads, int64_t head_size) {
    (void)device;
    return kv_heads * 2 * WF_KV_PAGE_TOKENS * head_size;
}

static void *cached_key(const wf_attention_args *args, const wf_attention_task *task,
                        int64_t position) {
    const wf_kv_pages *cache = args->cache;
    int64_t page = cache->table[task->document * cache->table_width + position / WF_KV_PAGE_TOKENS];
    int64_t row = (page * args->shape.kv_heads + task->kv_head) * 2 * WF_KV_PAGE_TOKENS;
    return wf_dtype_at(args->type, cache->pages,
                       (row + position % WF_KV_PAGE_TOKENS) * args->shape.head_size);
}

static void *cached_value(const wf_attention_args *args, const void *key) {
    return wf_dtype_at(args->type, key, WF_KV_PAGE_TOKENS * args->shape.head_size);
}

static void append_to_cache(const wf_cpu *cpu, const void *job, int64_t index, wf_worker *worker) {
    (void)cpu;
    (void)worker;
    const wf_attention_args *args = job;
    wf_attention_task task = wf_attention_find_task(&args->shape, 1, WF_TILE_HEADS, index);
    wf_tile tile;
    wf_tile_of_keys(&tile, &args->shape, &task, task.piece * WF_TILE_HEADS);
    size_t bytes = (size_t)(tile.head_size * wf_dtype_size(args->type));
    for (int64_t i = 0; i < tile.count; i++) {
        void *key = cached_key(args, &task, args->cache->past[task.document] + tile.positions[i]);
        int64_t start = tile.heads[i] * tile.head_size;
        memcpy(key, wf_dtype_at(args->type, args->k, start), bytes);
        memcpy(cached_value(args, key), wf_dtype_at(args->type, args->v, start), bytes);
    }
}

/* Finds no more than `most` of its tiles. False when the task is an empty one. */
static bool find_block(block *b, const forward_job *job, int64_t index, int64_t most) {
    const wf_attention_args *args = job->args;
    int64_t size = job->block_tiles * WF_TILE_HEADS;
    b->task = wf_attention_find_task(&args->shape, job->group, size, index);
    int64_t first = b->task.piece * size, end = wf_min(first + size, b->task.tokens * job->group);
    int64_t past = args->cache ? args->cache->past[b->task.document] : 0;
    for (b->count = 0; first < end && b->count < most; first += WF_TILE_HEADS)
        wf_tile_of_queries(&b->tiles[b->count++], &args->shape, &b->task, first, past);
    b->reach = past + wf_divide_up(end, job->group);
    return b->count > 0;
}

static int64_t first_key_of(const block *b, const wf_attention_shape *shape) {
    return wf_tile_horizon(&b->tiles[0], shape) / WF_TILE_HEADS * WF_TILE_HEADS;
}

/* Finds the block's keys from position `first` on, and lists them in the lookahead. */
static void expect_keys(key_source *keys, const wf_attention_args *args, const block *b,
                        int64_t first, wf_lookahead *ahead) {
    if (args->cache) { /* a page's part is like a document with one KV head */
        wf_tile_of_keys(&keys->tile,
                        &(wf_attention_shape){.kv_heads = 1, .head_size = args->shape.head_size},
                        &(wf_attention_task){.tokens = WF_KV_PAGE_TOKENS}, 0);
        keys->k = cached_key(args, &b->task, first);
        keys->v = cached_value(args, keys->k);
    } else {
        wf_tile_of_keys(&keys->tile, &args->shape, &b->task, first);
        keys->k = args->k;
        keys->v = args->v;
    }
    keys->tile.count = wf_min(b->reach - first, WF_TILE_HEADS);
    wf_tile_expect(ahead, &keys->tile, args->type, keys->v);
    wf_tile_expect(ahead, &keys->tile, args->type, keys->k);
}

/* Lists what the thread's next task will read first. */
static void expect_next_task(const forward_job *job, int64_t index, wf_worker *worker) {
    const wf_attention_args *args = job->args;
    block next;
    while (++index < worker->end) {
        if (find_block(&next, job, index, 1)) {
            key_source keys;
            wf_tile_expect(&worker->ahead, &next.tiles[0], args->type, args->q);
            expect_keys(&keys, args, &next, first_key_of(&next, &args->shape), &worker->ahead);
            return;
        }
    }
}

/* `room` is for two tiles. A lone token reads the cache where it lies, if it can: it would use a
 * copy only once, and it has no masked pairs to step around. */
static void load_keys(wf_tile_pair *pair, const wf_isa *isa, const wf_attention_args *args,
                      const block *b, const key_source *keys, float *room) {
    int64_t size = args->shape.head_size;
    if (args->cache && b->task.tokens == 1 && args->type == WF_DTYPE_F32 &&
        size % WF_LINE_FLOATS == 0) {
        pair->k = keys->k;
        pair->v = keys->v;
        pair->key_pitch = size;
        pair->finite = true;
        return;
    }
    float *values = room + wf_tile_floats(size);
    pair->k = room;
    pair->v = values;
    pair->key_pitch = keys->tile.pitch;
    isa->load_rows(args->type, room, &keys->tile, keys->k);
    pair->finite = isa->load_rows(args->type, values, &keys->tile, keys->v);
}

/* `room` is for two tiles. */
static void start_queries(wf_running_softmax *running, const wf_isa *isa,
                          const wf_attention_args *args, const wf_tile *tile, float *room) {
    isa->load_columns(args->type, room, tile, args->q, args->shape.scale);
    running->q_columns = room;
    running->sums = room + wf_tile_floats(tile->head_size);
    isa->fill(running->maximum, -FLT_MAX, WF_TILE_HEADS);
    isa->fill(running->total, 0, WF_TILE_HEADS);
    memset(running->sums, 0, (size_t)(tile->count * tile->pitch) * sizeof(float));
}

static void finish_queries(const wf_running_softmax *running, const wf_isa *isa,
                           const wf_attention_args *args, const wf_tile *tile) {
    isa->store_rows(args->type, args->out, tile, running->sums, running->total);
    for (int64_t i = 0; i < tile->count; i++)
        args->logsumexp[tile->heads[i]] = running->maximum[i] + logf(running->total[i]);
}

static void attend_block(const wf_cpu *cpu, const void *context, int64_t index, wf_worker *worker) {
    const forward_job *job = context;
    const wf_attention_args *args = job->args;
    const wf_attention_shape *shape = &args->shape;
    block b;
    if (!find_block(&b, job, index, job->block_tiles))
        return;
    wf_tile_pair pair = {.first_key = first_key_of(&b, shape),
                         .window = wf_attention_window(shape),
                         .weights = (float *)args->workspace +
                                    worker->index * buffer_floats(shape->head_size),
                         .ahead = &worker->ahead};
    key_source keys;
    expect_keys(&keys, args, &b, pair.first_key, pair.ahead);
    pair.ahead->count = 0; /* it is too late for those */

    float *room = pair.weights + WF_SCORE_FLOATS;
    wf_running_softmax running[WF_MAX_BLOCK_TILES];
    for (int64_t started = 0; pair.first_key < b.reach; pair.first_key += WF_TILE_HEADS) {
        const int64_t end = pair.first_key + WF_TILE_HEADS;
        load_keys(&pair, cpu->isa, args, &b, &keys, room);
        if (end < b.reach)
            expect_keys(&keys, args, &b, end, pair.ahead);
        else
            expect_next_task(job, index, worker);
        /* A tile comes in just before its first keys, and goes out just after its last. */
        for (int64_t i = 0; i < b.count && wf_tile_horizon(&b.tiles[i], shape) < end; i++) {
            const wf_tile *tile = pair.queries = &b.tiles[i];
            const int64_t reach = wf_tile_reach(tile);
            pair.keys = wf_min(reach, end) - pair.first_key;
            if (pair.keys <= 0)
                continue;
            if (i == started) {
                start_queries(&running[i], cpu->isa, args, tile,
                              room + 2 * (1 + i) * wf_tile_floats(shape->head_size));
                if (++started < b.count)
                    wf_tile_expect(pair.ahead, &b.tiles[started], args->type, args->q);
            }
            if (reach <= end)
                wf_tile_expect(pair.ahead, tile, args->type, args->out);
            cpu->isa->attend(&pair, &running[i]);
            if (reach <= end)
                finish_queries(&running[i], cpu->isa, args, tile);
        }
    }
}

void wf_cpu_attention(wf_device *device, const wf_attention_args *args) {
    const wf_cpu *cpu = wf_cpu_of(device);
    const wf_attention_shape *shape = &args->shape;
    if (shape->tokens == 0)
        return;
    if (args->cache)
        wf_cpu_run(cpu, append_to_cache, args, wf_attention_count_tasks(shape, 1, WF_TILE_HEADS),
                   4 * shape->tokens * shape->kv_heads * shape->head_size);
    forward_job job = {.args = args,
                       .group = shape->heads / shape->kv_heads,
                       .block_tiles =
                           wf_attention_block_tiles(device, shape->tokens * shape->heads)};
    wf_cpu_run(cpu, attend_block, &job,
               wf_attention_count_tasks(shape, job.group, job.block_tiles * WF_TILE_HEADS),
               wf_attention_cost(shape));
}
