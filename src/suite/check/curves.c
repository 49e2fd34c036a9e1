#include "suite/check/curves.h"

#include "base/memory.h"
#include "base/text.h"

#include <inttypes.h>
#include <string.h>

static size_t place_of(const wf_curves *curves, const char *name) {
    size_t at = 0;
    while (at < curves->count && strcmp(curves->items[at].name, name) != 0)
        at++;
    return at;
}

weft_status wf_curves_add(wf_curves *curves, const char *name, int64_t step, double value) {
    size_t at = place_of(curves, name);
    if (at == curves->count) {
        WF_TRY(WF_RESERVE(curves->items, curves->capacity, at + 1));
        curves->items[at] = (wf_curve){0};
        WF_TRY(wf_text_copy(&curves->items[at].name, name));
        curves->count++;
    }
    wf_curve *curve = &curves->items[at];
    if (curve->count > 0 && step <= curve->points[curve->count - 1].step)
        return wf_fail(WEFT_ERROR_FORMAT, "%s is out of order at step %" PRId64, name, step);
    WF_TRY(WF_RESERVE(curve->points, curve->capacity, curve->count + 1));
    curve->points[curve->count++] = (wf_point){step, value};
    curves->last_step = wf_max(curves->last_step, step);
    return WEFT_OK;
}

const wf_curve *wf_curves_find(const wf_curves *curves, const char *name) {
    size_t at = place_of(curves, name);
    return at < curves->count ? &curves->items[at] : NULL;
}

void wf_curves_release(wf_curves *curves) {
    for (size_t i = 0; i < curves->count; i++) {
        wf_free(curves->items[i].name);
        wf_free(curves->items[i].points);
    }
    wf_free(curves->items);
    *curves = (wf_curves){0};
}
