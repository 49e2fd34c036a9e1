#include "backend/cpu/attention_tile.h"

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
    /* Late pieces see the most keys. Taking them first leaves small tasks to even out the end. */
    return (wf_attention_task){.document = low,
                               .kv_head = index / pieces,
                               .start = shape->starts[low],
                               .tokens = shape->starts[high] - shape->starts[low],
                               .piece = pieces - 1 - index % pieces};
}

int64_t wf_attention_cost(const wf_attention_shape *shape) {
    int64_t keys =
        shape->window > 0 ? wf_min(shape->window, shape->longest / 2) : shape->longest / 2;
    return wf_size_multiply(shape->tokens * shape->heads * shape->head_size, 1 + keys);
}

void wf_query_tile_init(wf_query_tile *tile, const wf_cpu *cpu, wf_worker *worker,
                        const wf_attention_shape *shape, const wf_attention_task *task,
                        int64_t column, int64_t past) {
    int64_t group = shape->heads / shape->kv_heads;
    tile->isa = cpu->isa;
    tile->ahead = &worker->ahead;
    tile->head_size = shape->head_size;
    tile->group = group;
    tile->window = shape->window;
    tile->first = past * group + column;
    tile->columns = wf_min(task->tokens * group - column, WF_QUERY_COLUMNS);
    int64_t token = task->start + column / group, member = column % group;
    for (int64_t i = 0; i < tile->columns; i++) {
        tile->heads[i] = token * shape->heads + task->kv_head * group + member;
        if (++member == group) {
            member = 0;
            token++;
        }
    }
}

void wf_query_tile_load(const wf_query_tile *tile, float *rows, float *transposed,
                        const float *from, float factor) {
    int64_t size = tile->head_size, stride = wf_padded_head_size(size);
    for (int64_t i = 0; i < tile->columns; i++)
        tile->isa->scale(WF_DTYPE_F32, rows + i * stride, from + tile->heads[i] * size, factor,
                         size);
    tile->isa->transpose(transposed, WF_QUERY_COLUMNS, rows, stride, tile->columns, size);
}

void wf_query_tile_expect(const wf_query_tile *tile, const float *array) {
    for (int64_t i = tile->columns - 1; i >= 0; i--)
        wf_lookahead_add(tile->ahead, array + tile->heads[i] * tile->head_size, 0, 1,
                         tile->head_size);
}

/* The causal rule, both ways round. Later columns see no fewer keys. */
static int64_t keys_seen(const wf_query_tile *tile, const wf_key_tile *keys, int64_t column) {
    int64_t seen = (tile->first + column) / tile->group + 1 - keys->first;
    return wf_min(wf_max(seen, 0), keys->count);
}

static int64_t columns_blind(const wf_query_tile *tile, const wf_key_tile *keys, int64_t key) {
    return wf_max((keys->first + key) * tile->group - tile->first, 0);
}

/* The window's rule, likewise. Later columns have left no fewer keys behind. */
static int64_t keys_behind(const wf_query_tile *tile, const wf_key_tile *keys, int64_t column) {
    return wf_min(wf_max(wf_query_tile_horizon(tile, column) - keys->first, 0), keys->count);
}

static int64_t columns_in_range(const wf_query_tile *tile, const wf_key_tile *keys, int64_t key) {
    if (tile->window == 0)
        return tile->columns;
    int64_t end = (keys->first + key + tile->window) * tile->group - tile->first;
    return wf_min(wf_max(end, 0), tile->columns);
}

void wf_tile_score(const wf_query_tile *tile, float *scores, const wf_key_tile *keys,
                   const float *transposed_queries) {
    for (int64_t key = 0, end; key < keys->count; key = end) {
        /* Whole register tiles, until a further cache line of columns is masked. */
        int64_t skipped = columns_blind(tile, keys, key) / WF_LINE_FLOATS * WF_LINE_FLOATS;
        int64_t rows = keys_seen(tile, keys, skipped + WF_LINE_FLOATS - 1) - key;
        end = wf_min(key + wf_round_up(rows, WF_TILE_ROWS), keys->count);
        tile->isa->multiply(&(wf_product){.out = scores + key * WF_QUERY_COLUMNS + skipped,
                                          .a = keys->rows + key * keys->stride,
                                          .b = transposed_queries + skipped,
                                          .rows = end - key,
                                          .columns = tile->columns - skipped,
                                          .depth = tile->head_size,
                                          .out_stride = WF_QUERY_COLUMNS,
                                          .a_stride = keys->stride,
                                          .a_step = 1,
                                          .b_stride = WF_QUERY_COLUMNS,
                                          .ahead = tile->ahead});
    }
}

