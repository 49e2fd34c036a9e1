/* Dividing a batch, which every rank has whole, among the ranks. */
#ifndef WF_ENGINE_SHARE_H
#define WF_ENGINE_SHARE_H

#include "engine/batch.h"
#include "model/model.h"

typedef struct wf_dealt_row {
    int64_t row, tokens;
    double cost;
    int rank;
} wf_dealt_row;

/* Zeroed, it is empty. Its memory is kept from one batch to the next. */
typedef struct wf_share {
    wf_token_list list;           /* this rank's work */
    const wf_dealt_row *own_rows; /* [list.rows] */

    /* The whole batch's targets, in the order of the ranks along WF_TOKEN_AXES. */
    int64_t outputs, first_own_output;
    int32_t *places;        /* [outputs]: where each lies in [rows, row_length] */
    int64_t *bytes_by_rank; /* of one float for each of a rank's targets */

    wf_dealt_row *rows;
    struct wf_rank_load *loads;
    size_t place_capacity, rank_capacity, row_capacity, load_capacity;
} wf_share;

/* `batch` is a staged one. Rows go to ranks by their cost, at most `most_rows` to each. */
weft_status wf_share_batch(wf_share *out, const weft_batch *batch, const weft_model *model,
                           int64_t most_rows);
void wf_share_release(wf_share *share);

/* The rows of the vocabulary that this rank scores. */
wf_box wf_own_vocabulary(const weft_model *model);

#endif
