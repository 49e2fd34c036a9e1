#include "data/corpus.h"

#include "base/memory.h"
#include "io/path.h"

#include <string.h>
#include <weft/batch.h>

enum {
    WRITE_SIZE = 256 << 10
};

static weft_status open_in(wf_file *out, const char *folder, const char *name, wf_file_mode mode) {
    char *path;
    WF_TRY(wf_path_join(&path, folder, name));
    weft_status status = wf_file_open(out, path, mode);
    wf_free(path);
    return status;
}

weft_status wf_corpus_writer_open(wf_corpus_writer *out, const char *folder) {
    *out = (wf_corpus_writer){0};
    WF_TRY(open_in(&out->tokens_file, folder, "tokens", WF_FILE_CREATE));
    WF_TRY(open_in(&out->index_file, folder, "index", WF_FILE_CREATE));
    WF_TRY(open_in(&out->summary_file, folder, "summary", WF_FILE_CREATE));
    return wf_hasher_open(&out->hasher);
}

static weft_status drain(wf_file *file, wf_buffer *pending, size_t threshold) {
    if (pending->length < threshold)
        return WEFT_OK;
    WF_TRY(wf_file_write(file, pending->data, pending->length));
    pending->length = 0;
    return WEFT_OK;
}

static void note_extreme(wf_extreme *extreme, int64_t value, const wf_record *record) {
    if (value > extreme->value)
        *extreme = (wf_extreme){value, (int64_t)record->source, record->line};
}

static weft_status add_numbers(wf_corpus_writer *writer, const wf_ids *ids, int32_t bias, bool wide,
                               const wf_record *record) {
    wf_buffer *pending = &writer->tokens;
    size_t size = ids->count * (wide ? sizeof(uint32_t) : sizeof(uint16_t));
    if (size == 0)
        return WEFT_OK;
    WF_TRY(WF_RESERVE(pending->data, pending->capacity, pending->length + size));
    char *out = pending->data + pending->length;
    int64_t largest = 0;
    for (size_t i = 0; i < ids->count; i++) {
        int32_t id = ids->items[i];
        uint32_t number = id == WEFT_NO_TARGET ? 0 : (uint32_t)(id + bias);
        uint16_t narrow = (uint16_t)number;
        if (wide)
            memcpy(out + i * sizeof number, &number, sizeof number);
        else
            memcpy(out + i * sizeof narrow, &narrow, sizeof narrow);
        largest = wf_max(largest, id);
    }
    pending->length += size;
    writer->tokens_size += (int64_t)size;
    note_extreme(&writer->summary.largest_id, largest, record);
    wf_hasher_add(writer->hasher, ids->items, ids->count * sizeof *ids->items);
    return drain(&writer->tokens_file, pending, WRITE_SIZE);
}

static weft_status end_pair(wf_corpus_writer *writer, int64_t chosen_length) {
    writer->tokens_size += (int64_t)sizeof chosen_length;
    wf_hasher_add_number(writer->hasher, (uint64_t)chosen_length);
    return wf_buffer_append(&writer->tokens, &chosen_length, sizeof chosen_length);
}

static weft_status end_document(wf_corpus_writer *writer, bool wide, bool labelled,
                                int64_t chosen_length) {
    if (writer->document_length == 0) {
        writer->summary.empty_records++;
        return WEFT_OK;
    }
    if (chosen_length > 0)
        WF_TRY(end_pair(writer, chosen_length));
    uint64_t entry = (uint64_t)writer->tokens_size << WF_INDEX_FLAG_BITS |
                     (chosen_length > 0 ? WF_INDEX_PAIR : 0U) | (wide ? WF_INDEX_WIDE : 0U) |
                     (labelled ? WF_INDEX_LABELLED : 0U);
    wf_hasher_add_number(writer->hasher, (uint64_t)writer->document_length << 1 | labelled);
    writer->summary.documents++;
    writer->document_length = 0;
    WF_TRY(wf_buffer_append(&writer->index, &entry, sizeof entry));
    return drain(&writer->index_file, &writer->index, WRITE_SIZE);
}

