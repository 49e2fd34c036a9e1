/* JSON. How a file starts decides its layout: an array of records, records that are spread over
 * lines as jq prints them, or JSON Lines, where each line that is not blank is a record. */
#include "data/reader.h"

#include "base/memory.h"
#include "io/json.h"

#include <string.h>

#define TOO_LARGE "split it, or give its text as a text file"
#define TOO_DEEP "the record is nested deeper than the limit of %d levels"

typedef enum layout {
    LAYOUT_LINES,
    LAYOUT_SPREAD,
    LAYOUT_ARRAY
} layout;

typedef struct json_file {
    layout layout;
    bool inside_array;
    int64_t items;
} json_file;

static weft_status refuse_at(const wf_stream *stream, size_t at, const char *reason) {
    wf_error_set("%s", reason);
    return wf_stream_blame(WEFT_ERROR_FORMAT, stream, at);
}

/* Afterwards the text is empty only at the end. Joining files leaves marks between records. */
static weft_status skip_blanks(wf_stream *stream, const char *blanks) {
    for (size_t length = 1; length > 0;) {
        WF_TRY(wf_stream_want(stream, 1));
        length = wf_text_starts_with(stream->text, WF_BYTE_ORDER_MARK)
                     ? strlen(WF_BYTE_ORDER_MARK)
                     : strspn(stream->text, blanks);
        wf_stream_take(stream, length);
    }
    return WEFT_OK;
}

/* Moves `*at` to the next of the bytes in `stops`, or to the end of the file. */
static weft_status find_any(size_t *at, wf_stream *stream, const char *stops) {
    for (;;) {
        WF_TRY(wf_stream_want(stream, *at + 1));
        *at = *at < stream->length ? *at + strcspn(stream->text + *at, stops) : stream->length;
        WF_TRY(wf_format_check_size(stream, *at, TOO_LARGE));
        if (*at < stream->length || stream->ended)
            return WEFT_OK;
    }
}

/* From a string's opening quote to its closing one, or to the end of the file. */
static weft_status find_closing_quote(size_t *at, wf_stream *stream) {
    for (++*at;; *at += 2) {
        WF_TRY(find_any(at, stream, "\"\\\n"));
        if (stream->text[*at] == '\n')
            return refuse_at(stream, *at,
                             "not valid JSON: a string is still open at the end of the line; write "
                             "a line break as \\n, and a quote as \\\"");
        if (stream->text[*at] != '\\')
            return WEFT_OK;
    }
}

