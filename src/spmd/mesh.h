/* A mesh: ranks arranged along named axes. One process is a mesh whose axes all have size 1. */
#ifndef WF_SPMD_MESH_H
#define WF_SPMD_MESH_H

enum {
    WF_MAX_AXES = 8
};

typedef struct wf_mesh_axis {
    const char *name;
    int size;
    int coordinate; /* this rank's */
} wf_mesh_axis;

typedef struct wf_mesh {
    int axis_count;
    wf_mesh_axis axes[WF_MAX_AXES];
} wf_mesh;

/* The axes of a mesh that trains, in this order. */
typedef enum wf_training_axis {
    WF_AXIS_FSDP,
    WF_AXIS_TENSOR,
    WF_TRAINING_AXES
} wf_training_axis;

/* The training mesh of one process. */
wf_mesh wf_mesh_of_one(void);

#endif
