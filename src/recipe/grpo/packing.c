#include "recipe/grpo/packing.h"

#include "base/memory.h"

#include <math.h>
#include <string.h>

enum {
    ROWS_SEARCHED = 16 /* padding is never computed, so a perfect fit would gain nothing */
};

static const char *const names[WF_TOKEN_ARRAYS] = {"advantage", "age", "sampler", "old",
                                                   "reference"};

/* The completion's last token is a target and no input. */
static int64_t document_length(const wf_rollouts *r, int64_t index) {
    return r->groups[index / r->group_size].prompt_length + r->items[index].length - 1;
}

/* Puts each document in the fullest of the latest rows that has room, and counts the rows. `starts`
 * gets its first cell, or -1. `used` has a zero for each rollout. */
static int64_t place(int64_t *starts, int64_t *used, const wf_rollouts *r, int64_t row_length,
                     int64_t searched) {
    int64_t rows = 0;
    for (int64_t i = 0; i < wf_rollouts_count(r); i++) {
        starts[i] = -1;
        if (isnan(r->items[i].reward))
            continue;
        int64_t length = document_length(r, i), best = rows;
        for (int64_t row = wf_max(rows - searched, 0); row < rows; row++)
            if (used[row] + length <= row_length && used[row] > used[best])
                best = row;
        starts[i] = best * row_length + used[best];
        used[best] += length;
        rows += best == rows;
    }
    return rows;
}

static weft_status allocate(wf_packed *out) {
    int64_t cells = wf_size_multiply(out->rows, out->row_length);
    WF_TRY(WF_NEW(out->input_ids, cells));
    WF_TRY(WF_NEW(out->targets, cells));
    WF_TRY(WF_NEW(out->segment_ids, cells));
    for (int array = 0; array < WF_TOKEN_ARRAYS; array++)
        WF_TRY(WF_NEW(out->arrays[array], cells));
    for (int64_t cell = 0; cell < cells; cell++)
        out->targets[cell] = WEFT_NO_TARGET;
    return WEFT_OK;
}

static void write_document(wf_packed *out, int64_t start, const wf_rollouts *r, int64_t index,
                           int64_t weight_step) {
    const wf_rollout_group *group = &r->groups[index / r->group_size];
    const int32_t *ids = r->ids + index * r->max_tokens;
    int32_t segment = start % out->row_length == 0 ? 1 : out->segment_ids[start - 1] + 1;
    for (int64_t i = 0; i < document_length(r, index); i++) {
        int64_t cell = start + i, next = i + 1 - group->prompt_length;
        out->segment_ids[cell] = segment;
        out->input_ids[cell] = next > 0 ? ids[next - 1] : r->prompt_ids[group->first_id + i];
        if (next < 0)
            continue;
        out->targets[cell] = ids[next];
        out->arrays[WF_ARRAY_ADVANTAGE][cell] = (float)r->items[index].advantage;
        out->arrays[WF_ARRAY_AGE][cell] = (float)(weight_step - group->weight_step);
        out->arrays[WF_ARRAY_SAMPLER][cell] = r->logprobs[index * r->max_tokens + next];
    }
}

weft_status wf_packed_open(wf_packed *out, const wf_rollouts *rollouts,
                           const weft_settings *settings, int64_t weight_step) {
    *out = (wf_packed){.row_length = settings->data.seq_len};
    int64_t count = wf_rollouts_count(rollouts), *starts;
    WF_TRY(WF_NEW(starts, 2 * count));
    int64_t searched = settings->data.packing == WF_PACKING_NONE ? 0 : ROWS_SEARCHED;
    out->rows = wf_max(place(starts, starts + count, rollouts, out->row_length, searched), 1);
    weft_status status = allocate(out);
    for (int64_t i = 0; status == WEFT_OK && i < count; i++)
        if (starts[i] >= 0)
            write_document(out, starts[i], rollouts, i, weight_step);
    wf_free(starts);
    return status;
}

void wf_packed_release(wf_packed *packed) {
    wf_free(packed->input_ids);
    wf_free(packed->targets);
    wf_free(packed->segment_ids);
    for (int array = 0; array < WF_TOKEN_ARRAYS; array++)
        wf_free(packed->arrays[array]);
    *packed = (wf_packed){0};
}

weft_batch wf_packed_slice(wf_packed *packed, int64_t first_row, int64_t rows) {
    int64_t start = first_row * packed->row_length;
    for (int array = 0; array < WF_TOKEN_ARRAYS; array++)
        packed->view[array] = packed->arrays[array] + start;
    return (weft_batch){.struct_size = sizeof(weft_batch),
                        .rows = wf_min(rows, packed->rows - first_row),
                        .row_length = packed->row_length,
                        .input_ids = packed->input_ids + start,
                        .targets = packed->targets + start,
                        .segment_ids = packed->segment_ids + start,
                        .array_count = WF_TOKEN_ARRAYS,
                        .array_names = names,
                        .arrays = packed->view};
}

weft_status wf_packed_score(wf_packed *packed, wf_token_array array, weft_engine *engine,
                            int64_t first_row, int64_t rows, double temperature) {
    weft_batch batch = wf_packed_slice(packed, first_row, rows);
    batch.array_count = 0;
    weft_scores scores = WEFT_INIT(weft_scores);
    scores.logprobs = packed->arrays[array] + first_row * packed->row_length;
    return weft_engine_score(&scores, engine, &batch, temperature);
}
