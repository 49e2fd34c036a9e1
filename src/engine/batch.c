#include "engine/batch.h"

#include "base/abi.h"
#include "base/memory.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

weft_status wf_token_list_reset(wf_token_list *list, int64_t tokens) {
    int64_t stride = tokens + 1;
    WF_TRY(WF_RESERVE(list->block, list->block_capacity, WF_TOKEN_LIST_ARRAYS * stride));
    int32_t *block = list->block;
    *list = (wf_token_list){.block = block,
                            .block_capacity = list->block_capacity,
                            .stride = stride,
                            .ids = block,
                            .positions = block + stride,
                            .starts = block + 2 * stride,
                            .output_rows = block + 3 * stride,
                            .targets = block + 4 * stride,
                            .token_rows = block + 5 * stride};
    list->starts[0] = 0;
    return WEFT_OK;
}

void wf_token_list_add_document(wf_token_list *list, const int32_t *ids, int64_t length,
                                int64_t past) {
    for (int64_t i = 0; i < length; i++) {
        list->ids[list->tokens + i] = ids[i];
        list->positions[list->tokens + i] = (int32_t)(past + i);
        list->token_rows[list->tokens + i] = (int32_t)list->rows;
    }
    list->end_own = list->tokens += length;
    list->starts[++list->documents] = (int32_t)list->tokens;
    list->longest = wf_max(list->longest, past + length);
    list->attended_pairs += length * past + length * (length + 1) / 2;
}

static weft_status check_form(const weft_batch *batch, const wf_batch_limits *limits) {
    if (batch->rows < 1 || batch->row_length < 1)
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "the batch is empty: it has %" PRId64 " rows of %" PRId64, batch->rows,
                       batch->row_length);
    if (batch->row_length > limits->row_length ||
        batch->rows > limits->rows * limits->row_length / batch->row_length * limits->ranks)
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "the batch, %" PRId64 " rows of %" PRId64
                       ", is beyond the engine's capacity of %" PRId64 " rows of %" PRId64
                       "; pass it as several micro-batches, or compile for a larger one",
                       batch->rows, batch->row_length, limits->rows * limits->ranks,
                       limits->row_length);
    if (!batch->input_ids)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the batch's input_ids is NULL");
    if (batch->targets && batch->mask)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the batch has both targets and a mask; give one");
    for (size_t i = 0; i < batch->array_count; i++) {
        if (!batch->array_names || !batch->arrays || !batch->array_names[i] || !batch->arrays[i])
            return wf_fail(WEFT_ERROR_ARGUMENT, "the batch's array %zu or its name is NULL", i);
        for (size_t j = 0; j < i; j++)
            if (strcmp(batch->array_names[i], batch->array_names[j]) == 0)
                return wf_fail(WEFT_ERROR_ARGUMENT, "the batch has two arrays named %s",
                               batch->array_names[i]);
    }
    return WEFT_OK;
}

static weft_status copy_arrays(wf_staged_batch *out, const weft_batch *batch, size_t cells) {
    size_t count = batch->array_count;
    WF_TRY(WF_RESERVE(out->floats, out->float_capacity, count * cells));
    WF_TRY(WF_RESERVE(out->names, out->name_capacity, count));
    WF_TRY(WF_RESERVE(out->arrays, out->array_capacity, count));
    out->name_text.length = 0;
    for (size_t i = 0; i < count; i++) {
        const char *name = batch->array_names[i];
        WF_TRY(wf_buffer_append(&out->name_text, name, strlen(name) + 1));
        out->arrays[i] = memcpy(out->floats + i * cells, batch->arrays[i], cells * sizeof(float));
    }
    for (size_t i = 0, offset = 0; i < count; i++) {
        out->names[i] = out->name_text.data + offset;
        offset += strlen(out->names[i]) + 1;
    }
    out->batch.array_count = count;
    out->batch.array_names = out->names;
    out->batch.arrays = out->arrays;
    return WEFT_OK;
}

static int32_t segment_at(const weft_batch *batch, int64_t cell) {
    return batch->segment_ids ? batch->segment_ids[cell] : 1;
}

static bool continues_document(const weft_batch *batch, int64_t cell) {
    return cell % batch->row_length != 0 && segment_at(batch, cell) == segment_at(batch, cell - 1);
}

static int32_t target_at(const weft_batch *batch, int64_t cell) {
    if (batch->targets)
        return batch->targets[cell];
    bool has_next = segment_at(batch, cell) != 0 && continues_document(batch, cell + 1);
    return has_next && (!batch->mask || batch->mask[cell + 1]) ? batch->input_ids[cell + 1]
                                                               : WEFT_NO_TARGET;
}

