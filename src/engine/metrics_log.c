#include "engine/metrics_log.h"

#include "base/memory.h"
#include "engine/metrics.h"
#include "io/events.h"
#include "io/metrics_file.h"
#include "io/path.h"
#include "io/publish.h"
#include "io/step_file.h"

#include <inttypes.h>
#include <string.h>

enum {
    SCAN_BLOCK = 4096
};

struct wf_metrics_log {
    char *folder;
    char *path;
    wf_file file;        /* closed until the first write or trim */
    bool unlisted;       /* the folder has not been flushed since the file was opened */
    wf_step_record last; /* the last whole line */
    wf_events *events;

    /* Scratch, kept so that a step allocates nothing. */
    wf_buffer line, replaced;
    wf_scalar *scalars;
    size_t scalar_count, scalar_capacity;
};

/* ---- Finding lines ---- */

/* The place after the first newline in [from, before), or 0 if there is none. */
static weft_status pass_newline(int64_t *out, const wf_file *file, int64_t from, int64_t before) {
    char block[SCAN_BLOCK];
    for (*out = 0; *out == 0 && from < before; from += SCAN_BLOCK) {
        size_t length = (size_t)wf_min(SCAN_BLOCK, before - from);
        WF_TRY(wf_file_read_at(block, length, file, from));
        const char *newline = memchr(block, '\n', length);
        if (newline)
            *out = from + (newline - block) + 1;
    }
    return WEFT_OK;
}

static weft_status read_line(wf_buffer *out, const wf_file *file, const wf_step_record *line) {
    size_t length = (size_t)(line->end - line->begin);
    WF_TRY(WF_RESERVE(out->data, out->capacity, length));
    out->length = length;
    return wf_file_read_at(out->data, length, file, line->begin);
}

/* Sets the line's step, which is -1 unless it is a JSON object with one. */
static weft_status read_step(wf_step_record *line, const wf_file *file) {
    wf_buffer text = {0};
    weft_status status = read_line(&text, file, line);
    if (status == WEFT_OK) {
        text.data[text.length - 1] = '\0';
        status = wf_metrics_line_step(&line->step, text.data, text.length - 1);
    }
    wf_buffer_release(&text);
    return status;
}

static weft_status find_line(wf_step_record *out, const wf_file *file, int64_t size, int64_t from,
                             int64_t before) {
    wf_step_record line = {0};
    if (from > 0) {
        WF_TRY(pass_newline(&line.begin, file, from - 1, before));
        if (line.begin == 0)
            return WEFT_OK;
    }
    for (; line.begin < before; line.begin = line.end) {
        WF_TRY(pass_newline(&line.end, file, line.begin, size));
        if (line.end == 0)
            break;
        WF_TRY(read_step(&line, file));
        if (line.step >= 0) {
            *out = line;
            break;
        }
    }
    return WEFT_OK;
}

/* A file with no step in it will be written over, so it may hold only what a crash can leave: the
 * start of a line, or zeros. */
static weft_status check_disposable(const wf_file *file) {
    int64_t size, end;
    char first = '\0';
    WF_TRY(wf_file_size(&size, file));
    WF_TRY(wf_file_read_at(&first, size > 0, file, 0));
    WF_TRY(pass_newline(&end, file, 0, size));
    if (first == '\0' || (first == '{' && end == 0))
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_FORMAT,
                   "%s does not hold a run's metrics; move it away, or choose another run.dir",
                   file->path);
}

static weft_status find_last_line(wf_metrics_log *log) {
    if (!wf_path_exists(log->path))
        return WEFT_OK;
    wf_file file;
    WF_TRY(wf_file_open(&file, log->path, WF_FILE_READ));
    weft_status status = wf_step_file_search(&log->last, &file, INT64_MAX, find_line);
    if (status == WEFT_OK && log->last.end == 0)
        status = check_disposable(&file);
    wf_file_close(&file);
    return status;
}

/* ---- The log ---- */

weft_status wf_metrics_log_open(wf_metrics_log **out, const char *run_folder) {
    wf_metrics_log *log;
    *out = NULL;
    WF_TRY(WF_NEW(log, 1));
    char *events_folder = NULL;
    weft_status status;
    WF_CHECK(wf_path_absolute(&log->folder, run_folder));
    WF_CHECK(wf_path_join(&log->path, log->folder, WF_METRICS_FILE));
    WF_CHECK(wf_path_join(&events_folder, log->folder, "tensorboard"));
    WF_CHECK(wf_events_open(&log->events, events_folder));
    WF_CHECK(find_last_line(log));
    *out = log;
    log = NULL;
done:
    wf_free(events_folder);
    wf_metrics_log_close(log);
    return status;
}

void wf_metrics_log_close(wf_metrics_log *log) {
    if (!log)
        return;
    wf_events_close(log->events);
    wf_file_close(&log->file);
    wf_buffer_release(&log->line);
    wf_buffer_release(&log->replaced);
    wf_free(log->scalars);
    wf_free(log->path);
    wf_free(log->folder);
    wf_free(log);
}

int64_t wf_metrics_log_last_step(const wf_metrics_log *log) {
    return log->last.step;
}

