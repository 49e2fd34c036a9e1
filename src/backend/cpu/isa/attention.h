/* Microkernels: attention between one tile of queries and one of keys, forward and backward. */
#ifndef WF_BACKEND_CPU_ISA_ATTENTION_H
#define WF_BACKEND_CPU_ISA_ATTENTION_H

#include "backend/cpu/isa/softmax.h"
#include "backend/cpu/isa/tile_product.h"

#include <string.h>

static inline interval clamped(int64_t first, int64_t end, int64_t count) {
    return (interval){wf_min(wf_max(first, 0), count), wf_min(wf_max(end, 0), count)};
}

/* The mask, both ways round, for any of the pair's queries or keys from `first` to `last`. With
 * the two swapped, it is for all of them. */
static inline interval keys_seen_by(const wf_tile_pair *pair, int64_t first, int64_t last) {
    const int32_t *positions = pair->queries->positions;
    return clamped(positions[first] - pair->first_key + 1 - pair->window,
                   positions[last] - pair->first_key + 1, pair->keys);
}

static inline interval queries_that_see(const wf_tile_pair *pair, int64_t first, int64_t last) {
    const wf_tile *queries = pair->queries;
    return clamped((pair->first_key + first) * queries->group - queries->first,
                   (pair->first_key + last + pair->window) * queries->group - queries->first,
                   queries->count);
}

static bool is_masked(const wf_tile_pair *pair) {
    interval common = keys_seen_by(pair, pair->queries->count - 1, 0);
    return common.end - common.first < pair->keys;
}

/* scores [keys, queries] = rows columns. Masked ones may be left as they were. */
static void score(const wf_tile_pair *pair, float *scores, const float *rows,
                  const float *columns) {
    const tile_product product = {
        .out = scores, .a = rows, .b = columns, .key_pitch = pair->key_pitch, .ahead = pair->ahead};
    const int64_t count = pair->queries->count;
    /* A staircase: each step has the keys that a further cache line of queries adds. */
    interval keys = {.end = keys_seen_by(pair, 0, 0).first};
    for (int64_t query = 0; query < count; query += WF_LINE_FLOATS) {
        int64_t end = keys_seen_by(pair, query, query + WF_LINE_FLOATS - 1).end;
        if (end <= keys.end)
            continue;
        keys = (interval){keys.end, wf_min(wf_max(end, keys.end + LEAST_ROWS), pair->keys)};
        multiply_part(INTO_SCORES, &product, keys, (interval){query, count},
                      (interval){0, pair->queries->head_size});
    }
}

/* Of the vector of queries at `query` and these keys, sets the masked scores to `value`. */
WF_SPECIALISED void mask_keys(const wf_tile_pair *pair, float *scores, int64_t query, interval keys,
                              float value) {
    vec_bits distance;
    memcpy(&distance, pair->queries->positions + query, sizeof distance);
    distance -= (uint32_t)(pair->first_key + keys.first); /* to a later key, it wraps round */
    const uint32_t window = (uint32_t)pair->window;
    for (int64_t key = keys.first; key < keys.end; key++, distance -= 1) {
        float *at = scores + key * WF_COLUMN_PITCH + query;
        vec_bits seen = (vec_bits)(distance < window);
        vec_store(at,
                  (vec)(((vec_bits)vec_load(at) & seen) | ((vec_bits)vec_splat(value) & ~seen)));
    }
}

/* The same for the keys that some of those queries see. The rest become zeros. */
static void mask(const wf_tile_pair *pair, float *scores, int64_t query, float value) {
    interval some = keys_seen_by(pair, query, query + LANES - 1);
    interval all = keys_seen_by(pair, query + LANES - 1, query);
    mask_keys(pair, scores, query, (interval){some.first, wf_min(all.first, all.end)}, value);
    mask_keys(pair, scores, query, (interval){all.end, some.end}, value);
    for (int64_t key = 0; key < some.first; key++)
        vec_store(scores + key * WF_COLUMN_PITCH + query, vec_splat(0));
    for (int64_t key = some.end, end = pair->keys; key < end; key++)
        vec_store(scores + key * WF_COLUMN_PITCH + query, vec_splat(0));
}

