/* Runs a matrix optimizer over a mesh: it turns the gradient of each matrix into a direction, in
 * place. Each block's state and work belong to one rank. Without a method it has no blocks, and
 * every call does nothing. */
#ifndef WF_OPTIM_PRECONDITIONER_H
#define WF_OPTIM_PRECONDITIONER_H

#include "optim/block_exchange.h"
#include "optim/optimizer.h"
#include "spmd/tensor_set.h"

enum {
    /* 16 blocks of the default size: enough for as many threads to decompose. */
    WF_BUCKET_ELEMENTS = 1 << 24
};

/* One rank's, in bytes. */
typedef struct wf_preconditioner_needs {
    int64_t state;
    int64_t scratch; /* with the host's room for decompositions */
    wf_exchange_needs exchange;
} wf_preconditioner_needs;

/* Zeroed, it is closed. It points into itself once it has its state. */
typedef struct wf_preconditioner {
    wf_block_table table;
    wf_device *device;
    wf_preconditioner_needs needs; /* this rank's; until it is connected, the busiest rank's */
    wf_group *shard_ranks, *copy_ranks;

    /* The rest is empty until training needs it. */
    wf_tensor_set state; /* [blocks, the method's states], with no rows but on the owner */
    char **names;        /* [blocks], as "model.layers.0.mlp.up_proj.weight[1024:1536,0:576]" */
    wf_block_exchange *exchange;
    wf_decomposer decomposer;
    float *scratch;
    int64_t scratch_bytes;
} wf_preconditioner;

/* Close `out` whatever the result. The mesh need not be connected. */
weft_status wf_preconditioner_open(wf_preconditioner *out, const wf_block_plan *plan,
                                   wf_device *device);
void wf_preconditioner_close(wf_preconditioner *preconditioner);

/* Collective, once the mesh is connected. Ranks must agree on the result. */
weft_status wf_preconditioner_connect(wf_preconditioner *preconditioner);

/* Release it after a failure too. */
weft_status wf_preconditioner_allocate(wf_preconditioner *preconditioner);
void wf_preconditioner_release(wf_preconditioner *preconditioner);

bool wf_preconditioner_covers(const wf_preconditioner *preconditioner, size_t parameter);

/* Collective. `gradients` is by parameter; of `update` it reads the settings, the count and the
 * gradient's scale. `*failures` counts the blocks, on all ranks, whose decomposition failed. */
weft_status wf_preconditioner_run(int64_t *failures, wf_preconditioner *preconditioner,
                                  const wf_tensor *gradients, const wf_update *update);

#endif
