#include "io/metrics_file.h"

#include "base/c_locale.h"
#include "base/memory.h"
#include "io/file.h"
#include "io/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    CHUNK_BYTES = 1 << 18,
    LONGEST_LINE = 64 << 20
};

typedef struct reader {
    wf_logged_step_fn visit;
    void *user;
    bool wants_only_step;
    int64_t line, previous_step;
    wf_logged_value *values;
    size_t count, capacity;
} reader;

static weft_status add_value(reader *in, const char *name, double value) {
    if (in->count == in->capacity)
        WF_TRY(WF_RESERVE(in->values, in->capacity, in->count + 1));
    in->values[in->count++] = (wf_logged_value){name, value};
    return WEFT_OK;
}

/* ---- Lines exactly as Weft writes them, which Jansson would take five times as long over ---- */

/* Each of these returns what follows, or NULL if the text is anything else. */
static char *scan_name(char *at) {
    if (*at++ != '"')
        return NULL;
    while (*at >= ' ' && *at <= '~' && *at != '"' && *at != '\\')
        at++;
    return at[0] == '"' && at[1] == ':' && at[2] == ' ' ? at + 3 : NULL;
}

static char *scan_number(double *out, char *at) {
    *out = NAN;
    if (*at == 'n')
        return strncmp(at, "null", 4) == 0 ? at + 4 : NULL;
    char *end;
    *out = strtod(at, &end);
    return end > at && end == at + strspn(at, "0123456789.-+eE") && isfinite(*out) ? end : NULL;
}

/* Changes the line only if it was plain, by ending each name where it stands. */
static weft_status read_plain(bool *was_plain, reader *in, char *line, size_t length) {
    *was_plain = false;
    char *at = *line == '{' ? line + 1 : NULL;
    while (at) {
        const char *name = at + 1;
        double value;
        if (!(at = scan_name(at)) || !(at = scan_number(&value, at)))
            return WEFT_OK;
        WF_TRY(add_value(in, name, value));
        *was_plain = *at == '}' && at + 1 == line + length;
        at = at[0] == ',' && at[1] == ' ' ? at + 2 : NULL;
    }
    for (size_t i = 0; *was_plain && i < in->count; i++)
        *strchr(in->values[i].name, '"') = '\0';
    return WEFT_OK;
}

/* ---- Any other line ---- */

/* `*owner` holds the names. */
static weft_status read_json(json_t **owner, reader *in, const char *line, size_t length) {
    json_error_t error;
    WF_TRY(wf_json_decode(owner, &error, line, length, JSON_DECODE_INT_AS_REAL));
    if (!json_is_object(*owner))
        return wf_fail(WEFT_ERROR_FORMAT, "not a JSON object%s%s", *owner ? "" : ": ",
                       *owner ? "" : error.text);
    in->count = 0;
    const char *name;
    json_t *value;
    json_object_foreach(*owner, name, value) {
        if (!json_is_number(value) && !json_is_null(value) && !in->wants_only_step)
            return wf_fail(WEFT_ERROR_FORMAT, "%s is not a number", name);
        WF_TRY(add_value(in, name, json_is_number(value) ? json_number_value(value) : NAN));
    }
    return WEFT_OK;
}

static weft_status take_step(int64_t *out, reader *in) {
    size_t at = 0;
    while (at < in->count && strcmp(in->values[at].name, "step") != 0)
        at++;
    double step = at < in->count ? in->values[at].value : NAN;
    if (!(step >= 0 && step <= 0x1p53 && step == floor(step)))
        return wf_fail(WEFT_ERROR_FORMAT, "it has no step that is a whole number");
    *out = (int64_t)step;
    if (*out <= in->previous_step)
        return wf_fail(WEFT_ERROR_FORMAT, "step %s comes after step %s", wf_label_count(*out).text,
                       wf_label_count(in->previous_step).text);
    in->previous_step = *out;
    memmove(&in->values[at], &in->values[at + 1], (--in->count - at) * sizeof *in->values);
    return WEFT_OK;
}

/* `line[length]` is a terminator. */
static weft_status read_line(reader *in, char *line, size_t length) {
    in->count = 0;
    if (strspn(line, " \t\r") == length)
        return WEFT_OK;
    json_t *owner = NULL;
    bool was_plain;
    int64_t step;
    weft_status status;
    WF_CHECK(read_plain(&was_plain, in, line, length));
    if (!was_plain)
        WF_CHECK(read_json(&owner, in, line, length));
    WF_CHECK(take_step(&step, in));
    if (!in->wants_only_step)
        status = in->visit(step, in->values, in->count, in->user);
done:
    json_decref(owner);
    return status;
}

weft_status wf_metrics_line_step(int64_t *out, char *line, size_t length) {
    locale_t previous;
    WF_TRY(wf_c_locale_enter(&previous));
    reader in = {.wants_only_step = true, .previous_step = -1};
    weft_status status = read_line(&in, line, length);
    *out = in.previous_step;
    wf_free(in.values);
    wf_c_locale_leave(previous);
    return status == WEFT_ERROR_FORMAT ? WEFT_OK : status;
}

/* Reads the whole lines of `text` and keeps the rest. Its first `searched` bytes end none. */
static weft_status read_lines(reader *in, wf_buffer *text, size_t searched) {
    char *line = text->data, *limit = text->data + text->length;
    for (char *from = line + searched, *end; (end = memchr(from, '\n', (size_t)(limit - from)));) {
        *end = '\0';
        WF_TRY(read_line(in, line, (size_t)(end - line)));
        in->line++;
        from = line = end + 1;
    }
    text->length = (size_t)(limit - line);
    memmove(text->data, line, text->length);
    return text->length > LONGEST_LINE ? wf_fail(WEFT_ERROR_FORMAT, "the line is far too long")
                                       : WEFT_OK;
}

static weft_status read_file(reader *in, wf_buffer *text, wf_file *file) {
    /* Validation writes over the last line with a longer one, so what lies past today's end may not
     * continue what came before it. */
    int64_t left;
    WF_TRY(wf_file_size(&left, file));
    for (size_t count = 1; left > 0 && count > 0; left -= (int64_t)count) {
        size_t kept = text->length;
        WF_TRY(WF_RESERVE(text->data, text->capacity, kept + CHUNK_BYTES));
        WF_TRY(wf_file_read(&count, text->data + kept, (size_t)wf_min(left, CHUNK_BYTES), file));
        text->length += count;
        weft_status status = read_lines(in, text, kept);
        if (status != WEFT_OK)
            return wf_fail_within(status, "%s:%lld", file->path, (long long)in->line);
    }
    return WEFT_OK;
}

weft_status wf_metrics_file_read(const char *path, wf_logged_step_fn visit, void *user) {
    locale_t previous;
    WF_TRY(wf_c_locale_enter(&previous));
    reader in = {.visit = visit, .user = user, .line = 1, .previous_step = -1};
    wf_buffer text = {0};
    wf_file file = {0};
    weft_status status = wf_file_open(&file, path, WF_FILE_READ);
    if (status == WEFT_OK)
        status = read_file(&in, &text, &file);
    wf_file_close(&file);
    wf_buffer_release(&text);
    wf_free(in.values);
    wf_c_locale_leave(previous);
    return status;
}
