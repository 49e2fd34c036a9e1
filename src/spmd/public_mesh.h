/* A weft_mesh: a connected mesh that owns its names, and the device that its tensors lie on. */
#ifndef WF_SPMD_PUBLIC_MESH_H
#define WF_SPMD_PUBLIC_MESH_H

#include "spmd/mesh.h"

#include <stdatomic.h>
#include <weft/tensor.h>

struct weft_mesh {
    wf_mesh mesh;
    wf_device *device;
    atomic_size_t tensors; /* each keeps it alive, and lets go by weft_mesh_close */
    char *names[WF_MAX_AXES];
    int64_t sizes[WF_MAX_AXES], coordinates[WF_MAX_AXES];
};

/* Collective. Agrees on `status`, and then fails unless all ranks describe their call alike. */
weft_status wf_group_agree_on_call(wf_group *group, weft_status status, const char *description);

#endif
