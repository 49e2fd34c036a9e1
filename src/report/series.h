/* One metric over a run, in bounded memory however long the run is.
 *
 * Each step is a point until there are too many. Then a point covers two steps, then four, and so
 * on, and keeps their extremes as well as their mean, so that no spike is lost. */
#ifndef WF_REPORT_SERIES_H
#define WF_REPORT_SERIES_H

#include "base/text.h"

enum {
    WF_SERIES_POINTS = 2048
};

typedef struct wf_series_point {
    int64_t first_step, last_step;
    double seconds; /* from the run's start to the end of last_step */
    int64_t finite, not_finite;
    double sum, low, high; /* of the finite values */
} wf_series_point;

/* Zeroed, it is empty. */
typedef struct wf_series {
    wf_series_point *points;
    size_t count, capacity;
    int doublings; /* a point covers 2^doublings steps */
    double latest;
} wf_series;

/* Steps must not fall. */
weft_status wf_series_add(wf_series *series, int64_t step, double seconds, double value);

/* Appends the JSON object that page/series.js reads. Needs the C locale. */
weft_status wf_series_format(wf_buffer *out, const wf_series *series);

void wf_series_release(wf_series *series);

#endif
