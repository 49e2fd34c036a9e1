/* The collectives that other ops and the passes insert. A model never names one, and each adds
 * nothing where the mesh does not call for it. */
#ifndef WF_GRAPH_OPS_COLLECTIVES_H
#define WF_GRAPH_OPS_COLLECTIVES_H

#include "graph/graph.h"

/* Takes the sum that a partial value stands for, once however often it is asked for. */
wf_value_id wf_sum_over_ranks(wf_graph *graph, wf_value_id x);

/* The same for a parameter's gradient, in place, after the last node that adds to it. */
void wf_sum_gradient_over_ranks(wf_graph *graph, wf_value_id gradient);

/* Adds up what each rank along the sequence axis has counted. It has no backward rule. */
wf_value_id wf_sum_over_sequence(wf_graph *graph, wf_value_id x);

/* Gives every rank all of the columns. It has no backward rule. */
wf_value_id wf_join_columns(wf_graph *graph, wf_value_id x);

/* Around attention, the sequence axis trades its cut of the tokens for a cut of the heads. */
wf_value_id wf_tokens_to_heads(wf_graph *graph, wf_value_id x, int64_t head_size);
wf_value_id wf_heads_to_tokens(wf_graph *graph, wf_value_id x);

#endif
