/* A mesh: ranks arranged along named axes, the last varying fastest. One process is a mesh whose
 * axes all have size 1. */
#ifndef WF_SPMD_MESH_H
#define WF_SPMD_MESH_H

#include "spmd/group.h"

enum {
    WF_MAX_AXES = 8
};

/* A set of a mesh's axes, as bits. */
typedef unsigned wf_axes;
#define WF_AXIS(index) (1U << (index))
#define WF_ALL_AXES (WF_AXIS(WF_MAX_AXES) - 1)

typedef struct wf_mesh_axis {
    const char *name; /* borrowed */
    int size;
    int coordinate; /* this rank's */
} wf_mesh_axis;

/* Until it is connected, a mesh is only arithmetic: enough to plan for ranks that do not exist. */
typedef struct wf_mesh {
    int axis_count;
    wf_mesh_axis axes[WF_MAX_AXES];
    struct wf_mesh_groups *groups; /* NULL until connected */
} wf_mesh;

/* The number of ranks along these axes, and this rank's place among them. */
int wf_mesh_size(const wf_mesh *mesh, wf_axes axes);
int wf_mesh_index(const wf_mesh *mesh, wf_axes axes);

/* The mesh as the rank at `index` along `axes` sees it, its other coordinates being this rank's.
 * It is not connected. */
wf_mesh wf_mesh_peer(const wf_mesh *mesh, wf_axes axes, int index);

/* Those of more than one rank. */
wf_axes wf_mesh_wide_axes(const wf_mesh *mesh);

/* Collective. Sets this rank's coordinates. The sizes must multiply to the world's. The mesh talks
 * on communicators of its own, with the world's time-out. */
weft_status wf_mesh_connect(wf_mesh *mesh, weft_world *world);

/* The same, for a mesh of only these ranks. */
weft_status wf_mesh_connect_to(wf_mesh *mesh, wf_group *everyone);
void wf_mesh_disconnect(wf_mesh *mesh);

/* The ranks that differ from this one only along `axes`, in the order of wf_mesh_index. The first
 * request for a set of axes is collective; later ones are a look-up. The group is the mesh's.
 * Sets that differ only in axes of size 1 share one group. */
weft_status wf_mesh_group(wf_group **out, const wf_mesh *mesh, wf_axes axes);

#endif
