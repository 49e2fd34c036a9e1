/* Telling a step whose loss or gradient norm is far above the recent ones. */
#ifndef WF_ENGINE_SPIKES_H
#define WF_ENGINE_SPIKES_H

#include "base/error.h"

enum {
    WF_SPIKE_MEASURES = 2 /* the loss's magnitude, and the gradient norm */
};

typedef struct wf_spike_guard {
    double factor; /* 0 is off */
    int64_t window, count;
    double (*recent)[WF_SPIKE_MEASURES]; /* [window], oldest first */
    double *sorted;                      /* [window] */
} wf_spike_guard;

weft_status wf_spike_guard_open(wf_spike_guard *out, double factor, int64_t window);
void wf_spike_guard_close(wf_spike_guard *guard);

/* Whether either measure is more than `factor` times its median over a full window. */
bool wf_spike_guard_trips(wf_spike_guard *guard, const double measures[WF_SPIKE_MEASURES]);

/* Give it spikes too, so that a lasting change becomes the new normal and training goes on. */
void wf_spike_guard_add(wf_spike_guard *guard, const double measures[WF_SPIKE_MEASURES]);

#endif
