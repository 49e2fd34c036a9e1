/* The public loader: which rows make each step's batch. */
#include <weft/loader.h>

#include "base/abi.h"
#include "base/memory.h"
#include "base/random.h"
#include "config/paths.h"
#include "data/rows.h"
#include "data/sources.h"

enum {
    DEFAULT_ROW_LENGTH = 256
};

struct weft_loader {
    wf_rows *rows;
    int64_t batch_size;
    bool shuffle;
    uint64_t shuffle_key;
    int32_t *arrays; /* input ids, targets and segment ids, each [rows, row_length] */
    size_t capacity;
    int64_t *row_numbers; /* [rows] */
    size_t row_number_capacity;
};

static weft_status choose_data(wf_rows_request *request) {
    const weft_settings *settings = request->settings;
    if (request->split != WEFT_SPLIT_TRAIN && request->split != WEFT_SPLIT_EVAL)
        return wf_fail(WEFT_ERROR_ARGUMENT, "%d is not a weft_split", (int)request->split);
    if (settings->eval.path && settings->eval.fraction > 0)
        return wf_fail(WEFT_ERROR_SETTINGS, "give eval.path or eval.fraction, not both");
    if (request->split == WEFT_SPLIT_EVAL && !settings->eval.path && settings->eval.fraction == 0)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "there is no validation data; set eval.path or eval.fraction");
    bool has_own_files = request->split == WEFT_SPLIT_EVAL && settings->eval.path;
    request->path = has_own_files ? settings->eval.path : settings->data.path;
    request->fraction = settings->eval.fraction;
    request->row_length =
        settings->data.seq_len == WF_AUTO ? DEFAULT_ROW_LENGTH : settings->data.seq_len;
    return WEFT_OK;
}

static weft_status choose_tokens(wf_rows_request *request, const weft_loader_options *options) {
    if (options->vocab_size < 0 || options->vocab_size > INT32_MAX)
        return wf_fail(WEFT_ERROR_ARGUMENT, "a vocabulary cannot have %lld tokens",
                       (long long)options->vocab_size);
    weft_tokenizer_info tokenizer = {.struct_size = sizeof tokenizer, .end_id = -1};
    if (options->tokenizer)
        WF_TRY(weft_tokenizer_get_info(&tokenizer, options->tokenizer));
    if (options->tokenizer && tokenizer.end_id < 0 && options->end_id) {
        tokenizer.end_id = *options->end_id;
        if (tokenizer.end_id < 0)
            return wf_fail(WEFT_ERROR_ARGUMENT, "the end-of-text id cannot be %d",
                           (int)tokenizer.end_id);
    }
    request->vocab_size = options->vocab_size > 0 ? options->vocab_size : tokenizer.vocab_size;
    request->rules =
        (wf_record_rules){.columns = request->settings->data.columns,
                          .wants_pairs = request->settings->train.objective == WF_OBJECTIVE_DPO,
                          .tokenizer = options->tokenizer,
                          .tokenizer_size = tokenizer.vocab_size,
                          .end_id = tokenizer.end_id};
    return WEFT_OK;
}

static weft_status open_source(wf_rows **out, const wf_rows_request *request) {
    if (wf_is_synthetic(request->path))
        return wf_rows_open_synthetic(out, request);
    wf_paths paths;
    weft_status status = wf_paths_parse(&paths, request->path);
    if (status == WEFT_OK)
        status = paths.items[0].weight > 0 ? wf_rows_open_mixed(out, request, &paths)
                                           : wf_rows_open_files(out, request);
    wf_paths_release(&paths);
    return status;
}

static weft_status open_rows(wf_rows **out, wf_rows_request *request) {
    wf_chat *chat = NULL;
    if (request->rules.tokenizer)
        WF_TRY(wf_chat_open(&chat, request->rules.tokenizer, request->rules.end_id));
    request->rules.chat = chat;
    weft_status status = open_source(out, request);
    request->rules.chat = NULL;
    wf_chat_close(chat);
    return status;
}

