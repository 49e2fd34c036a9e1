/* The metrics of a run or a baseline, each over the steps that have it. */
#ifndef WF_SUITE_CHECK_CURVES_H
#define WF_SUITE_CHECK_CURVES_H

#include "base/error.h"

typedef struct wf_point {
    int64_t step;
    double value;
} wf_point;

typedef struct wf_curve {
    char *name;
    wf_point *points; /* at least one, with rising steps */
    size_t count, capacity;
} wf_curve;

/* Zeroed, it is empty. */
typedef struct wf_curves {
    wf_curve *items;
    size_t count, capacity;
    int64_t last_step;
} wf_curves;

/* Refuses a step that is not after the metric's last. */
weft_status wf_curves_add(wf_curves *curves, const char *name, int64_t step, double value);

/* NULL if no step has it. */
const wf_curve *wf_curves_find(const wf_curves *curves, const char *name);

void wf_curves_release(wf_curves *curves);

#endif
