#include "engine/spikes.h"

#include "base/memory.h"

#include <string.h>

weft_status wf_spike_window_open(wf_spike_window *out, int64_t size) {
    *out = (wf_spike_window){.size = size};
    return WF_NEW(out->recent, size);
}

void wf_spike_window_close(wf_spike_window *window) {
    wf_free(window->recent);
    *window = (wf_spike_window){0};
}

void wf_spike_window_add(wf_spike_window *window, const double measures[WF_MEASURES]) {
    if (window->size == 0)
        return;
    if (window->count == window->size)
        memmove(window->recent, window->recent + 1,
                (size_t)--window->count * sizeof *window->recent);
    memcpy(window->recent[window->count++], measures, sizeof *window->recent);
}
