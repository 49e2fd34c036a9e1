#include "io/json.h"

#include "base/c_locale.h"
#include "io/file.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum {
    LARGEST_FILE = 1 << 30
};

weft_status wf_json_decode(json_t **out, json_error_t *error, const char *bytes, size_t size,
                           size_t flags) {
    errno = 0;
    *out = json_loadb(bytes, size, flags, error);
    /* Jansson reports most failed allocations as bad syntax, or with no reason at all. */
    if (!*out && (errno == ENOMEM || error->text[0] == '\0'))
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory while reading JSON");
    return WEFT_OK;
}

static weft_status parse(json_t **out, const char *bytes, size_t size, const char *origin,
                         size_t flags) {
    *out = NULL;
    if (size >= 3 && memcmp(bytes, "\xef\xbb\xbf", 3) == 0) {
        bytes += 3;
        size -= 3;
    }
    if (size == 0)
        return wf_fail(WEFT_ERROR_FORMAT, "%s is empty", origin);
    json_error_t error;
    json_t *value;
    if (wf_json_decode(&value, &error, bytes, size, flags) != WEFT_OK)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory while reading %s", origin);
    if (!value)
        return wf_fail(WEFT_ERROR_FORMAT, "%s, line %d: not valid JSON: %s", origin, error.line,
                       error.text);
    if (!json_is_object(value)) {
        json_decref(value);
        return wf_fail(WEFT_ERROR_FORMAT, "%s must hold a JSON object", origin);
    }
    *out = value;
    return WEFT_OK;
}

weft_status wf_json_parse(json_t **out, const char *bytes, size_t size, const char *origin) {
    return parse(out, bytes, size, origin, JSON_ALLOW_NUL);
}

weft_status wf_json_parse_reals(json_t **out, const char *bytes, size_t size, const char *origin) {
    return parse(out, bytes, size, origin, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL);
}

weft_status wf_json_parse_strict(json_t **out, const char *bytes, size_t size, const char *origin) {
    return parse(out, bytes, size, origin, JSON_REJECT_DUPLICATES);
}

weft_status wf_json_load(json_t **out, const char *path) {
    *out = NULL;
    wf_buffer contents = {0};
    weft_status status = wf_file_load(&contents, path, LARGEST_FILE);
    if (status == WEFT_OK)
        status = wf_json_parse(out, contents.data, contents.length, path);
    wf_buffer_release(&contents);
    return status;
}

typedef struct dump {
    wf_buffer *out;
    bool has_failed; /* Jansson goes on after a failure to write a key */
} dump;

static int append_piece(const char *piece, size_t size, void *context) {
    dump *d = context;
    d->has_failed = d->has_failed || wf_buffer_append(d->out, piece, size) != WEFT_OK;
    return d->has_failed ? -1 : 0;
}

/* The first number with a point or an exponent, in JSON text that starts outside a string. */
static const char *find_real(size_t *length, const char *text) {
    while (*(text += strcspn(text, "\"-0123456789"))) {
        if (*text == '"') {
            for (text++; *text != '"'; text++)
                text += *text == '\\';
            text++;
            continue;
        }
        *length = strspn(text, "+-.0123456789eE");
        if (strspn(text, "-0123456789") < *length)
            return text;
        text += *length;
    }
    return NULL;
}

/* Jansson writes 7.6 as that or as 7.5999999999999996, by its version, and this text is trained on
 * and goes into checksums that outlast the library. Needs the C locale. */
static weft_status append_with_short_reals(wf_buffer *out, const char *text) {
    size_t length;
    for (const char *real; (real = find_real(&length, text)); text = real + length) {
        WF_TRY(wf_buffer_append(out, text, (size_t)(real - text)));
        size_t start = out->length;
        WF_TRY(wf_json_format_number(out, strtod(real, NULL)));
        if (!strpbrk(out->data + start, ".e"))
            WF_TRY(wf_buffer_append(out, ".0", 2));
    }
    return wf_buffer_append(out, text, strlen(text));
}

weft_status wf_json_format(wf_buffer *out, const json_t *value, size_t flags) {
    locale_t previous;
    WF_TRY(wf_c_locale_enter(&previous));
    wf_buffer text = {0};
    dump d = {&text};
    weft_status status;
    if (json_dump_callback(value, append_piece, &d, flags) != 0 || d.has_failed)
        status = wf_fail(WEFT_ERROR_MEMORY, "out of memory while writing JSON");
    else
        status = append_with_short_reals(out, text.data);
    wf_buffer_release(&text);
    wf_c_locale_leave(previous);
    return status;
}

