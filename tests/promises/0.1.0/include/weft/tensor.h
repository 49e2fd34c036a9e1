/* Sharded tensors of float32: a mesh arranges a world's ranks along named axes, and a spec says how
 * a tensor lies on it. Every rank makes the same calls with the same shapes and specs. Only those
 * marked "collective" may communicate, and they fail on all ranks or on none.
 *
 * A mesh and its tensors are used by one thread at a time. Arrays are dense and row-major. */
#ifndef WEFT_TENSOR_H
#define WEFT_TENSOR_H

#include <weft/world.h>

/* Closing it leaves its tensors usable: it ends with the last of them. */
typedef struct weft_mesh weft_mesh;

/* Collective. Up to 8 axes, whose sizes multiply to the number of ranks; one size may be -1, for
 * what is left. The last axis varies fastest. Names are of letters, digits and underscores. */
WEFT_API weft_status weft_mesh_open(weft_mesh **out, weft_world *world, size_t axis_count,
                                    const char *const *names, const int64_t *sizes);
WEFT_API void weft_mesh_close(weft_mesh *mesh);

/* The arrays are [axis_count], and the mesh's. */
typedef struct weft_mesh_info {
    size_t struct_size;
    size_t axis_count;
    const char *const *names;
    const int64_t *sizes;
    const int64_t *coordinates; /* this rank's */
} weft_mesh_info;

WEFT_API weft_status weft_mesh_get_info(weft_mesh_info *out, const weft_mesh *mesh);

/* Each string is NULL, "", an axis or several, as in "data,model". An axis may appear once, and the
 * tensor is replicated along those that do not. So a NULL spec is wholly replicated.
 *
 * The first axis of a dimension cuts it, the next cuts each part, and so on. Where a cut is uneven,
 * the first parts get one more each; a part may be empty. */
typedef struct weft_spec {
    size_t struct_size;
    size_t dimensions;         /* at most the tensor's; any after these are not split */
    const char *const *splits; /* [dimensions] */
    const char *partial;       /* the value is the sum of the shards along these axes */
} weft_spec;

/* Where the shard of any `rank` of the world would lie. The outputs are [dimensions]. */
WEFT_API weft_status weft_mesh_locate(int64_t *offsets, int64_t *local_shape, const weft_mesh *mesh,
                                      int64_t rank, size_t dimensions, const int64_t *shape,
                                      const weft_spec *spec);

/* Up to 6 dimensions. It never changes once made. */
typedef struct weft_tensor weft_tensor;

/* Copies this rank's shard out of `values`, which is the whole tensor and the same on every rank.
 */
WEFT_API weft_status weft_tensor_from_whole(weft_tensor **out, weft_mesh *mesh, const float *values,
                                            size_t dimensions, const int64_t *shape,
                                            const weft_spec *spec);

/* Copies this rank's shard, which must have the `count` elements that weft_mesh_locate gives it.
 * `shape` is the whole tensor's. Ranks that replicate a shard must give the same values. */
WEFT_API weft_status weft_tensor_from_local(weft_tensor **out, weft_mesh *mesh, const float *values,
                                            size_t count, size_t dimensions, const int64_t *shape,
                                            const weft_spec *spec);
WEFT_API void weft_tensor_free(weft_tensor *tensor);

/* The arrays are [dimensions]. All of it is the tensor's. */
typedef struct weft_tensor_info {
    size_t struct_size;
    size_t dimensions;
    const int64_t *shape, *offsets, *local_shape;
    int64_t elements, local_elements;
    const weft_spec *spec; /* with every dimension, and no NULL string */
} weft_tensor_info;

WEFT_API weft_status weft_tensor_get_info(weft_tensor_info *out, const weft_tensor *tensor);

/* `count` must be the number of elements in this rank's shard. */
WEFT_API weft_status weft_tensor_read_local(float *out, size_t count, const weft_tensor *tensor);

/* Collective, unless the tensor is replicated. The whole tensor, with partial sums taken in the
 * order of the ranks. A rank that does not want it passes NULL and 0, and needs no room for it. */
WEFT_API weft_status weft_tensor_gather(float *out, size_t count, const weft_tensor *tensor);

/* Collective, unless every rank already holds its new shard. The same value under another spec,
 * reached by sending as few bytes as can be. */
WEFT_API weft_status weft_tensor_reshard(weft_tensor **out, const weft_tensor *tensor,
                                         const weft_spec *spec);

/* A picture of which ranks hold which parts. `*out` is the caller's to weft_free. */
WEFT_API weft_status weft_tensor_draw(char **out, const weft_tensor *tensor);

/* What this process has sent to other ranks so far, for training too. An all-gather's part counts
 * once for each rank that gets it, whatever route MPI gives it. */
typedef struct weft_traffic {
    size_t struct_size;
    int64_t all_reduces, all_reduce_bytes;
    int64_t all_gathers, all_gather_bytes;
    int64_t reduce_scatters, reduce_scatter_bytes;
    int64_t all_to_alls, all_to_all_bytes;
    int64_t control_calls; /* small exchanges with no tensor in them, such as agreeing */
} weft_traffic;

/* Thread safe. */
WEFT_API weft_status weft_traffic_get(weft_traffic *out);

#endif
