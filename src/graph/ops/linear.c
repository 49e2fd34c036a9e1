#include "graph/ops/linear.h"

#include "graph/ops.h"

/* out = in[0] in[1] + addend, with the given operand transposed. */
static void multiply(const wf_call *call, bool transpose_a, bool transpose_b, const float *addend) {
    wf_matmul_args args = {.out = call->out[0].data,
                           .a = call->in[0].data,
                           .b = call->in[1].data,
                           .addend = addend,
                           .m = call->out[0].rows,
                           .n = call->out[0].width,
                           .k = transpose_a ? call->in[0].rows : call->in[0].width,
                           .transpose_a = transpose_a,
                           .transpose_b = transpose_b,
                           .type = call->in[0].type,
                           .out_type = call->out[0].type,
                           .in_int8 = wf_multiplies_in_int8(call)};
    call->device->kernels->matmul(call->device, &args);
}

/* (d_out, weight) -> d_x */
static bool input_gradient_shape(const wf_signature *s) {
    s->out[0] = wf_type_activation(s->graph, s->in[0].extent, wf_type_width(&s->in[1]));
    return wf_type_width(&s->in[0]) == wf_type_rows(&s->in[1]);
}

static void input_gradient_run(const wf_call *call) {
    multiply(call, false, false, call->in[2].data);
}

static const wf_op input_gradient = {.name = "linear_input_gradient",
                                     .input_count = 2,
                                     .output_count = 1,
                                     .takes_addend = true,
                                     .may_overwrite = {WF_INPUT(2)},
                                     .shape = input_gradient_shape,
                                     .cuts = {WF_INPUT_GRADIENT_CUTS},
                                     .run = input_gradient_run,
                                     .flops = wf_flops_over_columns};

/* (d_out, x) -> d_weight */
static bool weight_gradient_shape(const wf_signature *s) {
    wf_shape shape = {2, {wf_type_width(&s->in[0]), wf_type_width(&s->in[1])}};
    s->out[0] = (wf_type){.layout = {s->graph->mesh, shape}};
    return s->in[0].extent == s->in[1].extent;
}

static void weight_gradient_run(const wf_call *call) {
    multiply(call, true, false, call->accumulate ? call->out[0].data : NULL);
}

static const wf_op weight_gradient = {.name = "linear_weight_gradient",
                                      .input_count = 2,
                                      .output_count = 1,
                                      .shape = weight_gradient_shape,
                                      .cuts = {WF_WEIGHT_GRADIENT_CUTS},
                                      .run = weight_gradient_run,
                                      .flops = wf_flops_over_rows};

/* (x, weight) -> out */
static bool shape(const wf_signature *s) {
    s->out[0] = wf_type_activation(s->graph, s->in[0].extent, wf_type_rows(&s->in[1]));
    return wf_type_width(&s->in[0]) == wf_type_width(&s->in[1]);
}

/* The weight's gradient comes first, so that d_x can take x's memory while that is in cache. */
static void backward(wf_derivation *d) {
    const wf_value_id *in = d->forward.inputs;
    const wf_attributes same = d->forward.attributes;
    wf_graph_add(d->graph, (wf_node){&weight_gradient, {d->d_out, in[0]}, {d->d_in[1]}, same});
    wf_node node = {&input_gradient, {d->d_out, in[1]}, .attributes = same};
    d->d_in[0] = wf_graph_add(d->graph, node).outputs[0];
}

static void run(const wf_call *call) {
    multiply(call, false, true, call->in[2].data);
}

static const wf_op linear = {.name = "linear",
                             .input_count = 2,
                             .output_count = 1,
                             .takes_addend = true,
                             .may_overwrite = {WF_INPUT(2)},
                             .shape = shape,
                             .cuts = {WF_LINEAR_CUTS},
                             .backward = backward,
                             .run = run,
                             .flops = wf_flops_over_columns};

wf_value_id wf_linear(wf_graph *graph, wf_value_id x, wf_value_id weight, wf_rounding rounding) {
    wf_node node = {&linear, {x, weight}, .attributes.rounding = rounding};
    return wf_graph_add(graph, node).outputs[0];
}

static bool fixed_shape(const wf_signature *s, int64_t rows, int64_t columns) {
    s->out[0] = (wf_type){.layout = {s->graph->mesh, {2, {rows, columns}}}};
    return s->in[0].extent == WF_EXTENT_FIXED && s->in[1].extent == WF_EXTENT_FIXED;
}

/* (d_out, a) -> d_b */
static bool left_gradient_shape(const wf_signature *s) {
    return fixed_shape(s, wf_type_rows(&s->in[0]), wf_type_rows(&s->in[1]));
}

static void left_gradient_run(const wf_call *call) {
    multiply(call, false, true, call->accumulate ? call->out[0].data : NULL);
}

static const wf_op left_gradient = {.name = "product_left_gradient",
                                    .input_count = 2,
                                    .output_count = 1,
                                    .shape = left_gradient_shape,
                                    .cuts = {{{WF_CUT_ROWS, WF_CUT_NONE}, {WF_CUT_ROWS}}},
                                    .run = left_gradient_run,
                                    .flops = wf_flops_over_columns};

/* (b, a) -> b a */
static bool product_shape(const wf_signature *s) {
    return fixed_shape(s, wf_type_rows(&s->in[0]), wf_type_width(&s->in[1]));
}

static void product_backward(wf_derivation *d) {
    const wf_value_id *in = d->forward.inputs;
    wf_graph_add(d->graph, (wf_node){&left_gradient, {d->d_out, in[1]}, {d->d_in[0]}});
    wf_graph_add(d->graph, (wf_node){&weight_gradient, {in[0], d->d_out}, {d->d_in[1]}});
}

static const wf_op product = {.name = "product",
                              .input_count = 2,
                              .output_count = 1,
                              .shape = product_shape,
                              .cuts = {{{WF_CUT_ROWS, WF_CUT_NONE}, {WF_CUT_ROWS}}},
                              .backward = product_backward,
                              .run = input_gradient_run,
                              .flops = wf_flops_over_columns};

wf_value_id wf_product_of(wf_graph *graph, wf_value_id b, wf_value_id a) {
    return wf_graph_add(graph, (wf_node){&product, {b, a}}).outputs[0];
}