/* Goes only as deep as the mask lets each block of rows. The weights have been masked. */
WF_SPECIALISED void add_weighted(product_form form, const wf_tile_pair *pair, float *sums,
                                 const float *factors, const float *weights, const float *heads) {
    const wf_tile *queries = pair->queries;
    const tile_product product = {.out = sums,
                                  .a = weights,
                                  .b = heads,
                                  .key_pitch = pair->key_pitch,
                                  .query_pitch = queries->pitch,
                                  .factors = factors,
                                  .ahead = pair->ahead};
    const bool masked = is_masked(pair);
    const int64_t rows = form == INTO_QUERIES ? queries->count : pair->keys;
    for (int64_t row = 0, end; row < rows; row = end) {
        end = !masked ? rows : row + (pair->finite ? block_rows(rows - row) : 1);
        interval depth = form == INTO_QUERIES ? keys_seen_by(pair, row, end - 1)
                                              : queries_that_see(pair, row, end - 1);
        if (depth.first < depth.end)
            multiply_part(form, &product, (interval){row, end}, (interval){0, queries->head_size},
                          depth);
    }
}

/* Each query's sum, times any factor of its own, takes the keys' `rows`, weighted. */
static void add_to_queries(const wf_tile_pair *pair, float *sums, const float *factors,
                           const float *weights, const float *rows) {
    add_weighted(INTO_QUERIES, pair, sums, factors, weights, rows);
}

/* Each key's sum takes the queries' `rows`, weighted. */
static void add_to_keys(const wf_tile_pair *pair, float *sums, const float *weights,
                        const float *rows) {
    add_weighted(INTO_KEYS, pair, sums, NULL, weights, rows);
}

static void attend(const wf_tile_pair *pair, wf_running_softmax *running) {
    float shrink[WF_TILE_HEADS]; /* takes what has been summed so far to the new maximum */
    score(pair, pair->weights, pair->k, running->q_columns);
    for (int64_t query = 0; query < pair->queries->count; query += LANES) {
        mask(pair, pair->weights, query, -INFINITY);
        const interval keys = keys_seen_by(pair, query, query + LANES - 1);
        float *at = pair->weights + keys.first * WF_COLUMN_PITCH + query;
        vec before = vec_load(running->maximum + query), total = vec_splat(0);
        vec largest = largest_of(before, at, WF_COLUMN_PITCH, keys.end - keys.first);
        for (int64_t key = keys.first; key < keys.end; key++, at += WF_COLUMN_PITCH) {
            vec weight = vec_exp_bounded(vec_load(at) - largest);
            vec_store(at, weight);
            total += weight;
        }
        vec factor = vec_exp_bounded(before - largest);
        vec_store(shrink + query, factor);
        vec_store(running->maximum + query, largest);
        vec_store(running->total + query, vec_fma(vec_load(running->total + query), factor, total));
    }
    add_to_queries(pair, running->sums, shrink, pair->weights, pair->v);
}

static void attend_backward(const wf_tile_pair *pair, const wf_pair_gradients *g) {
    float *weights = pair->weights, *d_scores = g->d_scores;
    score(pair, weights, pair->k, g->q_columns);
    score(pair, d_scores, pair->v, g->d_out_columns);
    for (int64_t query = 0; query < pair->queries->count; query += LANES) {
        const interval keys = keys_seen_by(pair, query, query + LANES - 1);
        const vec shift = vec_load(g->logsumexp + query), mean = vec_load(g->expected + query);
        for (int64_t key = keys.first; key < keys.end; key++) {
            int64_t i = key * WF_COLUMN_PITCH + query;
            vec weight = vec_exp_bounded(vec_load(weights + i) - shift);
            vec_store(weights + i, weight);
            vec_store(d_scores + i, weight * (vec_load(d_scores + i) - mean));
        }
        mask(pair, weights, query, 0);
        mask(pair, d_scores, query, 0);
    }
    add_to_keys(pair, g->d_v, weights, g->d_out);
    add_to_keys(pair, g->d_k, d_scores, g->q);
    add_to_queries(pair, g->d_q, NULL, d_scores, pair->k);
}

#endif