/* By its brackets and quotes alone. */
static weft_status measure_value(size_t *length, wf_stream *stream) {
    bool is_bracketed = stream->text[0] == '{' || stream->text[0] == '[';
    size_t at = 0;
    for (int depth = 0;; at++) {
        WF_TRY(find_any(&at, stream, depth > 0 ? "\"{}[]" : "\"{[],\n"));
        char byte = stream->text[at];
        if (!is_bracketed && byte != '"') {
            *length = at > 0 ? at : 1;
            return WEFT_OK;
        }
        if (byte == '"')
            WF_TRY(find_closing_quote(&at, stream));
        if (at == stream->length)
            return refuse_at(stream, 0,
                             "the record is not complete: the file is cut short, or a bracket is "
                             "missing");
        depth += (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
        if (depth > JSON_PARSER_MAX_DEPTH) {
            wf_error_set(TOO_DEEP, JSON_PARSER_MAX_DEPTH);
            return wf_stream_blame(WEFT_ERROR_FORMAT, stream, 0);
        }
        *length = at + 1;
        if (depth == 0)
            return WEFT_OK;
    }
}

/* Arrays may follow one another, as joining files leaves them. A comma too many or too few between
 * records has only one reading. */
static weft_status find_item(json_file *self, wf_stream *stream) {
    for (;; wf_stream_take(stream, 1)) {
        WF_TRY(skip_blanks(stream, " \t\n,"));
        if (stream->text[0] != (self->inside_array ? ']' : '['))
            break;
        self->inside_array = !self->inside_array;
    }
    if (self->inside_array && stream->length == 0)
        return refuse_at(stream, 0, "the array has no closing bracket, so the file is cut short");
    if (!self->inside_array && stream->length > 0)
        return refuse_at(stream, 0, "there is more after the array's closing bracket; remove it");
    return WEFT_OK;
}

static weft_status begin_file(wf_reader *reader) {
    wf_stream *stream = &reader->stream;
    json_file *self;
    WF_TRY(WF_NEW(self, 1));
    reader->state = self;
    WF_TRY(skip_blanks(stream, " \t\n"));
    WF_TRY(wf_stream_want(stream, 80));
    const char *text = stream->text;
    if (text[0] == '[')
        self->layout = LAYOUT_ARRAY;
    else if (text[0] == '{' && text[1 + strspn(text + 1, " \t")] == '\n')
        self->layout = LAYOUT_SPREAD;
    return WEFT_OK;
}

static weft_status next_record(wf_reader *reader) {
    if (!reader->state)
        WF_TRY(begin_file(reader));
    json_file *self = reader->state;
    wf_stream *stream = &reader->stream;
    wf_record *record = &reader->record;
    *record = (wf_record){.source = record->source, .first = true, .last = true};
    WF_TRY(self->layout == LAYOUT_ARRAY ? find_item(self, stream) : skip_blanks(stream, " \t\n"));
    if (stream->length == 0)
        return WEFT_OK;
    WF_TRY(self->layout == LAYOUT_LINES ? find_any(&record->length, stream, "\n")
                                        : measure_value(&record->length, stream));
    record->bytes = stream->text;
    record->line = stream->line;
    record->item = self->layout == LAYOUT_ARRAY ? ++self->items : 0;
    wf_stream_take(stream, record->length);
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
    case json_error_stack_overflow:
        return wf_fail(WEFT_ERROR_FORMAT, TOO_DEEP, JSON_PARSER_MAX_DEPTH);
    case json_error_premature_end_of_input:
        return wf_fail(WEFT_ERROR_FORMAT,
                       "the record is not complete: the file is cut short, or the record spans "
                       "lines; JSON Lines has one whole object a line (jq -c makes it so)");
    default:
        if (error->line > 1)
            return wf_fail(WEFT_ERROR_FORMAT, "not valid JSON in line %d of the record: %s",
                           error->line, error->text);
        return wf_fail(WEFT_ERROR_FORMAT, "not valid JSON near column %d: %s", error->column,
                       error->text);
    }
}

static weft_status parse_record(json_t **fields, const wf_record *record,
                                const wf_columns *columns) {
    (void)columns;
    const size_t flags = JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES | JSON_DECODE_ANY;
    json_error_t error = {0};
    WF_TRY(wf_json_decode(fields, &error, record->bytes, record->length, flags));
    if (!*fields) {
        /* Python writes NaN, and integers beyond 64 bits, mostly in fields that Weft never reads.
         */
        wf_buffer copy = {0};
        weft_status status = copy_with_nulls(&copy, record);
        if (status == WEFT_OK)
            status = wf_json_decode(fields, &error, copy.data, copy.length,
                                    flags | JSON_DECODE_INT_AS_REAL);
        wf_buffer_release(&copy);
        WF_TRY(status);
    }
    if (!*fields && strchr("`/#", record->bytes[0]))
        return wf_fail(
            WEFT_ERROR_FORMAT,
            "not valid JSON, which has no comments and no Markdown fences; remove the line");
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

const wf_format wf_format_json = {.name = "JSON",
                                  .extensions = {".jsonl", ".ndjson", ".jsonlines", ".json"},
                                  .unit = "line",
                                  .has_records = true,
                                  .next = next_record,
                                  .release = wf_free,
                                  .parse = parse_record,
                                  .may_hold_text = has_string_value};

/* Its container gives each row as a line of JSON. */
const wf_format wf_format_parquet = {.name = "Parquet",
                                     .extensions = {".parquet", ".pq"},
                                     .unit = "row",
                                     .has_records = true,
                                     .next = next_record,
                                     .release = wf_free,
                                     .parse = parse_record,
                                     .may_hold_text = has_string_value};
