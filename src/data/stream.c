#include "data/stream.h"

#include "base/memory.h"
#include "text/unicode.h"

#include <inttypes.h>
#include <string.h>
#include <utf8proc.h>

enum {
    BLOCK_SIZE = 64 << 10,
    LONGEST_CHARACTER = 4,
    NEVER_IN_UTF8 = 0xff
};

typedef struct signature {
    const char *bytes;
    size_t size;
} signature;

#define SIGNATURE(literal)                                                                         \
    { literal, sizeof(literal) - 1 }

static const struct container {
    signature start;
    const char *name;
    const char *way_out;
} containers[] = {
    {SIGNATURE("\x1f\x8b"), "compressed with gzip", "decompress it first"},
    {SIGNATURE("\x28\xb5\x2f\xfd"), "compressed with zstd", "decompress it first"},
    {SIGNATURE("\xfd\x37zXZ"), "compressed with xz", "decompress it first"},
    {SIGNATURE("BZh91AY&SY"), "compressed with bzip2", "decompress it first"},
    {SIGNATURE("PK\x03\x04"), "a zip archive or an office document", "extract its text first"},
    {SIGNATURE("PAR1\x15"), "a Parquet file", "convert it to JSON Lines"},
    {SIGNATURE("%PDF-"), "a PDF file", "extract its text first"},
    {SIGNATURE("version https://git-lfs."), "a Git LFS pointer",
     "fetch the data with git lfs pull"},
};

/* The first whose mark starts the file. */
static const struct wf_encoding {
    signature mark;
    const char *name;
    size_t unit_size;
    bool big_endian;
} encodings[] = {
    {SIGNATURE("\xff\xfe\0\0"), "UTF-32", 4, false}, {SIGNATURE("\0\0\xfe\xff"), "UTF-32", 4, true},
    {SIGNATURE("\xff\xfe"), "UTF-16", 2, false},     {SIGNATURE("\xfe\xff"), "UTF-16", 2, true},
    {SIGNATURE("\xef\xbb\xbf"), "UTF-8", 1, false},  {SIGNATURE(""), "UTF-8", 1, false},
};

static bool starts_with(const wf_buffer *bytes, signature start) {
    return bytes->length >= start.size && memcmp(bytes->data, start.bytes, start.size) == 0;
}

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

/* The decoders append what `raw` holds to `decoded`, which has room, and return how many bytes they
 * used. Until the file ends they leave a character that may be incomplete. Whatever is malformed
 * comes out as bad UTF-8, to be reported with its line. */

static size_t decode_utf8(wf_stream *stream) {
    const char *bytes = stream->raw.data;
    size_t used = stream->raw.length;
    for (int i = 0; !stream->ended && i < LONGEST_CHARACTER && used > 0; i++)
        if (!wf_utf8_is_tail(bytes[--used]))
            break;
    memcpy(stream->decoded.data + stream->decoded.length, bytes, used);
    stream->decoded.length += used;
    return used;
}

static uint32_t unit_at(const wf_stream *stream, size_t at) {
    size_t size = stream->encoding->unit_size;
    if (at + size > stream->raw.length)
        return UINT32_MAX;
    uint32_t unit = 0;
    for (size_t i = 0; i < size; i++) {
        size_t next = stream->encoding->big_endian ? i : size - 1 - i;
        unit = unit << 8 | (unsigned char)stream->raw.data[at + next];
    }
    return unit;
}

static size_t decode_wide(wf_stream *stream) {
    size_t size = stream->encoding->unit_size, used = 0;
    unsigned char *out = (unsigned char *)stream->decoded.data;
    while (used + (stream->ended ? 1 : LONGEST_CHARACTER) <= stream->raw.length) {
        uint32_t character = unit_at(stream, used);
        used += size;
        if (size == 2 && character >> 10 == 0x36 && unit_at(stream, used) >> 10 == 0x37) {
            character = 0x10000 + ((character & 0x3ff) << 10 | (unit_at(stream, used) & 0x3ff));
            used += size;
        }
        if (character > 0x10ffff)
            out[stream->decoded.length++] = NEVER_IN_UTF8;
        else
            stream->decoded.length += (size_t)utf8proc_encode_char((utf8proc_int32_t)character,
                                                                   out + stream->decoded.length);
    }
    return used < stream->raw.length ? used : stream->raw.length;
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

static int64_t line_of(const wf_stream *stream, const char *place) {
    return stream->line + count_newlines(stream->text, (size_t)(place - stream->text));
}

static weft_status check_text(const wf_stream *stream, const char *text, size_t length) {
    const char *nul = memchr(text, '\0', length);
    if (nul)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "%s, line %" PRId64 ": a NUL byte, so this is a binary file, or UTF-16 "
                       "without a byte-order mark; leave it out, or save it as UTF-8 text",
                       stream->file.path, line_of(stream, nul));
    size_t valid = wf_utf8_valid_length((wf_bytes){text, length});
    if (valid < length)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "%s, line %" PRId64 ": not valid %s; the file is cut short, binary, or in "
                       "another encoding such as Windows-1252: save it as UTF-8 (iconv can)",
                       stream->file.path, line_of(stream, text + valid), stream->encoding->name);
    return WEFT_OK;
}

static weft_status read_block(wf_stream *stream) {
    wf_buffer *raw = &stream->raw;
    size_t count;
    WF_TRY(WF_RESERVE(raw->data, raw->capacity, raw->length + BLOCK_SIZE));
    WF_TRY(wf_file_read(&count, raw->data + raw->length, BLOCK_SIZE, &stream->file));
    wf_hasher_add(stream->hasher, raw->data + raw->length, count);
    raw->length += count;
    stream->bytes_read += (int64_t)count;
    stream->ended = count < BLOCK_SIZE;
    return WEFT_OK;
}

static weft_status decode_block(wf_stream *stream) {
    wf_buffer *decoded = &stream->decoded;
    if (decoded->length > stream->length)
        drop_front(decoded, decoded->length - stream->length);
    WF_TRY(
        WF_RESERVE(decoded->data, decoded->capacity, decoded->length + 2 * stream->raw.length + 1));
    stream->text = decoded->data;
    bool is_wide = stream->encoding->unit_size > 1;
    drop_front(&stream->raw, is_wide ? decode_wide(stream) : decode_utf8(stream));

    char *fresh = decoded->data + stream->length;
    size_t length = unify_line_ends(stream, fresh, decoded->length - stream->length);
    fresh[length] = '\0';
    stream->length += length;
    decoded->length = stream->length;
    return check_text(stream, fresh, length);
}

weft_status wf_stream_open(wf_stream *out, const char *path) {
    *out = (wf_stream){.line = 1};
    WF_TRY(wf_file_open(&out->file, path, WF_FILE_READ));
    WF_TRY(wf_hasher_open(&out->hasher));
    WF_TRY(read_block(out));
    for (size_t i = 0; i < WF_COUNT(containers); i++)
        if (starts_with(&out->raw, containers[i].start))
            return wf_fail(WEFT_ERROR_UNSUPPORTED, "%s is %s, which Weft cannot read; %s", path,
                           containers[i].name, containers[i].way_out);
    for (size_t i = WF_COUNT(encodings); i-- > 0;)
        if (starts_with(&out->raw, encodings[i].mark))
            out->encoding = &encodings[i];
    drop_front(&out->raw, out->encoding->mark.size);
    return decode_block(out);
}

void wf_stream_close(wf_stream *stream) {
    wf_file_close(&stream->file);
    wf_hasher_close(stream->hasher);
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
