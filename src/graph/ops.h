/* The ops that a model is written in. Activations are [tokens, features]. */
#ifndef WF_GRAPH_OPS_H
#define WF_GRAPH_OPS_H

#include "graph/graph.h"

/* The pass's token ids looked up in `table`, [vocabulary, width]. */
wf_value_id wf_embed(wf_graph *graph, wf_value_id table, int32_t padding_id);

/* The tokens' positions looked up in `table`, [positions, width]. */
wf_value_id wf_embed_positions(wf_graph *graph, wf_value_id table);

/* Multiplies by weight_offset + weight. A weight that is narrower than x normalises each head of
 * its size. */
wf_value_id wf_rms_norm(wf_graph *graph, wf_value_id x, wf_value_id weight, float epsilon,
                        float weight_offset);

/* Takes away each row's mean. An RMS norm of that is a LayerNorm. */
wf_value_id wf_center(wf_graph *graph, wf_value_id x);

wf_value_id wf_bias(wf_graph *graph, wf_value_id x, wf_value_id bias);

/* `weight` is [outputs, inputs]. */
wf_value_id wf_linear(wf_graph *graph, wf_value_id x, wf_value_id weight, wf_rounding rounding);

/* The matrix b a, of two parameters. */
wf_value_id wf_product_of(wf_graph *graph, wf_value_id b, wf_value_id a);

/* `table` is [positions, features to turn]: each position's cosines, then its sines. The rest of a
 * head passes as it is. */
wf_value_id wf_rotary(wf_graph *graph, wf_value_id x, wf_value_id table, int64_t head_size);

/* Causal, within each document, and over its last `window` tokens unless that is 0. In generation
 * it reads and extends the current layer's cache. */
wf_value_id wf_attention(wf_graph *graph, wf_value_id q, wf_value_id k, wf_value_id v,
                         int64_t head_size, float scale, int64_t window);

/* activation(gate) * up, where `up` may be WF_NO_VALUE. */
wf_value_id wf_activate(wf_graph *graph, wf_activation activation, wf_value_id gate,
                        wf_value_id up);

wf_value_id wf_scale(wf_graph *graph, wf_value_id x, float factor);

/* `x` in the type of `like`, which is the graph's if the two differ. */
wf_value_id wf_convert_like(wf_graph *graph, wf_value_id x, wf_value_id like);
wf_value_id wf_add(wf_graph *graph, wf_value_id a, wf_value_id b);

/* Where one layer's tokens go. */
typedef struct wf_routing {
    wf_value_id weights, places;  /* [tokens, top_k] */
    wf_value_id counts;           /* the rows of each of this rank's experts */
    wf_value_id counts_by_source; /* the same by sending rank, along an expert axis */
} wf_routing;

/* Chooses each token's `top_k` experts by `logits`, [tokens, experts]. Outside generation it also
 * reports the router's losses and load to the pass. A layer has at most one router. */
wf_routing wf_route(wf_graph *graph, wf_value_id logits, int64_t top_k, bool normalize);

/* From tokens to a row for each choice, sorted by expert, on the rank that has that expert. */
wf_value_id wf_dispatch(wf_graph *graph, wf_value_id x, const wf_routing *routing);

/* On such rows. `weight` is a stack, [experts, outputs, inputs]. */
wf_value_id wf_grouped_linear(wf_graph *graph, wf_value_id x, wf_value_id weight,
                              wf_rounding rounding, const wf_routing *routing);

/* From such rows back to tokens: the weighted sum of each one's. */
wf_value_id wf_combine(wf_graph *graph, wf_value_id x, const wf_routing *routing);

/* Ends the graph: projects the pass's output rows by `weight`, [vocabulary, width], to their
 * targets' log-probabilities or, in generation, to whole distributions. */
void wf_head(wf_graph *graph, wf_value_id x, wf_value_id weight);

/* The fusion pass looks for this one. */
extern const wf_op wf_op_add;

#endif
