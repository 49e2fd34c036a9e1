/* JSON Lines: each line that is not blank is a record. */
#include "data/format.h"

#include "base/memory.h"

#include <inttypes.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* Joining files leaves a byte-order mark at the start of a line. */
static size_t blank_length(const char *text) {
    size_t mark = wf_text_starts_with(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    return mark + strspn(text + mark, " \t");
}

/* Without its line end. */
static weft_status measure_line(size_t *length, wf_stream *stream) {
    for (*length = 0;;) {
        const char *end = memchr(stream->text + *length, '\n', stream->length - *length);
        *length = end ? (size_t)(end - stream->text) : stream->length;
        if (*length > WF_LARGEST_RECORD)
            return wf_fail(WEFT_ERROR_FORMAT,
                           "%s, line %" PRId64 ": the record is larger than the limit of %s; "
                           "split it, or give its text as a text file",
                           stream->file.path, stream->line, wf_label_bytes(WF_LARGEST_RECORD).text);
        if (end || stream->ended)
            return WEFT_OK;
        WF_TRY(wf_stream_want(stream, stream->length + 1));
    }
}

static weft_status next_line(wf_record *record, wf_stream *stream, const wf_cutter *cutter) {
    (void)cutter;
    bool starts_file = !record->bytes;
    *record = (wf_record){.source = record->source, .first = true, .last = true};
    while (!record->bytes && (stream->length > 0 || !stream->ended)) {
        size_t length;
        WF_TRY(measure_line(&length, stream));
        size_t blank = blank_length(stream->text);
        if (starts_file && stream->text[blank] == '[')
            return wf_fail(WEFT_ERROR_UNSUPPORTED,
                           "%s holds a JSON array, which Weft cannot read; convert it to JSON "
                           "Lines, with one {\"text\": ...} object a line (jq -c '.[]' can)",
                           stream->file.path);
        if (blank < length) {
            record->bytes = stream->text + blank;
            record->length = length - blank;
            record->line = stream->line;
        }
        wf_stream_take(stream, length < stream->length ? length + 1 : length);
    }
    return WEFT_OK;
}

/* Just past the string that opens at `at`. */
static size_t skip_string(const wf_record *record, size_t at) {
    for (at++; at < record->length && record->bytes[at] != '"'; at++)
        at += record->bytes[at] == '\\';
    return at < record->length ? at + 1 : record->length;
}

static size_t non_finite_length(const wf_record *record, size_t at) {
    static const char *const words[] = {"NaN", "Infinity", "-Infinity"};
    for (size_t i = 0; i < WF_COUNT(words); i++) {
        size_t length = strlen(words[i]);
        if (length <= record->length - at && memcmp(record->bytes + at, words[i], length) == 0)
            return length;
    }
    return 0;
}

static weft_status copy_with_nulls(wf_buffer *out, const wf_record *record) {
    size_t copied = 0;
    for (size_t at = 0; at < record->length;) {
        size_t word = non_finite_length(record, at);
        if (word > 0) {
            WF_TRY(wf_buffer_append(out, record->bytes + copied, at - copied));
            WF_TRY(wf_buffer_format(out, "null"));
            at = copied = at + word;
        } else {
            at = record->bytes[at] == '"' ? skip_string(record, at) : at + 1;
        }
    }
    return wf_buffer_append(out, record->bytes + copied, record->length - copied);
}

static weft_status refuse(const json_error_t *error) {
    switch (json_error_code(error)) {
    case json_error_out_of_memory:
    case json_error_unknown:
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory while parsing the record");
    case json_error_stack_overflow:
        return wf_fail(WEFT_ERROR_FORMAT, "the record is nested deeper than the limit of %d levels",
                       JSON_PARSER_MAX_DEPTH);
    case json_error_premature_end_of_input:
        return wf_fail(WEFT_ERROR_FORMAT,
                       "the record is not complete: the file is cut short, or the record spans "
                       "lines; JSON Lines has one whole object a line (jq -c makes it so)");
    default:
        return wf_fail(WEFT_ERROR_FORMAT, "not valid JSON near column %d: %s", error->column,
                       error->text);
    }
}

static weft_status parse_line(json_t **fields, const wf_record *record, const wf_columns *columns) {
    (void)columns;
    const size_t flags = JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES | JSON_DECODE_ANY;
    json_error_t error = {0};
    *fields = json_loadb(record->bytes, record->length, flags, &error);
    if (!*fields) {
        /* Python writes NaN, and integers beyond 64 bits, mostly in fields that Weft never reads.
         */
        wf_buffer copy = {0};
        weft_status status = copy_with_nulls(&copy, record);
        if (status == WEFT_OK)
            *fields = json_loadb(copy.data, copy.length, flags | JSON_DECODE_INT_AS_REAL, &error);
        wf_buffer_release(&copy);
        WF_TRY(status);
    }
    if (!*fields)
        return refuse(&error);
    if (!json_is_object(*fields))
        return wf_fail(WEFT_ERROR_FORMAT, "a record must be an object, such as {\"text\": ...}");
    return WEFT_OK;
}

/* Any string that a colon does not follow may be a value. */
static bool has_string_value(const wf_record *record) {
    const char *quote;
    for (size_t at = 0; (quote = memchr(record->bytes + at, '"', record->length - at));) {
        at = skip_string(record, (size_t)(quote - record->bytes));
        if (at == record->length || record->bytes[at] != ':')
            return true;
    }
    return false;
}

const wf_format wf_format_json_lines = {.name = "JSON Lines",
                                        .extensions = {".jsonl", ".ndjson", ".jsonlines", ".json"},
                                        .next = next_line,
                                        .parse = parse_line,
                                        .may_hold_text = has_string_value};
