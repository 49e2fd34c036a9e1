#include "spmd/mesh.h"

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
    for (int a = mesh->axis_count - 1; a >= 0; a--) {
        if (axes & WF_AXIS(a)) {
            peer.axes[a].coordinate = index % mesh->axes[a].size;
            index /= mesh->axes[a].size;
        }
    }
    return peer;
}

wf_mesh wf_mesh_of_one(void) {
    return (wf_mesh){
        .axis_count = WF_TRAINING_AXES,
        .axes = {[WF_AXIS_FSDP] = {"fsdp", 1, 0}, [WF_AXIS_TENSOR] = {"tensor", 1, 0}}};
}
