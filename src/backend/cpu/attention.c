/* Attention's forward pass, with or without the KV cache. A task is one tile of queries. */
#include "backend/cpu/attention_tile.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* One thread's part of the workspace. */
typedef struct buffers {
    float *scores;  /* [WF_TILE_KEYS, WF_QUERY_COLUMNS] */
    float *queries; /* [head_size, WF_QUERY_COLUMNS], scaled */
    float *sums;    /* [head_size, WF_QUERY_COLUMNS]: the output, before its division */
    float *rows;    /* [WF_QUERY_COLUMNS, padded head size] */
} buffers;

static int64_t buffer_floats(int64_t head_size) {
    return (WF_TILE_KEYS + 3 * wf_padded_head_size(head_size)) * WF_QUERY_COLUMNS;
}

static buffers buffers_of(const wf_attention_args *args, const wf_worker *worker) {
    int64_t tile = wf_padded_head_size(args->shape.head_size) * WF_QUERY_COLUMNS;
    float *scores = (float *)args->workspace + worker->index * buffer_floats(args->shape.head_size);
    float *rest = scores + (int64_t)WF_TILE_KEYS * WF_QUERY_COLUMNS;
    return (buffers){scores, rest, rest + tile, rest + 2 * tile};
}

int64_t wf_cpu_attention_workspace(const wf_device *device, const wf_attention_args *args) {
    return device->threads * buffer_floats(args->shape.head_size) * (int64_t)sizeof(float);
}

/* A page is [kv_heads, keys then values, WF_KV_PAGE_TOKENS, head_size]. */
int64_t wf_cpu_kv_page_elements(const wf_device *device, int64_t kv_heads, int64_t head_size) {
    (void)device;
    return kv_heads * 2 * WF_KV_PAGE_TOKENS * head_size;
}

static float *cached_key(const wf_attention_args *args, const wf_attention_task *task,
                         int64_t position) {
    const wf_kv_pages *cache = args->cache;
    int64_t page = cache->table[task->document * cache->table_width + position / WF_KV_PAGE_TOKENS];
    int64_t row = (page * args->shape.kv_heads + task->kv_head) * 2 * WF_KV_PAGE_TOKENS;
    return (float *)cache->pages + (row + position % WF_KV_PAGE_TOKENS) * args->shape.head_size;
}

static int64_t offset_of_key(const wf_attention_shape *shape, const wf_attention_task *task,
                             int64_t token) {
    return ((task->start + token) * shape->kv_heads + task->kv_head) * shape->head_size;
}

static void append_to_cache(const wf_cpu *cpu, const void *job, int64_t index, wf_worker *worker) {
    (void)cpu;
    (void)worker;
    const wf_attention_args *args = job;
    wf_attention_task task = wf_attention_find_task(&args->shape, 1, WF_TILE_KEYS, index);
    int64_t size = args->shape.head_size, first = task.piece * WF_TILE_KEYS;
    for (int64_t token = first; token < wf_min(first + WF_TILE_KEYS, task.tokens); token++) {
        float *key = cached_key(args, &task, args->cache->past[task.document] + token);
        int64_t offset = offset_of_key(&args->shape, &task, token);
        memcpy(key, (const float *)args->k + offset, (size_t)size * sizeof(float));
        memcpy(key + WF_KV_PAGE_TOKENS * size, (const float *)args->v + offset,
               (size_t)size * sizeof(float));
    }
}

static void find_keys(wf_key_tile *keys, wf_key_tile *values, const wf_attention_args *args,
                      const wf_attention_task *task, int64_t first, int64_t count) {
    int64_t size = args->shape.head_size;
    if (args->cache) {
        *keys = (wf_key_tile){cached_key(args, task, first), size, first, count};
        *values = (wf_key_tile){keys->rows + WF_KV_PAGE_TOKENS * size, size, first, count};
    } else {
        int64_t offset = offset_of_key(&args->shape, task, first);
        *keys = (wf_key_tile){(const float *)args->k + offset, args->shape.kv_heads * size, first,
                              count};
        *values = (wf_key_tile){(const float *)args->v + offset, keys->stride, first, count};
    }
}

static void store_outputs(const wf_attention_args *args, const wf_query_tile *tile,
                          const buffers *own, const wf_running_softmax *running) {
    int64_t size = tile->head_size, stride = wf_padded_head_size(size);
    tile->isa->transpose(own->rows, stride, own->sums, WF_QUERY_COLUMNS, size, tile->columns);
    for (int64_t i = 0; i < tile->columns; i++) {
        tile->isa->scale(WF_DTYPE_F32, (float *)args->out + tile->heads[i] * size,
                         own->rows + i * stride, 1 / running->total[i], size);
        args->logsumexp[tile->heads[i]] = running->maximum[i] + logf(running->total[i]);
    }
}

