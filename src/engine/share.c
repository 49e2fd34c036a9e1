#include "engine/share.h"

#include "base/memory.h"

#include <stdlib.h>

typedef struct wf_rank_load {
    int64_t rows, tokens;
    double cost;
} rank_load;

wf_box wf_own_vocabulary(const weft_model *model) {
    wf_layout layout = wf_lay_out(
        &model->mesh, (wf_dim){WF_DIM_VOCABULARY, model->config.vocab_size}, (wf_dim){0});
    return wf_layout_local(&layout);
}

/* In multiply-adds of the forward pass. */
static wf_dealt_row weigh_row(const weft_batch *batch, int64_t row, const wf_model_config *c) {
    double queries = (double)(c->heads * c->head_size), keys = (double)(c->kv_heads * c->head_size);
    const wf_experts_config *e = &c->experts;
    double mlp_features =
        (double)((c->layers - e->layers) * c->mlp_width + e->layers * e->top_k * e->mlp_width);
    double per_token =
        (double)c->width * (2 * (double)c->layers * (queries + keys) + 3 * mlp_features);
    double per_pair = 2 * (double)c->layers * queries;
    double per_target = (double)(c->vocab_size * c->width);
    wf_dealt_row weighed = {.row = row};
    int64_t cell = row * batch->row_length, end = cell + batch->row_length;
    for (int64_t length; cell < end; cell += length) {
        length = weft_batch_document_end(batch, cell) - cell;
        for (int64_t i = 0; batch->segment_ids[cell] != 0 && i < length; i++) {
            weighed.tokens++;
            weighed.cost += per_token + per_pair * (double)(i + 1) +
                            (batch->targets[cell + i] == WEFT_NO_TARGET ? 0 : per_target);
        }
    }
    return weighed;
}

static int by_row(const wf_dealt_row *a, const wf_dealt_row *b) {
    return (a->row > b->row) - (a->row < b->row);
}

static int costliest_first(const void *left, const void *right) {
    const wf_dealt_row *a = left, *b = right;
    return a->cost != b->cost ? (a->cost < b->cost) - (a->cost > b->cost) : by_row(a, b);
}

static int by_rank(const void *left, const void *right) {
    const wf_dealt_row *a = left, *b = right;
    return a->rank != b->rank ? a->rank - b->rank : by_row(a, b);
}

/* Each row in turn, the costliest first, goes to the least loaded rank that has room. */
static void deal_rows(wf_share *share, int64_t rows, int ranks, int64_t most_rows) {
    for (int rank = 0; rank < ranks; rank++)
        share->loads[rank] = (rank_load){0};
    qsort(share->rows, (size_t)rows, sizeof *share->rows, costliest_first);
    for (wf_dealt_row *row = share->rows; row < share->rows + rows; row++) {
        rank_load *least = share->loads;
        for (rank_load *load = share->loads; load < share->loads + ranks; load++)
            if (least->rows == most_rows || (load->rows < most_rows && load->cost < least->cost))
                least = load;
        *least = (rank_load){least->rows + 1, least->tokens + row->tokens, least->cost + row->cost};
        row->rank = (int)(least - share->loads);
    }
    qsort(share->rows, (size_t)rows, sizeof *share->rows, by_rank);
}

/* A walk over the tokens of one rank's rows, which the sequence axis cuts into ranges. */
typedef struct walk {
    wf_share *share;
    const weft_batch *batch;
    wf_box vocabulary;
    int own_index, sequence_ranks;
    int row_rank, sequence_rank;
    int64_t token;
} walk;

static void visit_token(walk *w, int64_t cell) {
    wf_share *share = w->share;
    int64_t tokens = share->loads[w->row_rank].tokens, token = w->token++;
    int32_t target = w->batch->targets[cell];
    if (target == WEFT_NO_TARGET)
        return;
    while (token >= wf_sequence_start(tokens, w->sequence_rank + 1, w->sequence_ranks))
        w->sequence_rank++;
    int index = w->row_rank * w->sequence_ranks + w->sequence_rank;
    share->places[share->outputs++] = (int32_t)cell;
    share->bytes_by_rank[index] += (int64_t)sizeof(float);
    share->first_own_output += index < w->own_index;
    if (index != w->own_index)
        return;
    wf_token_list *list = &share->list;
    int64_t local = target - w->vocabulary.offsets[0];
    list->output_rows[list->outputs] =
        (int32_t)(token - wf_sequence_start(tokens, w->sequence_rank, w->sequence_ranks));
    /* Another rank's target still needs a stand-in, whose score is not used. */
    list->targets[list->outputs++] =
        local >= 0 && local < w->vocabulary.shape.dims[0] ? (int32_t)local : 0;
}

static void visit_row(walk *w, const wf_dealt_row *row) {
    const weft_batch *batch = w->batch;
    if (row->rank != w->row_rank) {
        w->row_rank = row->rank;
        w->token = w->sequence_rank = 0;
    }
    wf_token_list *list = &w->share->list;
    bool is_own = row->rank == w->own_index / w->sequence_ranks;
    int64_t cell = row->row * batch->row_length, end = cell + batch->row_length;
    for (int64_t length; cell < end; cell += length) {
        length = weft_batch_document_end(batch, cell) - cell;
        if (batch->segment_ids[cell] == 0)
            continue;
        for (int64_t i = 0; i < length; i++)
            visit_token(w, cell + i);
        if (is_own)
            wf_token_list_add_document(list, batch->input_ids + cell, length, 0);
    }
    if (is_own && list->rows++ == 0)
        w->share->own_rows = row;
}

weft_status wf_share_batch(wf_share *out, const weft_batch *batch, const weft_model *model,
                           int64_t most_rows) {
    const wf_mesh *mesh = &model->mesh;
    const wf_mesh_axis *sequence = &mesh->axes[WF_AXIS_SEQUENCE];
    int row_ranks = wf_mesh_size(mesh, WF_ROW_AXES), ranks = row_ranks * sequence->size;
    WF_TRY(WF_RESERVE(out->places, out->place_capacity, batch->rows * batch->row_length));
    WF_TRY(WF_RESERVE(out->bytes_by_rank, out->rank_capacity, ranks));
    WF_TRY(WF_RESERVE(out->rows, out->row_capacity, batch->rows));
    WF_TRY(WF_RESERVE(out->loads, out->load_capacity, row_ranks));
    WF_TRY(wf_token_list_reset(&out->list, wf_min(most_rows, batch->rows) * batch->row_length));

    for (int64_t row = 0; row < batch->rows; row++)
        out->rows[row] = weigh_row(batch, row, &model->config);
    deal_rows(out, batch->rows, row_ranks, most_rows);
    out->outputs = out->first_own_output = 0;
    for (int rank = 0; rank < ranks; rank++)
        out->bytes_by_rank[rank] = 0;
    walk w = {out, batch, wf_own_vocabulary(model), wf_mesh_index(mesh, WF_TOKEN_AXES),
              sequence->size};
    for (int64_t i = 0; i < batch->rows; i++)
        visit_row(&w, &out->rows[i]);

    wf_token_list *list = &out->list;
    list->first_own = wf_sequence_start(list->tokens, sequence->coordinate, sequence->size);
    list->end_own = wf_sequence_start(list->tokens, sequence->coordinate + 1, sequence->size);
    return WEFT_OK;
}

void wf_share_release(wf_share *share) {
    wf_free(share->list.block);
    wf_free(share->places);
    wf_free(share->bytes_by_rank);
    wf_free(share->rows);
    wf_free(share->loads);
    *share = (wf_share){0};
}
