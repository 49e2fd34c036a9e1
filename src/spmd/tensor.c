#include "spmd/tensor.h"

#include "base/memory.h"

enum {
    CONVERTED_ELEMENTS = 1 << 14 /* at a time */
};

wf_axes wf_layout_axes(const wf_layout *layout, wf_placement_kind kind) {
    wf_axes axes = 0;
    for (int a = 0; a < layout->mesh->axis_count; a++)
        if (layout->placements[a].kind == kind)
            axes |= WF_AXIS(a);
    return axes;
}

int wf_layout_cuts(int axes[WF_MAX_AXES], const wf_layout *layout, int dim) {
    const wf_placement *placements = layout->placements;
    int count = 0;
    for (int a = 0; a < layout->mesh->axis_count; a++) {
        if (placements[a].kind != WF_SPLIT || placements[a].dim != dim)
            continue;
        int place = count++;
        for (; place > 0 && placements[axes[place - 1]].depth > placements[a].depth; place--)
            axes[place] = axes[place - 1];
        axes[place] = a;
    }
    return count;
}

bool wf_layout_is_owner(const wf_layout *layout) {
    return wf_mesh_index(layout->mesh, wf_layout_axes(layout, WF_REPLICATED)) == 0;
}

wf_box wf_layout_seen_by(const wf_layout *layout, const wf_mesh *peer) {
    wf_box box = {.shape = layout->shape};
    for (int dim = 0; dim < box.shape.rank; dim++) {
        int cuts[WF_MAX_AXES], count = wf_layout_cuts(cuts, layout, dim);
        for (int i = 0; i < count; i++) {
            const wf_mesh_axis *axis = &peer->axes[cuts[i]];
            int64_t length = box.shape.dims[dim];
            int64_t share = length / axis->size, extra = length % axis->size;
            box.offsets[dim] += axis->coordinate * share + wf_min(axis->coordinate, extra);
            box.shape.dims[dim] = share + (axis->coordinate < extra);
        }
    }
    for (int a = 0; a < peer->axis_count; a++)
        if (layout->placements[a].kind == WF_HELD &&
            layout->placements[a].holder != peer->axes[a].coordinate)
            box.shape.dims[0] = 0;
    return box;
}

wf_box wf_layout_local(const wf_layout *layout) {
    return wf_layout_seen_by(layout, layout->mesh);
}

int64_t wf_layout_local_elements(const wf_layout *layout) {
    wf_box box = wf_layout_local(layout);
    return wf_shape_elements(&box.shape);
}

/* The coordinate whose part has `*index`, when `*length` is cut in `parts`. Both become that
 * part's.
 */
static int find_part(int64_t *index, int64_t *length, int parts) {
    int64_t share = *length / parts, extra = *length % parts, in_longer = extra * (share + 1);
    int64_t part = *index < in_longer ? *index / (share + 1) : extra + (*index - in_longer) / share;
    *index -= part * share + wf_min(part, extra);
    *length = share + (part < extra);
    return (int)part;
}

wf_tensor wf_tensor_slice(const wf_tensor *tensor, int64_t index) {
    wf_tensor slice = *tensor;
    wf_layout *layout = &slice.layout;
    int cuts[WF_MAX_AXES], count = wf_layout_cuts(cuts, layout, 0);
    int64_t length = layout->shape.dims[0];
    for (int i = 0; i < count; i++) {
        int holder = find_part(&index, &length, layout->mesh->axes[cuts[i]].size);
        layout->placements[cuts[i]] = (wf_placement){WF_HELD, .holder = holder};
    }
    for (int a = 0; a < layout->mesh->axis_count; a++)
        layout->placements[a].dim -= layout->placements[a].kind == WF_SPLIT;
    layout->shape = (wf_shape){tensor->layout.shape.rank - 1};
    for (int dim = 0; dim < layout->shape.rank; dim++)
        layout->shape.dims[dim] = tensor->layout.shape.dims[dim + 1];
    slice.data = wf_tensor_at(tensor, index * wf_layout_local_elements(layout));
    return slice;
}

void wf_tensor_read_local(float *out, const wf_tensor *tensor, int64_t first, int64_t count) {
    wf_device *device = tensor->device;
    if (tensor->layout.type == WF_DTYPE_F32) {
        device->methods->download(device, out, wf_tensor_at(tensor, first),
                                  count * (int64_t)sizeof *out);
        return;
    }
    uint16_t halves[CONVERTED_ELEMENTS];
    for (int64_t done = 0; done < count; done += CONVERTED_ELEMENTS) {
        int64_t some = wf_min(CONVERTED_ELEMENTS, count - done);
        device->methods->download(device, halves, wf_tensor_at(tensor, first + done),
                                  some * (int64_t)sizeof *halves);
        wf_dtype_widen(out + done, halves, (size_t)some, tensor->layout.type);
    }
}

void wf_tensors_place(const wf_tensor *tensors, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const wf_tensor *t = &tensors[i];
        int64_t bytes = wf_layout_local_elements(&t->layout) * wf_dtype_size(t->layout.type);
        if (t->device->methods->place)
            t->device->methods->place(t->device, t->data, bytes);
    }
}

weft_status wf_tensor_status(const wf_tensor *tensor) {
    return tensor->device->methods->status(tensor->device);
}

void wf_tensor_write_local(const wf_tensor *tensor, const float *values, int64_t first,
                           int64_t count) {
    wf_device *device = tensor->device;
    if (tensor->layout.type == WF_DTYPE_F32) {
        device->methods->upload(device, wf_tensor_at(tensor, first), values,
                                count * (int64_t)sizeof *values);
        return;
    }
    uint16_t halves[CONVERTED_ELEMENTS];
    for (int64_t done = 0; done < count; done += CONVERTED_ELEMENTS) {
        int64_t some = wf_min(CONVERTED_ELEMENTS, count - done);
        wf_dtype_narrow(halves, values + done, (size_t)some, tensor->layout.type);
        device->methods->upload(device, wf_tensor_at(tensor, first + done), halves,
                                some * (int64_t)sizeof *halves);
    }
}
