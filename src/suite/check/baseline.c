#include "suite/check/baseline.h"

#include "base/format_version.h"
#include "base/memory.h"
#include "io/json.h"
#include "io/publish.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define FORMAT_NAME "weft-baseline"
enum {
    FORMAT_VERSION = 1
};

static weft_status read_row(wf_curves *out, json_t *row) {
    const json_t *number = json_object_get(row, "step");
    json_int_t step = json_integer_value(number);
    if (!json_is_integer(number) || step < 0 || step > WF_LARGEST_COUNT)
        return wf_fail(WEFT_ERROR_FORMAT, "an entry has no step");
    const char *name;
    json_t *value;
    json_object_foreach(row, name, value) {
        if (!json_is_number(value) && !json_is_null(value))
            return wf_fail(WEFT_ERROR_FORMAT, "%s is not a number at step %" PRId64, name,
                           (int64_t)step);
        if (value != number)
            WF_TRY(wf_curves_add(out, name, step,
                                 json_is_null(value) ? NAN : json_number_value(value)));
    }
    return WEFT_OK;
}

static weft_status read_rows(wf_curves *out, const json_t *root, const char *path) {
    const char *format = json_string_value(json_object_get(root, "format"));
    const json_t *rows = json_object_get(root, "steps");
    json_int_t version = json_integer_value(json_object_get(root, "version"));
    if (!format || strcmp(format, FORMAT_NAME) != 0)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "%s is not a baseline; move it away", path);
    WF_TRY(wf_check_format_version(path, version, FORMAT_VERSION));
    if (version < 1 || !json_is_array(rows))
        return wf_fail(WEFT_ERROR_FORMAT, "%s lacks its version or its steps", path);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        weft_status status = read_row(out, json_array_get(rows, i));
        if (status != WEFT_OK)
            return wf_fail_within(status, "%s", path);
    }
    return WEFT_OK;
}

weft_status wf_baseline_load(wf_curves *out, const char *path) {
    *out = (wf_curves){0};
    json_t *root;
    WF_TRY(wf_json_load(&root, path));
    weft_status status = read_rows(out, root, path);
    json_decref(root);
    return status;
}

static bool is_stored(const wf_case *owner, const char *metric) {
    for (size_t i = 0; i < owner->check_count; i++)
        if (owner->checks[i].uses_baseline && strcmp(owner->checks[i].metric, metric) == 0)
            return true;
    return false;
}

/* `next` has, for each curve, the first point that is not written yet. */
static weft_status write_fields(wf_buffer *out, size_t *next, const wf_curves *curves,
                                int64_t step) {
    for (size_t i = 0; i < curves->count; i++) {
        const wf_curve *curve = &curves->items[i];
        if (next[i] == curve->count || curve->points[next[i]].step != step)
            continue;
        WF_TRY(wf_buffer_format(out, ", "));
        WF_TRY(wf_json_format_string(out, curve->name));
        WF_TRY(wf_buffer_format(out, ": "));
        WF_TRY(wf_json_format_number(out, curve->points[next[i]++].value));
    }
    return WEFT_OK;
}

static weft_status write_rows(wf_buffer *out, size_t *next, const wf_curves *curves) {
    WF_TRY(wf_buffer_format(out, "{\"format\": \"" FORMAT_NAME "\", \"version\": %d, \"steps\": [",
                            FORMAT_VERSION));
    for (const char *separator = "";; separator = ",") {
        int64_t step = INT64_MAX;
        for (size_t i = 0; i < curves->count; i++)
            if (next[i] < curves->items[i].count)
                step = wf_min(step, curves->items[i].points[next[i]].step);
        if (step == INT64_MAX)
            return wf_buffer_format(out, "\n]}\n");
        WF_TRY(wf_buffer_format(out, "%s\n  {\"step\": %" PRId64, separator, step));
        WF_TRY(write_fields(out, next, curves, step));
        WF_TRY(wf_buffer_format(out, "}"));
    }
}

weft_status wf_baseline_store(const char *path, const wf_case *owner, const wf_curves *curves) {
    size_t *next;
    WF_TRY(WF_NEW(next, curves->count));
    for (size_t i = 0; i < curves->count; i++)
        next[i] = is_stored(owner, curves->items[i].name) ? 0 : curves->items[i].count;
    wf_buffer text = {0};
    weft_status status = write_rows(&text, next, curves);
    if (status == WEFT_OK)
        status = wf_publish_file(path, text.data, text.length);
    wf_buffer_release(&text);
    wf_free(next);
    return status;
}
