#include "engine/terms.h"

#include "base/memory.h"

#include <limits.h>

static wf_axes term_axes(const wf_layout *gradient) {
    return wf_layout_axes(gradient, WF_REPLICATED) & WF_REPLICA_AXES &
           wf_mesh_wide_axes(gradient->mesh);
}

int wf_term_count(const wf_layout *gradient) {
    return wf_mesh_size(gradient->mesh, term_axes(gradient));
}

int wf_own_term(const wf_layout *gradient) {
    return wf_mesh_index(gradient->mesh, term_axes(gradient));
}

void wf_terms_plan_pass(wf_pass *pass, const wf_executor *executor, const wf_totals *totals,
                        int64_t rows) {
    pass->accumulate = totals->has_gradient;
    pass->finds_terms = totals->has_terms;
    pass->leaves_terms = wf_mesh_size(&executor->model->mesh, WF_REPLICA_AXES) > 1 &&
                         totals->rows + rows < executor->step_rows &&
                         totals->has_terms == totals->has_gradient;
}

/* Between passes the arena is idle. */
static weft_status sum_gradient(wf_request *request, const wf_tensor *gradient, void *arena) {
    int64_t count = wf_layout_local_elements(&gradient->layout);
    if (count > 0)
        wf_request_start(request, &(wf_collective){WF_ALL_REDUCE, .receive = gradient->data,
                                                   .count = count, .scratch = arena});
    return wf_request_wait(request);
}

static weft_status open_requests(wf_request **by_axes, wf_executor *executor) {
    wf_group *groups[WF_REPLICA_AXES + 1] = {0};
    int64_t scratch = 0;
    for (size_t p = 0; p < executor->gradients.count; p++) {
        const wf_layout *layout = &executor->gradients.tensors[p].layout;
        WF_TRY(wf_mesh_group(&groups[term_axes(layout)], layout->mesh, term_axes(layout)));
        wf_collective sum = {WF_ALL_REDUCE, .count = wf_layout_local_elements(layout)};
        scratch = wf_max(scratch, wf_collective_scratch(&sum, 0, wf_term_count(layout)));
    }
    for (wf_axes axes = 0; axes <= WF_REPLICA_AXES; axes++)
        if (groups[axes])
            WF_TRY(wf_request_open(&by_axes[axes], groups[axes], executor->device));
    return wf_device_buffer_reserve(&executor->arena, executor->device,
                                    scratch * (int64_t)sizeof(float));
}

weft_status wf_terms_sum(wf_totals *totals, wf_executor *executor) {
    if (!totals->has_terms)
        return WEFT_OK;
    wf_request *requests[WF_REPLICA_AXES + 1] = {0};
    weft_status status;
    WF_CHECK(wf_executor_agree(executor, open_requests(requests, executor)));
    for (size_t p = 0; p < executor->gradients.count; p++) {
        const wf_tensor *gradient = &executor->gradients.tensors[p];
        WF_CHECK(
            sum_gradient(requests[term_axes(&gradient->layout)], gradient, executor->arena.data));
    }
    totals->has_terms = false;
done:
    for (wf_axes axes = 0; axes <= WF_REPLICA_AXES; axes++)
        wf_request_close(requests[axes]);
    return status;
}

static weft_status view(wf_tensor **out, const wf_executor *executor, wf_placement placement) {
    WF_TRY(WF_NEW(*out, executor->gradients.count));
    for (size_t p = 0; p < executor->gradients.count; p++) {
        const wf_tensor *gradient = &executor->gradients.tensors[p];
        wf_layout *layout = &(*out)[p].layout;
        (*out)[p] = *gradient;
        for (int a = 0; a < layout->mesh->axis_count; a++)
            if (term_axes(&gradient->layout) & WF_AXIS(a))
                layout->placements[a] = placement;
        if (placement.kind == WF_SPLIT)
            layout->shape.dims[0] *= wf_term_count(&gradient->layout);
    }
    return WEFT_OK;
}

weft_status wf_terms_view_partial(wf_tensor **out, const wf_executor *executor) {
    return view(out, executor, (wf_placement){WF_PARTIAL});
}

weft_status wf_terms_view_stacked(wf_tensor **out, const wf_executor *executor) {
    /* Only DiLoCo's islands cut before these. */
    return view(out, executor, (wf_placement){WF_SPLIT, .depth = INT_MIN + 1});
}
