/* The ops that a model is written in. Activations are [tokens, features]. */
#ifndef WF_GRAPH_OPS_H
#define WF_GRAPH_OPS_H

#include "graph/graph.h"

/* The pass's token ids looked up in `table`, [vocabulary, width]. */
wf_value_id wf_embed(wf_graph *graph, wf_value_id table, int32_t padding_id);

wf_value_id wf_rms_norm(wf_graph *graph, wf_value_id x, wf_value_id weight, float epsilon);

/* `weight` is [outputs, inputs]. */
wf_value_id wf_linear(wf_graph *graph, wf_value_id x, wf_value_id weight);

/* `table` is [positions, head size]: each position's cosines, then its sines. */
wf_value_id wf_rotary(wf_graph *graph, wf_value_id x, wf_value_id table);

/* Causal, within each document. In generation it reads and extends the current layer's cache. */
wf_value_id wf_attention(wf_graph *graph, wf_value_id q, wf_value_id k, wf_value_id v,
                         int64_t head_size);

wf_value_id wf_swiglu(wf_graph *graph, wf_value_id gate, wf_value_id up);
wf_value_id wf_add(wf_graph *graph, wf_value_id a, wf_value_id b);

/* Ends the graph: projects the pass's output rows by `weight`, [vocabulary, width], to their
 * targets' log-probabilities or, in generation, to whole distributions. */
void wf_head(wf_graph *graph, wf_value_id x, wf_value_id weight);

/* The fusion pass looks for this one. */
extern const wf_op wf_op_add;

#endif
