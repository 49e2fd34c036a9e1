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
                        .count = elements(call),
                        .type = call->in[0].type};
    call->device->kernels->add(call->device, &args);
}

const wf_op wf_op_add = {.name = "add",
                         .keeps_type = true,
                         .input_count = 2,
                         .output_count = 1,
                         .may_overwrite = {WF_INPUT(0) | WF_INPUT(1)},
                         .shape = same_shape,
                         .cuts = {{{WF_CUT_ROWS, WF_CUT_ROWS}, {WF_CUT_ROWS}},
                                  {{WF_CUT_COLUMNS, WF_CUT_COLUMNS}, {WF_CUT_COLUMNS}},
                                  {{WF_CUT_SUMMANDS, WF_CUT_SUMMANDS}, {WF_CUT_SUMMANDS}}},
                         .backward = add_backward,
                         .run = add_run};

wf_value_id wf_add(wf_graph *graph, wf_value_id a, wf_value_id b) {
    return wf_graph_add(graph, (wf_node){&wf_op_add, {a, b}}).outputs[0];
}

/* For an op that is its own transpose. */
static void apply_again(wf_derivation *d) {
    wf_node node = {d->forward.op, {d->d_out}, .attributes = d->forward.attributes};
    d->d_in[0] = wf_graph_add(d->graph, node).outputs[0];
}

/* (x) -> out */
static void scale_run(const wf_call *call) {
    wf_scale_args args = {call->out[0].data, call->in[0].data, elements(call),
                          call->attributes->scale, .type = call->in[0].type};
    call->device->kernels->scale(call->device, &args);
}

static const wf_op scale = {.name = "scale",
                            .input_count = 1,
                            .output_count = 1,
                            .may_overwrite = {WF_INPUT(0)},
                            .shape = wf_shape_of_first,
                            .cuts = {{{WF_CUT_ROWS}, {WF_CUT_ROWS}},
                                     {{WF_CUT_COLUMNS}, {WF_CUT_COLUMNS}},
                                     {{WF_CUT_SUMMANDS}, {WF_CUT_SUMMANDS}}},
                            .backward = apply_again,
                            .run = scale_run};

wf_value_id wf_scale(wf_graph *graph, wf_value_id x, float factor) {
    return wf_graph_add(graph, (wf_node){&scale, {x}, .attributes.scale = factor}).outputs[0];
}

/* (x) -> out */
static void narrow_run(const wf_call *call) {
    wf_copy_args args = {call->out[0].data,
                         call->in[0].data,
                         1,
                         elements(call),
                         .to_type = call->out[0].type,
                         .from_type = call->in[0].type};
    call->device->kernels->copy(call->device, &args);
}

static const wf_op narrow = {.name = "narrow",
                             .input_count = 1,
                             .output_count = 1,
                             .shape = wf_shape_of_first,
                             .cuts = {{{WF_CUT_ROWS}, {WF_CUT_ROWS}},
                                      {{WF_CUT_COLUMNS}, {WF_CUT_COLUMNS}},
                                      {{WF_CUT_SUMMANDS}, {WF_CUT_SUMMANDS}}},
                             .run = narrow_run};

wf_value_id wf_convert_like(wf_graph *graph, wf_value_id x, wf_value_id like) {
    if (wf_value_dtype(graph, x) == wf_value_dtype(graph, like))
        return x;
    return wf_graph_add(graph, (wf_node){&narrow, {x}}).outputs[0];
}

/* (x) -> out */
static void center_run(const wf_call *call) {
    wf_center_args args = {call->out[0].data, call->in[0].data, call->in[0].rows, call->in[0].width,
                           .type = call->in[0].type};
    call->device->kernels->center(call->device, &args);
}

static const wf_op center = {.name = "center",
                             .input_count = 1,
                             .output_count = 1,
                             .may_overwrite = {WF_INPUT(0)},
                             .shape = wf_shape_of_first,
                             .backward = apply_again,
                             .run = center_run};

wf_value_id wf_center(wf_graph *graph, wf_value_id x) {
    return wf_graph_add(graph, (wf_node){&center, {x}}).outputs[0];
}

/* (gate, d_out, up) -> (d_gate, d_up), or the same without `up` */
static void activation_gradient_run(const wf_call *call) {
    wf_activate_backward_args args = {.d_gate = call->out[0].data,
                                      .d_up = call->out[1].data,
                                      .gate = call->in[0].data,
                                      .d_out = call->in[1].data,
                                      .up = call->in[2].data,
                                      .count = elements(call),
                                      .activation = call->attributes->activation,
                                      .type = call->in[0].type};
    call->device->kernels->activate_backward(call->device, &args);
}

static const wf_op gated_gradient = {
    .name = "gated_activation_backward",
    .input_count = 3,
    .output_count = 2,
    .may_overwrite = {WF_INPUT(0), WF_INPUT(2)},
    .shape = same_shape,
    .cuts = {{{WF_CUT_COLUMNS, WF_CUT_COLUMNS, WF_CUT_COLUMNS}, {WF_CUT_COLUMNS, WF_CUT_COLUMNS}}},
    .run = activation_gradient_run};

static const wf_op plain_gradient = {.name = "activation_backward",
                                     .input_count = 2,
                                     .output_count = 1,
                                     .may_overwrite = {WF_INPUT(0)},
                                     .shape = same_shape,
                                     .cuts = {{{WF_CUT_COLUMNS, WF_CUT_COLUMNS}, {WF_CUT_COLUMNS}}},
                                     .run = activation_gradient_run};

/* (gate, up) -> out, or the same without `up` */
static void activation_backward(wf_derivation *d) {
    const wf_value_id *in = d->forward.inputs;
    wf_node node = {in[1] == WF_NO_VALUE ? &plain_gradient : &gated_gradient,
                    {in[0], d->d_out, in[1]},
                    .attributes = d->forward.attributes};
    node = wf_graph_add(d->graph, node);
    d->d_in[0] = node.outputs[0];
    d->d_in[1] = node.outputs[1];
}

static void activation_run(const wf_call *call) {
    wf_activate_args args = {.out = call->out[0].data,
                             .gate = call->in[0].data,
                             .up = call->in[1].data,
                             .count = elements(call),
                             .activation = call->attributes->activation,
                             .type = call->in[0].type};
    call->device->kernels->activate(call->device, &args);
}

static const wf_op gated = {.name = "gated_activation",
                            .is_remade = true,
                            .input_count = 2,
                            .output_count = 1,
                            .may_overwrite = {WF_INPUT(0)},
                            .shape = same_shape,
                            .cuts = {{{WF_CUT_COLUMNS, WF_CUT_COLUMNS}, {WF_CUT_COLUMNS}}},
                            .backward = activation_backward,
                            .run = activation_run};

static const wf_op plain = {.name = "activation",
                            .is_remade = true,
                            .input_count = 1,
                            .output_count = 1,
                            .may_overwrite = {WF_INPUT(0)},
                            .shape = wf_shape_of_first,
                            .cuts = {{{WF_CUT_COLUMNS}, {WF_CUT_COLUMNS}}},
                            .backward = activation_backward,
                            .run = activation_run};

wf_value_id wf_activate(wf_graph *graph, wf_activation activation, wf_value_id gate,
                        wf_value_id up) {
    wf_node node = {
        up == WF_NO_VALUE ? &plain : &gated, {gate, up}, .attributes.activation = activation};
    return wf_graph_add(graph, node).outputs[0];
}
