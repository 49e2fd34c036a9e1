/* The mesh that a graph is built for, and which dimensions its axes cut. */
#ifndef WF_GRAPH_AXES_H
#define WF_GRAPH_AXES_H

#include "spmd/mesh.h"

/* mesh.tensor is the product of the last two. With more such ranks than KV heads, the first is the
 * number of KV heads, and the ranks along the second each hold a copy of one. */
typedef enum wf_training_axis {
    WF_AXIS_DATA,
    WF_AXIS_FSDP,
    WF_AXIS_EXPERT,
    WF_AXIS_SEQUENCE,
    WF_AXIS_TENSOR,
    WF_AXIS_KV_COPIES,
    WF_TRAINING_AXES
} wf_training_axis;

enum {
    /* Each takes rows of a batch. */
    WF_ROW_AXES = WF_AXIS(WF_AXIS_DATA) | WF_AXIS(WF_AXIS_FSDP) | WF_AXIS(WF_AXIS_EXPERT),
    WF_TOKEN_AXES = WF_ROW_AXES | WF_AXIS(WF_AXIS_SEQUENCE),  /* each has tokens of its own */
    WF_REPLICA_AXES = WF_TOKEN_AXES & ~WF_AXIS(WF_AXIS_FSDP), /* and may have the same shards */
    WF_FEATURE_AXES = WF_AXIS(WF_AXIS_TENSOR) | WF_AXIS(WF_AXIS_KV_COPIES)
};

/* A logical dimension is named by the axes that cut it. */
typedef enum wf_dim_name {
    WF_DIM_WIDTH = 0,
    WF_DIM_VOCABULARY = WF_FEATURE_AXES,
    WF_DIM_HEADS = WF_FEATURE_AXES,
    WF_DIM_KV_HEADS = WF_AXIS(WF_AXIS_TENSOR),
    WF_DIM_MLP = WF_FEATURE_AXES
} wf_dim_name;

typedef struct wf_dim {
    wf_dim_name name;
    int64_t size;
} wf_dim;

/* Where sequence rank `index` of `ranks` starts among a row group's tokens. */
static inline int64_t wf_sequence_start(int64_t tokens, int index, int ranks) {
    return tokens * index / ranks;
}

#endif
