#include "spmd/host.h"

#include "base/memory.h"

wf_core_share wf_share_cores(const wf_core_set *bindings, int ranks, int rank,
                             const wf_core_set *launcher, int64_t quota) {
    double own = 1e-9; /* so that three thirds make a core */
    int64_t used = 0, idle = 0;
    for (int core = 0; core < WF_MOST_CORES; core++) {
        int users = 0;
        for (int i = 0; i < ranks; i++)
            users += bindings[i].has[core];
        own += bindings[rank].has[core] ? 1.0 / users : 0;
        used += users > 0;
        idle += users == 0 && launcher->has[core];
    }
    return (wf_core_share){.cores = (int)wf_max(wf_min((int64_t)own, quota / ranks), 1),
                           .idle = (int)wf_max(wf_min(idle, quota - used), 0)};
}