weft_status wf_json_format_number(wf_buffer *out, double number) {
    if (!isfinite(number))
        return wf_buffer_format(out, "null");
    if (number == 0 && signbit(number))
        return wf_buffer_format(out, "-0.0");
    if (number == trunc(number) && fabs(number) < 0x1p63)
        return wf_buffer_format(out, "%" PRId64, (int64_t)number);
    char text[48];
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, number);
        if (strtod(text, NULL) == number)
            break;
    }
    /* Whatever is neither a digit, a sign nor the exponent's mark is the locale's decimal point. */
    size_t point = strspn(text, "0123456789+-e");
    const char *fraction = text + point + strcspn(text + point, "0123456789");
    return wf_buffer_format(out, "%.*s%s%s", (int)point, text, *fraction ? "." : "", fraction);
}

weft_status wf_json_format_string(wf_buffer *out, const char *text) {
    WF_TRY(wf_buffer_append(out, "\"", 1));
    for (; *text; text++) {
        if ((unsigned char)*text < ' ')
            WF_TRY(wf_buffer_format(out, "\\u%04x", (unsigned)*text));
        else if (*text == '"' || *text == '\\')
            WF_TRY(wf_buffer_format(out, "\\%c", *text));
        else
            WF_TRY(wf_buffer_append(out, text, 1));
    }
    return wf_buffer_append(out, "\"", 1);
}

bool wf_json_is_utf8(const char *text) {
    for (utf8proc_ssize_t left = (utf8proc_ssize_t)strlen(text); left > 0;) {
        utf8proc_int32_t code;
        utf8proc_ssize_t length = utf8proc_iterate((const utf8proc_uint8_t *)text, left, &code);
        if (length < 0)
            return false;
        text += length;
        left -= length;
    }
    return true;
}

weft_status wf_json_store(const char *path, const json_t *value) {
    wf_buffer text = {0};
    weft_status status;
    WF_CHECK(wf_json_format(&text, value, JSON_INDENT(2)));
    WF_CHECK(wf_buffer_append(&text, "\n", 1));
    status = wf_file_store(path, text.data, text.length);
done:
    wf_buffer_release(&text);
    return status;
}

weft_status wf_json_set(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) != 0)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory for the JSON field \"%s\"", key);
    return WEFT_OK;
}

weft_status wf_json_append(json_t *array, json_t *value) {
    if (json_array_append_new(array, value) != 0)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory for a JSON array");
    return WEFT_OK;
}

json_t *wf_json_bits(uint64_t bits) {
    char digits[17];
    snprintf(digits, sizeof digits, "%016" PRIx64, bits);
    return json_string(digits);
}

json_t *wf_json_sizes(const int64_t *sizes, int count) {
    json_t *array = json_array();
    for (int i = 0; i < count; i++) {
        if (json_array_append_new(array, json_integer(sizes[i])) != 0) {
            json_decref(array);
            return NULL;
        }
    }
    return array;
}

json_t *wf_json_ids(const int32_t *ids, int64_t count) {
    json_t *array = json_array();
    int64_t added = 0;
    while (added < count && json_array_append_new(array, json_integer(ids[added])) == 0)
        added++;
    if (added == count)
        return array;
    json_decref(array);
    return NULL;
}

bool wf_json_read_bits(uint64_t *out, const json_t *value) {
    const char *digits = json_string_value(value);
    if (json_string_length(value) != 16 || strspn(digits, "0123456789abcdef") != 16)
        return false;
    *out = strtoull(digits, NULL, 16);
    return true;
}

bool wf_json_read_shape(wf_shape *out, const json_t *value) {
    if (!json_is_array(value) || json_array_size(value) > WF_MAX_RANK)
        return false;
    *out = (wf_shape){.rank = (int)json_array_size(value)};
    for (int d = 0; d < out->rank; d++) {
        const json_t *size = json_array_get(value, (size_t)d);
        out->dims[d] = json_integer_value(size);
        if (!json_is_integer(size) || out->dims[d] < 0)
            return false;
    }
    return true;
}
