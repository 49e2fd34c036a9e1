/* The blocks of a model's matrices, and the rank that owns each. The table is the same on every
 * rank: what one rank holds or owns of it is a view. */
#ifndef WF_OPTIM_BLOCK_TABLE_H
#define WF_OPTIM_BLOCK_TABLE_H

#include "graph/graph.h"
#include "optim/block_method.h"

typedef struct wf_block {
    size_t parameter;
    wf_box box; /* within the parameter; any dimension before the last two has a length of 1 */
    int64_t rows, columns;
    int64_t load; /* its state's elements */
    int owner;    /* copy * shards + shard */
    size_t bucket;
} wf_block;

typedef struct wf_block_plan {
    const wf_parameter *parameters; /* they outlive the table */
    size_t parameter_count;
    const wf_mesh *mesh;
    const wf_block_method *method; /* NULL gives no blocks */
    int64_t block_size;            /* for a method with factors */
    int64_t bucket_elements;       /* that one rank owns in a bucket, unless it is a single block */
} wf_block_plan;

/* Zeroed, it is empty. */
typedef struct wf_block_table {
    wf_block_plan plan;
    /* Along the first, every matrix is replicated. The second are the rest. */
    wf_axes copy_axes, shard_axes;
    int copies, shards;
    wf_block *blocks; /* by bucket, then by owner, then the largest first */
    size_t count;
    int busiest; /* the owner with the most state */
} wf_block_table;

/* Whether a matrix optimizer takes it: a trained matrix inside a layer, other than a router. */
bool wf_parameter_is_preconditioned(const wf_parameter *parameter);

weft_status wf_block_table_make(wf_block_table *out, const wf_block_plan *plan);
void wf_block_table_release(wf_block_table *table);

wf_shape wf_block_state_shape(const wf_block *block, wf_state_shape shape);

/* The mesh as an owner sees it, and the owner that sees it so. */
wf_mesh wf_block_table_mesh_of(const wf_block_table *table, int owner);
int wf_block_table_owner_at(const wf_block_table *table, const wf_mesh *mesh);

/* Blocks that are next to each other in the table. */
typedef struct wf_block_range {
    const wf_block *first, *end;
} wf_block_range;

/* Zeroed, `bucket` becomes the first. False after the last. */
bool wf_block_table_next_bucket(const wf_block_table *table, wf_block_range *bucket);

/* A bucket's blocks whose owners are [first, end). */
wf_block_range wf_blocks_owned_by(wf_block_range bucket, int first, int end);

#endif
