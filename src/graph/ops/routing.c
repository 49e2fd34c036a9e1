/* The ops that choose each token's experts, take its features to them, and bring the results back.
 * Choices, places and counts are int32 values in the arena, and take no gradient. */
#include "graph/op.h"
#include "graph/ops.h"
#include "graph/ops/collectives.h"
#include "graph/ops/shipping.h"

static wf_type by_choice(const wf_signature *s) {
    return wf_type_activation(s->graph, WF_EXTENT_TOKENS, s->graph->top_k);
}

/* ---- Choosing ---- */

/* (logits, d_weights, weights, choices) -> d_logits */
static bool like_first_shape(const wf_signature *s) {
    s->out[0] = s->in[0];
    return s->in[0].extent == WF_EXTENT_TOKENS;
}

static void route_gradient_run(const wf_call *call) {
    wf_route_backward_args args = {.d_logits = call->out[0].data,
                                   .logits = call->in[0].data,
                                   .d_weights = call->in[1].data,
                                   .weights = call->in[2].data,
                                   .choices = wf_integers(&call->in[3]),
                                   .tokens = call->in[0].rows,
                                   .experts = call->in[0].width,
                                   .top_k = call->graph->top_k,
                                   .normalize = call->attributes->normalize,
                                   .type = call->in[0].type};
    call->device->kernels->route_backward(call->device, &args);
}

static const wf_op route_gradient = {.name = "route_backward",
                                     .input_count = 4,
                                     .output_count = 1,
                                     .shape = like_first_shape,
                                     .run = route_gradient_run};

/* (logits) -> (weights, choices) */
static bool route_shape(const wf_signature *s) {
    s->out[0] = s->out[1] = by_choice(s);
    return s->in[0].extent == WF_EXTENT_TOKENS && s->graph->top_k <= wf_type_width(&s->in[0]);
}

static void route_backward(wf_derivation *d) {
    const wf_node *forward = &d->forward;
    wf_node node = {&route_gradient,
                    {forward->inputs[0], d->d_out, forward->outputs[0], forward->outputs[1]},
                    .attributes = forward->attributes};
    d->d_in[0] = wf_graph_add(d->graph, node).outputs[0];
}

static void route_run(const wf_call *call) {
    wf_route_args args = {.weights = call->out[0].data,
                          .choices = wf_integers(&call->out[1]),
                          .logits = call->in[0].data,
                          .tokens = call->in[0].rows,
                          .experts = call->in[0].width,
                          .top_k = call->graph->top_k,
                          .normalize = call->attributes->normalize,
                          .type = call->in[0].type};
    call->device->kernels->route(call->device, &args);
}

static const wf_op route = {.name = "route",
                            .fp32_outputs = WF_OUTPUT(0) | WF_OUTPUT(1),
                            .input_count = 1,
                            .output_count = 2,
                            .shape = route_shape,
                            .backward = route_backward,
                            .run = route_run};

/* (choices) -> (places, counts) */
static bool sort_shape(const wf_signature *s) {
    s->out[0] = s->in[0];
    s->out[1] = (wf_type){.layout = {s->graph->mesh, {1, {s->graph->experts}}}};
    return true;
}

static void sort_run(const wf_call *call) {
    wf_sort_choices_args args = {.places = wf_integers(&call->out[0]),
                                 .counts = wf_integers(&call->out[1]),
                                 .choices = wf_integers(&call->in[0]),
                                 .count = call->in[0].rows * call->in[0].width,
                                 .experts = call->graph->experts};
    call->device->kernels->sort_choices(call->device, &args);
}

static const wf_op sort = {.name = "sort_choices",
                           .fp32_outputs = WF_OUTPUT(0) | WF_OUTPUT(1),
                           .input_count = 1,
                           .output_count = 2,
                           .shape = sort_shape,
                           .run = sort_run};

/* ---- The router's own losses ---- */

/* (choices) -> tallies */
static bool tally_shape(const wf_signature *s) {
    s->out[0] = wf_type_activation(s->graph, WF_EXTENT_BATCH_ROWS, s->graph->experts);
    return true;
}

