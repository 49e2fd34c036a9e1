/* From Oniguruma's regular expressions to PCRE2's. What the two read alike is copied, classes of
 * characters are spelled out, and the rest is refused, since it would silently match otherwise. */
#include "text/pattern.h"

#include "base/memory.h"
#include "text/unicode_versions.h"

#include <string.h>

/* PCRE2's own \s also takes U+180E. */
#define SPACES "\\t-\\r\\x{85}\\p{Z}"
#define ALL_BUT_SPACES                                                                             \
    "\\x{0}-\\x{8}\\x{e}-\\x{1f}!-\\x{84}\\x{86}-\\x{9f}\\x{a1}-\\x{167f}\\x{1681}-\\x{1fff}"      \
    "\\x{200b}-\\x{2027}\\x{202a}-\\x{202e}\\x{2030}-\\x{205e}\\x{2060}-\\x{2fff}"                 \
    "\\x{3001}-\\x{10ffff}"

#define DIGITS "0123456789"
#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

typedef struct translation {
    wf_buffer *out;
    const char *at;
    bool in_class;
} translation;

static weft_status refuse(const translation *t, int length) {
    return wf_fail(WEFT_ERROR_UNSUPPORTED, "%.*s is not supported", length, t->at);
}

static weft_status copy(translation *t, size_t length) {
    t->at += length;
    return wf_buffer_append(t->out, t->at - length, length);
}

/* The category's recent characters, as members of a class. */
static weft_status add_recent(wf_buffer *out, wf_bytes name) {
    for (size_t i = 0; i < wf_recent_range_count; i++) {
        const struct wf_recent_range *range = &wf_recent_ranges[i];
        if (strncmp(range->category, name.data, name.length) == 0)
            WF_TRY(wf_buffer_format(out, "\\x{%x}-\\x{%x}", (unsigned)range->first,
                                    (unsigned)range->last));
    }
    return WEFT_OK;
}

/* Only where adding the recent characters makes it exact, which rules out scripts. */
static weft_status translate_property(translation *t, wf_bytes name, bool negated, size_t length) {
    if (name.length > 2 || !strchr("LMNPSZ", name.data[0]) || (t->in_class && negated))
        return refuse(t, (int)length);
    t->at += length;
    const char *opening = negated ? "[^" : "[";
    WF_TRY(wf_buffer_format(t->out, "%s\\p{%.*s}", t->in_class ? "" : opening, (int)name.length,
                            name.data));
    WF_TRY(add_recent(t->out, name));
    return wf_buffer_append(t->out, "]", !t->in_class);
}

static weft_status translate_escape(translation *t) {
    char letter = t->at[1];
    if (letter == 's' || letter == 'S') {
        t->at += 2;
        if (t->in_class)
            return wf_buffer_format(t->out, "%s", letter == 's' ? SPACES : ALL_BUT_SPACES);
        return wf_buffer_format(t->out, "[%s%s]", letter == 's' ? "" : "^", SPACES);
    }
    if (letter == 'd' || letter == 'D')
        return translate_property(t, (wf_bytes){"Nd", 2}, letter == 'D', 2);
    if ((letter == 'p' || letter == 'P') && t->at[2] == '{') {
        wf_bytes name = {t->at + 3, strspn(t->at + 3, LETTERS "_")};
        if (name.length > 0 && name.data[name.length] == '}')
            return translate_property(t, name, letter == 'P', name.length + 4);
    }
    if (letter == 'u' && strspn(t->at + 2, DIGITS "abcdefABCDEF") >= 4) {
        t->at += 6;
        return wf_buffer_format(t->out, "\\x{%.4s}", t->at - 4);
    }
    /* \x80 and above are single bytes to Oniguruma. */
    bool is_code = letter == 'x' && t->at[2] && strchr("{01234567", t->at[2]);
    if (!letter || (strchr(LETTERS DIGITS, letter) && !strchr("tnrfaeAzZ", letter) && !is_code))
        return refuse(t, 2);
    bool is_braced = is_code && t->at[2] == '{' && strchr(t->at, '}');
    return copy(t, is_braced ? strcspn(t->at, "}") + 1 : 2);
}

static weft_status translate_class_member(translation *t) {
    if (t->at[0] == '[' || wf_text_starts_with(t->at, "&&"))
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "a class inside a class is not supported");
    t->in_class = t->at[0] != ']';
    return copy(t, 1);
}

static weft_status translate_group(translation *t) {
    static const char *const shared[] = {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};
    for (size_t i = 0; i < WF_COUNT(shared); i++)
        if (wf_text_starts_with(t->at, shared[i]))
            return copy(t, strlen(shared[i]));
    return t->at[1] == '?' || t->at[1] == '*' ? refuse(t, 4) : copy(t, 1);
}

/* {,n}, {n}? and {n,m}+ each mean something else to PCRE2. */
static weft_status translate_interval(translation *t) {
    size_t length = 1 + strspn(t->at + 1, DIGITS ",");
    if (t->at[length] != '}')
        return copy(t, 1);
    char after = t->at[length + 1];
    if (t->at[1] == ',' || after == '+' || (after == '?' && !memchr(t->at, ',', length)))
        return refuse(t, (int)length + 2);
    return copy(t, length + 1);
}

static weft_status translate_next(translation *t) {
    if (t->at[0] == '\\')
        return translate_escape(t);
    if (t->in_class)
        return translate_class_member(t);
    if (t->at[0] == '(')
        return translate_group(t);
    if (t->at[0] == '{')
        return translate_interval(t);
    if (t->at[0] != '[')
        return copy(t, 1);
    t->in_class = true;
    size_t length = t->at[1] == '^' ? 2 : 1;
    return copy(t, length + (t->at[length] == ']'));
}

weft_status wf_pattern_translate(wf_buffer *out, const char *source) {
    translation t = {.out = out, .at = source};
    while (*t.at)
        WF_TRY(translate_next(&t));
    return WEFT_OK;
}
