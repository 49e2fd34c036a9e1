#include "spmd/public_mesh.h"

#include "base/abi.h"
#include "base/memory.h"
#include "spmd/spec.h"

#include <inttypes.h>
#include <string.h>

weft_status wf_group_agree_on_call(wf_group *group, weft_status status, const char *description) {
    WF_TRY(wf_group_agree(group, status));
    int other;
    WF_TRY(wf_group_compare(&other, group, description, description ? strlen(description) : 0));
    if (other >= 0)
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "ranks 0 and %d made different calls, and all must make the same; this one "
                       "asked for %s",
                       other, description);
    return WEFT_OK;
}

static weft_status check_name(const char *const *names, size_t index) {
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    const char *name = names[index];
    if (!name)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the name of axis %zu is NULL", index);
    if (!*name || name[strspn(name, allowed)])
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "\"%s\" cannot name an axis: use ASCII letters, digits and underscores",
                       name);
    for (size_t earlier = 0; earlier < index; earlier++)
        if (strcmp(names[earlier], name) == 0)
            return wf_fail(WEFT_ERROR_ARGUMENT, "two axes are named \"%s\"", name);
    return WEFT_OK;
}

static weft_status settle_sizes(weft_mesh *mesh, size_t count, int ranks) {
    int64_t known = 1, *left = NULL;
    for (size_t a = 0; a < count; a++) {
        if (mesh->sizes[a] == -1 && !left)
            left = &mesh->sizes[a];
        else if (mesh->sizes[a] >= 1)
            known = wf_size_multiply(known, mesh->sizes[a]);
        else
            return wf_fail(WEFT_ERROR_ARGUMENT,
                           "the axis \"%s\" has the size %" PRId64
                           "; sizes are positive, except that one may be -1",
                           mesh->names[a], mesh->sizes[a]);
    }
    if (left ? ranks % known != 0 : ranks != known)
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "the mesh's sizes multiply to %" PRId64 ", which %s the number of ranks, %d",
                       known, left ? "does not divide" : "is not", ranks);
    if (left)
        *left = ranks / known;
    return WEFT_OK;
}

static weft_status arrange(weft_mesh **out, int ranks, size_t axis_count, const char *const *names,
                           const int64_t *sizes) {
    if (axis_count > WF_MAX_AXES)
        return wf_fail(WEFT_ERROR_ARGUMENT, "a mesh may have up to %d axes, not %zu", WF_MAX_AXES,
                       axis_count);
    if (axis_count > 0 && (!names || !sizes))
        return wf_fail(WEFT_ERROR_ARGUMENT, "weft_mesh_open: `names` or `sizes` is NULL");
    WF_TRY(WF_NEW(*out, 1));
    weft_mesh *mesh = *out;
    for (size_t a = 0; a < axis_count; a++) {
        WF_TRY(check_name(names, a));
        WF_TRY(wf_text_copy(&mesh->names[a], names[a]));
        mesh->sizes[a] = sizes[a];
    }
    WF_TRY(settle_sizes(mesh, axis_count, ranks));
    mesh->mesh.axis_count = (int)axis_count;
    for (size_t a = 0; a < axis_count; a++)
        mesh->mesh.axes[a] = (wf_mesh_axis){mesh->names[a], (int)mesh->sizes[a]};
    return wf_cpu_open(&mesh->device, 1, NULL); /* it only copies and adds */
}

weft_status weft_mesh_open(weft_mesh **out, weft_world *world, size_t axis_count,
                           const char *const *names, const int64_t *sizes) {
    WF_REQUIRE(out);
    *out = NULL;
    weft_mesh *mesh = NULL;
    wf_buffer call = {0};
    weft_status status = arrange(&mesh, weft_world_size(world), axis_count, names, sizes);
    if (status == WEFT_OK)
        status = wf_mesh_write(&call, &mesh->mesh);
    status = wf_group_agree_on_call(wf_world_group(world), status, call.data);
    wf_buffer_release(&call);
    if (status == WEFT_OK && mesh)
        status = wf_mesh_connect(&mesh->mesh, world);
    if (status != WEFT_OK || !mesh) {
        weft_mesh_close(mesh);
        return status;
    }
    for (size_t a = 0; a < axis_count; a++)
        mesh->coordinates[a] = mesh->mesh.axes[a].coordinate;
    *out = mesh;
    return WEFT_OK;
}

void weft_mesh_close(weft_mesh *mesh) {
    if (!mesh || mesh->tensors-- > 0)
        return;
    wf_mesh_disconnect(&mesh->mesh);
    if (mesh->device)
        mesh->device->methods->close(mesh->device);
    for (int a = 0; a < WF_MAX_AXES; a++)
        wf_free(mesh->names[a]);
    wf_free(mesh);
}

weft_status weft_mesh_get_info(weft_mesh_info *out, const weft_mesh *mesh) {
    WF_REQUIRE(mesh);
    weft_mesh_info info = {sizeof info, (size_t)mesh->mesh.axis_count,
                           (const char *const *)mesh->names, mesh->sizes, mesh->coordinates};
    return WF_STRUCT_OUT(out, info);
}

weft_status weft_mesh_locate(int64_t *offsets, int64_t *local_shape, const weft_mesh *mesh,
                             int64_t rank, size_t dimensions, const int64_t *shape,
                             const weft_spec *spec) {
    WF_REQUIRE(mesh);
    WF_REQUIRE(offsets);
    WF_REQUIRE(local_shape);
    int ranks = wf_mesh_size(&mesh->mesh, WF_ALL_AXES);
    if (rank < 0 || rank >= ranks)
        return wf_fail(WEFT_ERROR_ARGUMENT, "there is no rank %" PRId64 ": they run from 0 to %d",
                       rank, ranks - 1);
    wf_mesh peer = wf_mesh_peer(&mesh->mesh, WF_ALL_AXES, (int)rank);
    wf_layout layout;
    WF_TRY(wf_layout_parse(&layout, &peer, dimensions, shape, spec));
    wf_box box = wf_layout_local(&layout);
    memcpy(offsets, box.offsets, dimensions * sizeof *offsets);
    memcpy(local_shape, box.shape.dims, dimensions * sizeof *local_shape);
    return WEFT_OK;
}