void wf_tile_mask(const wf_query_tile *tile, float *scores, const wf_key_tile *keys, float value) {
    for (int64_t key = keys_seen(tile, keys, 0); key < keys->count; key++)
        tile->isa->fill(scores + key * WF_QUERY_COLUMNS, value, columns_blind(tile, keys, key));
    for (int64_t key = keys_behind(tile, keys, tile->columns - 1); key-- > 0;) {
        int64_t kept = columns_in_range(tile, keys, key);
        tile->isa->fill(scores + key * WF_QUERY_COLUMNS + kept, value, tile->columns - kept);
    }
}

/* A weight of zero hides a finite value and leaves a sum's bits as they were. Only where there is
 * another kind of value do these two have to step around the masked pairs. */

void wf_tile_add_to_queries(const wf_query_tile *tile, float *sums, const wf_key_tile *keys,
                            const float *weights) {
    int64_t common = keys_seen(tile, keys, 0), early = keys_behind(tile, keys, tile->columns - 1);
    int64_t step = WF_QUERY_COLUMNS;
    if (common < keys->count || early > 0)
        step = tile->isa->all_finite(keys->rows + common * keys->stride, keys->stride,
                                     keys->count - common, tile->head_size) &&
                       tile->isa->all_finite(keys->rows, keys->stride, early, tile->head_size)
                   ? wf_min(tile->isa->panel_columns, WF_QUERY_COLUMNS / 2)
                   : 1;
    for (int64_t column = 0; column < tile->columns; column += step) {
        int64_t columns = wf_min(tile->columns - column, step);
        int64_t skipped = keys_behind(tile, keys, column);
        tile->isa->multiply(
            &(wf_product){.out = sums + column,
                          .addend = sums + column,
                          .a = keys->rows + skipped * keys->stride,
                          .b = weights + skipped * WF_QUERY_COLUMNS + column,
                          .rows = tile->head_size,
                          .columns = columns,
                          .depth = keys_seen(tile, keys, column + columns - 1) - skipped,
                          .out_stride = WF_QUERY_COLUMNS,
                          .a_stride = 1,
                          .a_step = keys->stride,
                          .b_stride = WF_QUERY_COLUMNS,
                          .ahead = tile->ahead});
    }
}

void wf_tile_add_to_keys(const wf_query_tile *tile, float *sums, const wf_key_tile *keys,
                         const float *weights, const float *rows) {
    int64_t stride = wf_padded_head_size(tile->head_size), step = keys->count;
    int64_t masked = columns_blind(tile, keys, keys->count - 1);
    int64_t common = columns_in_range(tile, keys, 0);
    if (masked > 0 || common < tile->columns)
        step = tile->isa->all_finite(rows, stride, masked, tile->head_size) &&
                       tile->isa->all_finite(rows + common * stride, stride, tile->columns - common,
                                             tile->head_size)
                   ? WF_TILE_ROWS
                   : 1;
    for (int64_t key = 0; key < keys->count; key += step) {
        int64_t count = wf_min(keys->count - key, step), skipped = columns_blind(tile, keys, key);
        int64_t end = columns_in_range(tile, keys, key + count - 1);
        tile->isa->multiply(&(wf_product){.out = sums + key * keys->stride,
                                          .addend = sums + key * keys->stride,
                                          .a = weights + key * WF_QUERY_COLUMNS + skipped,
                                          .b = rows + skipped * stride,
                                          .rows = count,
                                          .columns = tile->head_size,
                                          .depth = end - skipped,
                                          .out_stride = keys->stride,
                                          .a_stride = WF_QUERY_COLUMNS,
                                          .a_step = 1,
                                          .b_stride = stride,
                                          .ahead = tile->ahead});
    }
}
