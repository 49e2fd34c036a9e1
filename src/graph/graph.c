#include "graph/graph.h"

#include "base/memory.h"
#include "base/text.h"
#include "graph/op.h"
#include "graph/ops/collectives.h"

/* Records a failure, and says whether building can go on. */
static bool succeeds(wf_graph *graph, weft_status status) {
    wf_failure_keep(&graph->failure, status);
    return graph->failure.status == WEFT_OK;
}

void wf_graph_begin(wf_graph *out, const wf_mesh *mesh, wf_purpose purpose, wf_capacity capacity) {
    *out = (wf_graph){.mesh = mesh,
                      .purpose = purpose,
                      .capacity = capacity,
                      .layer = WF_NO_LAYER,
                      .stage = WF_STAGE_TRUNK};
    wf_graph_value(out, (wf_value){.kind = WF_VALUE_CONSTANT, .type.layout.mesh = mesh});
}

void wf_graph_release(wf_graph *graph) {
    for (size_t i = 0; i < graph->value_count; i++)
        wf_free(graph->values[i].constant);
    for (size_t i = 0; i < graph->parameter_count; i++)
        wf_free(graph->parameters[i].name);
    wf_free(graph->values);
    wf_free(graph->nodes);
    wf_free(graph->parameters);
    *graph = (wf_graph){0};
}

weft_status wf_graph_status(wf_graph *graph) {
    return wf_failure_take(&graph->failure);
}

void wf_graph_begin_layer(wf_graph *graph) {
    graph->layer = graph->layer_count++;
}

void wf_graph_end_layer(wf_graph *graph) {
    graph->layer = WF_NO_LAYER;
}

wf_value_id wf_graph_value(wf_graph *graph, wf_value value) {
    if (!succeeds(graph, WF_RESERVE(graph->values, graph->value_capacity, graph->value_count + 1)))
        return WF_NO_VALUE;
    graph->values[graph->value_count] = value;
    return (wf_value_id)graph->value_count++;
}

wf_layout wf_lay_out(const wf_mesh *mesh, wf_dim rows, wf_dim columns) {
    wf_layout layout = {mesh, {columns.size > 0 ? 2 : 1, {rows.size, columns.size}}};
    for (int axis = 0; axis < WF_TRAINING_AXES; axis++)
        if (mesh->axes[axis].size > 1 && ((rows.name | columns.name) & WF_AXIS(axis)))
            layout.placements[axis] = (wf_placement){WF_SPLIT, rows.name & WF_AXIS(axis) ? 0 : 1};
    return layout;
}

wf_layout wf_lay_out_stack(const wf_mesh *mesh, int64_t experts, wf_dim rows, wf_dim columns) {
    wf_layout layout = wf_lay_out(mesh, rows, columns);
    layout.shape = (wf_shape){3, {experts, rows.size, columns.size}};
    for (int axis = 0; axis < WF_TRAINING_AXES; axis++)
        layout.placements[axis].dim += layout.placements[axis].kind == WF_SPLIT;
    if (mesh->axes[WF_AXIS_EXPERT].size > 1)
        layout.placements[WF_AXIS_EXPERT] = (wf_placement){WF_SPLIT, .dim = 0};
    return layout;
}

/* A stack is shared out in whole experts where that is even, and else by each expert's rows. */
static wf_placement fsdp_placement(const wf_layout *layout) {
    int ranks = wf_mesh_size(layout->mesh, WF_AXIS(WF_AXIS_FSDP) | WF_AXIS(WF_AXIS_EXPERT));
    bool cuts_experts = layout->shape.rank == 3 && layout->shape.dims[0] % ranks != 0;
    return (wf_placement){WF_SPLIT, .dim = cuts_experts, .depth = 1};
}

