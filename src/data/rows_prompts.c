/* The rows of train.objective=grpo: a prompt each, with the record that the reward will see. Such
 * data sets are small beside the text that they lead to, so they are held in memory, uncached. */
#include "data/rows.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "data/answer.h"
#include "data/reader.h"
#include "io/json.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

typedef struct prompt {
    size_t first_id, length;
    size_t record;     /* where it starts in `records` */
    uint64_t checksum; /* of its ids and its record's own fields */
} prompt;

typedef struct prompts {
    wf_rows rows;
    prompt *items;
    size_t count, capacity;
    wf_ids ids;
    wf_buffer records; /* JSON texts, each with its terminator */
} prompts;

typedef struct reading {
    prompts *self;
    const wf_rows_request *request;
    wf_reader reader;
    wf_encoder *encoder;
    wf_example example;
    size_t room; /* for a prompt, beside the longest completion */
    int64_t overlong;
    size_t longest;
} reading;

static void fill_row(const wf_row *out, wf_rows *rows, int64_t index) {
    const prompts *self = (const prompts *)rows;
    const prompt *item = &self->items[index];
    for (size_t i = 0; i < item->length; i++) {
        out->input_ids[i] = self->ids.items[item->first_id + i];
        out->segment_ids[i] = 1;
    }
}

static const char *record_of(const wf_rows *rows, int64_t index) {
    const prompts *self = (const prompts *)rows;
    return self->records.data + self->items[index].record;
}

static void close_rows(wf_rows *rows) {
    prompts *self = (prompts *)rows;
    wf_free(self->items);
    wf_free(self->ids.items);
    wf_buffer_release(&self->records);
    wf_free(self);
}

static weft_status check_prompt(const reading *r, const json_t *posed) {
    const wf_ids *ids = &r->example.ids;
    const weft_settings *settings = r->request->settings;
    for (size_t i = 0; i < ids->count; i++)
        if (r->request->vocab_size > 0 && ids->items[i] >= r->request->vocab_size)
            return wf_fail(WEFT_ERROR_FORMAT,
                           "the prompt has token id %d, outside the model's vocabulary of %" PRId64,
                           ids->items[i], r->request->vocab_size);
    if (settings->reward.match != WF_AUTO)
        WF_TRY(wf_answer_check(json_object_get(posed, "answer"), settings->reward.match));
    if (ids->count > r->room && settings->data.overlong == WF_OVERLONG_ERROR)
        return wf_fail(
            WEFT_ERROR_FORMAT,
            "the prompt has %zu tokens, but grpo.max_tokens leaves it %zu of a row; raise "
            "data.seq_len, or set data.overlong to truncate or drop",
            ids->count, r->room);
    return WEFT_OK;
}

/* A run keeps this, so it leaves out the rest of what a reward is told, which may grow. */
static weft_status seal_prompt(prompt *item, prompts *self, const json_t *posed) {
    wf_buffer *scratch = &self->records;
    WF_TRY(wf_json_format(scratch, json_object_get(posed, "record"), JSON_COMPACT));
    item->checksum = XXH3_64bits_withSeed(
        scratch->data + item->record, scratch->length - item->record,
        XXH3_64bits(self->ids.items + item->first_id, item->length * sizeof(int32_t)));
    scratch->length = item->record;
    return WEFT_OK;
}

/* A prompt that is too long keeps its end, which is what the model goes on from. */
static weft_status keep_prompt(reading *r, const json_t *posed) {
    prompts *self = r->self;
    const wf_ids *ids = &r->example.ids;
    size_t length = ids->count < r->room ? ids->count : r->room;
    r->longest = ids->count > r->longest ? ids->count : r->longest;
    r->overlong += length < ids->count;
    if (length < ids->count && r->request->settings->data.overlong == WF_OVERLONG_DROP)
        return WEFT_OK;
    WF_TRY(WF_RESERVE(self->items, self->capacity, self->count + 1));
    WF_TRY(WF_RESERVE(self->ids.items, self->ids.capacity, self->ids.count + length));
    self->items[self->count++] = (prompt){self->ids.count, length, self->records.length};
    memcpy(self->ids.items + self->ids.count, ids->items + ids->count - length,
           length * sizeof *ids->items);
    self->ids.count += length;
    self->rows.info.has_chats |= r->example.is_chat;
    if (r->example.remarks & 1U << WF_REMARK_TOOLS)
        wf_remarks_add(&r->reader.remarks, WF_REMARK_TOOLS, r->reader.record.source,
                       r->reader.record.line);
    WF_TRY(seal_prompt(&self->items[self->count - 1], self, posed));
    WF_TRY(wf_json_format(&self->records, posed, JSON_COMPACT));
    return wf_buffer_append(&self->records, "", 1);
}

