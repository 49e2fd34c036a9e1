/* UTF-8, the classes of characters that tokenizers test, and the byte-level alphabet. */
#ifndef WF_TEXT_UNICODE_H
#define WF_TEXT_UNICODE_H

#include "text/table.h"

static inline bool wf_utf8_is_tail(char byte) {
    return ((uint8_t)byte & 0xc0) == 0x80;
}

/* Reads the character at `*at` of valid text, and moves past it. */
static inline int32_t wf_utf8_next(const char *text, size_t *at) {
    int32_t lead = (uint8_t)text[(*at)++];
    if (lead < 0x80)
        return lead;
    int tails = 1 + (lead >= 0xe0) + (lead >= 0xf0);
    int32_t code = lead & (0x3f >> tails);
    while (tails-- > 0)
        code = code << 6 | (text[(*at)++] & 0x3f);
    return code;
}

/* Moves back over the character that ends at `*at` of valid text, and reads it. */
static inline int32_t wf_utf8_previous(const char *text, size_t *at) {
    do
        --*at;
    while (wf_utf8_is_tail(text[*at]));
    size_t start = *at;
    return wf_utf8_next(text, &start);
}

/* Returned by value. */
typedef struct wf_utf8 {
    char data[4];
    size_t length;
} wf_utf8;

wf_utf8 wf_utf8_of(int32_t code);

/* The character, if valid text is exactly one; else -1. */
int32_t wf_utf8_only_character(wf_bytes text);

/* How many bytes at the start of `text` are whole, valid characters. */
size_t wf_utf8_valid_length(wf_bytes text);

/* Refuses text that is not valid, with WEFT_ERROR_FORMAT. */
weft_status wf_utf8_check(wf_bytes text);

/* Appends `text`, with U+FFFD for each longest run of bytes that starts a character in vain. */
weft_status wf_utf8_repair(wf_buffer *out, wf_bytes text);

#define WF_REPLACEMENT_CHARACTER "\xef\xbf\xbd"

bool wf_is_space(int32_t code); /* the White_Space property */
bool wf_is_word(int32_t code);  /* \w of Unicode regular expressions */

/* A byte-level vocabulary spells each byte as one printable character. */
int32_t wf_alphabet_character(uint8_t byte);
int wf_alphabet_byte(int32_t code); /* -1 outside the alphabet */
weft_status wf_alphabet_spell(wf_buffer *out, wf_bytes bytes);

#endif
