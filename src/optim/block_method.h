/* A matrix optimizer, as it sees one whole block on one device. It knows nothing of the mesh. */
#ifndef WF_OPTIM_BLOCK_METHOD_H
#define WF_OPTIM_BLOCK_METHOD_H

#include "backend/device.h"
#include "config/settings.h"
#include "optim/decompose.h"

enum {
    WF_MAX_BLOCK_STATES = 6
};

typedef enum wf_state_shape {
    WF_LIKE_BLOCK, /* [rows, columns] */
    WF_LIKE_LEFT,  /* [rows, rows] */
    WF_LIKE_RIGHT  /* [columns, columns] */
} wf_state_shape;

/* One block's update. Its arrays are in device memory. */
typedef struct wf_block_update {
    const wf_optimizer_settings *settings;
    wf_device *device;
    int64_t updates; /* this one included, skipped steps not */
    int64_t rows, columns;
    float *gradient; /* [rows, columns], divided and clipped */
    float *states[WF_MAX_BLOCK_STATES];
    float *scratch; /* it keeps nothing from one call to the next */
} wf_block_update;

/* What a method that decomposes its factors adds. Such a method takes optimizer.block_size,
 * .precondition_start and .precondition_every; any other has whole matrices for blocks. */
typedef struct wf_factor_steps {
    /* On every update, before the rest. */
    void (*accumulate)(const wf_block_update *update);
    /* On the updates that are due, around the host's work: `pose` fills in the lane's sides. */
    void (*pose)(const wf_block_update *update, wf_lane *lane);
    void (*adopt)(const wf_block_update *update, wf_lane *lane);
} wf_factor_steps;

typedef struct wf_block_method {
    /* A block's state starts at zero. Checkpoints store it by these names. */
    size_t state_count;
    struct {
        const char *name;
        wf_state_shape shape;
    } states[WF_MAX_BLOCK_STATES];

    int64_t (*scratch_elements)(int64_t rows, int64_t columns);
    const wf_factor_steps *factors; /* or NULL */

    /* Replaces the gradient by the direction: what the weights lose at a rate of 1, decay aside. */
    void (*direct)(const wf_block_update *update);
} wf_block_method;

#endif