weft_status weft_loader_open(weft_loader **out, const weft_settings *settings,
                             const weft_loader_options *options) {
    WF_REQUIRE(out);
    *out = NULL;
    WF_REQUIRE(settings);
    weft_loader_options own;
    WF_TRY(WF_STRUCT_IN(own, options));
    wf_rows_request request = {.settings = settings, .split = own.split};
    WF_TRY(choose_data(&request));
    WF_TRY(choose_tokens(&request, &own));

    weft_loader *loader;
    WF_TRY(WF_NEW(loader, 1));
    loader->batch_size = settings->train.batch_size;
    loader->shuffle = settings->data.shuffle && own.split == WEFT_SPLIT_TRAIN;
    loader->shuffle_key = wf_random_key((uint64_t)settings->train.seed, "shuffle");
    weft_status status = open_rows(&loader->rows, &request);
    if (status != WEFT_OK) {
        weft_loader_close(loader);
        return status;
    }
    weft_loader_info *info = &loader->rows->info;
    info->steps_per_epoch = wf_divide_up(info->rows, loader->batch_size);
    info->fill_rate = (double)info->tokens / ((double)info->rows * (double)info->row_length);
    *out = loader;
    return WEFT_OK;
}

void weft_loader_close(weft_loader *loader) {
    if (!loader)
        return;
    if (loader->rows)
        loader->rows->close(loader->rows);
    wf_free(loader->arrays);
    wf_free(loader->row_numbers);
    wf_free(loader);
}

weft_status weft_loader_get_info(weft_loader_info *out, const weft_loader *loader) {
    WF_REQUIRE(loader);
    return WF_STRUCT_OUT(out, loader->rows->info);
}

int64_t wf_rows_permute(const wf_rows *rows, const uint64_t *key, int64_t epoch, int64_t place) {
    return key ? wf_random_permute(wf_random_bits(*key, (uint64_t)epoch), place, rows->info.rows)
               : place;
}

/* Returns the row's number. */
static int64_t read_row(const wf_row *out, weft_loader *loader, int64_t epoch, int64_t place) {
    wf_rows *rows = loader->rows;
    for (int64_t i = 0; i < rows->info.row_length; i++) {
        out->input_ids[i] = out->segment_ids[i] = 0;
        out->targets[i] = WEFT_NO_TARGET;
    }
    const uint64_t *key = loader->shuffle ? &loader->shuffle_key : NULL;
    place = (rows->choose ? rows->choose : wf_rows_permute)(rows, key, epoch, place);
    rows->fill(out, rows, place);
    return place;
}

weft_status weft_loader_read(weft_batch *out, weft_loader *loader, int64_t step, int64_t first_row,
                             int64_t max_rows) {
    WF_REQUIRE(out);
    WF_REQUIRE(loader);
    if (step < 1 || first_row < 0 || max_rows < 1)
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "cannot read %lld rows from row %lld of step %lld: steps count from 1 and "
                       "rows from 0, and max_rows must be positive",
                       (long long)max_rows, (long long)first_row, (long long)step);
    const weft_loader_info *info = &loader->rows->info;
    /* Room for a full batch's share even now, so that a short batch makes no later one allocate. */
    max_rows = wf_min(max_rows, wf_min(loader->batch_size, info->rows));
    int64_t size = wf_size_multiply(max_rows, info->row_length);
    WF_TRY(WF_RESERVE(loader->arrays, loader->capacity, wf_size_multiply(size, 3)));
    WF_TRY(WF_RESERVE(loader->row_numbers, loader->row_number_capacity, max_rows));

    int64_t epoch = (step - 1) / info->steps_per_epoch;
    int64_t batch_start = (step - 1) % info->steps_per_epoch * loader->batch_size;
    int64_t batch_rows = wf_min(loader->batch_size, info->rows - batch_start);
    weft_batch batch = {.rows = wf_min(max_rows, wf_max(batch_rows - first_row, 0)),
                        .row_length = info->row_length,
                        .input_ids = loader->arrays,
                        .targets = loader->arrays + size,
                        .segment_ids = loader->arrays + 2 * size};
    for (int64_t i = 0; i < batch.rows; i++) {
        int32_t *row = loader->arrays + i * info->row_length;
        loader->row_numbers[i] = read_row(&(wf_row){row, row + size, row + 2 * size}, loader, epoch,
                                          batch_start + first_row + i);
    }
    return WF_STRUCT_OUT(out, batch);
}

const int64_t *weft_loader_row_numbers(const weft_loader *loader) {
    return loader ? loader->row_numbers : NULL;
}

const char *weft_loader_record(const weft_loader *loader, int64_t row_number) {
    const wf_rows *rows = loader ? loader->rows : NULL;
    if (!rows || !rows->record || row_number < 0 || row_number >= rows->info.rows)
        return NULL;
    return rows->record(rows, row_number);
}
