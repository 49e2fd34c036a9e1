#include "data/encoding.h"

#include "base/memory.h"

#include <string.h>

enum {
    LONGEST_CHARACTER = 4,
    NEVER_IN_UTF8 = 0xff,
    FOREIGN_RUN = 5, /* bytes beyond ASCII in a row, which Western text does not have */
    SNIFFED_SIZE = 512
};

static bool is_ascii(char byte) {
    return (uint8_t)byte < 0x80;
}

static void put_character(wf_buffer *out, uint32_t code) {
    if (code > 0x10ffff || code >> 11 == 0x1b) {
        out->data[out->length++] = (char)NEVER_IN_UTF8;
        return;
    }
    wf_utf8 character = wf_utf8_of((int32_t)code);
    memcpy(out->data + out->length, character.data, character.length);
    out->length += character.length;
}

/* ---- UTF-8 ---- */

static size_t whole_length(wf_bytes raw, bool ended) {
    size_t length = raw.length;
    for (int i = 0; !ended && i < LONGEST_CHARACTER && length > 0; i++)
        if (!wf_utf8_is_tail(raw.data[--length]))
            break;
    return length;
}

static size_t decode_utf8(wf_buffer *out, wf_bytes raw, bool ended, const wf_encoding *self) {
    (void)self;
    size_t used = whole_length(raw, ended);
    memcpy(out->data + out->length, raw.data, used);
    out->length += used;
    return used;
}

const wf_encoding wf_encoding_ascii = {"UTF-8", decode_utf8, 1, false};
const wf_encoding wf_encoding_utf8 = {"UTF-8", decode_utf8, 1, false};

/* ---- UTF-16 and UTF-32 ---- */

static uint32_t unit_at(wf_bytes raw, size_t at, const wf_encoding *encoding) {
    size_t size = encoding->unit_size;
    if (at + size > raw.length)
        return UINT32_MAX;
    uint32_t unit = 0;
    for (size_t i = 0; i < size; i++)
        unit = unit << 8 | (uint8_t)raw.data[at + (encoding->big_endian ? i : size - 1 - i)];
    return unit;
}

static size_t decode_wide(wf_buffer *out, wf_bytes raw, bool ended, const wf_encoding *self) {
    size_t size = self->unit_size, used = 0;
    while (used + (ended ? 1 : LONGEST_CHARACTER) <= raw.length) {
        uint32_t code = unit_at(raw, used, self);
        used += size;
        if (size == 2 && code >> 10 == 0x36 && unit_at(raw, used, self) >> 10 == 0x37) {
            code = 0x10000 + ((code & 0x3ff) << 10 | (unit_at(raw, used, self) & 0x3ff));
            used += size;
        }
        put_character(out, code);
    }
    return used < raw.length ? used : raw.length;
}

/* A longer unit comes first, since its mark may start as a shorter one's does. */
static const wf_encoding wide_encodings[] = {{"UTF-32", decode_wide, 4, false},
                                             {"UTF-32", decode_wide, 4, true},
                                             {"UTF-16", decode_wide, 2, false},
                                             {"UTF-16", decode_wide, 2, true}};

/* With no mark, only text that is mostly ASCII shows itself. */
static bool looks_wide(wf_bytes start, const wf_encoding *encoding) {
    size_t units = 0, printable = 0;
    for (size_t at = 0; at < start.length && at < SNIFFED_SIZE; at += encoding->unit_size) {
        uint32_t unit = unit_at(start, at, encoding);
        if (unit < ' ' && unit != '\t' && unit != '\n' && unit != '\r')
            return false;
        units++;
        printable += unit < 0x7f;
    }
    return units > 2 && 4 * printable >= 3 * units;
}

/* ---- Windows-1252 ---- */

