/* How the ranks on one host share its cores. */
#ifndef WF_SPMD_HOST_H
#define WF_SPMD_HOST_H

#include "base/system.h"

typedef struct wf_core_share {
    int cores; /* this rank's: at least 1 */
    int idle;  /* that the launcher could use, and has given to no rank */
} wf_core_share;

/* `bindings` is [ranks]. A core that several ranks may run on is divided equally among them.
 * `quota` is how many cores' worth of time they have in all. */
wf_core_share wf_share_cores(const wf_core_set *bindings, int ranks, int rank,
                             const wf_core_set *launcher, int64_t quota);

#endif
