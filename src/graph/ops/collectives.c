/* The collectives on activations. Each is waited for at once, since the next node needs it. */
#include "graph/ops/collectives.h"

#include "graph/op.h"

/* ---- (summands) -> their sum ---- */

static wf_collective describe_sum(const wf_call *call) {
    return (wf_collective){.kind = WF_ALL_REDUCE,
                           .receive = call->out[0].data,
                           .count = call->out[0].rows * call->out[0].width};
}

static void sum_backward(wf_derivation *d) {
    d->d_in[0] = d->d_out;
}

static void sum_run(const wf_call *call) {
    if (call->out[0].data != call->in[0].data)
        wf_call_copy(call, (wf_copy_args){call->out[0].data, call->in[0].data, 1,
                                          call->in[0].rows * call->in[0].width});
    wf_call_exchange(call);
}

static const wf_op sum = {
    .name = "sum_activations",
    .keeps_type = true,
    .input_count = 1,
    .output_count = 1,
    .may_overwrite = {WF_INPUT(0)},
    .shape = wf_shape_of_first,
    .cuts = {{{WF_CUT_SUMMANDS}, {WF_CUT_NONE}}, {{WF_CUT_COLUMNS}, {WF_CUT_COLUMNS}}},
    .backward = sum_backward,
    .run = sum_run,
    .collective = describe_sum};

wf_value_id wf_sum_over_ranks(wf_graph *graph, wf_value_id x) {
    wf_axes axes = wf_layout_axes(&graph->values[x].type.layout, WF_PARTIAL);
    if (axes == 0)
        return x;
    if (graph->values[x].summed == WF_NO_VALUE) {
        wf_node node = wf_graph_add(graph, (wf_node){&sum, {x}, .attributes.axes = axes});
        graph->values[x].summed = node.outputs[0];
    }
    return graph->values[x].summed;
}

static const wf_op tally_sum = {.name = "sum_tallies",
                                .keeps_type = true,
                                .input_count = 1,
                                .output_count = 1,
                                .may_overwrite = {WF_INPUT(0)},
                                .shape = wf_shape_of_first,
                                .run = sum_run,
                                .collective = describe_sum};

wf_value_id wf_sum_over_sequence(wf_graph *graph, wf_value_id x) {
    wf_node node = {&tally_sum, {x}, .attributes.axes = WF_AXIS(WF_AXIS_SEQUENCE)};
    return graph->mesh->axes[WF_AXIS_SEQUENCE].size == 1 ? x : wf_graph_add(graph, node).outputs[0];
}

/* In place. */
static const wf_op gradient_sum = {
    .name = "sum_gradient", .output_count = 1, .run = wf_call_exchange, .collective = describe_sum};

void wf_sum_gradient_over_ranks(wf_graph *graph, wf_value_id gradient) {
    wf_axes axes = wf_layout_axes(&graph->values[gradient].type.layout, WF_PARTIAL);
    if (axes != 0)
        wf_graph_add(graph,
                     (wf_node){&gradient_sum, .outputs = {gradient}, .attributes.axes = axes});
}

/* ---- (this rank's columns) -> all of them ---- */

static wf_box peer_columns(const wf_call *call, int peer) {
    wf_layout layout = *call->in[0].layout;
    wf_mesh mesh = wf_mesh_peer(layout.mesh, call->attributes->axes, peer);
    layout.mesh = &mesh;
    return wf_layout_local(&layout);
}

static wf_collective describe_join(const wf_call *call) {
    const wf_exchange *e = call->exchange;
    for (int peer = 0; peer < e->size; peer++)
        e->receive_counts[peer] = call->in[0].rows * peer_columns(call, peer).shape.dims[1];
    return (wf_collective){.kind = WF_ALL_GATHER,
                           .send = call->in[0].data,
                           .receive = call->workspace,
                           .receive_counts = e->receive_counts};
}

static void join_run(const wf_call *call) {
    wf_call_exchange(call);
    const wf_operand *out = &call->out[0];
    for (int peer = 0; peer < call->exchange->size; peer++) {
        wf_box box = peer_columns(call, peer);
        int64_t first = box.offsets[1], width = box.shape.dims[1];
        wf_call_copy(call, (wf_copy_args){wf_element(out, out->data, first),
                                          wf_element(out, call->workspace, out->rows * first),
                                          out->rows, width, out->width, width});
    }
}

static int64_t join_workspace(const wf_call *call) {
    return call->out[0].rows * call->out[0].width * wf_dtype_size(call->out[0].type);
}

static const wf_op join = {.name = "join_columns",
                           .input_count = 1,
                           .output_count = 1,
                           .shape = wf_shape_of_first,
                           .cuts = {{{WF_CUT_COLUMNS}, {WF_CUT_NONE}}},
                           .run = join_run,
                           .workspace = join_workspace,
                           .collective = describe_join};

wf_value_id wf_join_columns(wf_graph *graph, wf_value_id x) {
    wf_axes axes = x == WF_NO_VALUE ? 0 : wf_layout_axes(&graph->values[x].type.layout, WF_SPLIT);
    if (axes == 0)
        return x;
    return wf_graph_add(graph, (wf_node){&join, {x}, .attributes.axes = axes}).outputs[0];
}

/* ---- Some tokens' heads <-> every token of some heads ----
 *
 * The columns are cut into `parts`. With fewer parts than ranks, several ranks get a copy of one,
 * and on the way back the copies are added. The workspace has a block [tokens, part] for each. */

