/* Between a sharded tensor and the whole of it on the host. */
#include "spmd/tensor.h"

#include "base/memory.h"

enum {
    STAGING_ELEMENTS = 1 << 22, /* so a rank that keeps nothing needs little memory */
    ADD_ELEMENTS = 1024
};

void wf_tensor_write_whole(const wf_tensor *tensor, const float *host_values) {
    const wf_layout *layout = &tensor->layout;
    wf_box box = wf_layout_local(layout);
    int64_t elements = wf_shape_elements(&box.shape), run = wf_box_run(&box, &layout->shape);
    if (wf_mesh_index(layout->mesh, wf_layout_axes(layout, WF_PARTIAL)) != 0) {
        static const float zeros[ADD_ELEMENTS];
        for (int64_t i = 0; i < elements; i += ADD_ELEMENTS)
            wf_tensor_write_local(tensor, zeros, i, wf_min(ADD_ELEMENTS, elements - i));
        return;
    }
    for (int64_t i = 0; i < elements; i += run)
        wf_tensor_write_local(tensor, host_values + wf_box_locate(&box, &layout->shape, i), i, run);
}

void wf_tensor_put_piece(float *whole, const wf_tensor *piece, int64_t first, int64_t count) {
    const wf_layout *layout = &piece->layout;
    wf_box box = wf_layout_local(layout);
    bool add = wf_mesh_index(layout->mesh, wf_layout_axes(layout, WF_PARTIAL)) != 0;
    int64_t run = wf_box_run(&box, &layout->shape);
    for (int64_t done = 0, length; run > 0 && done < count; done += length) {
        float term[ADD_ELEMENTS], *to = whole + wf_box_locate(&box, &layout->shape, first + done);
        length = wf_min(run - (first + done) % run, count - done);
        length = add ? wf_min(length, ADD_ELEMENTS) : length;
        wf_tensor_read_local(add ? term : to, piece, done, length);
        for (int64_t i = 0; add && i < length; i++)
            to[i] += term[i];
    }
}

typedef struct gathering {
    const wf_tensor *tensor;
    wf_axes axes; /* along which the ranks hold different things */
    int ranks;
    int64_t width; /* the most that one rank gives in a round */
    int64_t *counts;
    void *staging;
    wf_request *request;
} gathering;

static int64_t shard_elements(const gathering *job, int index) {
    wf_mesh peer = wf_mesh_peer(job->tensor->layout.mesh, job->axes, index);
    wf_box box = wf_layout_seen_by(&job->tensor->layout, &peer);
    return wf_shape_elements(&box.shape);
}

static int64_t staging_bytes(const gathering *job) {
    return job->ranks * job->width * wf_dtype_size(job->tensor->layout.type);
}

static weft_status prepare(gathering *job, wf_group *group) {
    wf_device *device = job->tensor->device;
    WF_TRY(WF_NEW(job->counts, job->ranks));
    WF_TRY(device->methods->allocate(&job->staging, device, staging_bytes(job)));
    return wf_request_open(&job->request, group, device);
}

static weft_status gather_round(float *whole, const gathering *job, int64_t first) {
    const wf_tensor *tensor = job->tensor;
    for (int i = 0; i < job->ranks; i++)
        job->counts[i] = wf_max(wf_min(shard_elements(job, i) - first, job->width), 0);
    bool gives = first < wf_layout_local_elements(&tensor->layout);
    WF_TRY(wf_request_run(job->request,
                          &(wf_collective){.kind = WF_ALL_GATHER,
                                           .send = gives ? wf_tensor_at(tensor, first) : NULL,
                                           .receive = job->staging,
                                           .receive_counts = job->counts,
                                           .type = tensor->layout.type}));
    wf_mesh peer;
    wf_tensor piece = {tensor->layout, tensor->device, job->staging};
    piece.layout.mesh = &peer;
    for (int i = 0; whole && i < job->ranks; piece.data = wf_tensor_at(&piece, job->counts[i++])) {
        peer = wf_mesh_peer(tensor->layout.mesh, job->axes, i);
        wf_tensor_put_piece(whole, &piece, first, job->counts[i]);
    }
    return WEFT_OK;
}

weft_status wf_tensor_gather(float *host_out, const wf_tensor *tensor) {
    const wf_mesh *mesh = tensor->layout.mesh;
    gathering job = {tensor, WF_ALL_AXES & ~wf_layout_axes(&tensor->layout, WF_REPLICATED)};
    job.ranks = wf_mesh_size(mesh, job.axes);
    int64_t largest = 0;
    for (int i = 0; i < job.ranks; i++)
        largest = wf_max(largest, shard_elements(&job, i));
    if (job.ranks == 1) {
        if (host_out)
            wf_tensor_read_local(host_out, tensor, 0, largest);
        return WEFT_OK;
    }
    job.width = wf_min(largest, wf_divide_up(STAGING_ELEMENTS, job.ranks));
    wf_group *group, *everyone;
    WF_TRY(wf_mesh_group(&group, mesh, job.axes));
    WF_TRY(wf_mesh_group(&everyone, mesh, WF_ALL_AXES));
    weft_status status = wf_group_agree(everyone, prepare(&job, group));
    for (int64_t first = 0; status == WEFT_OK && first < largest; first += job.width)
        status = gather_round(host_out, &job, first);
    wf_request_close(job.request);
    if (job.staging)
        tensor->device->methods->release(tensor->device, job.staging, staging_bytes(&job));
    wf_free(job.counts);
    return status;
}
