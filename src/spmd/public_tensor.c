/* A weft_tensor: a wf_tensor that owns its shard. */
#include "spmd/public_mesh.h"

#include "base/abi.h"
#include "base/memory.h"
#include "spmd/reshard.h"
#include "spmd/spec.h"

#include <inttypes.h>

struct weft_tensor {
    weft_mesh *mesh;
    wf_tensor view;
    wf_box box;
    weft_spec spec;
    const char *splits[WF_MAX_RANK];
    wf_buffer names[WF_MAX_RANK + 1]; /* the strings of the spec; the last is `partial` */
};

static int64_t local_elements(const weft_tensor *tensor) {
    return wf_shape_elements(&tensor->box.shape);
}

static int64_t local_bytes(const weft_tensor *tensor) {
    return local_elements(tensor) * (int64_t)sizeof(float);
}

void weft_tensor_free(weft_tensor *tensor) {
    if (!tensor)
        return;
    wf_device *device = tensor->view.device;
    if (tensor->view.data)
        device->methods->release(device, tensor->view.data, local_bytes(tensor));
    for (size_t i = 0; i < WF_COUNT(tensor->names); i++)
        wf_buffer_release(&tensor->names[i]);
    weft_mesh_close(tensor->mesh);
    wf_free(tensor);
}

/* Of zeros. */
static weft_status create(weft_tensor **out, const wf_layout *layout, weft_mesh *mesh) {
    wf_device *device = mesh->device;
    weft_tensor *tensor;
    WF_TRY(WF_NEW(tensor, 1));
    mesh->tensors++;
    tensor->mesh = mesh;
    tensor->view = (wf_tensor){*layout, device};
    tensor->box = wf_layout_local(layout);
    weft_status status;
    for (int dim = 0; dim < layout->shape.rank; dim++) {
        WF_CHECK(wf_layout_write_split(&tensor->names[dim], layout, dim));
        tensor->splits[dim] = tensor->names[dim].data;
    }
    WF_CHECK(wf_layout_write_partial(&tensor->names[WF_MAX_RANK], layout));
    tensor->spec = (weft_spec){sizeof tensor->spec, (size_t)layout->shape.rank, tensor->splits,
                               tensor->names[WF_MAX_RANK].data};
    void *memory;
    WF_CHECK(device->methods->allocate(&memory, device, local_bytes(tensor)));
    tensor->view.data = memory;
    *out = tensor;
    return WEFT_OK;
done:
    weft_tensor_free(tensor);
    return status;
}

