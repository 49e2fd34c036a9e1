/* DiLoCo's outer optimizer: islands average how far they have moved, and take a Nesterov step.
 *
 * The ranks of an island that hold the same shard cut it by rows into "parts", so that no value
 * crosses between islands twice. A rank's counterparts in the other islands have the same part, and
 * cut it into "slices": each sums and steps one, and keeps only that slice's momentum. */
#ifndef WF_OPTIM_OUTER_H
#define WF_OPTIM_OUTER_H

#include "model/model.h"
#include "spmd/tensor_set.h"

enum {
    WF_AXIS_ISLANDS = 0 /* of wf_outer's mesh; the model's axes follow */
};

/* Zeroed, it is closed. It must stay where it is, since its layouts point to its mesh. */
typedef struct wf_outer {
    wf_diloco_settings settings;
    const weft_model *model;
    wf_device *device;
    wf_mesh mesh; /* all the ranks; never connected */

    /* By parameter; a frozen one's are empty. The errors are what int8 has yet to deliver. */
    wf_tensor_set start;     /* parts, alike on every island: the weights when the islands parted */
    wf_tensor_set own_error; /* parts, on the model's mesh */
    wf_tensor_set momentum;  /* slices */
    wf_tensor_set step_error; /* slices */

    struct wf_outer_link *link;
} wf_outer;

/* For one rank of `islands` that each have the model's mesh. */
typedef struct wf_outer_needs {
    int64_t memory_bytes;
    int64_t saved_bytes;  /* its share of what a checkpoint between outer steps has more */
    int64_t calls;        /* collectives between the islands, in an outer step */
    int64_t bytes_across; /* that they send */
    int64_t bytes_within; /* sent to the island's own ranks afterwards */
} wf_outer_needs;

wf_outer_needs wf_outer_measure(const weft_model *model, const wf_diloco_settings *settings,
                                int islands);

/* Collective within the island. `counterparts` has one rank of each island. Always close `out`. */
weft_status wf_outer_open(wf_outer *out, const weft_model *model,
                          const wf_diloco_settings *settings, wf_device *device,
                          wf_group *counterparts);
void wf_outer_close(wf_outer *outer);

/* Notes where the islands, which have the same weights, are about to part from. */
void wf_outer_begin(wf_outer *outer, const wf_tensor *weights);

/* Both are collective over all ranks, leave every island with the same weights, and fail only when
 * a rank is lost. `*squares` is this rank's term of the squared norm of the average movement. */
weft_status wf_outer_step(double *squares, wf_outer *outer, const wf_tensor *weights);
weft_status wf_outer_average(wf_outer *outer, const wf_tensor *weights);

/* A mesh with the islands' axis before `inner`'s. */
wf_mesh wf_islands_mesh(const wf_mesh *inner, int islands, int island);

/* An island's layout on such a mesh: as a tensor that all islands share, and as one that holds
 * each island's own, end to end along the first dimension. */
wf_layout wf_layout_shared(const wf_layout *layout, const wf_mesh *wide);
wf_layout wf_layout_stacked(const wf_layout *layout, const wf_mesh *wide);

#endif