static wf_value_id add_parameter(wf_graph *graph, const char *name, wf_layout layout,
                                 wf_initializer initializer) {
    size_t index = graph->parameter_count;
    wf_parameter parameter = {.layout = layout,
                              .initializer = initializer,
                              .layer = graph->layer,
                              .is_frozen = graph->freezes};
    if (graph->mesh->axes[WF_AXIS_FSDP].size > 1)
        parameter.layout.placements[WF_AXIS_FSDP] = fsdp_placement(&layout);
    if (!succeeds(graph, WF_RESERVE(graph->parameters, graph->parameter_capacity, index + 1)) ||
        !succeeds(graph, wf_text_copy(&parameter.name, name)))
        return WF_NO_VALUE;
    graph->parameters[graph->parameter_count++] = parameter;
    return wf_graph_value(
        graph, (wf_value){.kind = WF_VALUE_PARAMETER, .type = {layout}, .parameter = index});
}

wf_value_id wf_graph_parameter(wf_graph *graph, const char *name, wf_dim rows, wf_dim columns,
                               wf_initializer initializer) {
    return add_parameter(graph, name, wf_lay_out(graph->mesh, rows, columns), initializer);
}

wf_value_id wf_graph_stack(wf_graph *graph, const char *name, int64_t experts, wf_dim rows,
                           wf_dim columns, wf_initializer initializer) {
    wf_layout layout = wf_lay_out_stack(graph->mesh, experts, rows, columns);
    return add_parameter(graph, name, layout, initializer);
}

wf_value_id wf_graph_constant(float **values, wf_graph *graph, wf_shape shape) {
    *values = NULL;
    wf_value_id id = wf_graph_value(
        graph, (wf_value){.kind = WF_VALUE_CONSTANT, .type.layout = {graph->mesh, shape}});
    if (id == WF_NO_VALUE || !succeeds(graph, WF_NEW(*values, wf_shape_elements(&shape))))
        return WF_NO_VALUE;
    graph->values[id].constant = *values;
    return id;
}

wf_dtype wf_value_dtype(const wf_graph *graph, wf_value_id id) {
    const wf_value *value = &graph->values[id];
    bool is_fp32 =
        value->is_fp32 || value->kind == WF_VALUE_GRADIENT || value->kind == WF_VALUE_CONSTANT;
    return is_fp32 ? WF_DTYPE_F32 : graph->types.compute;
}

wf_node wf_graph_add(wf_graph *graph, wf_node node) {
    if (graph->failure.status != WEFT_OK)
        return (wf_node){0};
    if (!wf_op_takes_cuts(graph, &node))
        for (int i = 0; i < node.op->input_count; i++)
            node.inputs[i] = wf_sum_over_ranks(graph, node.inputs[i]);
    wf_type types[WF_MAX_OUTPUTS];
    if (!succeeds(graph, wf_op_infer(types, graph, &node)))
        return (wf_node){0};
    bool keeps_fp32 = node.op->keeps_type && graph->values[node.inputs[0]].is_fp32;
    for (int i = 0; i < node.op->output_count; i++) {
        bool is_fp32 = keeps_fp32 || (node.op->fp32_outputs & WF_OUTPUT(i));
        if (node.outputs[i] == WF_NO_VALUE)
            node.outputs[i] =
                wf_graph_value(graph, (wf_value){.type = types[i], .is_fp32 = is_fp32});
        else /* a gradient learns here whether it is partial */
            graph->values[node.outputs[i]].type = types[i];
    }
    node.stage = graph->stage;
    node.layer = graph->layer;
    wf_graph_append(graph, node);
    return graph->failure.status == WEFT_OK ? node : (wf_node){0};
}

void wf_graph_append(wf_graph *graph, wf_node node) {
    if (succeeds(graph, WF_RESERVE(graph->nodes, graph->node_capacity, graph->node_count + 1)))
        graph->nodes[graph->node_count++] = node;
}

void wf_graph_compact(wf_graph *graph) {
    size_t kept = 0;
    for (size_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i].op)
            graph->nodes[kept++] = graph->nodes[i];
    graph->node_count = kept;
}
