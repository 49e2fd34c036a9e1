#include "engine/spikes.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

weft_status wf_spike_guard_open(wf_spike_guard *out, double factor, int64_t window) {
    *out = (wf_spike_guard){.factor = factor, .window = window};
    WF_TRY(WF_NEW(out->recent, window));
    return WF_NEW(out->sorted, window);
}

void wf_spike_guard_close(wf_spike_guard *guard) {
    wf_free(guard->recent);
    wf_free(guard->sorted);
    *guard = (wf_spike_guard){0};
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

bool wf_spike_guard_trips(wf_spike_guard *guard, const double measures[WF_SPIKE_MEASURES]) {
    if (guard->factor == 0 || guard->count < guard->window)
        return false;
    for (int m = 0; m < WF_SPIKE_MEASURES; m++) {
        for (int64_t i = 0; i < guard->count; i++)
            guard->sorted[i] = guard->recent[i][m];
        qsort(guard->sorted, (size_t)guard->count, sizeof(double), ascending);
        double median = guard->sorted[guard->count / 2];
        if (median > 0 && measures[m] > guard->factor * median)
            return true;
    }
    return false;
}

void wf_spike_guard_add(wf_spike_guard *guard, const double measures[WF_SPIKE_MEASURES]) {
    if (guard->factor == 0)
        return;
    if (guard->count == guard->window)
        memmove(guard->recent, guard->recent + 1, (size_t)--guard->count * sizeof *guard->recent);
    memcpy(guard->recent[guard->count++], measures, sizeof *guard->recent);
}