/* From 0x80. The rest is as in Unicode. */
static const uint16_t windows_1252[32] = {
    0x20ac, 0,      0x201a, 0x0192, 0x201e, 0x2026, 0x2020, 0x2021, 0x02c6, 0x2030, 0x0160,
    0x2039, 0x0152, 0,      0x017d, 0,      0,      0x2018, 0x2019, 0x201c, 0x201d, 0x2022,
    0x2013, 0x2014, 0x02dc, 0x2122, 0x0161, 0x203a, 0x0153, 0,      0x017e, 0x0178};

/* At a byte beyond ASCII: a character of UTF-8, or a long one that is cut off or malformed. */
static bool starts_utf8(wf_bytes raw, size_t at) {
    size_t left = raw.length - at, window = left < LONGEST_CHARACTER ? left : LONGEST_CHARACTER;
    if (wf_utf8_valid_length((wf_bytes){raw.data + at, window}) > 0)
        return true;
    return left > 1 && (uint8_t)raw.data[at] >= 0xe0 && wf_utf8_is_tail(raw.data[at + 1]) &&
           (left == 2 || wf_utf8_is_tail(raw.data[at + 2]));
}

/* Such as a word in Cyrillic or Chinese, and unlike a row of dashes. */
static bool starts_foreign_run(wf_bytes raw, size_t at) {
    size_t changes = 0;
    for (size_t i = at + 1; i < at + FOREIGN_RUN; i++) {
        if (i >= raw.length || is_ascii(raw.data[i]))
            return false;
        changes += raw.data[i] != raw.data[i - 1];
    }
    return changes > 2;
}

/* UINT32_MAX wherever the text may be in another encoding. */
static uint32_t legacy_character(wf_bytes raw, size_t at) {
    uint32_t byte = (uint8_t)raw.data[at];
    if (byte < 0x80)
        return byte;
    uint32_t code = byte < 0xa0 ? windows_1252[byte - 0x80] : byte;
    return code == 0 || starts_utf8(raw, at) || starts_foreign_run(raw, at) ? UINT32_MAX : code;
}

static size_t legacy_length(wf_bytes raw, bool ended) {
    return ended ? raw.length : raw.length - (raw.length < FOREIGN_RUN ? raw.length : FOREIGN_RUN);
}

static size_t decode_legacy(wf_buffer *out, wf_bytes raw, bool ended, const wf_encoding *self) {
    (void)self;
    size_t used = legacy_length(raw, ended);
    for (size_t at = 0; at < used; at++)
        put_character(out, legacy_character(raw, at));
    return used;
}

const wf_encoding wf_encoding_windows_1252 = {"UTF-8 or Windows-1252", decode_legacy, 1, false};

/* ---- Which one ---- */

const wf_encoding *wf_encoding_of(size_t *mark_size, wf_bytes start) {
    *mark_size = 3;
    if (start.length >= 3 && memcmp(start.data, "\xef\xbb\xbf", 3) == 0)
        return &wf_encoding_utf8;
    for (size_t i = 0; i < WF_COUNT(wide_encodings); i++) {
        *mark_size = wide_encodings[i].unit_size;
        if (unit_at(start, 0, &wide_encodings[i]) == 0xfeff)
            return &wide_encodings[i];
    }
    *mark_size = 0;
    for (size_t i = 0; i < WF_COUNT(wide_encodings); i++)
        if (looks_wide(start, &wide_encodings[i]))
            return &wide_encodings[i];
    return &wf_encoding_ascii;
}

const wf_encoding *wf_encoding_after_ascii(size_t *first, wf_bytes raw, bool ended) {
    wf_bytes whole = {raw.data, whole_length(raw, ended)};
    for (*first = 0; *first < whole.length && is_ascii(raw.data[*first]);)
        ++*first;
    if (*first == whole.length)
        return &wf_encoding_ascii;
    for (size_t at = *first; at < whole.length; at++)
        if (legacy_character(whole, at) == UINT32_MAX)
            return &wf_encoding_utf8;
    return &wf_encoding_windows_1252;
}
