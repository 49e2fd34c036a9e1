#include "report/run_summary.h"

#include "base/c_locale.h"
#include "base/log.h"
#include "base/memory.h"
#include "config/run_record.h"
#include "io/metrics_file.h"
#include "io/path.h"
#include "report/series.h"

#include <math.h>
#include <string.h>
#include <utf8proc.h>

/* Only a program that makes up names as it goes has more. */
enum {
    MOST_METRICS = 500
};

typedef struct summary {
    wf_names names;
    wf_series series[MOST_METRICS]; /* of each name */
    bool has_more_metrics;
    int64_t step;
    double seconds;
} summary;

bool wf_is_run_folder(const char *path) {
    return wf_folder_has(path, WF_RUN_RECORD) || wf_folder_has(path, WF_METRICS_FILE);
}

/* Lines list their names in the same order, so the search begins at `guess`. */
static size_t find_name(const wf_names *names, const char *name, size_t guess) {
    for (size_t i = 0; i < names->count; i++) {
        size_t at = guess + i < names->count ? guess + i : guess + i - names->count;
        if (strcmp(names->items[at], name) == 0)
            return at;
    }
    return names->count;
}

static weft_status add_step(int64_t step, const wf_logged_value *values, size_t count, void *user) {
    summary *run = user;
    run->step = step;
    for (size_t i = 0; i < count; i++)
        if (strcmp(values[i].name, "step_seconds") == 0 && values[i].value > 0)
            run->seconds += values[i].value;
    for (size_t i = 0, guess = 0; i < count; i++) {
        size_t at = find_name(&run->names, values[i].name, guess);
        if (at == MOST_METRICS) {
            run->has_more_metrics = true;
            continue;
        }
        if (at == run->names.count)
            WF_TRY(wf_names_add(&run->names, values[i].name));
        WF_TRY(wf_series_add(&run->series[at], step, run->seconds, values[i].value));
        guess = at + 1;
    }
    return WEFT_OK;
}

static weft_status read_metrics(summary *run, const char *folder) {
    if (!wf_folder_has(folder, WF_METRICS_FILE))
        return WEFT_OK;
    char *path;
    WF_TRY(wf_path_join(&path, folder, WF_METRICS_FILE));
    weft_status status = wf_metrics_file_read(path, add_step, run);
    if (run->has_more_metrics)
        wf_log_warning("%s names more than %d metrics; the report has the first %d", path,
                       MOST_METRICS, MOST_METRICS);
    wf_free(path);
    return status;
}

/* A folder's name may be any bytes. Those that are not UTF-8 are shown as \xNN. */
static weft_status format_folder_name(wf_buffer *out, const char *folder) {
    wf_buffer name = {0};
    weft_status status = WEFT_OK;
    for (const char *at = folder; status == WEFT_OK && *at;) {
        utf8proc_int32_t code;
        utf8proc_ssize_t length = utf8proc_iterate((const uint8_t *)at, -1, &code);
        status = length > 0 ? wf_buffer_append(&name, at, (size_t)length)
                            : wf_buffer_format(&name, "\\x%02x", (unsigned char)*at);
        at += wf_max(length, 1);
    }
    if (status == WEFT_OK)
        status = wf_json_format_string(out, name.data);
    wf_buffer_release(&name);
    return status;
}

static weft_status format_run(wf_buffer *out, const summary *run, const char *folder,
                              const json_t *settings) {
    WF_TRY(wf_buffer_format(out, "{\"name\":"));
    WF_TRY(format_folder_name(out, folder));
    WF_TRY(wf_buffer_format(out, ",\"settings\":"));
    WF_TRY(settings ? wf_json_format(out, settings, JSON_COMPACT) : wf_buffer_format(out, "{}"));
    WF_TRY(wf_buffer_format(out, ",\"step\":%lld,\"seconds\":", (long long)run->step));
    WF_TRY(wf_json_format_number(out, run->seconds));
    WF_TRY(wf_buffer_format(out, ",\"metrics\":["));
    for (size_t i = 0; i < run->names.count; i++) {
        WF_TRY(wf_buffer_format(out, "%s\n[", i ? "," : ""));
        WF_TRY(wf_json_format_string(out, run->names.items[i]));
        WF_TRY(wf_buffer_format(out, ","));
        WF_TRY(wf_series_format(out, &run->series[i]));
        WF_TRY(wf_buffer_format(out, "]"));
    }
    return wf_buffer_format(out, "]}");
}

weft_status wf_run_summary_format(wf_buffer *out, const char *folder) {
    summary *run;
    WF_TRY(WF_NEW(run, 1));
    json_t *record = NULL;
    locale_t previous;
    weft_status status;
    WF_CHECK(wf_run_record_read(&record, folder));
    WF_CHECK(read_metrics(run, folder));
    WF_CHECK(wf_c_locale_enter(&previous));
    status = format_run(out, run, folder, json_object_get(record, "settings"));
    wf_c_locale_leave(previous);
done:
    for (size_t i = 0; i < run->names.count; i++)
        wf_series_release(&run->series[i]);
    wf_names_release(&run->names);
    wf_free(run);
    json_decref(record);
    return status;
}