static weft_status check_array(const float *array, size_t count, const wf_shape *shape,
                               const char *what) {
    int64_t elements = wf_shape_elements(shape);
    if (count != (size_t)elements)
        return wf_fail(WEFT_ERROR_ARGUMENT, "%s is %s, which is %" PRId64 " elements and not %zu",
                       what, wf_shape_describe(shape).text, elements, count);
    if (!array && count > 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the array for %s is NULL", what);
    return WEFT_OK;
}

weft_status weft_tensor_from_whole(weft_tensor **out, weft_mesh *mesh, const float *values,
                                   size_t dimensions, const int64_t *shape, const weft_spec *spec) {
    WF_REQUIRE(out);
    *out = NULL;
    WF_REQUIRE(mesh);
    wf_layout layout;
    WF_TRY(wf_layout_parse(&layout, &mesh->mesh, dimensions, shape, spec));
    size_t count = (size_t)wf_shape_elements(&layout.shape);
    WF_TRY(check_array(values, count, &layout.shape, "the tensor"));
    WF_TRY(create(out, &layout, mesh));
    wf_tensor_write_whole(&(*out)->view, values);
    return WEFT_OK;
}

weft_status weft_tensor_from_local(weft_tensor **out, weft_mesh *mesh, const float *values,
                                   size_t count, size_t dimensions, const int64_t *shape,
                                   const weft_spec *spec) {
    WF_REQUIRE(out);
    *out = NULL;
    WF_REQUIRE(mesh);
    wf_layout layout;
    WF_TRY(wf_layout_parse(&layout, &mesh->mesh, dimensions, shape, spec));
    wf_box box = wf_layout_local(&layout);
    WF_TRY(check_array(values, count, &box.shape, "this rank's shard"));
    WF_TRY(create(out, &layout, mesh));
    wf_tensor_write_local(&(*out)->view, values, 0, (int64_t)count);
    return WEFT_OK;
}

weft_status weft_tensor_get_info(weft_tensor_info *out, const weft_tensor *tensor) {
    WF_REQUIRE(tensor);
    const wf_shape *shape = &tensor->view.layout.shape;
    weft_tensor_info info = {.struct_size = sizeof info,
                             .dimensions = (size_t)shape->rank,
                             .shape = shape->dims,
                             .offsets = tensor->box.offsets,
                             .local_shape = tensor->box.shape.dims,
                             .elements = wf_shape_elements(shape),
                             .local_elements = local_elements(tensor),
                             .spec = &tensor->spec};
    return WF_STRUCT_OUT(out, info);
}

weft_status weft_tensor_read_local(float *out, size_t count, const weft_tensor *tensor) {
    WF_REQUIRE(tensor);
    WF_TRY(check_array(out, count, &tensor->box.shape, "this rank's shard"));
    wf_tensor_read_local(out, &tensor->view, 0, (int64_t)count);
    return WEFT_OK;
}

/* `to` is NULL for a gather. */
static weft_status describe_call(wf_buffer *out, const wf_layout *to, const wf_layout *from) {
    WF_TRY(wf_layout_write(out, from));
    WF_TRY(wf_buffer_format(out, to ? " to become " : " to be gathered"));
    return to ? wf_layout_write(out, to) : WEFT_OK;
}

/* Ranks that disagreed about a layout would exchange the wrong elements, or wait for ever. */
static weft_status agree(weft_status status, const wf_layout *to, const wf_layout *from) {
    wf_group *everyone;
    WF_TRY(wf_mesh_group(&everyone, from->mesh, WF_ALL_AXES));
    wf_buffer call = {0};
    if (status == WEFT_OK)
        status = describe_call(&call, to, from);
    status = wf_group_agree_on_call(everyone, status, call.data);
    wf_buffer_release(&call);
    return status;
}

weft_status weft_tensor_gather(float *out, size_t count, const weft_tensor *tensor) {
    WF_REQUIRE(tensor);
    const wf_layout *layout = &tensor->view.layout;
    weft_status status =
        out || count ? check_array(out, count, &layout->shape, "the tensor") : WEFT_OK;
    if (wf_mesh_wide_axes(layout->mesh) & ~wf_layout_axes(layout, WF_REPLICATED))
        status = agree(status, NULL, layout);
    return status == WEFT_OK ? wf_tensor_gather(out, &tensor->view) : status;
}

weft_status weft_tensor_reshard(weft_tensor **out, const weft_tensor *tensor,
                                const weft_spec *spec) {
    WF_REQUIRE(out);
    *out = NULL;
    WF_REQUIRE(tensor);
    const wf_layout *from = &tensor->view.layout;
    wf_layout to;
    WF_TRY(wf_layout_parse(&to, from->mesh, (size_t)from->shape.rank, from->shape.dims, spec));
    weft_tensor *made = NULL;
    weft_status status = create(&made, &to, tensor->mesh);
    if (wf_reshard_communicates(&to, from))
        status = agree(status, &to, from);
    if (status == WEFT_OK)
        status = wf_reshard(&made->view, &tensor->view);
    if (status == WEFT_OK)
        *out = made;
    else
        weft_tensor_free(made);
    return status;
}

weft_status weft_tensor_draw(char **out, const weft_tensor *tensor) {
    WF_REQUIRE(out);
    *out = NULL;
    WF_REQUIRE(tensor);
    wf_buffer picture = {0};
    weft_status status = wf_layout_draw(&picture, &tensor->view.layout);
    if (status == WEFT_OK)
        *out = picture.data;
    else
        wf_buffer_release(&picture);
    return status;
}
