/* Opening a profile, and its sums as JSON and as a table. */
#include "engine/profile.h"

#include "base/memory.h"
#include "io/json.h"

#include <weft/profile.h>

#include <stdlib.h>

enum {
    EVENTS_IN_ALL = 1 << 17,
    LEAST_EVENTS_FOR_A_RANK = 1 << 12
};

static void wait_for_device(void *user) {
    wf_device *device = user;
    device->methods->wait(device);
}

weft_status wf_engine_open_profile(weft_engine *engine) {
    if (!engine->settings->run.profile)
        return WEFT_OK;
    int64_t share = EVENTS_IN_ALL / wf_group_size(wf_engine_ranks(engine));
    return wf_profile_open(&engine->profile, wf_max(share, LEAST_EVENTS_FOR_A_RANK),
                           wait_for_device, engine->executor.device);
}

weft_status wf_engine_enter_profile(weft_engine *engine) {
    WF_TRY(wf_engine_enter(engine));
    if (!engine->profile)
        return wf_fail(WEFT_ERROR_STATE,
                       "the engine keeps no profile; open it with run.profile=true");
    return WEFT_OK;
}

/* The rows that the counted steps used, the longest first. */
typedef struct summary {
    wf_profile_row rows[WF_PROFILE_ROWS];
    size_t row_count;
    int64_t steps;
    wf_cost total;
} summary;

static int compare_times(const void *a, const void *b) {
    double first = ((const wf_profile_row *)a)->counted.seconds;
    double second = ((const wf_profile_row *)b)->counted.seconds;
    return (first < second) - (first > second);
}

static void summarize(summary *out, const wf_profile *profile) {
    out->steps = wf_max(profile->steps - 1, 0);
    out->total.seconds = profile->counted_seconds;
    for (size_t i = 0; i < profile->row_count; i++) {
        const wf_profile_row *row = &profile->rows[i];
        if (row->counted.calls > 0)
            out->rows[out->row_count++] = *row;
        out->total.flops += row->counted.flops;
        out->total.bytes += row->counted.bytes;
    }
    qsort(out->rows, out->row_count, sizeof *out->rows, compare_times);
}

static weft_status add_json(wf_buffer *out, const summary *s) {
    json_t *report = json_pack("{si sI sf s[]}", "version", 1, "steps", (json_int_t)s->steps,
                               "seconds", s->total.seconds, "ops");
    weft_status status = report ? WEFT_OK : wf_fail(WEFT_ERROR_MEMORY, "out of memory");
    for (size_t i = 0; status == WEFT_OK && i < s->row_count; i++) {
        const wf_profile_row *row = &s->rows[i];
        const wf_cost *cost = &row->counted;
        status = wf_json_append(json_object_get(report, "ops"),
                                json_pack("{ss ss sf sf sf sf}", "phase", row->phase, "name",
                                          row->name, "seconds", cost->seconds, "calls", cost->calls,
                                          "flops", cost->flops, "bytes", cost->bytes));
    }
    if (status == WEFT_OK)
        status = wf_json_format(out, report, 0);
    json_decref(report);
    return status;
}

/* Blank where there is nothing to count. */
static weft_status add_cell(wf_buffer *out, int width, double amount, double per) {
    if (amount > 0 && per > 0)
        return wf_buffer_format(out, " %*.1f", width, amount / per);
    return wf_buffer_format(out, " %*s", width, "");
}

static weft_status add_line(wf_buffer *out, const summary *s, const wf_profile_row *row) {
    const wf_cost *cost = &row->counted;
    WF_TRY(wf_buffer_format(out, "%-10s %-26s %10.3f %5.1f%%", row->phase, row->name,
                            1e3 * cost->seconds / (double)s->steps,
                            100 * cost->seconds / s->total.seconds));
    WF_TRY(add_cell(out, 8, cost->calls, (double)s->steps));
    WF_TRY(add_cell(out, 9, cost->flops, 1e9 * cost->seconds));
    WF_TRY(add_cell(out, 7, cost->bytes, 1e9 * cost->seconds));
    while (out->data[out->length - 1] == ' ')
        out->length--;
    return wf_buffer_format(out, "\n");
}

static weft_status add_table(wf_buffer *out, const summary *s, const weft_engine *engine) {
    if (s->steps == 0)
        return wf_buffer_format(out, "profile: there is no table before a second step, since the "
                                     "first is warm-up\n");
    const wf_group *ranks = wf_engine_ranks(engine);
    WF_TRY(wf_buffer_format(out, "profile: the mean of %s step%s after one of warm-up, on %s",
                            wf_label_count(s->steps).text, s->steps == 1 ? "" : "s",
                            engine->executor.device->description));
    if (wf_group_size(ranks) > 1)
        WF_TRY(wf_buffer_format(out, ", rank %d", wf_group_rank(ranks)));
    WF_TRY(wf_buffer_format(out, "\n%-10s %-26s %10s %6s %8s %9s %7s\n", "phase", "op", "ms",
                            "share", "calls", "GFLOP/s", "GB/s"));
    for (size_t i = 0; i < s->row_count; i++)
        WF_TRY(add_line(out, s, &s->rows[i]));
    return add_line(out, s, &(wf_profile_row){"step", "", s->total});
}

typedef struct table_request {
    const weft_engine *engine;
    bool is_json;
    wf_buffer text;
} table_request;

static weft_status describe(void *context) {
    table_request *request = context;
    summary *s;
    WF_TRY(WF_NEW(s, 1));
    summarize(s, request->engine->profile);
    weft_status status = request->is_json ? add_json(&request->text, s)
                                          : add_table(&request->text, s, request->engine);
    wf_free(s);
    return status;
}

weft_status weft_engine_get_profile(char **out, weft_engine *engine, unsigned flags) {
    WF_REQUIRE(out);
    *out = NULL;
    if (flags & ~(unsigned)WEFT_PROFILE_JSON)
        return wf_fail(WEFT_ERROR_ARGUMENT, "%#x is not a set of WEFT_PROFILE flags", flags);
    WF_TRY(wf_engine_enter_profile(engine));
    table_request request = {engine, flags & WEFT_PROFILE_JSON};
    weft_status status = wf_engine_call(engine, describe, &request);
    if (status == WEFT_OK)
        *out = request.text.data;
    else
        wf_buffer_release(&request.text);
    return status;
}
