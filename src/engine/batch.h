/* The engine's own copy of a caller's batch, checked, and the list of tokens that a pass takes. */
#ifndef WF_ENGINE_BATCH_H
#define WF_ENGINE_BATCH_H

#include "base/text.h"

#include <weft/batch.h>

/* Documents end to end, on the host. Zeroed, it has no room. */
typedef struct wf_token_list {
    int64_t tokens, documents, outputs;
    int64_t longest, attended_pairs;
    int64_t rows;               /* of a batch that have ended: the next document is in this one */
    int64_t first_own, end_own; /* this rank's range of the tokens, which output_rows count from */

    /* Six arrays of `stride` elements in one block, which goes to the device in one copy. */
    int32_t *block;
    size_t block_capacity;
    int64_t stride;
    int32_t *ids, *positions, *token_rows; /* [tokens] */
    int32_t *starts;                       /* [documents + 1] */
    int32_t *output_rows, *targets;        /* [outputs] */
} wf_token_list;

enum {
    WF_TOKEN_LIST_ARRAYS = 6
};

/* Empties the list, and makes room for `tokens`. */
weft_status wf_token_list_reset(wf_token_list *list, int64_t tokens);

/* Adds a document, or the part of one that follows `past` cached tokens. */
void wf_token_list_add_document(wf_token_list *list, const int32_t *ids, int64_t length,
                                int64_t past);

/* Zeroed, it is empty. Its memory is kept from one batch to the next. */
typedef struct wf_staged_batch {
    weft_batch batch; /* with targets and segment_ids made explicit */
    uint64_t checksum;
    int64_t given_rows; /* as the checksum, from before any were dropped */

    /* What `batch` points into. */
    int32_t *integers;
    float *floats;
    const char **names;
    const float **arrays;
    size_t integer_capacity, float_capacity, name_capacity, array_capacity;
    wf_buffer name_text;
} wf_staged_batch;

typedef struct wf_batch_limits {
    int64_t ranks; /* each takes `rows` of `row_length`, or more that are shorter */
    int64_t rows, row_length, vocab_size;
} wf_batch_limits;

weft_status wf_batch_stage(wf_staged_batch *out, const weft_batch *batch,
                           const wf_batch_limits *limits);

/* Keeps only rows first, first + stride and so on, which may be none. */
void wf_batch_keep_rows(wf_staged_batch *staged, int64_t first, int64_t stride);
void wf_staged_batch_release(wf_staged_batch *staged);

#endif
