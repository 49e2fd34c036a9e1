/* A bucket is a run of parameters that travels in one collective. It has two forms, each a flat
 * value: "whole", its parameters end to end, and "by rank", each fsdp rank's shards end to end.
 *
 * A _start function returns its node's index, for the _finish that waits for it. */
#ifndef WF_GRAPH_OPS_BUCKETS_H
#define WF_GRAPH_OPS_BUCKETS_H

#include "graph/graph.h"

/* Whether ops read the parameter where it is held, so that it takes no room in its bucket. */
bool wf_is_read_in_place(const wf_graph *graph, size_t parameter);

/* The parameter or gradient `value`, as a part of its whole bucket `whole`. */
wf_value_id wf_bucket_view(wf_graph *graph, wf_bucket bucket, wf_value_id whole, wf_value_id value);

size_t wf_bucket_gather_start(wf_graph *graph, wf_bucket bucket);
wf_value_id wf_bucket_gather_finish(wf_graph *graph, size_t start);

/* The axes whose ranks hold the bucket's parameters, or shards of them, for other tokens. */
wf_axes wf_bucket_token_axes(const wf_graph *graph, wf_bucket bucket);

/* A whole bucket for the nodes that write its gradients. */
wf_value_id wf_bucket_open_gradients(wf_graph *graph, wf_bucket bucket);

/* A reduction leaves this rank's shards summed over fsdp, then sums them over the ranks that hold
 * the same shards, and at last adds them to the pass's gradients. */
typedef struct wf_reduction {
    wf_bucket bucket;
    wf_value_id sums;
    enum {
        WF_REDUCTION_DONE,
        WF_REDUCTION_READY,
        WF_REDUCTION_SCATTERING,
        WF_REDUCTION_SUMMING
    } phase;
    size_t start;
} wf_reduction;

/* True of the sum over the ranks that hold the same shards, which a pass may leave to a later one.
 */
bool wf_runs_once_a_step(const wf_op *op);

/* Finishes the phase under way and starts the next that the mesh needs. */
void wf_reduction_advance(wf_graph *graph, wf_reduction *reduction);

#endif
