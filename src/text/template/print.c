/* Values as text: Python's str, repr and json.dumps. */
#include "text/template/value.h"

#include "text/unicode.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

static bool is_digit(char byte) {
    return byte >= '0' && byte <= '9';
}

/* The digits go to strtod without the point, which is the locale's to choose. */
bool wf_read_real(double *out, wf_bytes text) {
    char plain[400], rest[8] = "";
    size_t at = 0, length = 0, digits = 0;
    long exponent = 0;
    if (text.length > sizeof plain - 32)
        return false;
    if (text.length > 0 && (text.data[0] == '-' || text.data[0] == '+'))
        plain[length++] = text.data[at++];
    for (bool in_fraction = false; at < text.length; at++) {
        if (is_digit(text.data[at])) {
            plain[length++] = text.data[at];
            digits++;
            exponent -= in_fraction;
        } else if (text.data[at] == '.' && !in_fraction) {
            in_fraction = true;
        } else if (text.data[at] != '_') {
            break;
        }
    }
    if (at < text.length) {
        char *end;
        if ((text.data[at] | ' ') != 'e' || text.length - at > sizeof rest)
            return false;
        memcpy(rest, text.data + at + 1, text.length - at - 1);
        exponent += strtol(rest, &end, 10);
        if (end == rest || *end)
            return false;
    }
    snprintf(plain + length, sizeof plain - length, "e%ld", exponent);
    *out = strtod(plain, NULL);
    return digits > 0;
}

/* The fewest digits that read back as `size`; returns the power of ten of the first. */
static int shortest_digits(char digits[20], double size) {
    char text[48];
    for (int precision = 0; precision < 17; precision++) {
        snprintf(text, sizeof text, "%.*e", precision, size);
        if (strtod(text, NULL) == size)
            break;
    }
    const char *at = text;
    for (; *at != 'e'; at++)
        if (is_digit(*at))
            *digits++ = *at;
    *digits = '\0';
    return (int)strtol(at + 1, NULL, 10);
}

static void write_real(wf_work *work, double real, const char *infinity, const char *nan) {
    static const char zeros[] = "0000000000000000";
    wf_work_put(work, signbit(real) && !isnan(real) ? "-" : "");
    if (!isfinite(real)) {
        wf_work_put(work, isnan(real) ? nan : infinity);
        return;
    }
    char digits[20] = "", text[64];
    int power = shortest_digits(digits, fabs(real)), count = (int)strlen(digits);
    if (power < -4 || power >= 16)
        snprintf(text, sizeof text, "%c%s%se%+03d", digits[0], count > 1 ? "." : "", digits + 1,
                 power);
    else if (power < 0)
        snprintf(text, sizeof text, "0.%.*s%s", -power - 1, zeros, digits);
    else if (count <= power + 1)
        snprintf(text, sizeof text, "%s%.*s.0", digits, power + 1 - count, zeros);
    else
        snprintf(text, sizeof text, "%.*s.%s", power + 1, digits, digits + power + 1);
    wf_work_put(work, text);
}

static void write_code(wf_work *work, char letter, int digits, int32_t code) {
    char text[16];
    snprintf(text, sizeof text, "\\%c%0*x", letter, digits, (unsigned)code);
    wf_work_put(work, text);
}

/* Writes `letters[i]` after a backslash if the character is `specials[i]`. */
static bool write_escape(wf_work *work, int32_t code, const char *specials, const char *letters) {
    const char *special = code > 0 && code < 0x80 ? strchr(specials, code) : NULL;
    if (special)
        wf_work_write(work, (wf_bytes){(char[]){'\\', letters[special - specials]}, 2});
    return special != NULL;
}

static bool is_printable(int32_t code) {
    char category = utf8proc_category_string(code)[0];
    return code == ' ' || (category != 'C' && category != 'Z');
}

static void write_quoted(wf_work *work, wf_bytes text) {
    bool doubled = memchr(text.data, '\'', text.length) && !memchr(text.data, '"', text.length);
    wf_work_put(work, doubled ? "\"" : "'");
    for (size_t at = 0; at < text.length && wf_work_ok(work);) {
        int32_t code = wf_utf8_next(text.data, &at);
        if (write_escape(work, code, doubled ? "\\\n\r\t" : "\\\n\r\t'", "\\nrt'"))
            continue;
        int size = (code > 0xff) + (code > 0xffff);
        if (is_printable(code))
            wf_work_put_character(work, code);
        else
            write_code(work, "xuU"[size], 2 << size, code);
    }
    wf_work_put(work, doubled ? "\"" : "'");
}

static void write_container(wf_work *work, wf_value value) {
    bool is_dict = value.kind == WF_DICT, is_list = value.kind == WF_LIST;
    size_t count = is_dict ? value.map->count : value.list.count;
    wf_work_put(work, is_dict ? "{" : is_list ? "[" : "(");
    for (size_t i = 0; i < count && wf_work_ok(work); i++) {
        wf_work_put(work, i > 0 ? ", " : "");
        if (is_dict) {
            wf_value_write_repr(work, value.map->entries[i].key);
            wf_work_put(work, ": ");
        }
        wf_value_write_repr(work, is_dict ? value.map->entries[i].value : value.list.items[i]);
    }
    wf_work_put(work, is_dict ? "}" : is_list ? "]" : count == 1 ? ",)" : ")");
}

void wf_value_write_repr(wf_work *work, wf_value value) {
    if (!wf_work_enter(work))
        return;
    if (value.kind == WF_STRING)
        write_quoted(work, value.text);
    else if (value.kind == WF_UNDEFINED)
        wf_work_put(work, "Undefined");
    else
        wf_value_write(work, value);
    wf_work_leave(work);
}

