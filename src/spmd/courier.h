/* Bringing each rank of a mesh a whole tensor of its own, all at the same time. A shard travels
 * only to the rank that asked for it, from the nearest that holds it. */
#ifndef WF_SPMD_COURIER_H
#define WF_SPMD_COURIER_H

#include "spmd/tensor.h"

/* Zeroed, it is closed. */
typedef struct wf_courier {
    const wf_mesh *mesh;
    wf_device *device;
    int rank, ranks;
    int64_t width;   /* the most that one rank gives another in a round */
    int64_t *counts; /* [ranks] to send, then [ranks] to receive */
    float *staging;  /* likewise, [2, ranks, width] */
    wf_request *request;
} wf_courier;

/* Not collective, once the mesh has its group of all ranks. Close it whatever the result. */
weft_status wf_courier_open(wf_courier *out, const wf_mesh *mesh, wf_device *device);
void wf_courier_close(wf_courier *courier);

/* Collective. `wanted` is [ranks]: this rank's view of the tensor that each is to get, which is no
 * partial sum, or zeros for nothing. This rank's comes to `host_out`. */
weft_status wf_courier_deliver(float *host_out, const wf_courier *courier, const wf_tensor *wanted);

#endif
