#include "graph/op.h"
#include "graph/ops.h"
#include "graph/ops/collectives.h"

/* (x, weight) -> () when scoring, and -> (d_x, d_weight) when going backward. The backward op
 * scores as well, so a loss whose derivatives are known beforehand needs only that one.
 *
 * With the vocabulary cut, each rank scores within its own part: see engine/scores.c. */
static bool head_shape(const wf_signature *s) {
    s->out[0] = s->in[0];
    s->out[1] = s->in[1];
    return wf_type_width(&s->in[0]) == wf_type_width(&s->in[1]);
}

static wf_head_args head_arguments(const wf_call *call) {
    const wf_pass *pass = call->pass;
    return (wf_head_args){.logprobs = pass->logprobs,
                          .logsumexp = pass->logsumexp,
                          .entropy = pass->entropy,
                          .x = call->in[0].data,
                          .weight = call->in[1].data,
                          .rows = pass->output_rows,
                          .targets = pass->targets,
                          .count = pass->outputs,
                          .tokens = pass->tokens,
                          .width = call->in[1].width,
                          .vocab = call->in[1].rows,
                          .temperature = pass->temperature,
                          .d_x = call->out[0].data,
                          .d_weight = call->out[1].data,
                          .d_logprobs = pass->d_logprobs,
                          .d_logsumexp = pass->d_logsumexp,
                          .d_entropy = pass->d_entropy,
                          .accumulate = call->accumulate,
                          .workspace = call->workspace,
                          .type = call->in[0].type,
                          .in_int8 = call->graph->types.uses_int8};
}

static void head_run(const wf_call *call) {
    wf_head_args args = head_arguments(call);
    call->device->kernels->head(call->device, &args);
}

static int64_t head_workspace(const wf_call *call) {
    wf_head_args args = head_arguments(call);
    return call->device->kernels->head_workspace(call->device, &args);
}

static double head_flops(const wf_call *call) {
    return 2 * (double)call->pass->outputs * (double)call->in[1].rows * (double)call->in[1].width;
}

static double head_gradient_flops(const wf_call *call) {
    return (call->out[1].data ? 3 : 2) * head_flops(call);
}

static const wf_op head_gradient = {
    .name = "head_backward",
    .fp32_outputs = WF_OUTPUT(1),
    .optional_outputs = WF_OUTPUT(1),
    .input_count = 2,
    .output_count = 2,
    .is_result = true,
    .shape = head_shape,
    .cuts = {{{WF_CUT_NONE, WF_CUT_ROWS}, {WF_CUT_SUMMANDS, WF_CUT_ROWS}}},
    .run = head_run,
    .workspace = head_workspace,
    .flops = head_gradient_flops};

static void head_backward(wf_derivation *d) {
    const wf_value_id *in = d->forward.inputs;
    wf_node node = {&head_gradient, {in[0], in[1]}, {WF_NO_VALUE, d->d_in[1]}};
    node = wf_graph_add(d->graph, node);
    d->d_in[0] = node.outputs[0];
    d->d_in[1] = node.outputs[1];
}

static const wf_op head = {.name = "head",
                           .input_count = 2,
                           .is_result = true,
                           .shape = head_shape,
                           .cuts = {{{WF_CUT_NONE, WF_CUT_ROWS}, {WF_CUT_NONE}}},
                           .backward = head_backward,
                           .run = head_run,
                           .workspace = head_workspace,
                           .flops = head_flops};

/* (x) -> the pass's output rows of it */
static bool pick_shape(const wf_signature *s) {
    s->out[0] = wf_type_activation(s->graph, WF_EXTENT_OUTPUTS, wf_type_width(&s->in[0]));
    return s->in[0].extent == WF_EXTENT_TOKENS;
}

static void pick_run(const wf_call *call) {
    wf_gather_args args = {.out = call->out[0].data,
                           .table = call->in[0].data,
                           .ids = call->pass->output_rows,
                           .count = call->out[0].rows,
                           .width = call->out[0].width,
                           .rows = call->in[0].rows,
                           .type = call->in[0].type};
    call->device->kernels->gather(call->device, &args);
}

static double pick_bytes(const wf_call *call) {
    return 2 * wf_operand_bytes(&call->out[0]);
}

static const wf_op pick = {.name = "pick_outputs",
                           .input_count = 1,
                           .output_count = 1,
                           .shape = pick_shape,
                           .run = pick_run,
                           .bytes = pick_bytes};

/* (logits) -> () */
static bool distribution_shape(const wf_signature *s) {
    return s->in[0].extent == WF_EXTENT_OUTPUTS;
}

static void distribution_run(const wf_call *call) {
    const float *temperatures = call->pass->temperatures;
    int64_t rows = call->in[0].rows, width = call->in[0].width;
    for (int64_t first = 0, end = 0; first < rows; first = end) {
        while (end < rows && temperatures[end] == temperatures[first])
            end++;
        wf_log_softmax_args args = {.out = call->pass->distributions + first * width,
                                    .x = wf_element(&call->in[0], call->in[0].data, first * width),
                                    .rows = end - first,
                                    .width = width,
                                    .temperature = temperatures[first],
                                    .type = call->in[0].type};
        call->device->kernels->log_softmax(call->device, &args);
    }
}

static const wf_op distribution = {.name = "distribution",
                                   .input_count = 1,
                                   .is_result = true,
                                   .shape = distribution_shape,
                                   .run = distribution_run};

void wf_head(wf_graph *graph, wf_value_id x, wf_value_id weight) {
    graph->stage = WF_STAGE_SCORE;
    if (graph->purpose == WF_PURPOSE_GENERATE) {
        wf_value_id rows = wf_graph_add(graph, (wf_node){&pick, {x}}).outputs[0];
        wf_value_id logits =
            wf_join_columns(graph, wf_linear(graph, rows, weight, WF_KEEPS_FLOATS));
        wf_graph_add(graph, (wf_node){&distribution, {logits}});
    } else {
        wf_graph_add(graph, (wf_node){&head, {x, weight}});
    }
}
