#include "graph/op.h"
#include "graph/ops.h"

/* Every operand of these ops has the same type. */
static bool same_shape(const wf_signature *s) {
    for (int i = 0; i < WF_MAX_OUTPUTS; i++)
        s->out[i] = s->in[0];
    return wf_type_equal(&s->in[0], &s->in[1]);
}

static int64_t elements(const wf_call *call) {
    return call->out[0].rows * call->out[0].width;
}

/* (a, b) -> out */
static void add_backward(wf_derivation *d) {
    d->d_in[0] = d->d_in[1] = d->d_out;
}

static void add_run(const wf_call *call) {
    wf_add_args args = {.out = call->out[0].data,
                        .a = call->in[0].data,
                        .b = call->in[1].data,
                        .count = elements(call)};
    call->device->kernels->add(call->device, &args);
}

const wf_op wf_op_add = {.name = "add",
                         .input_count = 2,
                         .output_count = 1,
                         .may_overwrite = {WF_INPUT(0) | WF_INPUT(1)},
                         .shape = same_shape,
                         .cuts = {{{WF_CUT_COLUMNS, WF_CUT_COLUMNS}, {WF_CUT_COLUMNS}},
                                  {{WF_CUT_SUMMANDS, WF_CUT_SUMMANDS}, {WF_CUT_SUMMANDS}}},
                         .backward = add_backward,
                         .run = add_run};

wf_value_id wf_add(wf_graph *graph, wf_value_id a, wf_value_id b) {
    return wf_graph_add(graph, (wf_node){&wf_op_add, {a, b}}).outputs[0];
}

/* (gate, up, d_out) -> (d_gate, d_up) */
static void swiglu_gradient_run(const wf_call *call) {
    wf_swiglu_backward_args args = {.d_gate = call->out[0].data,
                                    .d_up = call->out[1].data,
                                    .gate = call->in[0].data,
                                    .up = call->in[1].data,
                                    .d_out = call->in[2].data,
                                    .count = elements(call)};
    call->device->kernels->swiglu_backward(call->device, &args);
}

static const wf_op swiglu_gradient = {
    .name = "swiglu_backward",
    .input_count = 3,
    .output_count = 2,
    .may_overwrite = {WF_INPUT(0), WF_INPUT(1)},
    .shape = same_shape,
    .cuts = {{{WF_CUT_COLUMNS, WF_CUT_COLUMNS, WF_CUT_COLUMNS}, {WF_CUT_COLUMNS, WF_CUT_COLUMNS}}},
    .run = swiglu_gradient_run};

/* (gate, up) -> out */
static void swiglu_backward(wf_derivation *d) {
    const wf_value_id *in = d->forward.inputs;
    wf_node node = wf_graph_add(d->graph, (wf_node){&swiglu_gradient, {in[0], in[1], d->d_out}});
    d->d_in[0] = node.outputs[0];
    d->d_in[1] = node.outputs[1];
}

static void swiglu_run(const wf_call *call) {
    wf_swiglu_args args = {.out = call->out[0].data,
                           .gate = call->in[0].data,
                           .up = call->in[1].data,
                           .count = elements(call)};
    call->device->kernels->swiglu(call->device, &args);
}

static const wf_op swiglu = {.name = "swiglu",
                             .input_count = 2,
                             .output_count = 1,
                             .may_overwrite = {WF_INPUT(0)},
                             .shape = same_shape,
                             .cuts = {{{WF_CUT_COLUMNS, WF_CUT_COLUMNS}, {WF_CUT_COLUMNS}}},
                             .backward = swiglu_backward,
                             .run = swiglu_run};

wf_value_id wf_swiglu(wf_graph *graph, wf_value_id gate, wf_value_id up) {
    return wf_graph_add(graph, (wf_node){&swiglu, {gate, up}}).outputs[0];
}
