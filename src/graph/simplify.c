/* The passes that remove nodes. */
#include "graph/passes.h"

#include "base/memory.h"
#include "graph/op.h"
#include "graph/ops.h"

weft_status wf_pass_prune(wf_graph *graph) {
    bool *read;
    WF_TRY(WF_NEW(read, graph->value_count));
    for (size_t n = graph->node_count; n-- > 0;) {
        wf_node *node = &graph->nodes[n];
        bool needed = node->op->is_result;
        for (int i = 0; i < node->op->output_count; i++) {
            wf_value_id id = node->outputs[i];
            bool is_used = read[id] || graph->values[id].kind == WF_VALUE_GRADIENT;
            needed = needed || is_used;
            if (!is_used && (node->op->optional_outputs & WF_OUTPUT(i)))
                node->outputs[i] = WF_NO_VALUE;
        }
        for (int i = 0; needed && i < WF_MAX_INPUTS; i++)
            read[node->inputs[i]] = true;
        if (!needed)
            node->op = NULL;
    }
    wf_free(read);
    wf_graph_compact(graph);
    return WEFT_OK;
}

typedef struct value_use {
    wf_node *maker; /* NULL for what is not an activation */
    int readers;
} value_use;

/* Only the later operand's maker can take the sum, since the other must exist by then. */
static void try_folding(wf_node *add, value_use *uses) {
    wf_value_id early = add->inputs[0], late = add->inputs[1];
    if (!uses[early].maker || !uses[late].maker || uses[early].maker == uses[late].maker)
        return;
    if (uses[early].maker > uses[late].maker) {
        early = add->inputs[1];
        late = add->inputs[0];
    }
    wf_node *maker = uses[late].maker;
    if (!maker->op->takes_addend || maker->inputs[maker->op->input_count] != WF_NO_VALUE ||
        maker->outputs[0] != late || uses[late].readers != 1 || maker->stage != add->stage)
        return;
    maker->inputs[maker->op->input_count] = early;
    maker->outputs[0] = add->outputs[0];
    uses[add->outputs[0]].maker = maker;
    add->op = NULL;
}

weft_status wf_pass_fuse(wf_graph *graph) {
    value_use *uses;
    WF_TRY(WF_NEW(uses, graph->value_count));
    for (size_t n = 0; n < graph->node_count; n++) {
        wf_node *node = &graph->nodes[n];
        for (int i = 0; i < WF_MAX_INPUTS; i++)
            uses[node->inputs[i]].readers++;
        for (int i = 0; i < node->op->output_count; i++)
            uses[node->outputs[i]].maker = node;
    }
    for (size_t n = 0; n < graph->node_count; n++)
        if (graph->nodes[n].op == &wf_op_add)
            try_folding(&graph->nodes[n], uses);
    wf_free(uses);
    wf_graph_compact(graph);
    return WEFT_OK;
}
