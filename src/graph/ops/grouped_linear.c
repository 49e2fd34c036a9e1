/* A linear layer for each expert, over rows that are sorted by expert. The weight is a stack,
 * [experts, outputs, inputs], and the third input says how many rows each expert has. */
#include "graph/op.h"
#include "graph/ops.h"
#include "graph/ops/linear.h"

static int64_t outputs_of(const wf_type *stack) {
    return stack->layout.shape.dims[1];
}

static void multiply(const wf_call *call, wf_matmul_args all) {
    all.out = call->out[0].data;
    all.a = call->in[0].data;
    all.b = call->in[1].data;
    all.n = call->out[0].width;
    all.type = call->in[0].type;
    all.out_type = call->out[0].type;
    all.in_int8 = wf_multiplies_in_int8(call);
    wf_grouped_matmul_args args = {all, wf_integers(&call->in[2]), call->in[2].width,
                                   call->workspace};
    call->device->kernels->grouped_matmul(call->device, &args);
}

static void multiply_rows(const wf_call *call, bool transpose) {
    multiply(call, (wf_matmul_args){.addend = call->in[3].data,
                                    .m = call->in[0].rows,
                                    .k = call->in[0].width,
                                    .transpose_b = transpose});
}

static int64_t workspace(const wf_call *call) {
    wf_grouped_matmul_args args = {.groups = call->in[2].width};
    return call->device->kernels->grouped_matmul_workspace(call->device, &args);
}

/* (d_out, weight, counts) -> d_x */
static bool input_gradient_shape(const wf_signature *s) {
    s->out[0] = wf_type_activation(s->graph, s->in[0].extent, wf_type_width(&s->in[1]));
    return wf_type_width(&s->in[0]) == outputs_of(&s->in[1]);
}

static void input_gradient_run(const wf_call *call) {
    multiply_rows(call, false);
}

static const wf_op input_gradient = {.name = "grouped_input_gradient",
                                     .input_count = 3,
                                     .output_count = 1,
                                     .takes_addend = true,
                                     .may_overwrite = {WF_INPUT(3)},
                                     .shape = input_gradient_shape,
                                     .cuts = {WF_INPUT_GRADIENT_CUTS},
                                     .run = input_gradient_run,
                                     .workspace = workspace,
                                     .flops = wf_flops_over_columns};

/* (d_out, x, counts) -> d_weight */
static bool weight_gradient_shape(const wf_signature *s) {
    wf_dim rows = {.size = wf_type_width(&s->in[0])}, columns = {.size = wf_type_width(&s->in[1])};
    s->out[0] = (wf_type){wf_lay_out_stack(s->graph->mesh, s->graph->experts, rows, columns)};
    return s->in[0].extent == s->in[1].extent;
}

static void weight_gradient_run(const wf_call *call) {
    multiply(call, (wf_matmul_args){.addend = call->accumulate ? call->out[0].data : NULL,
                                    .m = call->in[0].width,
                                    .k = call->in[0].rows,
                                    .transpose_a = true});
}

static const wf_op weight_gradient = {.name = "grouped_weight_gradient",
                                      .input_count = 3,
                                      .output_count = 1,
                                      .shape = weight_gradient_shape,
                                      .cuts = {WF_WEIGHT_GRADIENT_CUTS},
                                      .run = weight_gradient_run,
                                      .workspace = workspace,
                                      .flops = wf_flops_over_rows};

/* (x, weight, counts) -> out */
static bool shape(const wf_signature *s) {
    s->out[0] = wf_type_activation(s->graph, s->in[0].extent, outputs_of(&s->in[1]));
    return wf_type_width(&s->in[0]) == wf_type_width(&s->in[1]) &&
           wf_layout_local(&s->in[1].layout).shape.dims[0] == wf_type_width(&s->in[2]);
}

static void backward(wf_derivation *d) {
    const wf_value_id *in = d->forward.inputs;
    const wf_attributes same = d->forward.attributes;
    wf_graph_add(d->graph,
                 (wf_node){&weight_gradient, {d->d_out, in[0], in[2]}, {d->d_in[1]}, same});
    wf_node node = {&input_gradient, {d->d_out, in[1], in[2]}, .attributes = same};
    d->d_in[0] = wf_graph_add(d->graph, node).outputs[0];
}

static void run(const wf_call *call) {
    multiply_rows(call, true);
}

static const wf_op grouped_linear = {.name = "grouped_linear",
                                     .input_count = 3,
                                     .output_count = 1,
                                     .takes_addend = true,
                                     .may_overwrite = {WF_INPUT(3)},
                                     .shape = shape,
                                     .cuts = {WF_LINEAR_CUTS},
                                     .backward = backward,
                                     .run = run,
                                     .workspace = workspace,
                                     .flops = wf_flops_over_columns};

wf_value_id wf_grouped_linear(wf_graph *graph, wf_value_id x, wf_value_id weight,
                              wf_rounding rounding, const wf_routing *routing) {
    wf_node node = {&grouped_linear, {x, weight, routing->counts}, .attributes.rounding = rounding};
    return wf_graph_add(graph, node).outputs[0];
}
