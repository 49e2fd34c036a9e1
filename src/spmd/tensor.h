/* The one tensor type: a global shape, a placement on each mesh axis, and this rank's shard. */
#ifndef WF_SPMD_TENSOR_H
#define WF_SPMD_TENSOR_H

#include "backend/device.h"
#include "base/shape.h"
#include "spmd/mesh.h"

typedef enum wf_placement_kind {
    WF_REPLICATED, /* zero, so that a tensor nobody annotated is replicated */
    WF_SPLIT,
    WF_PARTIAL, /* the value is the sum over the axis, not yet taken */
    WF_HELD /* one rank has it and the others have no rows; checkpoints take it, resharding not */
} wf_placement_kind;

typedef struct wf_placement {
    wf_placement_kind kind;
    int dim;    /* which one WF_SPLIT cuts */
    int depth;  /* among axes that cut one dimension, the least cuts first, then the earliest */
    int holder; /* the coordinate that WF_HELD names */
} wf_placement;

typedef struct wf_layout {
    const wf_mesh *mesh;
    wf_shape shape; /* global */
    wf_placement placements[WF_MAX_AXES];
    wf_dtype type; /* fp32, but for weights that nothing updates, which may be bf16 */
} wf_layout;

/* This rank's part. An uneven split gives the first ranks one more each. Axes that cut the same
 * dimension nest: each cuts the part that the one before it left. */
wf_box wf_layout_local(const wf_layout *layout);
int64_t wf_layout_local_elements(const wf_layout *layout);

/* The part of another rank, given by wf_mesh_peer. */
wf_box wf_layout_seen_by(const wf_layout *layout, const wf_mesh *peer);

/* The axes with a placement of this kind. */
wf_axes wf_layout_axes(const wf_layout *layout, wf_placement_kind kind);

/* Writes the axes that cut `dim`, in the order in which they cut, and returns how many. */
int wf_layout_cuts(int axes[WF_MAX_AXES], const wf_layout *layout, int dim);

/* True on exactly one of the ranks that hold copies of the same shard: the one whose coordinate is
 * 0 on every replicated axis. */
bool wf_layout_is_owner(const wf_layout *layout);

/* A view: whoever made it owns the memory. */
typedef struct wf_tensor {
    wf_layout layout;
    wf_device *device;
    void *data; /* the local shard, dense */
} wf_tensor;

/* An element of the local shard. */
static inline void *wf_tensor_at(const wf_tensor *tensor, int64_t index) {
    return wf_dtype_at(tensor->layout.type, tensor->data, index);
}

/* The view tensor[index], which has one dimension fewer. The ranks that had it now hold it. */
wf_tensor wf_tensor_slice(const wf_tensor *tensor, int64_t index);

/* Copy elements [first, first + count) of the local shard to and from the host, where they are
 * fp32 whatever the tensor's type. */
void wf_tensor_read_local(float *out, const wf_tensor *tensor, int64_t first, int64_t count);
void wf_tensor_write_local(const wf_tensor *tensor, const float *values, int64_t first,
                           int64_t count);

/* For tensors that have not been used yet: see the device's `place`. */
void wf_tensors_place(const wf_tensor *tensors, size_t count);

/* Whether what has been read is real: a failed device gives zeros. Ask before storing it. */
weft_status wf_tensor_status(const wf_tensor *tensor);

/* Takes this rank's box of a whole tensor on the host. Of a partial sum, the first term gets the
 * values and the others zeros. */
void wf_tensor_write_whole(const wf_tensor *tensor, const float *host_values);

/* The other way: `piece->data` holds `count` elements of the shard that its layout names, from
 * `first`. The first term of a partial sum is written, and later ones are added. */
void wf_tensor_put_piece(float *whole, const wf_tensor *piece, int64_t first, int64_t count);

/* Collective over the mesh, unless the tensor is replicated: that is read from the local copy. The
 * whole tensor, with partial sums taken; a rank that passes NULL does not keep it. */
weft_status wf_tensor_gather(float *host_out, const wf_tensor *tensor);

#endif
