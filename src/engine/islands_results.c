/* Putting together what the islands measured, each on its own rows. */
#include "engine/engine.h"

#include "base/log.h"
#include "base/memory.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct wf_held_step {
    wf_step_report report;
    weft_metrics *row; /* the island's own, less the loss's metrics */
    json_t *extras;    /* the loss's; NULL if it has none */
} held_step;

/* A report is this, then a wf_step_report for each step, then, if the loss has metrics, a JSON
 * object that has them by the step's index. */
typedef struct preamble {
    int64_t steps;
    double outer_squares;
} preamble;

/* One island's, read in place. */
typedef struct island_report {
    preamble head;
    const char *steps;
    json_t *extras;
} island_report;

weft_status wf_islands_hold_step(weft_engine *engine, const wf_step_report *report) {
    wf_islands *islands = engine->islands;
    WF_TRY(WF_RESERVE(islands->held, islands->held_capacity, islands->held_count + 1));
    held_step step = {*report};
    if (weft_metrics_count(engine->step_totals.extras) > 0)
        WF_TRY(wf_metrics_to_json(&step.extras, engine->step_totals.extras));
    weft_status status = wf_metrics_copy(&step.row, engine->row);
    if (status == WEFT_OK)
        islands->held[islands->held_count++] = step;
    else
        json_decref(step.extras);
    return status;
}

void wf_islands_drop_held(wf_islands *islands) {
    for (size_t i = 0; i < islands->held_count; i++) {
        weft_metrics_free(islands->held[i].row);
        json_decref(islands->held[i].extras);
    }
    islands->held_count = 0;
}

static weft_status write_report(wf_buffer *out, const wf_islands *islands, double outer_squares) {
    if (islands->held_count == 0)
        return WEFT_OK;
    preamble head = {(int64_t)islands->held_count, outer_squares};
    WF_TRY(wf_buffer_append(out, &head, sizeof head));
    for (size_t i = 0; i < islands->held_count; i++)
        WF_TRY(wf_buffer_append(out, &islands->held[i].report, sizeof(wf_step_report)));
    size_t with_extras = 0;
    for (size_t i = 0; i < islands->held_count; i++) {
        if (!islands->held[i].extras)
            continue;
        WF_TRY(wf_buffer_format(out, "%c\"%zu\":", with_extras++ ? ',' : '{', i));
        WF_TRY(wf_json_format(out, islands->held[i].extras, JSON_COMPACT));
    }
    return with_extras ? wf_buffer_format(out, "}") : WEFT_OK;
}

static weft_status read_report(island_report *out, const char *bytes, int64_t size) {
    if (size == 0)
        return WEFT_OK;
    memcpy(&out->head, bytes, sizeof out->head);
    out->steps = bytes + sizeof out->head;
    const char *text = out->steps + (size_t)out->head.steps * sizeof(wf_step_report);
    size_t length = (size_t)(bytes + size - text);
    return length > 0 ? wf_json_parse(&out->extras, text, length, "an island's metrics") : WEFT_OK;
}

static weft_status merge_saved(weft_metrics *into, const json_t *saved) {
    weft_metrics *metrics;
    WF_TRY(wf_metrics_from_json(&metrics, saved));
    weft_status status = wf_metrics_merge(into, metrics);
    weft_metrics_free(metrics);
    return status;
}

static weft_status add_island(weft_metrics *whole, const wf_step_report *step, double seconds) {
    const wf_sums *sums = &step->sums;
    double has_norm = sums->weight > 0;
    if (step->failed_decompositions > 0)
        WF_TRY(weft_metrics_add_scalar(whole, "failed_decompositions", step->failed_decompositions,
                                       WEFT_REDUCE_SUM));
    WF_TRY(weft_metrics_add_sum(whole, "loss", sums->loss, sums->weight));
    WF_TRY(weft_metrics_add_sum(whole, "grad_norm", step->gradient_norm, has_norm));
    WF_TRY(weft_metrics_add_scalar(whole, "tokens", sums->targets, WEFT_REDUCE_SUM));
    WF_TRY(weft_metrics_add_scalar(whole, "tokens_per_second", sums->targets / seconds,
                                   WEFT_REDUCE_SUM));
    WF_TRY(
        weft_metrics_add_scalar(whole, "flops_per_second", sums->flops / seconds, WEFT_REDUCE_SUM));
    return weft_metrics_add_scalar(whole, "peak_memory_bytes", step->peak_memory, WEFT_REDUCE_MAX);
}

