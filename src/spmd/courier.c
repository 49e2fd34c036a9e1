#include "spmd/courier.h"

#include "base/memory.h"

enum {
    ELEMENTS_PER_ROUND = 1 << 20,
    LEAST_WIDTH = 1 << 14
};

static int64_t staging_bytes(const wf_courier *c) {
    return 2 * c->width * c->ranks * (int64_t)sizeof(float);
}

weft_status wf_courier_open(wf_courier *out, const wf_mesh *mesh, wf_device *device) {
    int ranks = wf_mesh_size(mesh, WF_ALL_AXES);
    *out = (wf_courier){mesh, device, wf_mesh_index(mesh, WF_ALL_AXES), ranks,
                        wf_max(ELEMENTS_PER_ROUND / ranks, LEAST_WIDTH)};
    wf_group *everyone;
    void *staging;
    WF_TRY(wf_mesh_group(&everyone, mesh, WF_ALL_AXES));
    WF_TRY(WF_NEW(out->counts, 2 * ranks));
    WF_TRY(device->methods->allocate(&staging, device, staging_bytes(out)));
    out->staging = staging;
    return wf_request_open(&out->request, everyone, device);
}

void wf_courier_close(wf_courier *c) {
    wf_request_close(c->request);
    if (c->staging)
        c->device->methods->release(c->device, c->staging, staging_bytes(c));
    wf_free(c->counts);
    *c = (wf_courier){0};
}

/* What `source` has to send of the tensor that `target` wants. */
static int64_t owed(const wf_courier *c, const wf_tensor *wanted, int source, int target) {
    const wf_layout *layout = &wanted[target].layout;
    if (!wanted[target].device || source == target)
        return 0;
    wf_mesh from = wf_mesh_peer(c->mesh, WF_ALL_AXES, source);
    wf_mesh to = wf_mesh_peer(c->mesh, WF_ALL_AXES, target);
    wf_axes replicated = wf_layout_axes(layout, WF_REPLICATED);
    if (wf_mesh_index(&from, replicated) != wf_mesh_index(&to, replicated))
        return 0;
    wf_box box = wf_layout_seen_by(layout, &from);
    return wf_shape_elements(&box.shape);
}

static weft_status run_round(float *host_out, const wf_courier *c, const wf_tensor *wanted,
                             int64_t first) {
    int64_t *sent = c->counts, *received = c->counts + c->ranks;
    float *next = c->staging, *arrived = c->staging + c->ranks * c->width;
    for (int i = 0; i < c->ranks; next += sent[i++]) {
        sent[i] = wf_max(wf_min(owed(c, wanted, c->rank, i) - first, c->width), 0);
        received[i] = wf_max(wf_min(owed(c, wanted, i, c->rank) - first, c->width), 0);
        if (sent[i] > 0)
            c->device->kernels->copy(c->device,
                                     &(wf_copy_args){.to = next,
                                                     .from = wf_tensor_at(&wanted[i], first),
                                                     .rows = 1,
                                                     .width = sent[i],
                                                     .from_type = wanted[i].layout.type});
    }
    WF_TRY(wf_request_run(c->request, &(wf_collective){.kind = WF_ALL_TO_ALL,
                                                       .send = c->staging,
                                                       .receive = arrived,
                                                       .send_counts = sent,
                                                       .receive_counts = received}));
    wf_mesh peer;
    wf_tensor piece = {wanted[c->rank].layout, c->device, arrived};
    piece.layout.mesh = &peer;
    piece.layout.type = WF_DTYPE_F32; /* as they all travel, since the tensors' types may differ */
    for (int i = 0; i < c->ranks; piece.data = wf_tensor_at(&piece, received[i++])) {
        peer = wf_mesh_peer(c->mesh, WF_ALL_AXES, i);
        if (received[i] > 0)
            wf_tensor_put_piece(host_out, &piece, first, received[i]);
    }
    return WEFT_OK;
}

weft_status wf_courier_deliver(float *host_out, const wf_courier *c, const wf_tensor *wanted) {
    int64_t largest = 0;
    for (int target = 0; target < c->ranks; target++)
        for (int source = 0; wanted[target].device && source < c->ranks; source++)
            largest = wf_max(largest, owed(c, wanted, source, target));
    for (int64_t first = 0; first < largest; first += c->width)
        WF_TRY(run_round(host_out, c, wanted, first));
    const wf_tensor *own = &wanted[c->rank];
    if (own->device)
        wf_tensor_put_piece(host_out, own, 0, wf_layout_local_elements(&own->layout));
    return WEFT_OK;
}
