#include "engine/metrics.h"

#include "base/memory.h"

typedef struct finished_step {
    int64_t step;
    weft_metrics *metrics;
} finished_step;

struct weft_history {
    finished_step *items;
    size_t count, capacity;
};

weft_status wf_history_new(weft_history **out) {
    return WF_NEW(*out, 1);
}

void weft_history_free(weft_history *history) {
    if (!history)
        return;
    wf_history_trim(history, -1);
    wf_free(history->items);
    wf_free(history);
}

size_t weft_history_count(const weft_history *history) {
    return history ? history->count : 0;
}

const weft_metrics *weft_history_at(const weft_history *history, size_t index) {
    return index < weft_history_count(history) ? history->items[index].metrics : NULL;
}

weft_status wf_history_put(weft_history *history, const weft_metrics *metrics) {
    finished_step item;
    WF_TRY(wf_metrics_step(&item.step, metrics));
    WF_TRY(WF_RESERVE(history->items, history->capacity, history->count + 1));
    WF_TRY(wf_metrics_copy(&item.metrics, metrics));
    if (history->count > 0 && history->items[history->count - 1].step == item.step)
        weft_metrics_free(history->items[--history->count].metrics);
    history->items[history->count++] = item;
    return WEFT_OK;
}

weft_status wf_history_copy(weft_history **out, const weft_history *history) {
    weft_status status = wf_history_new(out);
    for (size_t i = 0; status == WEFT_OK && i < history->count; i++)
        status = wf_history_put(*out, history->items[i].metrics);
    if (status != WEFT_OK) {
        weft_history_free(*out);
        *out = NULL;
    }
    return status;
}

void wf_history_trim(weft_history *history, int64_t step) {
    size_t kept = 0;
    for (size_t i = 0; i < history->count; i++) {
        if (history->items[i].step > step)
            weft_metrics_free(history->items[i].metrics);
        else
            history->items[kept++] = history->items[i];
    }
    history->count = kept;
}
