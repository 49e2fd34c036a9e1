/* What attention's drivers hand to its microkernels: a tile of queries and a tile of keys.
 *
 * The queries that read one KV head are numbered through the document token by token, and within a
 * token head by head. Scores are [keys, queries]: softmax thus runs down vector lanes, and one
 * token's heads share a vector during generation. Tiles of keys are counted from the document's
 * start, so a query's arithmetic does not depend on which others are beside it. */
#ifndef WF_BACKEND_CPU_ATTENTION_PAIR_H
#define WF_BACKEND_CPU_ATTENTION_PAIR_H

#include "backend/cpu/lookahead.h"
#include "backend/kernels.h"

enum {
    WF_TILE_HEADS = WF_KV_PAGE_TOKENS,
    WF_COLUMN_PITCH =
        WF_TILE_HEADS + WF_LINE_FLOATS /* an odd number of cache lines, as every pitch is */
};

/* Up to WF_TILE_HEADS queries or keys, and where they lie in the kernel's arrays. A thread holds
 * them in fp32, as `rows` [count, pitch] or as `columns` [head_size, WF_COLUMN_PITCH]. */
typedef struct wf_tile {
    int64_t count, head_size, pitch;
    int64_t first, group; /* its first one's number in the document, and how many a token has */
    int64_t heads[WF_TILE_HEADS];     /* of each: its index in [tokens, heads] */
    int32_t positions[WF_TILE_HEADS]; /* of each one's token; the last repeats to the end */
} wf_tile;

typedef struct wf_tile_pair {
    const wf_tile *queries;
    const float *k, *v; /* [keys, key_pitch], readable in whole vectors */
    int64_t first_key, keys, key_pitch;
    int64_t window; /* as in the shape, but never 0, and within an int32_t */
    /* A weight of zero hides a finite value and leaves a sum's bits as they were. Unless all rows
     * are known to be finite, products have to step around the masked pairs. */
    bool finite;
    float *weights;      /* room for [WF_TILE_HEADS, WF_COLUMN_PITCH] */
    wf_lookahead *ahead; /* some of it is fetched along the way */
} wf_tile_pair;

/* What the forward pass keeps of a tile of queries while it passes over the keys. */
typedef struct wf_running_softmax {
    const float *q_columns; /* scaled */
    float *sums;            /* rows: the output, before its division by `total` */
    float maximum[WF_TILE_HEADS];
    float total[WF_TILE_HEADS]; /* of exp(score - maximum) */
} wf_running_softmax;

/* What the backward pass adds to a pair. */
typedef struct wf_pair_gradients {
    float *d_q, *d_k, *d_v;           /* rows, which are added to */
    float *q, *d_out;                 /* rows */
    float *q_columns, *d_out_columns; /* both scaled */
    float *d_scores;                  /* as much room as the weights have */
    float logsumexp[WF_TILE_HEADS];
    float expected[WF_TILE_HEADS]; /* d_out . out, scaled */
} wf_pair_gradients;

#endif