void wf_value_write(wf_work *work, wf_value value) {
    char text[24];
    if (value.kind == WF_STRING) {
        wf_work_write(work, value.text);
    } else if (value.kind == WF_NONE) {
        wf_work_put(work, "None");
    } else if (value.kind == WF_BOOLEAN) {
        wf_work_put(work, value.integer ? "True" : "False");
    } else if (value.kind == WF_INTEGER) {
        snprintf(text, sizeof text, "%" PRId64, value.integer);
        wf_work_put(work, text);
    } else if (value.kind == WF_REAL) {
        write_real(work, value.real, "inf", "nan");
    } else if (value.kind == WF_LIST || value.kind == WF_TUPLE || value.kind == WF_DICT) {
        write_container(work, value);
    } else if (value.kind != WF_UNDEFINED) {
        wf_value_refuse(work, "print", value);
    }
}

wf_value wf_value_to_string(wf_work *work, wf_value value) {
    if (value.kind == WF_STRING)
        return value;
    size_t start = work->text.length;
    wf_value_write(work, value);
    return wf_work_take(work, start);
}

wf_value wf_value_escape(wf_work *work, wf_value value) {
    static const char specials[] = "&<>'\"";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    if (value.is_markup)
        return value;
    wf_bytes text = wf_value_to_string(work, value).text;
    size_t start = work->text.length;
    for (size_t i = 0; i < text.length; i++) {
        const char *special = text.data[i] ? strchr(specials, text.data[i]) : NULL;
        wf_work_write(work, special ? wf_bytes_of(entities[special - specials])
                                    : wf_bytes_part(text, i, i + 1));
    }
    value = wf_work_take(work, start);
    value.is_markup = true;
    return value;
}

static void write_json_string(wf_work *work, wf_bytes text, bool ascii) {
    wf_work_put(work, "\"");
    for (size_t at = 0; at < text.length && wf_work_ok(work);) {
        int32_t code = wf_utf8_next(text.data, &at);
        if (write_escape(work, code, "\"\\\n\r\t\b\f", "\"\\nrtbf"))
            continue;
        if (code >= ' ' && (code <= '~' || !ascii)) {
            wf_work_put_character(work, code);
        } else if (code <= 0xffff) {
            write_code(work, 'u', 4, code);
        } else {
            write_code(work, 'u', 4, 0xd800 + ((code - 0x10000) >> 10));
            write_code(work, 'u', 4, 0xdc00 + (code & 0x3ff));
        }
    }
    wf_work_put(work, "\"");
}

static void write_json(wf_work *work, wf_value value, const wf_json_style *style, int level);

static void start_json_line(wf_work *work, const wf_json_style *style, int level) {
    wf_work_put(work, style->indented ? "\n" : "");
    for (int i = 0; style->indented && i < level; i++)
        wf_work_write(work, style->indent);
}

static void write_json_key(wf_work *work, wf_value key, const wf_json_style *style) {
    if (key.kind != WF_STRING && key.kind != WF_NONE && !wf_value_is_number(key))
        wf_value_refuse(work, "make a JSON key of", key);
    wf_work_put(work, key.kind == WF_STRING ? "" : "\"");
    write_json(work, key, style, 0);
    wf_work_put(work, key.kind == WF_STRING ? "" : "\"");
    wf_work_write(work, style->colon);
}

static void write_json_container(wf_work *work, wf_value value, const wf_json_style *style,
                                 int level) {
    bool is_dict = value.kind == WF_DICT;
    size_t count = is_dict ? value.map->count : value.list.count;
    wf_map_entry *entries = is_dict ? value.map->entries : NULL;
    if (is_dict && style->sorted && count > 0) {
        if (!(entries = wf_work_alloc(work, count, sizeof *entries)))
            return;
        memcpy(entries, value.map->entries, count * sizeof *entries);
        wf_sort_entries(work, entries, count, false);
    }
    wf_work_put(work, is_dict ? "{" : "[");
    for (size_t i = 0; i < count && wf_work_ok(work); i++) {
        if (i > 0)
            wf_work_write(work, style->comma);
        start_json_line(work, style, level + 1);
        if (is_dict)
            write_json_key(work, entries[i].key, style);
        write_json(work, is_dict ? entries[i].value : value.list.items[i], style, level + 1);
    }
    if (count > 0)
        start_json_line(work, style, level);
    wf_work_put(work, is_dict ? "}" : "]");
}

static void write_json(wf_work *work, wf_value value, const wf_json_style *style, int level) {
    if (!wf_work_enter(work))
        return;
    if (value.kind == WF_STRING)
        write_json_string(work, value.text, style->ascii);
    else if (value.kind == WF_NONE)
        wf_work_put(work, "null");
    else if (value.kind == WF_BOOLEAN)
        wf_work_put(work, value.integer ? "true" : "false");
    else if (value.kind == WF_INTEGER)
        wf_value_write(work, value);
    else if (value.kind == WF_REAL)
        write_real(work, value.real, "Infinity", "NaN");
    else if (value.kind == WF_LIST || value.kind == WF_TUPLE || value.kind == WF_DICT)
        write_json_container(work, value, style, level);
    else
        wf_value_refuse(work, "make JSON of", value);
    wf_work_leave(work);
}

void wf_value_write_json(wf_work *work, wf_value value, const wf_json_style *style) {
    write_json(work, value, style, 0);
}
