/* Dummy rows: each is one document of uniformly random ids, made when it is asked for. */
#include "data/rows.h"

#include "base/memory.h"
#include "base/random.h"

#include <math.h>

enum {
    TRAIN_ROWS = 1 << 20,
    EVAL_ROWS = 1 << 10 /* of which eval.fraction takes its share, so that validation is short */
};

typedef struct synthetic {
    wf_rows rows;
    uint64_t key;
    uint64_t vocab_size;
} synthetic;

static void fill_row(const wf_row *out, wf_rows *rows, int64_t index) {
    const synthetic *self = (const synthetic *)rows;
    uint64_t key = wf_random_bits(self->key, (uint64_t)index);
    for (int64_t i = 0; i < rows->info.row_length; i++) {
        out->input_ids[i] = (int32_t)(wf_random_bits(key, (uint64_t)i) % self->vocab_size);
        out->segment_ids[i] = 1;
        if (i > 0)
            out->targets[i - 1] = out->input_ids[i];
    }
}

static void close_rows(wf_rows *rows) {
    wf_free(rows);
}

weft_status wf_rows_open_synthetic(wf_rows **out, const wf_rows_request *request) {
    *out = NULL;
    if (request->vocab_size == 0)
        return wf_fail(
            WEFT_ERROR_SETTINGS,
            "synthetic data needs the size of a vocabulary; name a model or a tokenizer");
    if (request->row_length < 2)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "synthetic rows of one token have no targets; raise data.seq_len");
    synthetic *self;
    WF_TRY(WF_NEW(self, 1));
    int64_t count = TRAIN_ROWS;
    self->key = wf_random_key((uint64_t)request->settings->train.seed, "synthetic");
    self->vocab_size = (uint64_t)request->vocab_size;
    if (request->split == WEFT_SPLIT_EVAL) {
        count =
            request->fraction > 0 ? wf_max(llround(request->fraction * EVAL_ROWS), 1) : EVAL_ROWS;
        self->key = wf_random_key(0, "synthetic eval");
    }
    uint64_t fingerprint = wf_random_bits(self->key, self->vocab_size);
    fingerprint = wf_random_bits(fingerprint, (uint64_t)request->row_length);
    self->rows = (wf_rows){.info = {.documents = count,
                                    .tokens = wf_size_multiply(count, request->row_length),
                                    .targets = wf_size_multiply(count, request->row_length - 1),
                                    .rows = count,
                                    .row_length = request->row_length,
                                    .fingerprint = wf_random_bits(fingerprint, (uint64_t)count),
                                    .packing = wf_packing_names[WF_PACKING_NONE]},
                           .fill = fill_row,
                           .close = close_rows};
    *out = &self->rows;
    return WEFT_OK;
}
