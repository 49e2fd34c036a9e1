#include "graph/op.h"
#include "graph/ops.h"

/* (x, table) -> out */
static bool shape(const wf_signature *s) {
    s->out[0] = s->in[0];
    return wf_type_width(&s->in[0]) % s->attributes->head_size == 0 &&
           wf_type_width(&s->in[1]) <= s->attributes->head_size &&
           wf_type_rows(&s->in[1]) >= s->graph->capacity.positions;
}

/* A rotation's transpose is its inverse. */
static void backward(wf_derivation *d) {
    wf_node node = {
        d->forward.op, {d->d_out, d->forward.inputs[1]}, .attributes = d->forward.attributes};
    node.attributes.inverse = true;
    d->d_in[0] = wf_graph_add(d->graph, node).outputs[0];
}

static void run(const wf_call *call) {
    int64_t head_size = call->attributes->head_size;
    wf_rotary_args args = {.out = call->out[0].data,
                           .x = call->in[0].data,
                           .table = call->in[1].data,
                           .positions = call->pass->positions,
                           .tokens = call->in[0].rows,
                           .heads = call->in[0].width / head_size,
                           .head_size = head_size,
                           .inverse = call->attributes->inverse,
                           .unturned = head_size - call->in[1].width,
                           .type = call->in[0].type};
    call->device->kernels->rotary(call->device, &args);
}

static const wf_op rotary = {.name = "rotary",
                             .input_count = 2,
                             .output_count = 1,
                             .may_overwrite = {WF_INPUT(0)},
                             .shape = shape,
                             .cuts = {{{WF_CUT_COLUMNS, WF_CUT_NONE}, {WF_CUT_COLUMNS}},
                                      {{WF_CUT_SUMMANDS, WF_CUT_NONE}, {WF_CUT_SUMMANDS}}},
                             .backward = backward,
                             .run = run};

wf_value_id wf_rotary(wf_graph *graph, wf_value_id x, wf_value_id table, int64_t head_size) {
    return wf_graph_add(graph, (wf_node){&rotary, {x, table}, .attributes.head_size = head_size})
        .outputs[0];
}
