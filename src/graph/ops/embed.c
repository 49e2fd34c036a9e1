#include "graph/op.h"
#include "graph/ops.h"

static const int32_t *looked_up(const wf_call *call) {
    return call->attributes->by_position ? call->pass->positions : call->pass->ids;
}

/* (d_out, table) -> d_table */
static bool backward_shape(const wf_signature *s) {
    s->out[0] = s->in[1];
    return wf_type_width(&s->in[0]) == wf_type_width(&s->in[1]);
}

static void backward_run(const wf_call *call) {
    wf_gather_backward_args args = {.d_table = call->out[0].data,
                                    .d_out = call->in[0].data,
                                    .ids = looked_up(call),
                                    .count = call->pass->tokens,
                                    .width = call->out[0].width,
                                    .rows = call->out[0].rows,
                                    .first_id = wf_layout_local(call->out[0].layout).offsets[0],
                                    .accumulate = call->accumulate,
                                    .padding_id = &call->attributes->padding_id,
                                    .type = call->in[0].type};
    call->device->kernels->gather_backward(call->device, &args);
}

/* It reads its rows and adds them to the table's, which it may first have to clear. */
static double backward_bytes(const wf_call *call) {
    double touched = sizeof(float) * (double)(call->in[0].rows * call->in[0].width);
    return wf_operand_bytes(&call->in[0]) +
           (call->accumulate ? 2 * touched : wf_operand_bytes(&call->out[0]));
}

static const wf_op embed_backward = {.name = "embed_backward",
                                     .fp32_outputs = WF_OUTPUT(0),
                                     .shape_only = WF_INPUT(1),
                                     .input_count = 2,
                                     .output_count = 1,
                                     .shape = backward_shape,
                                     .cuts = {{{WF_CUT_NONE, WF_CUT_ROWS}, {WF_CUT_ROWS}}},
                                     .run = backward_run,
                                     .bytes = backward_bytes};

/* (table) -> out */
static bool shape(const wf_signature *s) {
    s->out[0] = wf_type_activation(s->graph, WF_EXTENT_TOKENS, wf_type_width(&s->in[0]));
    return true;
}

static void backward(wf_derivation *d) {
    wf_graph_add(d->graph, (wf_node){&embed_backward,
                                     {d->d_out, d->forward.inputs[0]},
                                     {d->d_in[0]},
                                     d->forward.attributes});
}

static void run(const wf_call *call) {
    wf_gather_args args = {.out = call->out[0].data,
                           .table = call->in[0].data,
                           .ids = looked_up(call),
                           .count = call->pass->tokens,
                           .width = call->out[0].width,
                           .rows = call->in[0].rows,
                           .first_id = wf_layout_local(call->in[0].layout).offsets[0],
                           .type = call->in[0].type};
    call->device->kernels->gather(call->device, &args);
}

static double bytes(const wf_call *call) {
    return 2 * wf_operand_bytes(&call->out[0]);
}

static const wf_op embed = {.name = "embed",
                            .input_count = 1,
                            .output_count = 1,
                            .shape = shape,
                            .cuts = {{{WF_CUT_ROWS}, {WF_CUT_SUMMANDS}}},
                            .backward = backward,
                            .run = run,
                            .bytes = bytes};

wf_value_id wf_embed(wf_graph *graph, wf_value_id table, int32_t padding_id) {
    return wf_graph_add(graph, (wf_node){&embed, {table}, .attributes.padding_id = padding_id})
        .outputs[0];
}

wf_value_id wf_embed_positions(wf_graph *graph, wf_value_id table) {
    wf_attributes attributes = {.padding_id = -1, .by_position = true};
    return wf_graph_add(graph, (wf_node){&embed, {table}, .attributes = attributes}).outputs[0];
}
