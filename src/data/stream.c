#include "data/stream.h"

#include "base/memory.h"
#include "data/encoding.h"
#include "text/unicode.h"

#include <inttypes.h>
#include <string.h>

enum {
    BLOCK_SIZE = 64 << 10
};

static void drop_front(wf_buffer *buffer, size_t count) {
    buffer->length -= count;
    memmove(buffer->data, buffer->data + count, buffer->length);
}

static int64_t count_newlines(const char *text, size_t length) {
    int64_t count = 0;
    for (const char *end = text + length; (text = memchr(text, '\n', (size_t)(end - text))); text++)
        count++;
    return count;
}

/* Turns CRLF and a lone CR into LF, in place, and returns the new length. */
static size_t unify_line_ends(wf_stream *stream, char *text, size_t length) {
    if (!stream->after_return && !memchr(text, '\r', length))
        return length;
    size_t kept = 0;
    for (size_t i = 0; i < length; i++) {
        bool is_second_half = text[i] == '\n' && stream->after_return;
        stream->after_return = text[i] == '\r';
        if (!is_second_half)
            text[kept++] = (char)(stream->after_return ? '\n' : text[i]);
    }
    return kept;
}

weft_status wf_stream_blame(weft_status status, const wf_stream *stream, size_t at) {
    return wf_fail_within(status, "%s, line %" PRId64, stream->input.file.path,
                          stream->line + count_newlines(stream->text, at));
}

/* From text[start] on. */
static weft_status check_text(const wf_stream *stream, size_t start) {
    wf_bytes fresh = {stream->text + start, stream->length - start};
    const char *nul = memchr(fresh.data, '\0', fresh.length);
    if (nul) {
        wf_error_set("a NUL byte, so this is a binary file, or UTF-16 without a byte-order mark; "
                     "leave it out, or save it as UTF-8 text");
        return wf_stream_blame(WEFT_ERROR_FORMAT, stream, (size_t)(nul - stream->text));
    }
    if (stream->encoding == &wf_encoding_ascii ||
        (stream->encoding == &wf_encoding_utf8 && stream->leaves_damage))
        return WEFT_OK;
    size_t valid = wf_utf8_valid_length(fresh);
    if (valid == fresh.length)
        return WEFT_OK;
    wf_error_set("not valid %s; " WF_NOT_UTF8, stream->encoding->name);
    return wf_stream_blame(WEFT_ERROR_FORMAT, stream, start + valid);
}

static weft_status read_block(wf_stream *stream) {
    wf_buffer *raw = &stream->raw;
    size_t count;
    WF_TRY(WF_RESERVE(raw->data, raw->capacity, raw->length + BLOCK_SIZE));
    WF_TRY(wf_input_read(&count, raw->data + raw->length, BLOCK_SIZE, &stream->input));
    raw->length += count;
    stream->ended = count < BLOCK_SIZE;
    return WEFT_OK;
}

static weft_status decode_block(wf_stream *stream) {
    wf_buffer *decoded = &stream->decoded;
    wf_bytes raw = {stream->raw.data, stream->raw.length};
    size_t start = stream->length, first = 0;
    if (decoded->length > start)
        drop_front(decoded, decoded->length - start);
    WF_TRY(WF_RESERVE(decoded->data, decoded->capacity,
                      start + WF_LARGEST_EXPANSION * raw.length + 1));
    stream->text = decoded->data;
    if (stream->encoding == &wf_encoding_ascii) {
        stream->encoding = wf_encoding_after_ascii(&first, raw, stream->ended);
        if (stream->encoding == &wf_encoding_windows_1252)
            stream->legacy_line = stream->line + count_newlines(stream->text, start) +
                                  count_newlines(raw.data, first);
    }
    drop_front(&stream->raw,
               stream->encoding->decode(decoded, raw, stream->ended, stream->encoding));
    stream->length += unify_line_ends(stream, decoded->data + start, decoded->length - start);
    decoded->length = stream->length;
    decoded->data[decoded->length] = '\0';
    return check_text(stream, start);
}

weft_status wf_stream_open(wf_stream *out, const char *path, bool leaves_damage) {
    *out = (wf_stream){.line = 1, .leaves_damage = leaves_damage};
    WF_TRY(wf_input_open(&out->input, path));
    WF_TRY(read_block(out));
    WF_TRY(wf_input_check_start(&out->input, out->raw.data, out->raw.length));
    size_t mark_size;
    out->encoding = wf_encoding_of(&mark_size, (wf_bytes){out->raw.data, out->raw.length});
    drop_front(&out->raw, mark_size);
    return decode_block(out);
}

void wf_stream_close(wf_stream *stream) {
    wf_input_close(&stream->input);
    wf_buffer_release(&stream->raw);
    wf_buffer_release(&stream->decoded);
    *stream = (wf_stream){0};
}

weft_status wf_stream_want(wf_stream *stream, size_t length) {
    while (stream->length < length && !stream->ended) {
        WF_TRY(read_block(stream));
        WF_TRY(decode_block(stream));
    }
    return WEFT_OK;
}

void wf_stream_take(wf_stream *stream, size_t length) {
    stream->line += count_newlines(stream->text, length);
    stream->text += length;
    stream->length -= length;
}
