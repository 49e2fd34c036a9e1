#include "graph/op.h"
#include "graph/ops.h"

/* To the kernels, each head is a token of its own. */
static int64_t normalised_rows(const wf_operand *x, const wf_operand *weight) {
    return x->rows * (x->width / weight->width);
}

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
                                       .tokens = normalised_rows(&call->in[1], &call->in[2]),
                                       .width = call->in[2].width,
                                       .accumulate = call->accumulate,
                                       .workspace = call->workspace,
                                       .weight_offset = call->attributes->weight_offset,
                                       .type = call->in[0].type};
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
                                        .fp32_outputs = WF_OUTPUT(1),
                                        .input_count = 4,
                                        .output_count = 2,
                                        .takes_addend = true,
                                        .may_overwrite = {WF_INPUT(0) | WF_INPUT(4)},
                                        .shape = backward_shape,
                                        .run = backward_run,
                                        .workspace = backward_workspace};

/* Each rank sees only its own heads' share of the weight's gradient. */
static const wf_op head_norm_backward = {
    .name = "head_norm_backward",
    .fp32_outputs = WF_OUTPUT(1),
    .input_count = 4,
    .output_count = 2,
    .may_overwrite = {WF_INPUT(0)},
    .shape = backward_shape,
    .cuts = {{{WF_CUT_COLUMNS, WF_CUT_COLUMNS, WF_CUT_NONE, WF_CUT_COLUMNS},
              {WF_CUT_COLUMNS, WF_CUT_SUMMANDS}},
             {{WF_CUT_SUMMANDS}, {WF_CUT_SUMMANDS, WF_CUT_SUMMANDS}}},
    .run = backward_run,
    .workspace = backward_workspace};

/* (x, weight) -> (out, inverse_rms) */
static bool shape(const wf_signature *s) {
    int64_t width = wf_type_width(&s->in[0]), head_size = wf_type_width(&s->in[1]);
    s->out[0] = s->in[0];
    s->out[1] = wf_type_activation(s->graph, s->in[0].extent, width / head_size);
    return width % head_size == 0;
}

static const wf_op rms_norm;

static void backward(wf_derivation *d) {
    const wf_node *forward = &d->forward;
    wf_node node = {forward->op == &rms_norm ? &rms_norm_backward : &head_norm_backward,
                    {d->d_out, forward->inputs[0], forward->inputs[1], forward->outputs[1]},
                    {WF_NO_VALUE, d->d_in[1]},
                    forward->attributes};
    d->d_in[0] = wf_graph_add(d->graph, node).outputs[0];
}

static void run(const wf_call *call) {
    wf_rms_norm_args args = {.out = call->out[0].data,
                             .inverse_rms = call->out[1].data,
                             .x = call->in[0].data,
                             .weight = call->in[1].data,
                             .tokens = normalised_rows(&call->in[0], &call->in[1]),
                             .width = call->in[1].width,
                             .epsilon = call->attributes->epsilon,
                             .weight_offset = call->attributes->weight_offset,
                             .type = call->in[0].type};
    call->device->kernels->rms_norm(call->device, &args);
}

static const wf_op rms_norm = {.name = "rms_norm",
                               .is_remade = true,
                               .fp32_outputs = WF_OUTPUT(1),
                               .input_count = 2,
                               .output_count = 2,
                               .shape = shape,
                               .backward = backward,
                               .run = run};

static const wf_op head_norm = {
    .name = "head_norm",
    .fp32_outputs = WF_OUTPUT(1),
    .input_count = 2,
    .output_count = 2,
    .shape = shape,
    .cuts = {{{WF_CUT_COLUMNS, WF_CUT_NONE}, {WF_CUT_COLUMNS, WF_CUT_COLUMNS}}},
    .backward = backward,
    .run = run};

wf_value_id wf_rms_norm(wf_graph *graph, wf_value_id x, wf_value_id weight, float epsilon,
                        float weight_offset) {
    if (graph->failure.status != WEFT_OK)
        return WF_NO_VALUE;
    bool by_head =
        wf_type_width(&graph->values[weight].type) < wf_type_width(&graph->values[x].type);
    wf_node node = {by_head ? &head_norm : &rms_norm,
                    {x, weight},
                    .attributes = {.epsilon = epsilon, .weight_offset = weight_offset}};
    return wf_graph_add(graph, node).outputs[0];
}