/* `whole` gets the metrics of held step `index` that depend on the other islands. */
static weft_status combine(weft_metrics *whole, const wf_islands *islands,
                           const island_report *reports, size_t index) {
    const weft_metrics *own = islands->held[index].row;
    double seconds;
    int64_t number;
    WF_TRY(weft_metrics_value(&seconds, own, "step_seconds"));
    WF_TRY(wf_metrics_step(&number, own));
    char key[24];
    snprintf(key, sizeof key, "%zu", index);
    int skips = 0;
    wf_metrics_clear(whole);
    for (int i = 0; i < islands->count; i++) {
        wf_step_report step;
        memcpy(&step, reports[i].steps + index * sizeof step, sizeof step);
        WF_TRY(add_island(whole, &step, seconds));
        const json_t *extras = json_object_get(reports[i].extras, key);
        WF_TRY(extras ? merge_saved(whole, extras) : WEFT_OK);
        skips += step.is_skipped != 0;
        /* The island that skipped has said why, but only rank 0 may be heard. */
        if (step.is_skipped != 0 && i != islands->own &&
            islands->held[index].report.is_skipped == 0)
            wf_log_warning("step %" PRId64 " is skipped on island %d: %s", number, i,
                           step.sums.targets == 0 ? "it has no targets there"
                                                  : "its loss or gradient is not fit to use");
    }
    if (skips > 0)
        WF_TRY(weft_metrics_add_scalar(whole, "skipped_islands", skips, WEFT_REDUCE_LAST));
    return skips == islands->count ? weft_metrics_add_scalar(whole, "skipped", 1, WEFT_REDUCE_LAST)
                                   : WEFT_OK;
}

static weft_status publish(weft_engine *engine, island_report *reports, bool has_outer_step) {
    const wf_islands *islands = engine->islands;
    /* After a failure some islands are ahead, and their last steps will never be whole. */
    size_t steps = islands->held_count;
    double squares = 0;
    const char *next = islands->gathered;
    for (int i = 0; i < islands->count; next += islands->sizes[i++]) {
        WF_TRY(read_report(&reports[i], next, islands->sizes[i]));
        steps = (size_t)wf_min((int64_t)steps, reports[i].head.steps);
        squares += reports[i].head.outer_squares;
    }
    weft_metrics *whole = engine->row;
    for (size_t index = 0; index < steps; index++) {
        weft_metrics *row = islands->held[index].row;
        int64_t step;
        WF_TRY(wf_metrics_step(&step, row));
        WF_TRY(combine(whole, islands, reports, index));
        if (has_outer_step && index + 1 == steps)
            WF_TRY(
                weft_metrics_add_scalar(whole, "outer_grad_norm", sqrt(squares), WEFT_REDUCE_LAST));
        WF_TRY(wf_metrics_assign(row, whole, ""));
        WF_TRY(wf_journal_add_step(engine->journal, step, row));
    }
    return WEFT_OK;
}

weft_status wf_islands_report(weft_engine *engine, const double *outer_squares) {
    wf_islands *islands = engine->islands;
    if (!islands)
        return WEFT_OK;
    wf_buffer own = {0};
    island_report *reports = NULL;
    weft_status status;
    WF_CHECK(WF_NEW(reports, islands->count));
    WF_CHECK(write_report(&own, islands, outer_squares ? *outer_squares : 0));
    WF_CHECK(wf_islands_gather(engine, own.data, own.length));
    bool has_steps = false;
    for (int i = 0; i < islands->count; i++)
        has_steps = has_steps || islands->sizes[i] > 0;
    /* Only rank 0 writes, so only the first island would know of a full disk. */
    if (has_steps)
        status = wf_engine_agree(engine, publish(engine, reports, outer_squares != NULL));
    wf_islands_drop_held(islands);
done:
    for (int i = 0; reports && i < islands->count; i++)
        json_decref(reports[i].extras);
    wf_free(reports);
    wf_buffer_release(&own);
    return status;
}

weft_status wf_islands_merge_metrics(weft_metrics *metrics, weft_engine *engine) {
    if (!engine->islands)
        return WEFT_OK;
    json_t *own = json_object(), *saved, *all = NULL;
    weft_status status;
    WF_CHECK(wf_metrics_to_json(&saved, metrics));
    WF_CHECK(wf_json_set(own, "metrics", saved));
    WF_CHECK(wf_islands_gather_json(&all, engine, own));
    wf_metrics_clear(metrics);
    for (size_t i = 0; i < json_array_size(all); i++)
        WF_CHECK(merge_saved(metrics, json_object_get(json_array_get(all, i), "metrics")));
done:
    json_decref(own);
    json_decref(all);
    return status;
}

weft_status wf_islands_join_rows(float *grid, weft_engine *engine, int64_t rows,
                                 int64_t row_length) {
    const wf_islands *islands = engine->islands;
    if (!islands)
        return WEFT_OK;
    size_t row_bytes = (size_t)row_length * sizeof(float);
    int64_t own_rows = wf_divide_up(wf_max(rows - islands->own, 0), islands->count);
    WF_TRY(wf_islands_gather(engine, grid, (size_t)own_rows * row_bytes));
    const char *next = islands->gathered;
    for (int i = 0; i < islands->count; i++)
        for (int64_t row = i; row < rows; row += islands->count, next += row_bytes)
            memcpy(grid + row * row_length, next, row_bytes);
    return WEFT_OK;
}
