#include "spmd/spec.h"

#include "base/abi.h"
#include "base/memory.h"

#include <inttypes.h>
#include <string.h>

static weft_status parse_shape(wf_shape *out, size_t dimensions, const int64_t *shape) {
    if (dimensions > WF_MAX_RANK)
        return wf_fail(WEFT_ERROR_ARGUMENT, "a tensor may have up to %d dimensions, not %zu",
                       WF_MAX_RANK, dimensions);
    if (dimensions > 0 && !shape)
        return wf_fail(WEFT_ERROR_ARGUMENT, "`shape` is NULL");
    out->rank = (int)dimensions;
    int64_t bytes = sizeof(float);
    for (size_t d = 0; d < dimensions; d++) {
        if (shape[d] < 0)
            return wf_fail(WEFT_ERROR_ARGUMENT, "dimension %zu has the negative size %" PRId64, d,
                           shape[d]);
        out->dims[d] = shape[d];
        bytes = wf_size_multiply(bytes, wf_max(shape[d], 1));
    }
    if (bytes == INT64_MAX)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the shape %s is too large to count",
                       wf_shape_describe(out).text);
    return WEFT_OK;
}

static weft_status find_axis(int *out, const wf_mesh *mesh, const char *name, size_t length) {
    for (*out = 0; *out < mesh->axis_count; ++*out)
        if (strlen(mesh->axes[*out].name) == length && !memcmp(mesh->axes[*out].name, name, length))
            return WEFT_OK;
    wf_buffer axes = {0};
    weft_status status = wf_mesh_write(&axes, mesh);
    if (status == WEFT_OK)
        status = wf_fail(WEFT_ERROR_ARGUMENT, "the mesh (%s) has no axis \"%.*s\"", axes.data,
                         (int)wf_min((int64_t)length, 100), name);
    wf_buffer_release(&axes);
    return status;
}

static weft_status place_axes(wf_layout *layout, const char *names, wf_placement placement) {
    for (bool more = names && *names; more; placement.depth++) {
        names += strspn(names, " ");
        size_t length = strcspn(names, ",");
        more = names[length] == ',';
        int axis;
        WF_TRY(find_axis(&axis, layout->mesh, names, length));
        if (layout->placements[axis].kind != WF_REPLICATED)
            return wf_fail(WEFT_ERROR_ARGUMENT,
                           "the spec names the axis \"%s\" twice; an axis can split one dimension "
                           "or be partial",
                           layout->mesh->axes[axis].name);
        layout->placements[axis] = placement;
        names += length + more;
    }
    return WEFT_OK;
}

weft_status wf_layout_parse(wf_layout *out, const wf_mesh *mesh, size_t dimensions,
                            const int64_t *shape, const weft_spec *spec) {
    *out = (wf_layout){.mesh = mesh};
    weft_spec given;
    WF_TRY(WF_STRUCT_IN(given, spec));
    WF_TRY(parse_shape(&out->shape, dimensions, shape));
    if (given.dimensions > dimensions)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the spec has %zu dimensions, but the shape is %s",
                       given.dimensions, wf_shape_describe(&out->shape).text);
    if (given.dimensions > 0 && !given.splits)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the spec's `splits` is NULL");
    for (size_t d = 0; d < given.dimensions; d++)
        WF_TRY(place_axes(out, given.splits[d], (wf_placement){WF_SPLIT, (int)d}));
    return place_axes(out, given.partial, (wf_placement){WF_PARTIAL});
}

static weft_status write_names(wf_buffer *out, const wf_mesh *mesh, const int *axes, int count) {
    WF_TRY(wf_buffer_append(out, "", 0));
    for (int i = 0; i < count; i++)
        WF_TRY(wf_buffer_format(out, "%s%s", i > 0 ? "," : "", mesh->axes[axes[i]].name));
    return WEFT_OK;
}

weft_status wf_layout_write_split(wf_buffer *out, const wf_layout *layout, int dim) {
    int axes[WF_MAX_AXES], count = wf_layout_cuts(axes, layout, dim);
    return write_names(out, layout->mesh, axes, count);
}

weft_status wf_layout_write_partial(wf_buffer *out, const wf_layout *layout) {
    int axes[WF_MAX_AXES], count = 0;
    for (int a = 0; a < layout->mesh->axis_count; a++)
        if (layout->placements[a].kind == WF_PARTIAL)
            axes[count++] = a;
    return write_names(out, layout->mesh, axes, count);
}

weft_status wf_mesh_write(wf_buffer *out, const wf_mesh *mesh) {
    WF_TRY(wf_buffer_append(out, "", 0));
    for (int a = 0; a < mesh->axis_count; a++)
        WF_TRY(wf_buffer_format(out, "%s%s=%d", a > 0 ? ", " : "", mesh->axes[a].name,
                                mesh->axes[a].size));
    return WEFT_OK;
}

static weft_status write_splits(wf_buffer *out, const wf_layout *layout) {
    for (int dim = 0; dim < layout->shape.rank; dim++) {
        int axes[WF_MAX_AXES], count = wf_layout_cuts(axes, layout, dim);
        const char *open = count == 0 ? "-" : count > 1 ? "(" : "";
        WF_TRY(wf_buffer_format(out, "%s%s", dim == 0 ? ", split (" : ", ", open));
        WF_TRY(write_names(out, layout->mesh, axes, count));
        WF_TRY(wf_buffer_format(out, "%s", count > 1 ? ")" : ""));
    }
    return wf_buffer_format(out, ")");
}

weft_status wf_layout_write(wf_buffer *out, const wf_layout *layout) {
    WF_TRY(wf_buffer_format(out, "%s on (", wf_shape_describe(&layout->shape).text));
    WF_TRY(wf_mesh_write(out, layout->mesh));
    WF_TRY(wf_buffer_format(out, ")"));
    bool split = wf_layout_axes(layout, WF_SPLIT) != 0;
    if (split)
        WF_TRY(write_splits(out, layout));
    if (!wf_layout_axes(layout, WF_PARTIAL))
        return split ? WEFT_OK : wf_buffer_format(out, ", replicated");
    WF_TRY(wf_buffer_format(out, ", partial over "));
    return wf_layout_write_partial(out, layout);
}
