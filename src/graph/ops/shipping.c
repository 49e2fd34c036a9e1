#include "graph/ops/shipping.h"

#include "base/memory.h"

static int expert_ranks(const wf_graph *graph) {
    return graph->mesh->axes[WF_AXIS_EXPERT].size;
}

static int64_t own_experts(const wf_graph *graph) {
    return graph->experts / expert_ranks(graph);
}

weft_status wf_shipment_open(wf_shipment *out, const wf_graph *graph) {
    *out = (wf_shipment){0};
    WF_TRY(WF_NEW(out->sent, 2 * expert_ranks(graph)));
    out->received = out->sent + expert_ranks(graph);
    return WF_NEW(out->counts, 2 * graph->experts);
}

void wf_shipment_close(wf_shipment *shipment) {
    wf_free(shipment->sent);
    wf_free(shipment->counts);
    *shipment = (wf_shipment){0};
}

void wf_shipment_assume(wf_shipment *shipment, const wf_graph *graph, bool is_worst) {
    int ranks = expert_ranks(graph);
    int64_t choices = wf_extent_capacity(graph, WF_EXTENT_CHOICES);
    shipment->rows = is_worst ? wf_extent_capacity(graph, WF_EXTENT_RECEIVED) : choices;
    for (int peer = 0; peer < ranks; peer++) {
        shipment->sent[peer] = choices / ranks;
        shipment->received[peer] = shipment->rows / ranks;
    }
}

/* ---- (own counts) -> (counts by source [ranks, own experts], their sums [own experts]) ---- */

static bool announce_shape(const wf_signature *s) {
    const wf_graph *graph = s->graph;
    s->out[0] = (wf_type){.layout = {graph->mesh, {2, {expert_ranks(graph), own_experts(graph)}}}};
    s->out[1] = (wf_type){.layout = {graph->mesh, {1, {own_experts(graph)}}}};
    return graph->experts % expert_ranks(graph) == 0;
}

/* An all-to-all only moves bits, so integers can take it. */
static wf_collective describe_announce(const wf_call *call) {
    const wf_exchange *e = call->exchange;
    for (int peer = 0; peer < e->size; peer++)
        e->send_counts[peer] = e->receive_counts[peer] = call->out[1].width;
    return wf_call_all_to_all(call, call->in[0].data, call->out[0].data);
}

static void announce_run(const wf_call *call) {
    wf_call_exchange(call);
    if (*call->status != WEFT_OK)
        return;
    wf_device *device = call->device;
    wf_shipment *shipment = call->shipment;
    int64_t experts = call->graph->experts, own = call->out[1].width, size = sizeof(int32_t);
    int32_t *outgoing = shipment->counts, *incoming = outgoing + experts;
    device->methods->download(device, outgoing, call->in[0].data, experts * size);
    device->methods->download(device, incoming, call->out[0].data, experts * size);
    shipment->rows = 0;
    for (int peer = 0; peer < call->exchange->size; peer++) {
        shipment->sent[peer] = shipment->received[peer] = 0;
        for (int64_t i = peer * own; i < (peer + 1) * own; i++) {
            shipment->sent[peer] += outgoing[i];
            shipment->received[peer] += incoming[i];
        }
        shipment->rows += shipment->received[peer];
    }
    for (int64_t i = own; i < experts; i++)
        incoming[i % own] += incoming[i];
    device->methods->upload(device, call->out[1].data, incoming, own * size);
}

static const wf_op announce = {.name = "exchange_counts",
                               .fp32_outputs = WF_OUTPUT(0) | WF_OUTPUT(1),
                               .input_count = 1,
                               .output_count = 2,
                               .shape = announce_shape,
                               .run = announce_run,
                               .collective = describe_announce};

static wf_node add_exchange(wf_graph *graph, const wf_op *op, wf_value_id x, wf_value_id counts) {
    return wf_graph_add(graph,
                        (wf_node){op, {x, counts}, .attributes.axes = WF_AXIS(WF_AXIS_EXPERT)});
}

void wf_announce_counts(wf_graph *graph, wf_routing *routing, wf_value_id own) {
    routing->counts = own;
    if (expert_ranks(graph) == 1)
        return;
    wf_node node = add_exchange(graph, &announce, own, WF_NO_VALUE);
    routing->counts_by_source = node.outputs[0];
    routing->counts = node.outputs[1];
}

