/* The recent steps' measures, for checkpoints. The device tells spikes by a copy of its own. */
#ifndef WF_ENGINE_SPIKES_H
#define WF_ENGINE_SPIKES_H

#include "backend/kernels.h"
#include "base/error.h"

typedef struct wf_spike_window {
    int64_t size, count;
    double (*recent)[WF_MEASURES]; /* [size], oldest first */
} wf_spike_window;

/* One of size 0 keeps nothing. */
weft_status wf_spike_window_open(wf_spike_window *out, int64_t size);
void wf_spike_window_close(wf_spike_window *window);
void wf_spike_window_add(wf_spike_window *window, const double measures[WF_MEASURES]);

#endif
