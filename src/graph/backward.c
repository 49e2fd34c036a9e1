#include "graph/passes.h"

#include "base/memory.h"
#include "graph/op.h"
#include "graph/ops.h"

/* The arrays are indexed by the forward graph's values. */
typedef struct backward_state {
    wf_graph *graph;
    wf_value_id *gradients; /* the sum of the contributions so far */
    wf_value_id *readable;  /* the value itself, or its recomputed twin */
    size_t *remakers;       /* one more than the node that is to make it again, or 0 */
} backward_state;

static wf_node with_readable_values(const backward_state *state, wf_node node) {
    for (int i = 0; i < WF_MAX_INPUTS; i++)
        node.inputs[i] = state->readable[node.inputs[i]];
    for (int i = 0; i < WF_MAX_OUTPUTS; i++)
        node.outputs[i] = state->readable[node.outputs[i]];
    return node;
}

/* Adds a twin of a forward node, whose first `outputs` stand for the original's from now on.
 * Pruning removes it if nothing reads them. */
static void repeat(backward_state *state, wf_node original, int outputs) {
    wf_node twin = with_readable_values(state, original);
    for (int i = 0; i < WF_MAX_OUTPUTS; i++)
        twin.outputs[i] = WF_NO_VALUE;
    twin = wf_graph_add(state->graph, twin);
    for (int i = 0; i < outputs; i++) {
        state->readable[original.outputs[i]] = twin.outputs[i];
        state->remakers[original.outputs[i]] = 0;
    }
}

/* The layer ends at node `last`. What it has reported to the pass is not reported again. */
static void recompute_layer(backward_state *state, size_t last) {
    const wf_graph *graph = state->graph;
    size_t first = last;
    while (first > 0 && graph->nodes[first - 1].layer == graph->nodes[last].layer)
        first--;
    for (size_t n = first; n <= last; n++)
        if (!graph->nodes[n].op->is_result)
            repeat(state, graph->nodes[n], graph->nodes[n].op->output_count);
}

static void remake_inputs(backward_state *state, wf_node node) {
    for (int i = 0; i < node.op->input_count; i++)
        if (state->remakers[node.inputs[i]] > 0)
            repeat(state, state->graph->nodes[state->remakers[node.inputs[i]] - 1], 1);
}

static wf_value_id parameter_gradient(backward_state *state, wf_value_id id) {
    wf_value value = state->graph->values[id];
    if (value.kind != WF_VALUE_PARAMETER || state->graph->parameters[value.parameter].is_frozen)
        return WF_NO_VALUE;
    if (state->gradients[id] == WF_NO_VALUE) {
        value.kind = WF_VALUE_GRADIENT;
        state->gradients[id] = wf_graph_value(state->graph, value);
    }
    return state->gradients[id];
}

static weft_status differentiate(backward_state *state, wf_node node) {
    wf_graph *graph = state->graph;
    wf_derivation derivation = {.graph = graph,
                                .forward = with_readable_values(state, node),
                                .d_out = state->gradients[node.outputs[0]]};
    if (!node.op->is_result && derivation.d_out == WF_NO_VALUE)
        return WEFT_OK;
    if (!node.op->backward)
        return wf_fail(WEFT_ERROR_INTERNAL, "`%s` has no backward rule", node.op->name);
    for (int i = 0; i < node.op->input_count; i++)
        derivation.d_in[i] = parameter_gradient(state, node.inputs[i]);
    node.op->backward(&derivation);
    for (int i = 0; i < node.op->input_count; i++) {
        if (graph->values[node.inputs[i]].kind != WF_VALUE_ACTIVATION ||
            derivation.d_in[i] == WF_NO_VALUE)
            continue;
        derivation.d_in[i] = wf_convert_like(graph, derivation.d_in[i], node.inputs[i]);
        wf_value_id *sum = &state->gradients[node.inputs[i]];
        *sum = *sum == WF_NO_VALUE ? derivation.d_in[i] : wf_add(graph, *sum, derivation.d_in[i]);
    }
    return wf_graph_status(graph);
}

weft_status wf_pass_backward(wf_graph *graph, int recomputed_layers) {
    backward_state state = {.graph = graph};
    weft_status status;
    WF_CHECK(WF_NEW(state.gradients, graph->value_count));
    WF_CHECK(WF_NEW(state.readable, graph->value_count));
    for (size_t id = 0; id < graph->value_count; id++)
        state.readable[id] = (wf_value_id)id;
    WF_CHECK(WF_NEW(state.remakers, graph->value_count));
    for (size_t n = 0; n < graph->node_count; n++)
        if (graph->nodes[n].op->is_remade && graph->nodes[n].layer != WF_NO_LAYER)
            state.remakers[graph->nodes[n].outputs[0]] = n + 1;

    graph->stage = WF_STAGE_BACKWARD;
    graph->layer = WF_NO_LAYER;
    for (size_t n = graph->node_count; n-- > 0;) {
        int layer = graph->nodes[n].layer;
        bool enters_layer = layer != graph->layer && layer != WF_NO_LAYER;
        graph->layer = layer;
        if (enters_layer && layer < recomputed_layers)
            recompute_layer(&state, n);
        remake_inputs(&state, graph->nodes[n]);
        WF_CHECK(differentiate(&state, graph->nodes[n]));
    }
done:
    wf_free(state.gradients);
    wf_free(state.readable);
    wf_free(state.remakers);
    return status;
}
