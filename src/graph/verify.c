#include "graph/passes.h"

#include "base/memory.h"
#include "graph/op.h"

static weft_status broken(const wf_node *node, const char *problem) {
    return wf_fail(WEFT_ERROR_INTERNAL, "`%s` in layer %d %s", node->op->name, node->layer,
                   problem);
}

static weft_status verify_node(const wf_graph *graph, const wf_node *node, bool *made) {
    wf_type types[WF_MAX_OUTPUTS];
    WF_TRY(wf_op_infer(types, graph, node));
    for (int i = 0; i < WF_MAX_INPUTS; i++) {
        const wf_value *value = &graph->values[node->inputs[i]];
        if (value->kind == WF_VALUE_GRADIENT || (value->base && !made[value->base]) ||
            (value->kind == WF_VALUE_ACTIVATION && !made[node->inputs[i]]))
            return broken(node, "reads a value that is not ready");
    }
    for (int i = 0; i < node->op->output_count; i++) {
        wf_value_kind kind = graph->values[node->outputs[i]].kind;
        if (node->outputs[i] == WF_NO_VALUE && (node->op->optional_outputs & WF_OUTPUT(i)))
            continue;
        if (kind != WF_VALUE_GRADIENT && (kind != WF_VALUE_ACTIVATION || made[node->outputs[i]]))
            return broken(node, "writes a value that it may not");
        made[node->outputs[i]] = true;
    }
    return WEFT_OK;
}

/* Gradients are never zeroed, so one that no node writes would keep the last step's values. */
static weft_status verify_gradients(const wf_graph *graph, const bool *made) {
    size_t written = 0, trained = 0;
    for (size_t p = 0; p < graph->parameter_count; p++)
        trained += !graph->parameters[p].is_frozen;
    for (size_t id = 0; id < graph->value_count; id++)
        written += graph->values[id].kind == WF_VALUE_GRADIENT && made[id];
    if (graph->stage == WF_STAGE_BACKWARD && written != trained)
        return wf_fail(WEFT_ERROR_INTERNAL, "only %zu of %zu parameters get a gradient", written,
                       trained);
    return WEFT_OK;
}

weft_status wf_pass_verify(const wf_graph *graph) {
    bool *made;
    WF_TRY(WF_NEW(made, graph->value_count));
    weft_status status;
    for (size_t n = 0; n < graph->node_count; n++) {
        const wf_node *node = &graph->nodes[n];
        if (n > 0 && node->stage < graph->nodes[n - 1].stage)
            WF_CHECK(broken(node, "is out of its stage's order"));
        WF_CHECK(verify_node(graph, node, made));
    }
    status = verify_gradients(graph, made);
done:
    wf_free(made);
    return status;
}
