/* One setting's value, from text and to text. */
#include "config/table.h"

#include "base/c_locale.h"
#include "base/memory.h"
#include "config/paths.h"
#include "config/words.h"
#include "io/json.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define FIELD(type, setting, settings) (*(type *)((char *)(settings) + (setting)->offset))
#define VALUE(type, setting, settings)                                                             \
    (*(type const *)((const char *)(settings) + (setting)->offset))

static weft_status refuse(const wf_setting *setting, const char *text) {
    return wf_fail(WEFT_ERROR_SETTINGS, "%s cannot be \"%.200s\"; it takes %s", setting->key, text,
                   setting->values);
}

/* ---- Numbers, always with a decimal point whatever the host's locale ---- */

static bool in_range(const wf_range *range, double value) {
    bool above = range->least_excluded ? value > range->least : value >= range->least;
    bool below = range->most_excluded ? value < range->most : value <= range->most;
    return (above && below) || (range->or_zero && value == 0);
}

weft_status wf_setting_parse_number(double *out, const wf_setting *setting, const char *text) {
    locale_t previous;
    WF_TRY(wf_c_locale_enter(&previous));
    char *end;
    double value = strtod(text, &end);
    wf_c_locale_leave(previous);
    bool decimal = text[strspn(text, "0123456789+-.eE")] == '\0';
    if (!decimal || end == text || *end || !isfinite(value) || !in_range(&setting->range, value))
        return refuse(setting, text);
    *out = value == 0 ? 0 : value; /* never a negative zero */
    return WEFT_OK;
}

static weft_status parse_integer(int64_t *out, const wf_setting *setting, const char *text) {
    double number;
    WF_TRY(wf_setting_parse_number(&number, setting, text));
    char *end;
    errno = 0;
    long long exact = strtoll(text, &end, 10);
    if (*end == '\0' && errno == 0)
        *out = exact;
    else if (number == floor(number) && number < 0x1p53) /* such as 1e5 */
        *out = (int64_t)number;
    else
        return refuse(setting, text);
    return WEFT_OK;
}

/* Short, exact, and with a point before any exponent, without which YAML 1.1 sees a string. */
static weft_status format_number(char **out, double value) {
    locale_t previous;
    WF_TRY(wf_c_locale_enter(&previous));
    char text[32];
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    wf_c_locale_leave(previous);
    size_t mantissa = strcspn(text, "e");
    bool needs_point = text[mantissa] && !strchr(text, '.');
    return wf_text_format(out, "%.*s%s%s", (int)mantissa, text, needs_point ? ".0" : "",
                          text + mantissa);
}

/* ---- Words ---- */

/* The place in `words` of the first `length` bytes of `text`, or -1. */
static int find_word(const char *const *words, const char *text, size_t length) {
    for (int i = 0; words && words[i]; i++)
        if (strlen(words[i]) == length && strncmp(words[i], text, length) == 0)
            return i;
    return -1;
}

static bool read_boolean(bool *out, const char *text) {
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (size_t i = 0; i < WF_COUNT(words); i++)
        if (strcasecmp(words[i], text) == 0) {
            *out = i % 2;
            return true;
        }
    return false;
}

static weft_status parse_choice(int *out, const wf_setting *setting, const char *text) {
    int index = find_word(setting->choices, text, strlen(text));
    if (index < 0)
        return refuse(setting, text);
    *out = index;
    return WEFT_OK;
}

static unsigned every_choice(const wf_setting *setting) {
    unsigned bits = 0;
    for (size_t i = 0; setting->choices[i]; i++)
        bits |= 1U << i;
    return bits;
}

/* true, false, "a,b" or "[a, b]". */
static weft_status parse_set(unsigned *out, const wf_setting *setting, const char *text) {
    static const char separators[] = "[], \"'";
    bool all;
    if (read_boolean(&all, text)) {
        *out = all ? every_choice(setting) : 0;
        return WEFT_OK;
    }
    if (!*text || wf_text_starts_with(text, "[") != wf_text_ends_with(text, "]"))
        return refuse(setting, text);
    unsigned bits = 0;
    for (const char *at = text + strspn(text, separators); *at; at += strspn(at, separators)) {
        size_t length = strcspn(at, separators);
        int index = find_word(setting->choices, at, length);
        if (index < 0)
            return refuse(setting, text);
        bits |= 1U << index;
        at += length;
    }
    *out = bits;
    return WEFT_OK;
}

static weft_status format_set(char **out, const wf_setting *setting, unsigned bits) {
    if (bits == 0 || bits == every_choice(setting))
        return wf_text_copy(out, bits ? "true" : "false");
    wf_buffer list = {0};
    weft_status status;
    for (size_t i = 0; setting->choices[i]; i++)
        if (bits & (1U << i))
            WF_CHECK(wf_buffer_format(&list, "%s%s", list.data ? ", " : "[", setting->choices[i]));
    status = wf_text_format(out, "%s]", list.data);
done:
    wf_buffer_release(&list);
    return status;
}

/* ---- Text ---- */

weft_status wf_setting_expand_home(char **out, const char *path) {
    if (!path || (strcmp(path, "~") != 0 && !wf_text_starts_with(path, "~/")))
        return wf_text_copy(out, path);
    const char *home = getenv("HOME");
    if (!home || !*home || !wf_json_is_utf8(home))
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "%s starts with ~, but HOME does not name a folder; give the whole path",
                       path);
    return wf_text_format(out, "%s%s", home, path + 1);
}

