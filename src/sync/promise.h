/* The public manifest: a version's number at once, and the rest when it has been published. */
#ifndef WF_SYNC_PROMISE_H
#define WF_SYNC_PROMISE_H

#include "sync/manifest.h"
#include "sync/threads.h"

#include <stdatomic.h>

struct weft_manifest {
    int64_t version, step;
    atomic_int holders;
    wf_monitor monitor;
    bool is_settled;

    /* The maker's until it is settled, and then fixed. */
    wf_failure failure;
    wf_sync_manifest read;
    char *folder;
};

weft_status wf_promise_new(weft_manifest **out, int64_t version, int64_t step);

/* One more holder, who calls weft_manifest_free. */
weft_manifest *wf_promise_share(weft_manifest *manifest);

/* Wakes those who wait, with `status` and this thread's message. */
void wf_promise_settle(weft_manifest *manifest, weft_status status);

#endif