static const wf_op to_heads, to_tokens;

static bool to_heads_shape(const wf_signature *s) {
    int64_t width = wf_type_width(&s->in[0]);
    s->out[0] = wf_type_activation(s->graph, WF_EXTENT_SEQUENCE, width / s->attributes->parts);
    return s->in[0].extent == WF_EXTENT_TOKENS && width % s->attributes->parts == 0;
}

static bool to_tokens_shape(const wf_signature *s) {
    int64_t width = wf_type_width(&s->in[0]) * s->attributes->parts;
    s->out[0] = wf_type_activation(s->graph, WF_EXTENT_TOKENS, width);
    return s->in[0].extent == WF_EXTENT_SEQUENCE;
}

static void count_parts(int64_t *blocks, int64_t *ranges, const wf_call *call,
                        const wf_operand *by_head) {
    int size = call->exchange->size;
    for (int peer = 0; peer < size; peer++) {
        blocks[peer] = call->pass->tokens * by_head->width;
        ranges[peer] = (wf_sequence_start(by_head->rows, peer + 1, size) -
                        wf_sequence_start(by_head->rows, peer, size)) *
                       by_head->width;
    }
}

static wf_collective describe_to_heads(const wf_call *call) {
    count_parts(call->exchange->send_counts, call->exchange->receive_counts, call, &call->out[0]);
    return wf_call_all_to_all(call, call->workspace, call->out[0].data);
}

static wf_collective describe_to_tokens(const wf_call *call) {
    count_parts(call->exchange->receive_counts, call->exchange->send_counts, call, &call->in[0]);
    return wf_call_all_to_all(call, call->in[0].data, call->workspace);
}

static void to_heads_run(const wf_call *call) {
    const wf_operand *x = &call->in[0];
    int64_t part = call->out[0].width, copies = call->exchange->size / call->attributes->parts;
    for (int64_t peer = 0; peer < call->exchange->size; peer++)
        wf_call_copy(call, (wf_copy_args){wf_element(x, call->workspace, peer * x->rows * part),
                                          wf_element(x, x->data, peer / copies * part), x->rows,
                                          part, part, x->width});
    wf_call_exchange(call);
}

static void to_tokens_run(const wf_call *call) {
    const wf_operand *out = &call->out[0];
    int64_t part = call->in[0].width, copies = call->exchange->size / call->attributes->parts;
    wf_call_exchange(call);
    for (int64_t peer = 0; peer < call->exchange->size; peer++)
        wf_call_copy(call, (wf_copy_args){wf_element(out, out->data, peer / copies * part),
                                          wf_element(out, call->workspace, peer * out->rows * part),
                                          out->rows, part, out->width, part, peer % copies != 0});
}

static int64_t blocks_workspace(const wf_call *call) {
    int64_t part = call->in[0].width < call->out[0].width ? call->in[0].width : call->out[0].width;
    return call->exchange->size * call->pass->tokens * part * wf_dtype_size(call->out[0].type);
}

/* Each is the other's transpose. */
static void regroup_backward(wf_derivation *d) {
    const wf_op *op = d->forward.op == &to_heads ? &to_tokens : &to_heads;
    wf_node node = {op, {d->d_out}, .attributes = d->forward.attributes};
    d->d_in[0] = wf_graph_add(d->graph, node).outputs[0];
}

static const wf_op to_heads = {
    .name = "tokens_to_heads",
    .input_count = 1,
    .output_count = 1,
    .shape = to_heads_shape,
    .cuts = {{{WF_CUT_COLUMNS}, {WF_CUT_COLUMNS}}, {{WF_CUT_SUMMANDS}, {WF_CUT_SUMMANDS}}},
    .backward = regroup_backward,
    .run = to_heads_run,
    .workspace = blocks_workspace,
    .collective = describe_to_heads};

static const wf_op to_tokens = {
    .name = "heads_to_tokens",
    .input_count = 1,
    .output_count = 1,
    .shape = to_tokens_shape,
    .cuts = {{{WF_CUT_COLUMNS}, {WF_CUT_COLUMNS}}, {{WF_CUT_SUMMANDS}, {WF_CUT_SUMMANDS}}},
    .backward = regroup_backward,
    .run = to_tokens_run,
    .workspace = blocks_workspace,
    .collective = describe_to_tokens};

static int sequence_ranks(const wf_graph *graph) {
    return graph->purpose == WF_PURPOSE_GENERATE ? 1 : graph->mesh->axes[WF_AXIS_SEQUENCE].size;
}

static wf_value_id regroup(wf_graph *graph, const wf_op *op, wf_value_id x, int64_t parts) {
    wf_attributes attributes = {.axes = WF_AXIS(WF_AXIS_SEQUENCE), .parts = parts};
    return wf_graph_add(graph, (wf_node){op, {x}, .attributes = attributes}).outputs[0];
}

wf_value_id wf_tokens_to_heads(wf_graph *graph, wf_value_id x, int64_t head_size) {
    int ranks = sequence_ranks(graph);
    if (ranks == 1 || x == WF_NO_VALUE)
        return x;
    int64_t heads = wf_layout_local(&graph->values[x].type.layout).shape.dims[1] / head_size;
    return regroup(graph, &to_heads, x, heads < ranks ? heads : ranks);
}

wf_value_id wf_heads_to_tokens(wf_graph *graph, wf_value_id x) {
    int ranks = sequence_ranks(graph);
    return ranks == 1 ? x : regroup(graph, &to_tokens, x, ranks);
}
