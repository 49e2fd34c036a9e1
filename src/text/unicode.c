#include "text/unicode.h"

#include "text/unicode_versions.h"

#include <string.h>
#include <utf8proc.h>

wf_utf8 wf_utf8_of(int32_t code) {
    wf_utf8 out = {{0}, 0};
    out.length = (size_t)utf8proc_encode_char(code, (utf8proc_uint8_t *)out.data);
    return out;
}

int32_t wf_utf8_only_character(wf_bytes text) {
    size_t at = 0;
    int32_t code = text.length > 0 ? wf_utf8_next(text.data, &at) : -1;
    return at == text.length ? code : -1;
}

/* Whether a character that is not ASCII starts `text`. `*size` is its length, or failing that how
 * far the bytes could still have become one. */
static bool measure_character(size_t *size, const char *text, size_t length) {
    uint8_t lead = (uint8_t)text[0];
    *size = 1;
    if (lead < 0xc2 || lead > 0xf4)
        return false;
    /* The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF. */
    int low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    int high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    size_t wanted = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
    if (length < 2 || (uint8_t)text[1] < low || (uint8_t)text[1] > high)
        return false;
    for (*size = 2; *size < wanted && *size < length && wf_utf8_is_tail(text[*size]);)
        ++*size;
    return *size == wanted;
}

static bool are_eight_ascii(const char *text) {
    uint64_t bytes;
    memcpy(&bytes, text, sizeof bytes);
    return !(bytes & 0x8080808080808080U);
}

size_t wf_utf8_valid_length(wf_bytes text) {
    size_t at = 0;
    for (size_t size; at < text.length; at += size) {
        if ((uint8_t)text.data[at] < 0x80)
            size = text.length - at >= 8 && are_eight_ascii(text.data + at) ? 8 : 1;
        else if (!measure_character(&size, text.data + at, text.length - at))
            break;
    }
    return at;
}

weft_status wf_utf8_check(wf_bytes text) {
    size_t valid = wf_utf8_valid_length(text);
    if (valid < text.length)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "the text is not valid UTF-8 (byte 0x%02X at offset %zu); save it as UTF-8",
                       (uint8_t)text.data[valid], valid);
    return WEFT_OK;
}

weft_status wf_utf8_repair(wf_buffer *out, wf_bytes text) {
    for (size_t at = 0;;) {
        size_t size = wf_utf8_valid_length((wf_bytes){text.data + at, text.length - at});
        WF_TRY(wf_buffer_append(out, text.data + at, size));
        at += size;
        if (at == text.length)
            return WEFT_OK;
        measure_character(&size, text.data + at, text.length - at);
        at += size;
        WF_TRY(wf_buffer_append(out, WF_REPLACEMENT_CHARACTER, 3));
    }
}

bool wf_is_space(int32_t code) {
    return (code >= '\t' && code <= '\r') || code == 0x85 ||
           utf8proc_category_string(code)[0] == 'Z';
}

static bool is_enclosed_letter(int32_t code) {
    return (code >= 0x24b6 && code <= 0x24e9) || (code >= 0x1f130 && code <= 0x1f149) ||
           (code >= 0x1f150 && code <= 0x1f169) || (code >= 0x1f170 && code <= 0x1f189);
}

bool wf_is_word(int32_t code) {
    const char *category = utf8proc_category_string(code);
    for (size_t i = 0; i < wf_recent_range_count; i++)
        if (code >= wf_recent_ranges[i].first && code <= wf_recent_ranges[i].last)
            category = wf_recent_ranges[i].category;
    bool is_joiner = code == 0x200c || code == 0x200d;
    return category[0] == 'L' || category[0] == 'M' || strstr("Nd Nl Pc", category) || is_joiner ||
           is_enclosed_letter(code);
}

/* Bytes that print as themselves in Latin-1 keep their code. The other 68 take U+0100 onwards. */
int32_t wf_alphabet_character(uint8_t byte) {
    if (byte <= 0x20)
        return 0x100 + byte;
    if (byte >= 0x7f && byte <= 0xa0)
        return 0x121 + (byte - 0x7f);
    return byte == 0xad ? 0x143 : byte;
}

int wf_alphabet_byte(int32_t code) {
    if (code < 0x100)
        return wf_alphabet_character((uint8_t)code) == code ? code : -1;
    if (code <= 0x120)
        return code - 0x100;
    if (code < 0x143)
        return 0x7f + (code - 0x121);
    return code == 0x143 ? 0xad : -1;
}

weft_status wf_alphabet_spell(wf_buffer *out, wf_bytes bytes) {
    for (size_t i = 0; i < bytes.length; i++) {
        wf_utf8 character = wf_utf8_of(wf_alphabet_character((uint8_t)bytes.data[i]));
        WF_TRY(wf_buffer_append(out, character.data, character.length));
    }
    return WEFT_OK;
}
