#include "report/series.h"

#include "base/memory.h"

#include <math.h>

static bool share_a_point(const wf_series *series, int64_t step, int64_t other) {
    return wf_max(step - 1, 0) >> series->doublings == wf_max(other - 1, 0) >> series->doublings;
}

/* There is room for another point. */
static void append(wf_series *series, wf_series_point next) {
    if (series->count == 0 ||
        !share_a_point(series, series->points[series->count - 1].last_step, next.last_step)) {
        series->points[series->count++] = next;
        return;
    }
    wf_series_point *last = &series->points[series->count - 1];
    last->last_step = next.last_step;
    last->seconds = next.seconds;
    last->finite += next.finite;
    last->not_finite += next.not_finite;
    last->sum += next.sum;
    last->low = next.low < last->low ? next.low : last->low;
    last->high = next.high > last->high ? next.high : last->high;
}

static void coarsen(wf_series *series) {
    size_t count = series->count;
    series->doublings++;
    series->count = 0;
    for (size_t i = 0; i < count; i++)
        append(series, series->points[i]);
}

weft_status wf_series_add(wf_series *series, int64_t step, double seconds, double value) {
    if (series->count == series->capacity)
        WF_TRY(WF_RESERVE(series->points, series->capacity, series->count + 1));
    series->latest = value;
    append(series, isfinite(value)
                       ? (wf_series_point){step, step, seconds, 1, 0, value, value, value}
                       : (wf_series_point){step, step, seconds, 0, 1, 0, INFINITY, -INFINITY});
    while (series->count > WF_SERIES_POINTS)
        coarsen(series);
    return WEFT_OK;
}

/* Counts and steps are exact; what was measured has six digits. */
static weft_status format_measure(wf_buffer *out, double value) {
    return isfinite(value) ? wf_buffer_format(out, ",%.6g", value) : wf_buffer_format(out, ",null");
}

static weft_status format_point(wf_buffer *out, const wf_series_point *point) {
    WF_TRY(wf_buffer_format(out, "[%lld", (long long)point->last_step));
    WF_TRY(format_measure(out, point->seconds));
    WF_TRY(format_measure(out, point->finite ? point->sum / (double)point->finite : NAN));
    if (point->first_step != point->last_step) {
        WF_TRY(format_measure(out, point->low));
        WF_TRY(format_measure(out, point->high));
        WF_TRY(wf_buffer_format(out, ",%lld,%lld", (long long)point->first_step,
                                (long long)point->not_finite));
    }
    return wf_buffer_format(out, "]");
}

weft_status wf_series_format(wf_buffer *out, const wf_series *series) {
    int64_t count = 0;
    WF_TRY(wf_buffer_format(out, "{\"points\":["));
    for (size_t i = 0; i < series->count; i++) {
        WF_TRY(wf_buffer_append(out, ",", i > 0));
        WF_TRY(format_point(out, &series->points[i]));
        count += series->points[i].finite + series->points[i].not_finite;
    }
    WF_TRY(wf_buffer_format(out, "],\"count\":%lld,\"latest\":", (long long)count));
    return isfinite(series->latest) ? wf_buffer_format(out, "%.6g}", series->latest)
                                    : wf_buffer_format(out, "null}");
}

void wf_series_release(wf_series *series) {
    wf_free(series->points);
    *series = (wf_series){0};
}
