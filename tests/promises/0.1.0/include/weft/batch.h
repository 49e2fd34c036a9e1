/* A batch: rows of packed documents. */
#ifndef WEFT_BATCH_H
#define WEFT_BATCH_H

#include <weft/common.h>

#define WEFT_NO_TARGET (-100)

/* Every array is [rows, row_length], row after row, with no gaps. */
typedef struct weft_batch {
    size_t struct_size;
    int64_t rows;
    int64_t row_length;
    const int32_t *input_ids;

    /* What each position must predict, or WEFT_NO_TARGET. Give this or `mask`; with neither, each
     * position predicts the next token of its document. */
    const int32_t *targets;

    /* Non-zero on the tokens to be predicted, each by the position before it. A document's first
     * token has no such position, so its mask has no effect. */
    const uint8_t *mask;

    /* A run of equal ids within a row is one document, and 0 is padding. Documents never attend to
     * one another and each starts at position 0. NULL makes every row one document. */
    const int32_t *segment_ids;

    /* Named per-token values for the loss, such as weights or advantages. An element belongs to
     * the position that predicts, as `targets` does. */
    size_t array_count;
    const char *const *array_names;
    const float *const *arrays;
} weft_batch;

/* The array of that name, or NULL. */
WEFT_API const float *weft_batch_array(const weft_batch *batch, const char *name);

/* The cell after the document, or the run of padding, that goes on from `cell`. Cells count through
 * all rows, from 0. For a cell that the batch does not have, it is -1. */
WEFT_API int64_t weft_batch_document_end(const weft_batch *batch, int64_t cell);

#endif
