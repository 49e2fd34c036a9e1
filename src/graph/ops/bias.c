#include "graph/op.h"
#include "graph/ops.h"

/* (d_out) -> d_bias */
static bool gradient_shape(const wf_signature *s) {
    s->out[0] = (wf_type){.layout = {s->graph->mesh, {1, {wf_type_width(&s->in[0])}}}};
    return true;
}

static void gradient_run(const wf_call *call) {
    wf_bias_backward_args args = {.d_bias = call->out[0].data,
                                  .d_out = call->in[0].data,
                                  .tokens = call->in[0].rows,
                                  .width = call->in[0].width,
                                  .accumulate = call->accumulate,
                                  .type = call->in[0].type};
    call->device->kernels->bias_backward(call->device, &args);
}

static const wf_op gradient = {
    .name = "bias_gradient",
    .fp32_outputs = WF_OUTPUT(0),
    .input_count = 1,
    .output_count = 1,
    .shape = gradient_shape,
    .cuts = {{{WF_CUT_COLUMNS}, {WF_CUT_COLUMNS}}, {{WF_CUT_SUMMANDS}, {WF_CUT_SUMMANDS}}},
    .run = gradient_run};

/* (x, bias) -> out */
static bool shape(const wf_signature *s) {
    s->out[0] = s->in[0];
    return wf_type_width(&s->in[0]) == wf_type_width(&s->in[1]);
}

static void backward(wf_derivation *d) {
    wf_graph_add(d->graph, (wf_node){&gradient, {d->d_out}, {d->d_in[1]}});
    d->d_in[0] = d->d_out;
}

static void run(const wf_call *call) {
    wf_bias_args args = {.out = call->out[0].data,
                         .x = call->in[0].data,
                         .bias = call->in[1].data,
                         .tokens = call->in[0].rows,
                         .width = call->in[0].width,
                         .type = call->in[0].type};
    call->device->kernels->bias(call->device, &args);
}

/* It has no rule for summands, so they are summed first, and the bias is added once. */
static const wf_op add_bias = {.name = "bias",
                               .input_count = 2,
                               .output_count = 1,
                               .may_overwrite = {WF_INPUT(0)},
                               .shape = shape,
                               .cuts = {{{WF_CUT_COLUMNS, WF_CUT_COLUMNS}, {WF_CUT_COLUMNS}}},
                               .backward = backward,
                               .run = run};

wf_value_id wf_bias(wf_graph *graph, wf_value_id x, wf_value_id bias) {
    return wf_graph_add(graph, (wf_node){&add_bias, {x, bias}}).outputs[0];
}
