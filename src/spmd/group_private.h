/* A group as the rest of this folder sees it. */
#ifndef WF_SPMD_GROUP_PRIVATE_H
#define WF_SPMD_GROUP_PRIVATE_H

#include "spmd/group.h"
#include "spmd/mpi/runtime.h"

struct wf_group {
    wf_mpi_communicator communicator; /* of size 1, it has no handle */
    int world_rank;
    double timeout;
    wf_mpi_parts parts; /* for gathering on the host */
    double *room;       /* likewise, so that no rank can fail alone for want of memory */
    uint64_t serial;    /* no other group of this process has had it */
};

/* The one group of one, which closing leaves alone. */
wf_group *wf_group_alone(void);

/* Collective. The ranks that give the same colour, in their order. Of `parent` it reads only the
 * communicator, the world rank and the time-out. */
weft_status wf_group_split(wf_group **out, wf_group *parent, int colour);

void wf_traffic_add_collective(wf_collective_kind kind, int64_t bytes_sent);
void wf_traffic_add_host_call(void);

#endif