static weft_status parse_text(char **out, const wf_setting *setting, const char *text) {
    if (text && !*text && setting->type != WF_SETTING_TEXT)
        return wf_fail(WEFT_ERROR_SETTINGS, "%s is empty; give %s, or null for the default",
                       setting->key, setting->values);
    if (text && !wf_json_is_utf8(text))
        return wf_fail(WEFT_ERROR_SETTINGS, "%s is not valid UTF-8", setting->key);
    char *copy;
    weft_status status = setting->type == WF_SETTING_PATHS   ? wf_paths_normalize(&copy, text)
                         : setting->type == WF_SETTING_WORDS ? wf_words_normalize(&copy, text)
                         : setting->type == WF_SETTING_PATH  ? wf_setting_expand_home(&copy, text)
                                                             : wf_text_copy(&copy, text);
    if (status != WEFT_OK)
        return wf_fail_within(status, "%s", setting->key);
    wf_free(*out);
    *out = copy;
    return WEFT_OK;
}

/* ---- Any type ---- */

bool wf_setting_holds_text(const wf_setting *setting) {
    return setting->type == WF_SETTING_PATH || setting->type == WF_SETTING_PATHS ||
           setting->type == WF_SETTING_WORDS || setting->type == WF_SETTING_NAME ||
           setting->type == WF_SETTING_TEXT;
}

bool wf_setting_has_value(const wf_setting *setting, const weft_settings *settings) {
    switch (setting->type) {
    case WF_SETTING_INTEGER:
        return VALUE(int64_t, setting, settings) != WF_AUTO;
    case WF_SETTING_NUMBER:
        return VALUE(double, setting, settings) != WF_AUTO;
    case WF_SETTING_CHOICE:
        return VALUE(int, setting, settings) != WF_AUTO;
    default:
        return !wf_setting_holds_text(setting) || VALUE(char *, setting, settings);
    }
}

static void make_automatic(const wf_setting *setting, weft_settings *settings) {
    if (setting->type == WF_SETTING_INTEGER)
        FIELD(int64_t, setting, settings) = WF_AUTO;
    else if (setting->type == WF_SETTING_NUMBER)
        FIELD(double, setting, settings) = WF_AUTO;
    else
        FIELD(int, setting, settings) = WF_AUTO;
}

weft_status wf_setting_parse(const wf_setting *setting, weft_settings *settings, const char *text) {
    text = text ? text : setting->initial;
    if (wf_setting_holds_text(setting))
        return parse_text(&FIELD(char *, setting, settings), setting, text);
    if (!text || (!setting->initial && strcmp(text, "auto") == 0)) {
        make_automatic(setting, settings);
        return WEFT_OK;
    }
    switch (setting->type) {
    case WF_SETTING_INTEGER:
        return parse_integer(&FIELD(int64_t, setting, settings), setting, text);
    case WF_SETTING_NUMBER:
        return wf_setting_parse_number(&FIELD(double, setting, settings), setting, text);
    case WF_SETTING_CHOICE:
        return parse_choice(&FIELD(int, setting, settings), setting, text);
    case WF_SETTING_SET:
        return parse_set(&FIELD(unsigned, setting, settings), setting, text);
    default:
        return read_boolean(&FIELD(bool, setting, settings), text) ? WEFT_OK
                                                                   : refuse(setting, text);
    }
}

static size_t field_size(const wf_setting *setting) {
    switch (setting->type) {
    case WF_SETTING_BOOLEAN:
        return sizeof(bool);
    case WF_SETTING_CHOICE:
    case WF_SETTING_SET:
        return sizeof(int);
    default:
        return sizeof(int64_t); /* or a double, which is never a NaN or a negative zero */
    }
}

weft_status wf_setting_is_changed(bool *out, const wf_setting *setting,
                                  const weft_settings *settings) {
    if (wf_setting_holds_text(setting)) {
        const char *text = VALUE(char *, setting, settings);
        *out = text && !(setting->initial && strcmp(text, setting->initial) == 0);
        return WEFT_OK;
    }
    weft_settings usual = {0};
    WF_TRY(wf_setting_parse(setting, &usual, NULL));
    *out = memcmp(&VALUE(char, setting, settings), &VALUE(char, setting, &usual),
                  field_size(setting)) != 0;
    return WEFT_OK;
}

weft_status wf_setting_format(char **out, const wf_setting *setting,
                              const weft_settings *settings) {
    *out = NULL;
    if (!wf_setting_has_value(setting, settings))
        return WEFT_OK;
    switch (setting->type) {
    case WF_SETTING_INTEGER:
        return wf_text_format(out, "%" PRId64, VALUE(int64_t, setting, settings));
    case WF_SETTING_NUMBER:
        return format_number(out, VALUE(double, setting, settings));
    case WF_SETTING_BOOLEAN:
        return wf_text_copy(out, VALUE(bool, setting, settings) ? "true" : "false");
    case WF_SETTING_CHOICE:
        return wf_text_copy(out, setting->choices[VALUE(int, setting, settings)]);
    case WF_SETTING_SET:
        return format_set(out, setting, VALUE(unsigned, setting, settings));
    default:
        return wf_text_copy(out, VALUE(char *, setting, settings));
    }
}
