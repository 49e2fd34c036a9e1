#include "spmd/group_private.h"

#include "base/abi.h"

#include <stdatomic.h>
#include <weft/tensor.h>

static _Atomic int64_t collectives[WF_COLLECTIVE_KINDS], bytes[WF_COLLECTIVE_KINDS], host_calls;

void wf_traffic_add_collective(wf_collective_kind kind, int64_t bytes_sent) {
    collectives[kind]++;
    bytes[kind] += bytes_sent;
}

void wf_traffic_add_host_call(void) {
    host_calls++;
}

weft_status weft_traffic_get(weft_traffic *out) {
    weft_traffic traffic = {.struct_size = sizeof traffic,
                            .all_reduces = collectives[WF_ALL_REDUCE],
                            .all_reduce_bytes = bytes[WF_ALL_REDUCE],
                            .all_gathers = collectives[WF_ALL_GATHER],
                            .all_gather_bytes = bytes[WF_ALL_GATHER],
                            .reduce_scatters = collectives[WF_REDUCE_SCATTER],
                            .reduce_scatter_bytes = bytes[WF_REDUCE_SCATTER],
                            .all_to_alls = collectives[WF_ALL_TO_ALL],
                            .all_to_all_bytes = bytes[WF_ALL_TO_ALL],
                            .control_calls = host_calls};
    return WF_STRUCT_OUT(out, traffic);
}
