#include "graph/op.h"

#include "base/memory.h"

static wf_cut cut_of(const wf_layout *layout, int axis) {
    const wf_placement *placement = &layout->placements[axis];
    if (placement->kind == WF_SPLIT)
        return placement->dim == layout->shape.rank - 1 ? WF_CUT_COLUMNS : WF_CUT_ROWS;
    return placement->kind == WF_PARTIAL ? WF_CUT_SUMMANDS : WF_CUT_NONE;
}

static wf_placement placement_of(wf_cut cut, const wf_shape *shape) {
    if (cut == WF_CUT_ROWS || cut == WF_CUT_COLUMNS)
        return (wf_placement){WF_SPLIT, shape->rank - (cut == WF_CUT_ROWS ? 2 : 1)};
    return (wf_placement){cut == WF_CUT_SUMMANDS ? WF_PARTIAL : WF_REPLICATED};
}

static const wf_cut_rule *find_rule(const wf_graph *graph, const wf_node *node, int axis) {
    /* A row that an op leaves empty is the rule that every op has: nothing is cut. */
    for (int r = 0; r <= WF_MAX_CUT_RULES; r++) {
        const wf_cut_rule *rule = &node->op->cuts[r];
        bool matches = true;
        for (int i = 0; i < node->op->input_count; i++)
            matches &= cut_of(&graph->values[node->inputs[i]].type.layout, axis) == rule->in[i];
        if (matches)
            return rule;
    }
    return NULL;
}

bool wf_op_takes_cuts(const wf_graph *graph, const wf_node *node) {
    bool takes = true;
    for (int axis = 0; axis < WF_TRAINING_AXES; axis++)
        takes &= !(WF_AXIS(axis) & WF_FEATURE_AXES) || find_rule(graph, node, axis);
    return takes;
}

static void place_outputs(wf_type *out, const wf_graph *graph, const wf_node *node) {
    for (int axis = 0; axis < WF_TRAINING_AXES; axis++) {
        const wf_cut_rule *rule = find_rule(graph, node, axis);
        for (int i = 0; (WF_AXIS(axis) & WF_FEATURE_AXES) && i < node->op->output_count; i++)
            out[i].layout.placements[axis] = placement_of(rule->out[i], &out[i].layout.shape);
    }
}

weft_status wf_op_infer(wf_type out[WF_MAX_OUTPUTS], const wf_graph *graph, const wf_node *node) {
    const wf_op *op = node->op;
    wf_signature signature = {.graph = graph, .attributes = &node->attributes, .out = out};
    bool fits = wf_op_takes_cuts(graph, node);
    for (int i = 0; i < op->input_count; i++) {
        fits = fits && node->inputs[i] != WF_NO_VALUE;
        signature.in[i] = graph->values[node->inputs[i]].type;
    }
    for (int i = 0; i < op->output_count; i++)
        out[i] = graph->values[node->outputs[i]].type;
    if (fits && op->shape) {
        fits = op->shape(&signature);
        place_outputs(out, graph, node);
    }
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
    wf_box first = wf_layout_local(&a->layout), second = wf_layout_local(&b->layout);
    return a->extent == b->extent && wf_shape_equal(&a->layout.shape, &b->layout.shape) &&
           wf_shape_equal(&first.shape, &second.shape);
}

/* No token is dropped, so a rank has room for every token to choose as many of its experts as can
 * be. A row of a batch may be one token long. */
int64_t wf_extent_capacity(const wf_graph *graph, wf_extent extent) {
    int64_t tokens = graph->capacity.tokens, ranks = graph->mesh->axes[WF_AXIS_EXPERT].size;
    const int64_t rows[] = {[WF_EXTENT_TOKENS] = tokens,
                            [WF_EXTENT_OUTPUTS] = graph->capacity.outputs,
                            [WF_EXTENT_SEQUENCE] = graph->capacity.sequence_tokens,
                            [WF_EXTENT_BATCH_ROWS] = graph->capacity.sequence_tokens,
                            [WF_EXTENT_CHOICES] = tokens * graph->top_k,
                            [WF_EXTENT_RECEIVED] =
                                tokens * wf_min(ranks * graph->top_k, graph->experts)};
    return rows[extent];
}

wf_type wf_type_activation(const wf_graph *graph, wf_extent extent, int64_t width) {
    wf_shape shape = {2, {wf_extent_capacity(graph, extent), width}};
    return (wf_type){.layout = {graph->mesh, shape}, .extent = extent};
}

bool wf_shape_of_first(const wf_signature *signature) {
    signature->out[0] = signature->in[0];
    return true;
}

double wf_operand_bytes(const wf_operand *operand) {
    return (double)(operand->rows * operand->width * wf_dtype_size(operand->type));
}

double wf_flops_over_columns(const wf_call *call) {
    return 2 * (double)call->in[0].rows * (double)call->in[0].width * (double)call->out[0].width;
}

double wf_flops_over_rows(const wf_call *call) {
    return 2 * (double)call->in[0].rows * (double)call->in[0].width * (double)call->in[1].width;
}

wf_collective wf_call_describe(const wf_call *call) {
    wf_collective collective = call->exchange->describe(call);
    collective.type = call->out[0].type;
    return collective;
}

void wf_call_start(const wf_call *call) {
    wf_collective collective = wf_call_describe(call);
    collective.scratch = (float *)((char *)call->workspace + call->exchange->scratch_offset);
    wf_request_start(call->exchange->request, &collective);
}

void wf_call_wait(const wf_call *call) {
    *call->status = wf_request_wait(call->exchange->request);
}

void wf_call_exchange(const wf_call *call) {
    wf_call_start(call);
    wf_call_wait(call);
}

wf_collective wf_call_all_to_all(const wf_call *call, const void *send, void *receive) {
    return (wf_collective){.kind = WF_ALL_TO_ALL,
                           .send = send,
                           .receive = receive,
                           .send_counts = call->exchange->send_counts,
                           .receive_counts = call->exchange->receive_counts};
}

void wf_call_copy(const wf_call *call, wf_copy_args args) {
    args.to_type = args.from_type = call->out[0].type;
    call->device->kernels->copy(call->device, &args);
}
