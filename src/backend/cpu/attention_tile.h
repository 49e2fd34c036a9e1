/* What attention's forward and backward passes share.
 *
 * The queries that read one KV head are numbered as columns: token by token through the document,
 * and within a token head by head. A tile of scores is [keys, columns]. Softmax thus runs down
 * vector lanes, keys and values are read where they lie, and one token's heads share a vector
 * during generation. Tiles of keys are counted from the document's start, so a column's arithmetic
 * does not depend on which others are beside it. */
#ifndef WF_BACKEND_CPU_ATTENTION_TILE_H
#define WF_BACKEND_CPU_ATTENTION_TILE_H

#include "backend/cpu/cpu.h"

enum {
    WF_TILE_KEYS = WF_KV_PAGE_TOKENS
};

typedef struct wf_query_tile {
    const wf_isa *isa;
    wf_lookahead *ahead;
    int64_t head_size, group;        /* `group` query heads read each KV head */
    int64_t window;                  /* as in the shape */
    int64_t first, columns;          /* counted from the document's start, cached tokens included */
    int64_t heads[WF_QUERY_COLUMNS]; /* each column's index in [tokens, heads] */
} wf_query_tile;

/* Up to WF_TILE_KEYS consecutive keys, or their values. */
typedef struct wf_key_tile {
    const float *rows; /* [count, head_size] */
    int64_t stride;
    int64_t first, count; /* positions in the document */
} wf_key_tile;

/* One of the equal pieces into which each document is cut, for one KV head. */
typedef struct wf_attention_task {
    int64_t document, kv_head;
    int64_t start, tokens; /* of the document */
    int64_t piece;         /* falls as the task's index rises, and may lie beyond the end */
} wf_attention_task;

/* A piece has `size` items, and a token `per_token` of them. */
int64_t wf_attention_count_tasks(const wf_attention_shape *shape, int64_t per_token, int64_t size);
wf_attention_task wf_attention_find_task(const wf_attention_shape *shape, int64_t per_token,
                                         int64_t size, int64_t index);
int64_t wf_attention_cost(const wf_attention_shape *shape);

/* The tile that begins at `column` of the task's new tokens, which follow `past` cached ones. */
void wf_query_tile_init(wf_query_tile *tile, const wf_cpu *cpu, wf_worker *worker,
                        const wf_attention_shape *shape, const wf_attention_task *task,
                        int64_t column, int64_t past);

/* The number of keys that the last column sees. */
static inline int64_t wf_query_tile_reach(const wf_query_tile *tile) {
    return (tile->first + tile->columns - 1) / tile->group + 1;
}

/* The first key that the column sees. */
static inline int64_t wf_query_tile_horizon(const wf_query_tile *tile, int64_t column) {
    if (tile->window == 0)
        return 0;
    return wf_max((tile->first + column) / tile->group + 1 - tile->window, 0);
}

/* The stride of a tile held as [columns, head_size]. */
static inline int64_t wf_padded_head_size(int64_t head_size) {
    return wf_round_up(head_size, WF_LINE_FLOATS);
}

/* Reads factor * from [tokens, heads, head_size] as both `rows` [columns, padded head size] and
 * `transposed` [head_size, WF_QUERY_COLUMNS]. */
void wf_query_tile_load(const wf_query_tile *tile, float *rows, float *transposed,
                        const float *from, float factor);

/* Lists the tile's rows of `array` [tokens, heads, head_size] in the lookahead. */
void wf_query_tile_expect(const wf_query_tile *tile, const float *array);

/* scores [keys, columns] = keys transposed_queries. Masked ones may be left as they were. */
void wf_tile_score(const wf_query_tile *tile, float *scores, const wf_key_tile *keys,
                   const float *transposed_queries);

/* Sets the scores of keys that come after their query, or before its window. */
void wf_tile_mask(const wf_query_tile *tile, float *scores, const wf_key_tile *keys, float value);

/* Both take masked weights [keys, columns]. A masked pair adds nothing, even to a NaN. */

/* sums [head_size, WF_QUERY_COLUMNS] += the keys' rows, weighted. */
void wf_tile_add_to_queries(const wf_query_tile *tile, float *sums, const wf_key_tile *keys,
                            const float *weights);

/* sums, laid out as the keys' rows, += `rows` [columns, padded head size], weighted. */
void wf_tile_add_to_keys(const wf_query_tile *tile, float *sums, const wf_key_tile *keys,
                         const float *weights, const float *rows);

#endif