static void tally_run(const wf_call *call) {
    wf_tally_choices_args args = {.tallies = call->out[0].data,
                                  .choices = wf_integers(&call->in[0]),
                                  .token_rows = call->pass->token_rows,
                                  .tokens = call->in[0].rows,
                                  .rows = call->out[0].rows,
                                  .experts = call->graph->experts,
                                  .top_k = call->graph->top_k};
    call->device->kernels->tally_choices(call->device, &args);
}

static const wf_op tally = {.name = "tally_choices",
                            .fp32_outputs = WF_OUTPUT(0),
                            .input_count = 1,
                            .output_count = 1,
                            .shape = tally_shape,
                            .run = tally_run};

static void run_router_loss(const wf_call *call, float *losses) {
    const wf_pass *pass = call->pass;
    wf_router_loss_args args = {.losses = losses,
                                .d_logits = call->out[0].data,
                                .logits = call->in[0].data,
                                .tallies = call->in[1].data,
                                .token_rows = pass->token_rows,
                                .token_weights = pass->router_weights,
                                .tokens = pass->tokens,
                                .experts = call->graph->experts,
                                .top_k = call->graph->top_k,
                                .balance_factor = pass->balance_factor,
                                .z_factor = pass->z_factor,
                                .type = call->in[0].type};
    call->device->kernels->router_loss(call->device, &args);
}

/* (logits, tallies) -> d_logits */
static void loss_gradient_run(const wf_call *call) {
    run_router_loss(call, NULL);
}

static const wf_op loss_gradient = {.name = "router_loss_backward",
                                    .input_count = 2,
                                    .output_count = 1,
                                    .shape = like_first_shape,
                                    .run = loss_gradient_run};

/* (logits, tallies, counts) -> () */
static void loss_backward(wf_derivation *d) {
    const wf_value_id *in = d->forward.inputs;
    d->d_in[0] = wf_graph_add(d->graph, (wf_node){&loss_gradient, {in[0], in[1]}}).outputs[0];
}

static void loss_run(const wf_call *call) {
    int64_t experts = call->graph->experts;
    float *report = call->pass->router_reports +
                    call->attributes->router * wf_router_report_size(experts, call->pass->tokens);
    wf_call_copy(call, (wf_copy_args){report, call->in[2].data, 1, experts});
    run_router_loss(call, report + experts);
}

static const wf_op loss = {.name = "router_loss",
                           .input_count = 3,
                           .is_result = true,
                           .backward = loss_backward,
                           .run = loss_run};

wf_routing wf_route(wf_graph *graph, wf_value_id logits, int64_t top_k, bool normalize) {
    graph->experts = logits ? wf_type_width(&graph->values[logits].type) : 0;
    graph->top_k = top_k;
    wf_node routed =
        wf_graph_add(graph, (wf_node){&route, {logits}, .attributes.normalize = normalize});
    wf_value_id choices = routed.outputs[1];
    wf_node sorted = wf_graph_add(graph, (wf_node){&sort, {choices}});
    wf_value_id counts = sorted.outputs[1];
    if (graph->purpose != WF_PURPOSE_GENERATE) {
        wf_value_id tallies = wf_graph_add(graph, (wf_node){&tally, {choices}}).outputs[0];
        tallies = wf_sum_over_sequence(graph, tallies);
        wf_graph_add(graph, (wf_node){&loss,
                                      {routed.inputs[0], tallies, counts},
                                      .attributes.router = graph->router_count++});
    }
    wf_routing routing = {.weights = routed.outputs[0], .places = sorted.outputs[0]};
    wf_announce_counts(graph, &routing, counts);
    return routing;
}

/* ---- To the experts and back ---- */

static const wf_op dispatch, collect;

static bool dispatch_shape(const wf_signature *s) {
    s->out[0] = wf_type_activation(s->graph, WF_EXTENT_CHOICES, wf_type_width(&s->in[0]));
    s->out[1] = by_choice(s);
    return s->in[0].extent == WF_EXTENT_TOKENS;
}

static bool combine_shape(const wf_signature *s) {
    s->out[0] = wf_type_activation(s->graph, WF_EXTENT_TOKENS, wf_type_width(&s->in[0]));
    return s->in[0].extent == WF_EXTENT_CHOICES;
}

