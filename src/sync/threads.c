#include "sync/threads.h"

#include "base/memory.h"
#include "base/system.h"

#include <math.h>
#include <stdatomic.h>

enum {
    LEAST_BYTES_PER_THREAD = 4 << 20,
    LONGEST_WAIT_SECONDS = 3600
};

weft_status wf_monitor_open(wf_monitor *out) {
    if (pthread_mutex_init(&out->lock, NULL) != 0)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory while making a lock");
    wf_condition_init(&out->changed);
    out->is_open = true;
    return WEFT_OK;
}

void wf_monitor_close(wf_monitor *monitor) {
    if (!monitor->is_open)
        return;
    pthread_cond_destroy(&monitor->changed);
    pthread_mutex_destroy(&monitor->lock);
    monitor->is_open = false;
}

void wf_monitor_enter(wf_monitor *monitor) {
    pthread_mutex_lock(&monitor->lock);
}

void wf_monitor_leave(wf_monitor *monitor) {
    pthread_mutex_unlock(&monitor->lock);
}

void wf_monitor_notify(wf_monitor *monitor) {
    pthread_cond_broadcast(&monitor->changed);
}

bool wf_monitor_wait(wf_monitor *monitor, double deadline) {
    double left = deadline - wf_system_seconds();
    if (left > 0)
        wf_condition_wait(&monitor->changed, &monitor->lock, fmin(left, LONGEST_WAIT_SECONDS));
    return left > 0;
}

typedef struct shared_work {
    size_t count;
    wf_item_fn work;
    void *context;
    atomic_size_t next;
} shared_work;

typedef struct helper {
    shared_work *shared;
    int index;
    pthread_t thread;
    wf_failure failure;
} helper;

static void *take_items(void *argument) {
    helper *own = argument;
    shared_work *shared = own->shared;
    for (size_t item; own->failure.status == WEFT_OK && (item = shared->next++) < shared->count;)
        wf_failure_keep(&own->failure, shared->work(item, own->index, shared->context));
    if (own->failure.status != WEFT_OK)
        shared->next = shared->count;
    return NULL;
}

weft_status wf_share_items(size_t count, int threads, wf_item_fn work, void *context) {
    shared_work shared = {count, work, context};
    helper *helpers;
    WF_TRY(WF_NEW(helpers, threads));
    for (int i = 0; i < threads; i++)
        helpers[i] = (helper){&shared, i};
    /* Threads that cannot be had only make it slower. */
    int started = 1;
    while (started < threads &&
           wf_thread_start(&helpers[started].thread, take_items, &helpers[started]) == WEFT_OK)
        started++;
    take_items(helpers);
    for (int i = 1; i < started; i++) {
        pthread_join(helpers[i].thread, NULL);
        wf_failure_keep(&helpers->failure, wf_failure_take(&helpers[i].failure));
    }
    weft_status status = wf_failure_take(&helpers->failure);
    wf_free(helpers);
    return status;
}

int wf_threads_for_bytes(int threads, int64_t bytes) {
    return (int)wf_max(wf_min(threads, bytes / LEAST_BYTES_PER_THREAD), 1);
}
