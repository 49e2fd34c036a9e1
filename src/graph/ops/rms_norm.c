#include "graph/op.h"
#include "graph/ops.h"

/* (d_out, x, weight, inverse_rms) -> (d_x, d_weight) */
static bool backward_shape(const wf_signature *s) {
    s->out[0] = s->in[1];
    s->out[1] = s->in[2];
    return wf_type_equal(&s->in[0], &s->in[1]);
}

static wf_rms_norm_backward_args backward_arguments(const wf_call *call) {
    return (wf_rms_norm_backward_args){.d_x = call->out[0].data,
                                       .d_weight = call->out[1].data,
                                       .d_out = call->in[0].data,
                                       .x = call->in[1].data,
                                       .weight = call->in[2].data,
                                       .inverse_rms = call->in[3].data,
                                       .addend = call->in[4].data,
                                       .tokens = call->in[1].rows,
                                       .width = call->in[1].width,
                                       .accumulate = call->accumulate,
                                       .workspace = call->workspace};
}

static void backward_run(const wf_call *call) {
    wf_rms_norm_backward_args args = backward_arguments(call);
    call->device->kernels->rms_norm_backward(call->device, &args);
}

static int64_t backward_workspace(const wf_call *call) {
    wf_rms_norm_backward_args args = backward_arguments(call);
    return call->device->kernels->rms_norm_backward_workspace(call->device, &args);
}

static const wf_op rms_norm_backward = {.name = "rms_norm_backward",
                                        .input_count = 4,
                                        .output_count = 2,
                                        .takes_addend = true,
                                        .may_overwrite = {WF_INPUT(0) | WF_INPUT(4)},
                                        .shape = backward_shape,
                                        .run = backward_run,
                                        .workspace = backward_workspace};

/* (x, weight) -> (out, inverse_rms) */
static bool shape(const wf_signature *s) {
    s->out[0] = s->in[0];
    s->out[1] = wf_type_activation(s->graph, s->in[0].extent, 1);
    return wf_type_width(&s->in[0]) == wf_type_width(&s->in[1]);
}

static void backward(wf_derivation *d) {
    const wf_node *forward = &d->forward;
    wf_node node = {&rms_norm_backward,
                    {d->d_out, forward->inputs[0], forward->inputs[1], forward->outputs[1]},
                    {WF_NO_VALUE, d->d_in[1]}};
    d->d_in[0] = wf_graph_add(d->graph, node).outputs[0];
}

static void run(const wf_call *call) {
    wf_rms_norm_args args = {.out = call->out[0].data,
                             .inverse_rms = call->out[1].data,
                             .x = call->in[0].data,
                             .weight = call->in[1].data,
                             .tokens = call->in[0].rows,
                             .width = call->in[0].width,
                             .epsilon = call->attributes->epsilon};
    call->device->kernels->rms_norm(call->device, &args);
}

static const wf_op rms_norm = {.name = "rms_norm",
                               .input_count = 2,
                               .output_count = 2,
                               .shape = shape,
                               .backward = backward,
                               .run = run};

wf_value_id wf_rms_norm(wf_graph *graph, wf_value_id x, wf_value_id weight, float epsilon) {
    return wf_graph_add(graph, (wf_node){&rms_norm, {x, weight}, .attributes.epsilon = epsilon})
        .outputs[0];
}