/* (x, places) -> sorted, or going backward (d_out, places, weights, sorted) -> (d_sorted,
 * d_weights) */
static void dispatch_run(const wf_call *call) {
    wf_dispatch_args args = {.out = call->out[0].data,
                             .products = call->out[1].data,
                             .x = call->in[0].data,
                             .places = wf_integers(&call->in[1]),
                             .weights = call->in[2].data,
                             .partners = call->in[3].data,
                             .tokens = call->in[0].rows,
                             .top_k = call->graph->top_k,
                             .width = call->in[0].width,
                             .type = call->in[0].type};
    call->device->kernels->dispatch(call->device, &args);
}

static void dispatch_backward(wf_derivation *d) {
    wf_node node = {&collect, {d->d_out, d->forward.inputs[1]}};
    d->d_in[0] = wf_graph_add(d->graph, node).outputs[0];
}

static const wf_op dispatch = {.name = "dispatch",
                               .input_count = 2,
                               .output_count = 1,
                               .shape = dispatch_shape,
                               .backward = dispatch_backward,
                               .run = dispatch_run};

static const wf_op combine_gradient = {
    .name = "combine_backward",
    .fp32_outputs = WF_OUTPUT(1),
    .input_count = 4,
    .output_count = 2,
    .may_overwrite = {WF_INPUT(3)},
    .shape = dispatch_shape,
    .cuts = {{{WF_CUT_NONE, WF_CUT_NONE, WF_CUT_NONE, WF_CUT_SUMMANDS},
              {WF_CUT_NONE, WF_CUT_SUMMANDS}}},
    .run = dispatch_run};

static void run_combine(const wf_call *call, const float *weights, const float *addend) {
    wf_combine_args args = {.out = call->out[0].data,
                            .x = call->in[0].data,
                            .places = wf_integers(&call->in[1]),
                            .weights = weights,
                            .addend = addend,
                            .tokens = call->out[0].rows,
                            .top_k = call->graph->top_k,
                            .width = call->out[0].width,
                            .type = call->in[0].type};
    call->device->kernels->combine(call->device, &args);
}

/* (d_sorted, places) -> d_x */
static void collect_run(const wf_call *call) {
    run_combine(call, NULL, call->in[2].data);
}

static const wf_op collect = {.name = "dispatch_backward",
                              .input_count = 2,
                              .output_count = 1,
                              .takes_addend = true,
                              .may_overwrite = {WF_INPUT(2)},
                              .shape = combine_shape,
                              .cuts = {{{WF_CUT_SUMMANDS}, {WF_CUT_SUMMANDS}}},
                              .run = collect_run};

/* (sorted, places, weights) -> out */
static void combine_backward(wf_derivation *d) {
    const wf_value_id *in = d->forward.inputs;
    wf_node node =
        wf_graph_add(d->graph, (wf_node){&combine_gradient, {d->d_out, in[1], in[2], in[0]}});
    d->d_in[0] = node.outputs[0];
    d->d_in[2] = node.outputs[1];
}

static void combine_run(const wf_call *call) {
    run_combine(call, call->in[2].data, call->in[3].data);
}

static const wf_op combine = {.name = "combine",
                              .input_count = 3,
                              .output_count = 1,
                              .takes_addend = true,
                              .may_overwrite = {WF_INPUT(3)},
                              .shape = combine_shape,
                              .cuts = {{{WF_CUT_SUMMANDS}, {WF_CUT_SUMMANDS}}},
                              .backward = combine_backward,
                              .run = combine_run};

wf_value_id wf_dispatch(wf_graph *graph, wf_value_id x, const wf_routing *routing) {
    x = wf_graph_add(graph, (wf_node){&dispatch, {x, routing->places}}).outputs[0];
    return wf_ship_to_experts(graph, x, routing);
}

wf_value_id wf_combine(wf_graph *graph, wf_value_id x, const wf_routing *routing) {
    x = wf_ship_from_experts(graph, x, routing);
    return wf_graph_add(graph, (wf_node){&combine, {x, routing->places, routing->weights}})
        .outputs[0];
}