static weft_status read_prompt(reading *r) {
    wf_reader *reader = &r->reader;
    json_t *fields = NULL, *posed = json_object();
    weft_status status;
    WF_CHECK(posed ? WEFT_OK : wf_fail(WEFT_ERROR_MEMORY, "out of memory"));
    WF_CHECK(wf_record_parse(&fields, &reader->record, reader->sources, reader->columns));
    WF_CHECK(wf_record_pose(&r->example, posed, fields, &r->request->rules, r->encoder));
    WF_CHECK(check_prompt(r, posed));
    status = keep_prompt(r, posed);
done:
    json_decref(fields);
    json_decref(posed);
    return wf_record_settle(status, &reader->remarks, &reader->record, reader->sources);
}

static void report(const reading *r) {
    const wf_rows_request *request = r->request;
    wf_sources_report(r->reader.sources);
    wf_remarks_report(&r->reader.remarks, r->reader.sources);
    if (r->overlong > 0)
        wf_log_warning("%s: prompts %s for having more than the %zu tokens that grpo.max_tokens "
                       "leaves of a row: %s; the longest has %zu, so raise data.seq_len",
                       request->path,
                       request->settings->data.overlong == WF_OVERLONG_DROP ? "dropped"
                                                                            : "cut to their ends",
                       r->room, wf_label_count(r->overlong).text, r->longest);
    if (r->self->rows.info.has_chats && wf_chat_get_info(request->rules.chat)->chatml)
        wf_log_info("The tokenizer has no chat template, so the chats in %s are written in ChatML, "
                    "which an export will carry",
                    request->path);
}

static weft_status read_prompts(reading *r) {
    const wf_rows_request *request = r->request;
    if (request->rules.tokenizer)
        WF_TRY(wf_encoder_open(&r->encoder, request->rules.tokenizer));
    for (;;) {
        WF_TRY(wf_reader_next(&r->reader));
        if (!r->reader.record.bytes)
            break;
        WF_TRY(read_prompt(r));
    }
    /* The held-out part leaves it to the train split to describe the files that they share. */
    if (request->split == WEFT_SPLIT_TRAIN || request->fraction == 0)
        report(r);
    if (r->self->count > 0)
        return WEFT_OK;
    WF_TRY(wf_remarks_explain_nothing(&r->reader.remarks, r->reader.sources));
    return wf_fail(WEFT_ERROR_FORMAT, "%s has no prompts%s", request->path,
                   r->overlong > 0 ? " that fit; raise data.seq_len" : "");
}

static weft_status keep_split(prompts *self, const wf_rows_request *request) {
    weft_loader_info *info = &self->rows.info;
    int64_t all = (int64_t)self->count;
    WF_TRY(wf_rows_count_split(&info->rows, all, request));
    for (int64_t i = 0; i < info->rows; i++) {
        /* In place, since no row comes from before its own index. */
        prompt item = self->items[i] =
            self->items[wf_rows_in_split(request->split, i, info->rows, all)];
        info->tokens += (int64_t)item.length;
        info->fingerprint = wf_random_bits(info->fingerprint, item.checksum);
    }
    info->documents = info->rows;
    return WEFT_OK;
}

weft_status wf_rows_open_prompts(wf_rows **out, const wf_rows_request *request) {
    *out = NULL;
    const weft_settings *settings = request->settings;
    int64_t room = request->row_length - wf_grpo_max_tokens(settings, request->row_length);
    if (room < 1)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "a row of %" PRId64 " tokens leaves no room for a prompt before a "
                       "completion; raise data.seq_len, or lower grpo.max_tokens",
                       request->row_length);
    prompts *self;
    WF_TRY(WF_NEW(self, 1));
    int packing = settings->data.packing == WF_AUTO ? WF_PACKING_BEST_FIT : settings->data.packing;
    self->rows =
        (wf_rows){.info = {.row_length = request->row_length, .packing = wf_packing_names[packing]},
                  .fill = fill_row,
                  .close = close_rows,
                  .record = record_of};
    *out = &self->rows;
    wf_sources sources;
    reading r = {self, request, .reader = {&sources, &request->rules.columns},
                 .room = (size_t)room};
    weft_status status;
    WF_CHECK(wf_sources_find(&sources, request->path, settings));
    WF_CHECK(read_prompts(&r));
    status = keep_split(self, request);
done:
    wf_reader_close(&r.reader);
    wf_encoder_close(r.encoder);
    wf_free(r.example.ids.items);
    wf_free(r.example.labels.items);
    wf_sources_release(&sources);
    return status;
}
