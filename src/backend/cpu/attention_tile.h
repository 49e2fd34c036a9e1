/* What attention's forward and backward passes share: cutting documents into tasks and tiles. */
#ifndef WF_BACKEND_CPU_ATTENTION_TILE_H
#define WF_BACKEND_CPU_ATTENTION_TILE_H

#include "backend/cpu/cpu.h"

enum {
    WF_MAX_BLOCK_TILES = 8,
    WF_SCORE_FLOATS = WF_TILE_HEADS * WF_COLUMN_PITCH
};

/* One of the equal pieces into which each document is cut, for one KV head. */
typedef struct wf_attention_task {
    int64_t document, kv_head;
    int64_t start, tokens; /* of the document */
    int64_t piece;         /* may lie beyond the end */
} wf_attention_task;

/* A piece has `size` items, and a token `per_token` of them. */
int64_t wf_attention_count_tasks(const wf_attention_shape *shape, int64_t per_token, int64_t size);
wf_attention_task wf_attention_find_task(const wf_attention_shape *shape, int64_t per_token,
                                         int64_t size, int64_t index);
int64_t wf_attention_cost(const wf_attention_shape *shape);

/* A row's length in a thread's copy. Rows that lie an odd number of cache lines apart spread over
 * all of the cache's sets; where they came from, they crowd into a few. */
static inline int64_t wf_tile_pitch(int64_t head_size) {
    return (wf_divide_up(head_size, WF_LINE_FLOATS) | 1) * WF_LINE_FLOATS;
}

/* The room that a tile takes, as rows or as columns. */
static inline int64_t wf_tile_floats(int64_t head_size) {
    return wf_max(WF_TILE_HEADS * wf_tile_pitch(head_size),
                  wf_round_up(head_size, WF_LINE_FLOATS) * WF_COLUMN_PITCH);
}

/* The tiles in a task's block: as many as `heads` in all allow without leaving threads idle. A
 * block may outgrow the second-level cache. It is read in order, which costs less than gathering
 * the other operand's scattered rows more often. */
int64_t wf_attention_block_tiles(const wf_device *device, int64_t heads);

/* The queries from number `first` on among the task's new tokens, which follow `past` others. */
void wf_tile_of_queries(wf_tile *tile, const wf_attention_shape *shape,
                        const wf_attention_task *task, int64_t first, int64_t past);

/* The keys from the task's new token `first` on. */
void wf_tile_of_keys(wf_tile *tile, const wf_attention_shape *shape, const wf_attention_task *task,
                     int64_t first);

/* Lists the tile's part of `array` in the lookahead. */
void wf_tile_expect(wf_lookahead *ahead, const wf_tile *tile, wf_dtype type, const void *array);

static inline int64_t wf_attention_window(const wf_attention_shape *shape) {
    return shape->window > 0 ? wf_min(shape->window, INT32_MAX) : INT32_MAX;
}

/* The first key that the tile's queries see, and the one after the last. */
static inline int64_t wf_tile_horizon(const wf_tile *queries, const wf_attention_shape *shape) {
    return wf_max(queries->positions[0] + 1 - wf_attention_window(shape), 0);
}

static inline int64_t wf_tile_reach(const wf_tile *queries) {
    return queries->positions[WF_TILE_HEADS - 1] + 1;
}

#endif
