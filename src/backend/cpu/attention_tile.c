#include "backend/cpu/attention_tile.h"

enum {
    TASKS_PER_THREAD = 4 /* if blocks can be made small enough */
};

/* Gives each document at least as many pieces as it needs, without a table of running totals. */
static int64_t first_piece(const wf_attention_shape *shape, int64_t per_token, int64_t size,
                           int64_t document) {
    return shape->starts[document] * per_token / size + document;
}

int64_t wf_attention_count_tasks(const wf_attention_shape *shape, int64_t per_token, int64_t size) {
    return first_piece(shape, per_token, size, shape->documents) * shape->kv_heads;
}

wf_attention_task wf_attention_find_task(const wf_attention_shape *shape, int64_t per_token,
                                         int64_t size, int64_t index) {
    int64_t low = 0, high = shape->documents;
    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        if (first_piece(shape, per_token, size, middle) * shape->kv_heads <= index)
            low = middle;
        else
            high = middle;
    }
    int64_t first = first_piece(shape, per_token, size, low);
    int64_t pieces = first_piece(shape, per_token, size, high) - first;
    index -= first * shape->kv_heads;
    /* Late pieces see the most keys. In turn with early ones, they make threads' shares even. */
    int64_t turn = index % pieces;
    return (wf_attention_task){.document = low,
                               .kv_head = index / pieces,
                               .start = shape->starts[low],
                               .tokens = shape->starts[high] - shape->starts[low],
                               .piece = turn % 2 ? turn / 2 : pieces - 1 - turn / 2};
}

int64_t wf_attention_cost(const wf_attention_shape *shape) {
    int64_t keys =
        shape->window > 0 ? wf_min(shape->window, shape->longest / 2) : shape->longest / 2;
    return wf_size_multiply(shape->tokens * shape->heads * shape->head_size, 1 + keys);
}

int64_t wf_attention_block_tiles(const wf_device *device, int64_t heads) {
    int64_t even = heads / ((int64_t)TASKS_PER_THREAD * device->threads * WF_TILE_HEADS);
    return wf_min(wf_max(even, 1), WF_MAX_BLOCK_TILES);
}

/* Each token has `group` heads for each KV head. */
static void find_tile(wf_tile *tile, const wf_attention_shape *shape, const wf_attention_task *task,
                      int64_t group, int64_t first, int64_t past) {
    const int64_t count = wf_min(task->tokens * group - first, WF_TILE_HEADS);
    tile->count = count;
    tile->head_size = shape->head_size;
    tile->pitch = wf_tile_pitch(shape->head_size);
    tile->first = past * group + first;
    tile->group = group;
    const int64_t others = (shape->kv_heads - 1) * group;
    int64_t token = first / group, member = first % group;
    int64_t head = ((task->start + token) * shape->kv_heads + task->kv_head) * group + member;
    for (int64_t i = 0; i < WF_TILE_HEADS; i++) {
        tile->heads[i] = head++;
        tile->positions[i] = (int32_t)(past + token);
        if (++member == group && i + 1 < count) {
            member = 0;
            token++;
            head += others;
        }
    }
}

void wf_tile_of_queries(wf_tile *tile, const wf_attention_shape *shape,
                        const wf_attention_task *task, int64_t first, int64_t past) {
    find_tile(tile, shape, task, shape->heads / shape->kv_heads, first, past);
}

void wf_tile_of_keys(wf_tile *tile, const wf_attention_shape *shape, const wf_attention_task *task,
                     int64_t first) {
    find_tile(tile, shape, task, 1, first, 0);
}

void wf_tile_expect(wf_lookahead *ahead, const wf_tile *tile, wf_dtype type, const void *array) {
    const int64_t bytes = tile->head_size * wf_dtype_size(type), count = tile->count;
    for (int64_t at = 0; at < bytes && ahead->count + count <= WF_MAX_SPANS;
         at += WF_SPAN_FLOATS * (int64_t)sizeof(float)) {
        ahead->count += count;
        for (int64_t i = 0, top = ahead->count - 1; i < count; i++)
            ahead->spans[top - i] =
                (const void *)((const char *)array + tile->heads[i] * bytes + at);
    }
}
