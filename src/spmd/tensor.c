#include "spmd/tensor.h"

#include "base/memory.h"

wf_box wf_layout_local(const wf_layout *layout) {
    wf_box box = {.shape = layout->shape};
    for (int a = layout->mesh->axis_count - 1; a >= 0; a--) {
        if (layout->placements[a].kind != WF_SPLIT)
            continue;
        const wf_mesh_axis *axis = &layout->mesh->axes[a];
        int dim = layout->placements[a].dim;
        int64_t share = box.shape.dims[dim] / axis->size, extra = box.shape.dims[dim] % axis->size;
        box.offsets[dim] += axis->coordinate * share + wf_min(axis->coordinate, extra);
        box.shape.dims[dim] = share + (axis->coordinate < extra);
    }
    return box;
}

int64_t wf_layout_local_elements(const wf_layout *layout) {
    wf_box box = wf_layout_local(layout);
    return wf_shape_elements(&box.shape);
}

void wf_tensor_read_local(float *out, const wf_tensor *tensor, int64_t first, int64_t count) {
    tensor->device->methods->download(tensor->device, out, tensor->data + first,
                                      count * (int64_t)sizeof(float));
}

void wf_tensor_write_local(const wf_tensor *tensor, const float *values, int64_t first,
                           int64_t count) {
    tensor->device->methods->upload(tensor->device, tensor->data + first, values,
                                    count * (int64_t)sizeof(float));
}
