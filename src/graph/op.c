#include "graph/op.h"

weft_status wf_op_infer(wf_type out[WF_MAX_OUTPUTS], const wf_graph *graph, const wf_node *node) {
    const wf_op *op = node->op;
    if (!graph->values)
        return WEFT_ERROR_MEMORY;
    wf_signature signature = {.graph = graph, .attributes = &node->attributes, .out = out};
    bool fits = true;
    for (int i = 0; i < op->input_count; i++) {
        fits = fits && node->inputs[i] != WF_NO_VALUE;
        signature.in[i] = graph->values[node->inputs[i]].type;
    }
    fits = fits && op->shape(&signature);
    if (fits && op->takes_addend && node->inputs[op->input_count] != WF_NO_VALUE)
        fits = wf_type_equal(&out[0], &graph->values[node->inputs[op->input_count]].type);
    for (int i = 0; fits && i < op->output_count; i++)
        fits = node->outputs[i] == WF_NO_VALUE ||
               wf_type_equal(&out[i], &graph->values[node->outputs[i]].type);
    if (!fits)
        return wf_fail(WEFT_ERROR_INTERNAL, "the operands of `%s` do not fit together", op->name);
    return WEFT_OK;
}

int64_t wf_type_rows(const wf_type *type) {
    return type->layout.shape.rank > 1 ? type->layout.shape.dims[0] : 1;
}

int64_t wf_type_width(const wf_type *type) {
    return type->layout.shape.dims[type->layout.shape.rank - 1];
}

bool wf_type_equal(const wf_type *a, const wf_type *b) {
    return a->extent == b->extent && wf_shape_equal(&a->layout.shape, &b->layout.shape);
}

wf_type wf_type_activation(const wf_graph *graph, wf_extent extent, int64_t width) {
    int64_t rows = extent == WF_EXTENT_TOKENS ? graph->capacity.tokens : graph->capacity.outputs;
    return (wf_type){.layout = {graph->mesh, {2, {rows, width}}}, .extent = extent};
}
