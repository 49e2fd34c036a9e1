#include "spmd/group_private.h"

#include <stdatomic.h>

static _Atomic int64_t collectives[WF_COLLECTIVE_KINDS], bytes[WF_COLLECTIVE_KINDS], host_calls;

void wf_traffic_add_collective(wf_collective_kind kind, int64_t bytes_sent) {
    collectives[kind]++;
    bytes[kind] += bytes_sent;
}

void wf_traffic_add_host_call(void) {
    host_calls++;
}

wf_traffic wf_traffic_read(void) {
    wf_traffic traffic = {.host_calls = host_calls};
    for (int kind = 0; kind < WF_COLLECTIVE_KINDS; kind++) {
        traffic.collectives[kind] = collectives[kind];
        traffic.bytes_sent[kind] = bytes[kind];
    }
    return traffic;
}
