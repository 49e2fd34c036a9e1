#include "spmd/mesh.h"

#include "base/memory.h"
#include "spmd/group_private.h"

#include <inttypes.h>

/* By set of axes, leaving out those of size 1. */
struct wf_mesh_groups {
    wf_group *along[WF_ALL_AXES + 1];
};

int wf_mesh_size(const wf_mesh *mesh, wf_axes axes) {
    int size = 1;
    for (int a = 0; a < mesh->axis_count; a++)
        if (axes & WF_AXIS(a))
            size *= mesh->axes[a].size;
    return size;
}

int wf_mesh_index(const wf_mesh *mesh, wf_axes axes) {
    int index = 0;
    for (int a = 0; a < mesh->axis_count; a++)
        if (axes & WF_AXIS(a))
            index = index * mesh->axes[a].size + mesh->axes[a].coordinate;
    return index;
}

wf_mesh wf_mesh_peer(const wf_mesh *mesh, wf_axes axes, int index) {
    wf_mesh peer = *mesh;
    peer.groups = NULL;
    for (int a = WF_MAX_AXES - 1; a >= 0; a--) {
        if (a < mesh->axis_count && (axes & WF_AXIS(a))) {
            peer.axes[a].coordinate = index % mesh->axes[a].size;
            index /= mesh->axes[a].size;
        }
    }
    return peer;
}

wf_axes wf_mesh_wide_axes(const wf_mesh *mesh) {
    wf_axes axes = 0;
    for (int a = 0; a < mesh->axis_count; a++)
        if (mesh->axes[a].size > 1)
            axes |= WF_AXIS(a);
    return axes;
}

weft_status wf_mesh_connect(wf_mesh *mesh, weft_world *world) {
    return wf_mesh_connect_to(mesh, wf_world_group(world));
}

weft_status wf_mesh_connect_to(wf_mesh *mesh, wf_group *everyone) {
    int64_t ranks = 1;
    for (int a = 0; a < mesh->axis_count; a++)
        ranks = wf_size_multiply(ranks, mesh->axes[a].size);
    struct wf_mesh_groups *groups = NULL;
    weft_status status =
        ranks == wf_group_size(everyone)
            ? WF_NEW(groups, 1)
            : wf_fail(WEFT_ERROR_ARGUMENT,
                      "the mesh's sizes multiply to %" PRId64 ", but the number of ranks is %d",
                      ranks, wf_group_size(everyone));
    wf_group *own;
    WF_CHECK(wf_group_agree(everyone, status));
    WF_CHECK(wf_group_duplicate(&own, everyone));
    *mesh = wf_mesh_peer(mesh, WF_ALL_AXES, wf_group_rank(everyone));
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): all agreed that it was allocated */
    groups->along[wf_mesh_wide_axes(mesh)] = own;
    mesh->groups = groups;
    return WEFT_OK;
done:
    wf_free(groups);
    return status;
}

void wf_mesh_disconnect(wf_mesh *mesh) {
    for (wf_axes axes = 0; mesh->groups && axes <= WF_ALL_AXES; axes++)
        wf_group_close(mesh->groups->along[axes]);
    wf_free(mesh->groups);
    mesh->groups = NULL;
}

weft_status wf_mesh_group(wf_group **out, const wf_mesh *mesh, wf_axes axes) {
    wf_axes wide = wf_mesh_wide_axes(mesh);
    axes &= wide;
    *out = axes ? NULL : wf_group_alone();
    if (!axes)
        return WEFT_OK;
    if (!mesh->groups)
        return wf_fail(WEFT_ERROR_STATE, "this mesh is only a plan: it has no ranks to talk to");
    wf_group **along = mesh->groups->along;
    if (!along[axes])
        WF_TRY(wf_group_split(&along[axes], along[wide], wf_mesh_index(mesh, wide & ~axes)));
    *out = along[axes];
    return WEFT_OK;
}
