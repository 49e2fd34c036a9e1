#include "spmd/mesh.h"

wf_mesh wf_mesh_of_one(void) {
    return (wf_mesh){
        .axis_count = WF_TRAINING_AXES,
        .axes = {[WF_AXIS_FSDP] = {"fsdp", 1, 0}, [WF_AXIS_TENSOR] = {"tensor", 1, 0}}};
}
