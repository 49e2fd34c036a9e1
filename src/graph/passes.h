/* The passes that turn a forward graph into what runs. graph/program.c applies them in order. */
#ifndef WF_GRAPH_PASSES_H
#define WF_GRAPH_PASSES_H

#include "graph/graph.h"

/* Appends the backward stage. The first `recomputed_layers` layers keep only their inputs, and run
 * again just before their own backward nodes. */
weft_status wf_pass_backward(wf_graph *graph, int recomputed_layers);

/* Removes the nodes that reach neither a result nor a parameter's gradient. */
weft_status wf_pass_prune(wf_graph *graph);

/* Folds each addition that it can into the op that makes one of its operands. */
weft_status wf_pass_fuse(wf_graph *graph);

/* Gathers the parameters that fsdp has cut, and sums gradients over the ranks. Nodes then refer to
 * one another by index, so no pass that moves them may follow. */
weft_status wf_pass_distribute(wf_graph *graph, bool keep_gathered);

/* Checks every node against its op's rules, and that values are made once and before their use. */
weft_status wf_pass_verify(const wf_graph *graph);

/* Where each activation and each node's workspace lies in one arena, in bytes. */
typedef struct wf_memory_plan {
    int64_t *value_offsets;
    int64_t *workspace_offsets;
    int64_t bytes;
    int64_t communication_bytes; /* of buckets and collectives, where the most is in use */
} wf_memory_plan;

/* `workspace_bytes` is by node. Without `reuse`, nothing shares memory. */
weft_status wf_plan_memory(wf_memory_plan *out, const wf_graph *graph,
                           const int64_t *workspace_bytes, bool reuse);
void wf_memory_plan_release(wf_memory_plan *plan);

#endif
