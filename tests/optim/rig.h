/* A matrix optimizer without a model: the test chooses the matrices and their gradients. */
#ifndef WF_TESTS_OPTIM_RIG_H
#define WF_TESTS_OPTIM_RIG_H

#include "optim/preconditioner.h"

enum {
    RIG_MOST_MATRICES = 8
};

/* The test fills in the first part, and it must not move afterwards. */
typedef struct rig {
    wf_mesh mesh;                         /* connected, unless it is of one rank */
    wf_layout layouts[RIG_MOST_MATRICES]; /* up to the first of rank 0; the rig sets their mesh */
    wf_optimizer_settings settings;
    int threads;             /* 0 is 1 */
    int64_t bucket_elements; /* 0 is the engine's */

    size_t count;
    wf_parameter parameters[RIG_MOST_MATRICES];
    wf_device *device;
    wf_tensor_set gradients;
    wf_preconditioner preconditioner;
    int64_t updates, failures; /* so far */
} rig;

/* Blocks of 8, decomposed at steps 2, 3, 6, 9 and so on. */
wf_optimizer_settings rig_settings(const char *name);

weft_status rig_open(rig *r);
void rig_close(rig *r);

/* Of all the matrices. */
int64_t rig_elements(const rig *r);

/* `values` holds every whole matrix, end to end: gradients before, and directions after. */
weft_status rig_step(rig *r, float *values);

#endif