/* False when the task is an empty one. */
static bool find_queries(wf_query_tile *tile, wf_attention_task *task, const wf_cpu *cpu,
                         const wf_attention_args *args, int64_t index, wf_worker *worker) {
    const wf_attention_shape *shape = &args->shape;
    *task = wf_attention_find_task(shape, shape->heads / shape->kv_heads, WF_QUERY_COLUMNS, index);
    wf_query_tile_init(tile, cpu, worker, shape, task, task->piece * WF_QUERY_COLUMNS,
                       args->cache ? args->cache->past[task->document] : 0);
    return tile->columns > 0;
}

static void expect_next_task(const wf_cpu *cpu, const wf_attention_args *args, int64_t index,
                             wf_worker *worker) {
    wf_query_tile tile;
    wf_attention_task task;
    while (++index < worker->end) {
        if (find_queries(&tile, &task, cpu, args, index, worker)) {
            wf_query_tile_expect(&tile, args->q);
            return;
        }
    }
}

/* Lists these values, and after them the next tile's keys. */
static void expect_keys(const wf_attention_args *args, const wf_query_tile *tile,
                        const wf_attention_task *task, const wf_key_tile *values) {
    int64_t first = values->first + WF_TILE_KEYS, left = wf_query_tile_reach(tile) - first;
    if (left > 0) {
        wf_key_tile keys, later_values;
        find_keys(&keys, &later_values, args, task, first, wf_min(left, WF_TILE_KEYS));
        wf_lookahead_add(tile->ahead, keys.rows, keys.stride, keys.count, tile->head_size);
    }
    wf_lookahead_add(tile->ahead, values->rows, values->stride, values->count, tile->head_size);
}

static void attend(const wf_cpu *cpu, const void *job, int64_t index, wf_worker *worker) {
    const wf_attention_args *args = job;
    const wf_attention_shape *shape = &args->shape;
    const wf_isa *isa = cpu->isa;
    wf_query_tile tile;
    wf_attention_task task;
    if (!find_queries(&tile, &task, cpu, args, index, worker))
        return;
    expect_next_task(cpu, args, index, worker);
    wf_query_tile_expect(&tile, args->out);

    buffers own = buffers_of(args, worker);
    wf_query_tile_load(&tile, own.rows, own.queries, args->q, shape->scale);
    wf_running_softmax running;
    isa->fill(running.maximum, -FLT_MAX, WF_QUERY_COLUMNS);
    isa->fill(running.total, 0, WF_QUERY_COLUMNS);
    isa->fill(own.sums, 0, shape->head_size * WF_QUERY_COLUMNS);

    int64_t reach = wf_query_tile_reach(&tile);
    bool first_visit = (task.piece + 1) * WF_QUERY_COLUMNS >= task.tokens * tile.group;
    int64_t start = wf_query_tile_horizon(&tile, 0) / WF_TILE_KEYS * WF_TILE_KEYS;
    for (int64_t first = start; first < reach; first += WF_TILE_KEYS) {
        wf_key_tile keys, values;
        find_keys(&keys, &values, args, &task, first, wf_min(reach - first, WF_TILE_KEYS));
        if (first_visit)
            expect_keys(args, &tile, &task, &values);
        wf_tile_score(&tile, own.scores, &keys, own.queries);
        wf_tile_mask(&tile, own.scores, &keys, -INFINITY);
        isa->softmax_tile(own.scores, &running, own.sums, keys.count, tile.columns,
                          shape->head_size);
        wf_tile_add_to_queries(&tile, own.sums, &values, own.scores);
    }
    store_outputs(args, &tile, &own, &running);
}

void wf_cpu_attention(wf_device *device, const wf_attention_args *args) {
    const wf_cpu *cpu = wf_cpu_of(device);
    const wf_attention_shape *shape = &args->shape;
    if (shape->tokens == 0)
        return;
    if (args->cache)
        wf_cpu_run(cpu, append_to_cache, args, wf_attention_count_tasks(shape, 1, WF_TILE_KEYS),
                   4 * shape->tokens * shape->kv_heads * shape->head_size);
    int64_t group = shape->heads / shape->kv_heads;
    wf_cpu_run(cpu, attend, args, wf_attention_count_tasks(shape, group, WF_QUERY_COLUMNS),
               wf_attention_cost(shape));
}