static weft_status check_id(const char *role, int32_t id, int64_t vocab_size) {
    if (id >= 0 && id < vocab_size)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_ARGUMENT, "%s %d is outside the model's vocabulary of %" PRId64, role,
                   id, vocab_size);
}

static weft_status check_cell(const weft_batch *batch, int64_t cell, int64_t vocab_size) {
    int32_t segment = segment_at(batch, cell);
    int32_t target = batch->targets ? batch->targets[cell] : WEFT_NO_TARGET;
    if (segment < 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "segment id %d is negative", segment);
    if (segment == 0)
        return target == WEFT_NO_TARGET
                   ? WEFT_OK
                   : wf_fail(WEFT_ERROR_ARGUMENT, "padding (segment id 0) has a target; use %d",
                             WEFT_NO_TARGET);
    WF_TRY(check_id("token id", batch->input_ids[cell], vocab_size));
    return target == WEFT_NO_TARGET ? WEFT_OK : check_id("target", target, vocab_size);
}

weft_status wf_batch_stage(wf_staged_batch *out, const weft_batch *batch,
                           const wf_batch_limits *limits) {
    weft_batch given;
    WF_TRY(WF_STRUCT_IN(given, batch));
    WF_TRY(check_form(&given, limits));
    int64_t cells = given.rows * given.row_length;
    WF_TRY(WF_RESERVE(out->integers, out->integer_capacity, 3 * cells));
    int32_t *ids = out->integers, *targets = ids + cells, *segments = targets + cells;
    for (int64_t cell = 0; cell < cells; cell++) {
        weft_status status = check_cell(&given, cell, limits->vocab_size);
        if (status != WEFT_OK)
            return wf_fail_within(status, "the batch's row %" PRId64 ", position %" PRId64,
                                  cell / given.row_length, cell % given.row_length);
        ids[cell] = given.input_ids[cell];
        targets[cell] = target_at(&given, cell);
        segments[cell] = segment_at(&given, cell);
    }
    out->batch = (weft_batch){.struct_size = sizeof(weft_batch),
                              .rows = given.rows,
                              .row_length = given.row_length,
                              .input_ids = ids,
                              .targets = targets,
                              .segment_ids = segments};
    WF_TRY(copy_arrays(out, &given, (size_t)cells));
    out->given_rows = given.rows;
    out->checksum =
        XXH3_64bits_withSeed(ids, 3 * (size_t)cells * sizeof *ids, (uint64_t)given.rows);
    if (given.array_count > 0)
        out->checksum ^=
            XXH3_64bits(out->floats, given.array_count * (size_t)cells * sizeof(float));
    return WEFT_OK;
}

void wf_batch_keep_rows(wf_staged_batch *staged, int64_t first, int64_t stride) {
    weft_batch *batch = &staged->batch;
    int64_t length = batch->row_length, cells = batch->rows * length, kept = 0;
    for (int64_t row = first; row < batch->rows; row += stride, kept++) {
        for (int64_t i = 0; row != kept && i < 3; i++)
            memcpy(staged->integers + i * cells + kept * length,
                   staged->integers + i * cells + row * length, (size_t)length * sizeof(int32_t));
        for (int64_t i = 0; row != kept && i < (int64_t)batch->array_count; i++)
            memcpy(staged->floats + i * cells + kept * length,
                   staged->floats + i * cells + row * length, (size_t)length * sizeof(float));
    }
    batch->rows = kept;
}

void wf_staged_batch_release(wf_staged_batch *staged) {
    wf_free(staged->integers);
    wf_free(staged->floats);
    wf_free(staged->names);
    wf_free(staged->arrays);
    wf_buffer_release(&staged->name_text);
    *staged = (wf_staged_batch){0};
}

const float *weft_batch_array(const weft_batch *batch, const char *name) {
    weft_batch given;
    if (!name || WF_STRUCT_IN(given, batch) != WEFT_OK || !given.array_names || !given.arrays)
        return NULL;
    for (size_t i = 0; i < given.array_count; i++)
        if (given.array_names[i] && strcmp(given.array_names[i], name) == 0)
            return given.arrays[i];
    return NULL;
}

int64_t weft_batch_document_end(const weft_batch *batch, int64_t cell) {
    weft_batch given;
    if (WF_STRUCT_IN(given, batch) != WEFT_OK || cell < 0 || given.row_length <= 0 ||
        cell / given.row_length >= given.rows)
        return -1;
    int64_t end = cell + 1;
    while (continues_document(&given, end))
        end++;
    return end;
}
