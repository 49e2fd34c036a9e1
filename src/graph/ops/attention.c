#include "base/memory.h"
#include "graph/op.h"
#include "graph/ops.h"
#include "graph/ops/collectives.h"

/* Both ops take q and k first. */
static wf_attention_shape kernel_shape(const wf_call *call) {
    int64_t head_size = call->attributes->head_size;
    return (wf_attention_shape){.starts = call->pass->starts,
                                .documents = call->pass->documents,
                                .tokens = call->in[0].rows,
                                .longest = call->pass->longest,
                                .heads = call->in[0].width / head_size,
                                .kv_heads = call->in[1].width / head_size,
                                .head_size = head_size,
                                .scale = call->attributes->scale,
                                .window = call->attributes->window};
}

/* With a window, this counts a whole one for a document's first tokens too. */
static double flops(const wf_call *call) {
    int64_t pairs = call->pass->attended_pairs, window = call->attributes->window;
    if (window > 0)
        pairs = wf_min(pairs, call->in[0].rows * window);
    return 4 * (double)pairs * (double)call->in[0].width;
}

/* (q, k, v, out, logsumexp, d_out) -> (d_q, d_k, d_v) */
static bool backward_shape(const wf_signature *s) {
    for (int i = 0; i < 3; i++)
        s->out[i] = s->in[i];
    return wf_type_equal(&s->in[3], &s->in[5]);
}

static wf_attention_backward_args backward_arguments(const wf_call *call) {
    return (wf_attention_backward_args){.d_q = call->out[0].data,
                                        .d_k = call->out[1].data,
                                        .d_v = call->out[2].data,
                                        .q = call->in[0].data,
                                        .k = call->in[1].data,
                                        .v = call->in[2].data,
                                        .out = call->in[3].data,
                                        .logsumexp = call->in[4].data,
                                        .d_out = call->in[5].data,
                                        .shape = kernel_shape(call),
                                        .workspace = call->workspace,
                                        .type = call->in[0].type};
}

static void backward_run(const wf_call *call) {
    wf_attention_backward_args args = backward_arguments(call);
    call->device->kernels->attention_backward(call->device, &args);
}

static int64_t backward_workspace(const wf_call *call) {
    wf_attention_backward_args args = backward_arguments(call);
    return call->device->kernels->attention_backward_workspace(call->device, &args);
}

/* Five products to the forward op's two, since it works out the scores again. */
static double backward_flops(const wf_call *call) {
    return 2.5 * flops(call);
}

static const wf_op attention_backward = {
    .name = "attention_backward",
    .input_count = 6,
    .output_count = 3,
    .shape = backward_shape,
    .cuts = {{{WF_CUT_COLUMNS, WF_CUT_COLUMNS, WF_CUT_COLUMNS, WF_CUT_COLUMNS, WF_CUT_COLUMNS,
               WF_CUT_COLUMNS},
              {WF_CUT_COLUMNS, WF_CUT_COLUMNS, WF_CUT_COLUMNS}},
             {{WF_CUT_COLUMNS, WF_CUT_NONE, WF_CUT_NONE, WF_CUT_COLUMNS, WF_CUT_COLUMNS,
               WF_CUT_COLUMNS},
              {WF_CUT_COLUMNS, WF_CUT_SUMMANDS, WF_CUT_SUMMANDS}}},
    .run = backward_run,
    .workspace = backward_workspace,
    .flops = backward_flops};

/* (q, k, v) -> (out, logsumexp) */
static bool shape(const wf_signature *s) {
    int64_t query_width = wf_type_width(&s->in[0]), key_width = wf_type_width(&s->in[1]);
    int64_t head_size = s->attributes->head_size;
    s->out[0] = s->in[0];
    s->out[1] = wf_type_activation(s->graph, s->in[0].extent, query_width / head_size);
    return wf_type_equal(&s->in[1], &s->in[2]) && key_width % head_size == 0 &&
           query_width % key_width == 0;
}

static void backward(wf_derivation *d) {
    const wf_value_id *in = d->forward.inputs, *out = d->forward.outputs;
    wf_node node = wf_graph_add(d->graph, (wf_node){&attention_backward,
                                                    {in[0], in[1], in[2], out[0], out[1], d->d_out},
                                                    .attributes = d->forward.attributes});
    for (int i = 0; i < 3; i++)
        d->d_in[i] = node.outputs[i];
}

static wf_attention_args arguments(const wf_call *call) {
    const wf_kv_pages *caches = call->pass->caches;
    return (wf_attention_args){.out = call->out[0].data,
                               .logsumexp = call->out[1].data,
                               .q = call->in[0].data,
                               .k = call->in[1].data,
                               .v = call->in[2].data,
                               .shape = kernel_shape(call),
                               .cache = caches ? &caches[call->attributes->cache_layer] : NULL,
                               .workspace = call->workspace,
                               .type = call->in[0].type};
}

static void run(const wf_call *call) {
    wf_attention_args args = arguments(call);
    call->device->kernels->attention(call->device, &args);
}

static int64_t workspace(const wf_call *call) {
    wf_attention_args args = arguments(call);
    return call->device->kernels->attention_workspace(call->device, &args);
}

static const wf_op attention = {
    .name = "attention",
    .fp32_outputs = WF_OUTPUT(1),
    .input_count = 3,
    .output_count = 2,
    .shape = shape,
    .cuts = {{{WF_CUT_COLUMNS, WF_CUT_COLUMNS, WF_CUT_COLUMNS}, {WF_CUT_COLUMNS, WF_CUT_COLUMNS}},
             {{WF_CUT_COLUMNS, WF_CUT_NONE, WF_CUT_NONE}, {WF_CUT_COLUMNS, WF_CUT_COLUMNS}}},
    .backward = backward,
    .run = run,
    .workspace = workspace,
    .flops = flops};

wf_value_id wf_attention(wf_graph *graph, wf_value_id q, wf_value_id k, wf_value_id v,
                         int64_t head_size, float scale, int64_t window) {
    wf_attributes attributes = {
        .head_size = head_size, .window = window, .scale = scale, .cache_layer = graph->layer};
    wf_node node = {&attention, {q, k, v}, .attributes = attributes};
    for (int i = 0; i < 3; i++)
        node.inputs[i] = wf_tokens_to_heads(graph, node.inputs[i], head_size);
    return wf_heads_to_tokens(graph, wf_graph_add(graph, node).outputs[0]);
}