/* ---- (x, counts by source) -> x on the other side ----
 *
 * Rows travel source by source, through the workspace, and are used expert by expert. */

static const wf_op to_experts, from_experts;

static bool to_experts_shape(const wf_signature *s) {
    s->out[0] = wf_type_activation(s->graph, WF_EXTENT_RECEIVED, wf_type_width(&s->in[0]));
    return s->in[0].extent == WF_EXTENT_CHOICES;
}

static bool from_experts_shape(const wf_signature *s) {
    s->out[0] = wf_type_activation(s->graph, WF_EXTENT_CHOICES, wf_type_width(&s->in[0]));
    return s->in[0].extent == WF_EXTENT_RECEIVED;
}

static void count_elements(int64_t *of_tokens, int64_t *of_experts, const wf_call *call) {
    for (int peer = 0; peer < call->exchange->size; peer++) {
        of_tokens[peer] = call->shipment->sent[peer] * call->in[0].width;
        of_experts[peer] = call->shipment->received[peer] * call->in[0].width;
    }
}

static wf_collective describe_to_experts(const wf_call *call) {
    count_elements(call->exchange->send_counts, call->exchange->receive_counts, call);
    return wf_call_all_to_all(call, call->in[0].data, call->workspace);
}

static wf_collective describe_from_experts(const wf_call *call) {
    count_elements(call->exchange->receive_counts, call->exchange->send_counts, call);
    return wf_call_all_to_all(call, call->workspace, call->out[0].data);
}

static void regroup(const wf_call *call, float *out, const float *x, bool inverse) {
    wf_regroup_args args = {.out = out,
                            .x = x,
                            .counts = wf_integers(&call->in[1]),
                            .rows = call->shipment->rows,
                            .width = call->in[0].width,
                            .sources = call->in[1].rows,
                            .experts = call->in[1].width,
                            .inverse = inverse,
                            .type = call->in[0].type};
    call->device->kernels->regroup(call->device, &args);
}

static void to_experts_run(const wf_call *call) {
    wf_call_exchange(call);
    regroup(call, call->out[0].data, call->workspace, false);
}

static void from_experts_run(const wf_call *call) {
    regroup(call, call->workspace, call->in[0].data, true);
    wf_call_exchange(call);
}

static int64_t workspace(const wf_call *call) {
    return call->shipment->rows * call->in[0].width * wf_dtype_size(call->in[0].type);
}

/* Each is the other's transpose. */
static void backward(wf_derivation *d) {
    const wf_op *op = d->forward.op == &to_experts ? &from_experts : &to_experts;
    d->d_in[0] = add_exchange(d->graph, op, d->d_out, d->forward.inputs[1]).outputs[0];
}

static const wf_op to_experts = {.name = "tokens_to_experts",
                                 .input_count = 2,
                                 .output_count = 1,
                                 .shape = to_experts_shape,
                                 .cuts = {{{WF_CUT_SUMMANDS}, {WF_CUT_SUMMANDS}}},
                                 .backward = backward,
                                 .run = to_experts_run,
                                 .workspace = workspace,
                                 .collective = describe_to_experts};

static const wf_op from_experts = {.name = "experts_to_tokens",
                                   .input_count = 2,
                                   .output_count = 1,
                                   .shape = from_experts_shape,
                                   .cuts = {{{WF_CUT_SUMMANDS}, {WF_CUT_SUMMANDS}}},
                                   .backward = backward,
                                   .run = from_experts_run,
                                   .workspace = workspace,
                                   .collective = describe_from_experts};

static wf_value_id ship(wf_graph *graph, const wf_op *op, wf_value_id x,
                        const wf_routing *routing) {
    if (expert_ranks(graph) == 1)
        return x;
    return add_exchange(graph, op, x, routing->counts_by_source).outputs[0];
}

wf_value_id wf_ship_to_experts(wf_graph *graph, wf_value_id x, const wf_routing *routing) {
    return ship(graph, &to_experts, x, routing);
}

wf_value_id wf_ship_from_experts(wf_graph *graph, wf_value_id x, const wf_routing *routing) {
    return ship(graph, &from_experts, x, routing);
}