weft_status wf_corpus_writer_add(wf_corpus_writer *writer, const wf_example *example,
                                 const wf_record *record) {
    bool labelled = example->labels.count > 0;
    bool wide = example->largest_possible_id + labelled > UINT16_MAX;
    WF_TRY(add_numbers(writer, &example->ids, 0, wide, record));
    WF_TRY(add_numbers(writer, &example->labels, 1, wide, record));
    note_extreme(&writer->summary.longest_labelled, (int64_t)example->labels.count, record);
    writer->document_length += (int64_t)example->ids.count;
    writer->summary.tokens += (int64_t)example->ids.count;
    writer->summary.chats += example->is_chat;
    writer->summary.padding += example->padding;
    return record->last ? end_document(writer, wide, labelled, example->chosen_length) : WEFT_OK;
}

weft_status wf_corpus_writer_finish(wf_corpus_writer *writer) {
    writer->summary.fingerprint = wf_hasher_digest(writer->hasher).low;
    WF_TRY(drain(&writer->tokens_file, &writer->tokens, 1));
    WF_TRY(drain(&writer->index_file, &writer->index, 1));
    WF_TRY(wf_file_write(&writer->summary_file, &writer->summary, sizeof writer->summary));
    WF_TRY(wf_file_sync(&writer->tokens_file));
    WF_TRY(wf_file_sync(&writer->index_file));
    return wf_file_sync(&writer->summary_file);
}

void wf_corpus_writer_close(wf_corpus_writer *writer) {
    wf_file_close(&writer->tokens_file);
    wf_file_close(&writer->index_file);
    wf_file_close(&writer->summary_file);
    wf_buffer_release(&writer->tokens);
    wf_buffer_release(&writer->index);
    wf_hasher_close(writer->hasher);
    *writer = (wf_corpus_writer){0};
}

weft_status wf_corpus_open(wf_corpus *out, const char *folder) {
    *out = (wf_corpus){0};
    wf_file file;
    WF_TRY(open_in(&file, folder, "summary", WF_FILE_READ));
    weft_status status = wf_file_read_at(&out->summary, sizeof out->summary, &file, 0);
    wf_file_close(&file);
    WF_TRY(status);
    WF_TRY(wf_mapping_open(&out->tokens, folder, "tokens"));
    return wf_mapping_open(&out->index, folder, "index");
}

void wf_corpus_close(wf_corpus *corpus) {
    wf_mapping_close(&corpus->tokens);
    wf_mapping_close(&corpus->index);
}

static uint64_t index_entry(wf_corpus *corpus, int64_t number) {
    uint64_t entry = 0;
    const int64_t size = sizeof entry;
    if (number >= 0)
        memcpy(&entry, wf_mapping_at(&corpus->index, number * size, size), sizeof entry);
    return entry;
}

wf_document wf_corpus_document(wf_corpus *corpus, int64_t number) {
    uint64_t entry = index_entry(corpus, number);
    int64_t start = (int64_t)(index_entry(corpus, number - 1) >> WF_INDEX_FLAG_BITS);
    int64_t size = (int64_t)(entry >> WF_INDEX_FLAG_BITS) - start;
    wf_document document = {.offset = start,
                            .width = entry & WF_INDEX_WIDE ? 4 : 2,
                            .labelled = entry & WF_INDEX_LABELLED,
                            .is_pair = entry & WF_INDEX_PAIR};
    size -= document.is_pair ? (int64_t)sizeof(int64_t) : 0;
    document.length = size / document.width / (document.labelled ? 2 : 1);
    return document;
}

int64_t wf_corpus_chosen_length(wf_corpus *corpus, const wf_document *pair) {
    int64_t length, offset = pair->offset + 2 * pair->length * pair->width;
    memcpy(&length, wf_mapping_at(&corpus->tokens, offset, sizeof length), sizeof length);
    return length;
}

void wf_corpus_read_ids(int32_t *out, wf_corpus *corpus, const wf_document *document, int64_t start,
                        int64_t count) {
    const unsigned char *bytes = wf_mapping_at(
        &corpus->tokens, document->offset + start * document->width, count * document->width);
    if (document->width == sizeof *out) {
        memcpy(out, bytes, (size_t)count * sizeof *out);
        return;
    }
    for (size_t i = 0; i < (size_t)count; i++) {
        uint16_t narrow;
        memcpy(&narrow, bytes + i * sizeof narrow, sizeof narrow);
        out[i] = narrow;
    }
}

void wf_corpus_read_labels(int32_t *out, wf_corpus *corpus, const wf_document *document,
                           int64_t start, int64_t count) {
    wf_corpus_read_ids(out, corpus, document, (document->labelled ? document->length : 0) + start,
                       count);
    for (int64_t i = 0; document->labelled && i < count; i++)
        out[i] = out[i] == 0 ? WEFT_NO_TARGET : out[i] - 1;
}
