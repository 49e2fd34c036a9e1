/* Plain text: the whole file is one record, whose one field is its text. */
#include "data/reader.h"

#include "base/log.h"
#include "io/json.h"

#include <inttypes.h>
#include <string.h>

enum {
    PART_SIZE = 64 << 10
};

/* The cutter sees a window of a fixed size, so the parts depend on the text alone and not on how
 * the file stores it. */
static weft_status measure_part(size_t *length, wf_stream *stream, const wf_cutter *cutter) {
    for (size_t window = cutter ? PART_SIZE : SIZE_MAX - 1;; window *= 2) {
        WF_TRY(wf_stream_want(stream, window + 1));
        bool is_rest = !cutter || stream->length <= window;
        *length = is_rest ? stream->length : cutter->find(cutter->user, stream->text, window);
        if (is_rest || *length > 0)
            return WEFT_OK;
        if (window >= WF_LARGEST_RECORD)
            return wf_fail(WEFT_ERROR_FORMAT,
                           "%s, line %" PRId64 ": the text runs on for more than %s with no place "
                           "where the tokenizer can divide it; split it into several files",
                           stream->input.file.path, stream->line,
                           wf_label_bytes(WF_LARGEST_RECORD).text);
    }
}

static weft_status next_part(wf_reader *reader) {
    wf_record *record = &reader->record;
    wf_stream *stream = &reader->stream;
    record->first = !record->bytes;
    record->bytes = NULL;
    WF_TRY(measure_part(&record->length, stream, reader->cutter));
    if (record->length == 0)
        return WEFT_OK;
    if (record->first && wf_text_starts_with(stream->text, "{\"") && strstr(stream->text, "}\n{\""))
        wf_log_warning("%s is read as plain text, but looks like JSON Lines; if it is, end its "
                       "name with .jsonl",
                       stream->input.file.path);
    record->bytes = stream->text;
    record->line = stream->line;
    record->last = record->length == stream->length;
    wf_stream_take(stream, record->length);
    return WEFT_OK;
}

static weft_status parse_part(json_t **fields, const wf_record *record, const wf_columns *columns) {
    *fields = json_object();
    return wf_json_set(*fields, wf_columns_text(columns),
                       json_stringn_nocheck(record->bytes, record->length));
}

const wf_format wf_format_text = {
    .name = "text", .unit = "line", .next = next_part, .parse = parse_part};
