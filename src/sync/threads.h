/* What the background threads of weight sync share. */
#ifndef WF_SYNC_THREADS_H
#define WF_SYNC_THREADS_H

#include "base/thread.h"

/* A lock, and a condition that stands for any change to what it guards. */
typedef struct wf_monitor {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool is_open;
} wf_monitor;

weft_status wf_monitor_open(wf_monitor *out);
void wf_monitor_close(wf_monitor *monitor); /* a zeroed one too */

void wf_monitor_enter(wf_monitor *monitor);
void wf_monitor_leave(wf_monitor *monitor);
void wf_monitor_notify(wf_monitor *monitor);

/* Inside. Waits for a change, but not past `deadline` (by wf_system_seconds; may be INFINITY).
 * False once that has passed. */
bool wf_monitor_wait(wf_monitor *monitor, double deadline);

/* Does items [0, count) in any order, and stops at the first failure. `worker`, below `threads`,
 * is the same for all the calls on one thread. These threads end with the call: an idle OpenMP team
 * of ours would make the engine's wait less eagerly. */
typedef weft_status (*wf_item_fn)(size_t item, int worker, void *context);
weft_status wf_share_items(size_t count, int threads, wf_item_fn work, void *context);

/* How many of `threads` are worth starting for a pass over this much memory. */
int wf_threads_for_bytes(int threads, int64_t bytes);

#endif