/* Opens the file for writing, without any torn line. */
static weft_status take_file(wf_metrics_log *log) {
    if (log->file.path)
        return WEFT_OK;
    WF_TRY(wf_folder_make(log->folder));
    WF_TRY(wf_file_open(&log->file, log->path, WF_FILE_UPDATE));
    log->unlisted = true;
    weft_status status = wf_step_file_cut(&log->file, log->last.end);
    if (status != WEFT_OK)
        wf_file_close(&log->file);
    return status;
}

static weft_status gather_scalars(wf_metrics_log *log, const weft_metrics *metrics) {
    WF_TRY(WF_RESERVE(log->scalars, log->scalar_capacity, weft_metrics_count(metrics)));
    log->scalar_count = 0;
    for (size_t i = 0; i < weft_metrics_count(metrics); i++) {
        weft_metric metric = WEFT_INIT(weft_metric);
        WF_TRY(weft_metrics_at(&metric, metrics, i));
        if (strcmp(metric.name, "step") != 0)
            log->scalars[log->scalar_count++] = (wf_scalar){metric.name, metric.value};
    }
    return WEFT_OK;
}

static weft_status format_line(wf_metrics_log *log, int64_t step) {
    wf_buffer *line = &log->line;
    line->length = 0;
    WF_TRY(wf_buffer_format(line, "{\"step\": %" PRId64, step));
    for (size_t i = 0; i < log->scalar_count; i++) {
        WF_TRY(wf_buffer_append(line, ", ", 2));
        WF_TRY(wf_json_format_string(line, log->scalars[i].tag));
        WF_TRY(wf_buffer_append(line, ": ", 2));
        WF_TRY(wf_json_format_number(line, log->scalars[i].value));
    }
    return wf_buffer_append(line, "}\n", 2);
}

/* Returns the failure, once the file is as it was before a write at `begin`. */
static weft_status undo_write(wf_metrics_log *log, int64_t begin, weft_status status) {
    wf_failure failure = {0};
    wf_failure_keep(&failure, status);
    wf_failure_keep(&failure, wf_file_truncate(&log->file, log->last.end));
    wf_failure_keep(&failure,
                    wf_file_write_at(&log->file, log->replaced.data, log->replaced.length, begin));
    return wf_failure_take(&failure);
}

/* A line is replaced by one write over it: cutting it first would let a kill lose a step that a
 * checkpoint has already passed. */
static weft_status write_line(wf_metrics_log *log, int64_t step) {
    bool replaces = log->last.end > 0 && step == log->last.step;
    int64_t begin = replaces ? log->last.begin : log->last.end;
    int64_t end = begin + (int64_t)log->line.length;
    log->replaced.length = 0;
    if (replaces)
        WF_TRY(read_line(&log->replaced, &log->file, &log->last));
    weft_status status = wf_file_write_at(&log->file, log->line.data, log->line.length, begin);
    if (status == WEFT_OK && end < log->last.end)
        status = wf_file_truncate(&log->file, end);
    if (status != WEFT_OK)
        return undo_write(log, begin, status);
    log->last = (wf_step_record){.begin = begin, .end = end, .step = step};
    return WEFT_OK;
}

weft_status wf_metrics_log_write(wf_metrics_log *log, const weft_metrics *metrics) {
    int64_t step;
    WF_TRY(wf_metrics_step(&step, metrics));
    if (step < log->last.step)
        return wf_fail(WEFT_ERROR_STATE,
                       "%s already reaches step %" PRId64 ", so it cannot take step %" PRId64
                       "; restore that run's checkpoint, or choose another run.dir",
                       log->path, log->last.step, step);
    WF_TRY(gather_scalars(log, metrics));
    WF_TRY(format_line(log, step));
    WF_TRY(take_file(log));
    WF_TRY(write_line(log, step));
    return wf_events_write(log->events, step, log->scalars, log->scalar_count);
}

weft_status wf_metrics_log_holds(bool *out, wf_metrics_log *log, const weft_metrics *metrics) {
    int64_t step;
    *out = false;
    WF_TRY(wf_metrics_step(&step, metrics));
    WF_TRY(gather_scalars(log, metrics));
    WF_TRY(format_line(log, step));
    wf_file file;
    WF_TRY(wf_file_open(&file, log->path, WF_FILE_READ));
    wf_step_record found;
    size_t length = log->line.length - strlen("}\n");
    weft_status status;
    WF_CHECK(wf_step_file_search(&found, &file, step, find_line));
    WF_CHECK(read_line(&log->replaced, &file, &found));
    *out = log->replaced.length > length && memcmp(log->replaced.data, log->line.data, length) == 0;
done:
    wf_file_close(&file);
    return status;
}

weft_status wf_metrics_log_trim(wf_metrics_log *log, int64_t step) {
    if (log->file.path || wf_path_exists(log->path)) {
        wf_step_record last;
        WF_TRY(take_file(log));
        WF_TRY(wf_step_file_search(&last, &log->file, step, find_line));
        log->last = last;
        weft_status status = wf_step_file_cut(&log->file, last.end);
        if (status != WEFT_OK) {
            wf_file_close(&log->file); /* so that the next write tries the cut again */
            return status;
        }
    }
    return wf_events_trim(log->events, step);
}

weft_status wf_metrics_log_sync(wf_metrics_log *log) {
    if (!log->file.path)
        return WEFT_OK;
    WF_TRY(wf_file_sync(&log->file));
    WF_TRY(wf_events_sync(log->events));
    if (log->unlisted)
        WF_TRY(wf_folder_sync(log->folder));
    log->unlisted = false;
    return WEFT_OK;
}
