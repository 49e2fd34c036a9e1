#include "graph/program.h"

#include "base/memory.h"
#include "base/profile.h"
#include "graph/op.h"
#include "graph/ops/buckets.h"
#include "graph/ops/shipping.h"
#include "graph/passes.h"

#include <math.h>

struct wf_program {
    wf_graph graph;
    wf_device *device;
    wf_memory_plan plan;
    float **constants;      /* by value: device copies */
    bool *follows_a_writer; /* by node: an earlier node wrote the gradient that this one adds to */
    wf_exchange *exchanges; /* by node */
    wf_shipment *shipments; /* by layer; NULL without an expert axis */
};

/* Stands for an operand that is present but has no memory yet. */
static float placeholder;

static int64_t value_bytes(const wf_value *value) {
    return wf_layout_local_elements(&value->type.layout) * (int64_t)sizeof(float);
}

static void *locate(const wf_program *program, wf_value_id id, const wf_pass *pass, void *arena) {
    const wf_value *value = &program->graph.values[id];
    if (value->base)
        return (char *)locate(program, value->base, pass, arena) +
               value->offset * wf_dtype_size(wf_value_dtype(&program->graph, id));
    switch (value->kind) {
    case WF_VALUE_PARAMETER:
        return pass->weights[value->parameter].data;
    case WF_VALUE_GRADIENT:
        return pass->gradients[value->parameter].data;
    case WF_VALUE_CONSTANT:
        return program->constants[id];
    default:
        return (char *)arena + program->plan.value_offsets[id];
    }
}

static wf_operand bind_operand(const wf_program *program, wf_value_id id, const wf_call *call,
                               void *arena) {
    if (id == WF_NO_VALUE)
        return (wf_operand){0};
    const wf_pass *pass = call->pass;
    const wf_type *type = &program->graph.values[id].type;
    wf_shape local = wf_layout_local(&type->layout).shape;
    int64_t fixed_rows = 1;
    for (int dim = 0; dim + 1 < local.rank; dim++)
        fixed_rows *= local.dims[dim];
    int64_t rows[] = {[WF_EXTENT_FIXED] = fixed_rows,
                      [WF_EXTENT_TOKENS] = pass->tokens,
                      [WF_EXTENT_OUTPUTS] = pass->outputs,
                      [WF_EXTENT_SEQUENCE] = pass->sequence_tokens,
                      [WF_EXTENT_BATCH_ROWS] = pass->batch_rows,
                      [WF_EXTENT_CHOICES] = pass->tokens * program->graph.top_k,
                      [WF_EXTENT_RECEIVED] = call->shipment ? call->shipment->rows : 0};
    return (wf_operand){.data = arena ? locate(program, id, pass, arena) : &placeholder,
                        .rows = rows[type->extent],
                        .width = local.dims[local.rank - 1],
                        .layout = &type->layout,
                        .type = wf_value_dtype(&program->graph, id)};
}

/* Without an arena, the call is good only for asking about sizes. */
static wf_call bind(const wf_program *program, size_t n, const wf_pass *pass, void *arena) {
    const wf_node *node = &program->graph.nodes[n];
    wf_call call = {.device = program->device,
                    .graph = &program->graph,
                    .pass = pass,
                    .attributes = &node->attributes,
                    .exchange =
                        &program->exchanges[node->op->collective ? n : node->attributes.start]};
    if (program->shipments && node->layer != WF_NO_LAYER)
        call.shipment = &program->shipments[node->layer];
    for (int i = 0; i < WF_MAX_INPUTS; i++)
        call.in[i] = bind_operand(program, node->inputs[i], &call, arena);
    bool adds_to_step = false; /* a gradient in a bucket holds only this pass's */
    for (int i = 0; i < WF_MAX_OUTPUTS; i++) {
        const wf_value *value = &program->graph.values[node->outputs[i]];
        call.out[i] = bind_operand(program, node->outputs[i], &call, arena);
        adds_to_step = adds_to_step || (value->kind == WF_VALUE_GRADIENT && !value->base);
    }
    if (arena) {
        call.accumulate = (pass->accumulate && adds_to_step) || program->follows_a_writer[n];
        call.workspace = (char *)arena + program->plan.workspace_offsets[n];
    }
    return call;
}

static weft_status transform(wf_graph *graph, const wf_compile_options *options) {
    WF_TRY(wf_graph_status(graph));
    graph->types = options->types;
    WF_TRY(wf_pass_verify(graph));
    if (graph->purpose == WF_PURPOSE_TRAIN) {
        /* The small term keeps 0.1 * 30 from rounding up to 4. */
        int recomputed = (int)ceil(options->recompute * graph->layer_count - 1e-9);
        WF_TRY(wf_pass_backward(graph, recomputed));
        WF_TRY(wf_pass_prune(graph));
        WF_TRY(wf_pass_verify(graph));
    }
    if (options->fuse) {
        WF_TRY(wf_pass_fuse(graph));
        WF_TRY(wf_pass_verify(graph));
    }
    WF_TRY(wf_pass_distribute(graph, options->keep_gathered));
    return wf_pass_verify(graph);
}

static weft_status prepare_exchanges(wf_program *program) {
    const wf_graph *graph = &program->graph;
    WF_TRY(WF_NEW(program->exchanges, graph->node_count));
    for (size_t n = 0; n < graph->node_count; n++) {
        const wf_node *node = &graph->nodes[n];
        wf_exchange *exchange = &program->exchanges[n];
        if (!node->op->collective)
            continue;
        *exchange = (wf_exchange){.describe = node->op->collective,
                                  .rank = wf_mesh_index(graph->mesh, node->attributes.axes),
                                  .size = wf_mesh_size(graph->mesh, node->attributes.axes)};
        WF_TRY(WF_NEW(exchange->send_counts, 2 * exchange->size));
        exchange->receive_counts = exchange->send_counts + exchange->size;
    }
    return WEFT_OK;
}

static weft_status prepare_shipments(wf_program *program) {
    const wf_graph *graph = &program->graph;
    if (graph->mesh->axes[WF_AXIS_EXPERT].size == 1)
        return WEFT_OK;
    WF_TRY(WF_NEW(program->shipments, graph->layer_count));
    for (int layer = 0; layer < graph->layer_count; layer++)
        WF_TRY(wf_shipment_open(&program->shipments[layer], graph));
    return WEFT_OK;
}

/* Memory is planned for the worst routing, and traffic for an even one. */
static void assume_routing(const wf_program *program, bool is_worst) {
    for (int layer = 0; program->shipments && layer < program->graph.layer_count; layer++)
        wf_shipment_assume(&program->shipments[layer], &program->graph, is_worst);
}

static wf_pass largest_pass(const wf_graph *graph) {
    return (wf_pass){.tokens = graph->capacity.tokens,
                     .sequence_tokens = graph->capacity.sequence_tokens,
                     .documents = graph->capacity.sequence_tokens,
                     .batch_rows = graph->capacity.sequence_tokens / graph->capacity.positions,
                     .longest = graph->capacity.positions,
                     .outputs = graph->capacity.outputs,
                     .entropy = &placeholder,
                     .d_logprobs = &placeholder,
                     .d_logsumexp = &placeholder,
                     .d_entropy = &placeholder};
}

/* A collective's scratch follows the op's own workspace. */
static int64_t size_workspace(wf_program *program, size_t n, const wf_pass *pass) {
    const wf_op *op = program->graph.nodes[n].op;
    wf_call call = bind(program, n, pass, NULL);
    int64_t bytes = op->workspace ? op->workspace(&call) : 0;
    if (!op->collective)
        return bytes;
    wf_exchange *exchange = &program->exchanges[n];
    wf_collective collective = op->collective(&call);
    exchange->scratch_offset = wf_round_up(bytes, 64);
    return exchange->scratch_offset +
           wf_collective_scratch(&collective, exchange->rank, exchange->size) *
               (int64_t)sizeof(float);
}

static weft_status plan_memory(wf_program *program, bool reuse) {
    const wf_graph *graph = &program->graph;
    wf_pass largest = largest_pass(graph);
    largest.batch_rows = wf_extent_capacity(graph, WF_EXTENT_BATCH_ROWS);
    assume_routing(program, true);
    int64_t *workspace_bytes = NULL;
    wf_kv_pages *caches = NULL;
    weft_status status;
    WF_CHECK(WF_NEW(workspace_bytes, graph->node_count));
    if (graph->purpose == WF_PURPOSE_GENERATE) {
        WF_CHECK(WF_NEW(caches, graph->layer_count));
        largest.caches = caches;
    }
    for (size_t n = 0; n < graph->node_count; n++)
        workspace_bytes[n] = size_workspace(program, n, &largest);
    status = wf_plan_memory(&program->plan, graph, workspace_bytes, reuse);
done:
    wf_free(workspace_bytes);
    wf_free(caches);
    return status;
}

static weft_status find_later_writers(wf_program *program) {
    const wf_graph *graph = &program->graph;
    bool *written;
    WF_TRY(WF_NEW(program->follows_a_writer, graph->node_count));
    WF_TRY(WF_NEW(written, graph->value_count));
    for (size_t n = 0; n < graph->node_count; n++)
        for (int i = 0; i < graph->nodes[n].op->output_count; i++) {
            wf_value_id id = graph->nodes[n].outputs[i];
            program->follows_a_writer[n] |= written[id];
            written[id] = id != WF_NO_VALUE;
        }
    wf_free(written);
    return WEFT_OK;
}

static weft_status upload_constants(wf_program *program) {
    const wf_graph *graph = &program->graph;
    wf_device *device = program->device;
    WF_TRY(WF_NEW(program->constants, graph->value_count));
    for (size_t id = 0; id < graph->value_count; id++) {
        const wf_value *value = &graph->values[id];
        if (!value->constant)
            continue;
        void *memory;
        WF_TRY(device->methods->allocate(&memory, device, value_bytes(value)));
        device->methods->upload(device, memory, value->constant, value_bytes(value));
        program->constants[id] = memory;
    }
    return WEFT_OK;
}

weft_status wf_program_compile(wf_program **out, wf_graph *graph, wf_device *device,
                               const wf_compile_options *options) {
    *out = NULL;
    wf_program *program;
    weft_status status;
    WF_CHECK(WF_NEW(program, 1));
    program->device = device;
    program->graph = *graph;
    *graph = (wf_graph){0};
    WF_CHECK(transform(&program->graph, options));
    WF_CHECK(prepare_exchanges(program));
    WF_CHECK(prepare_shipments(program));
    WF_CHECK(plan_memory(program, options->reuse));
    WF_CHECK(find_later_writers(program));
    WF_CHECK(upload_constants(program));
    *out = program;
    program = NULL;
done:
    wf_graph_release(graph);
    wf_program_free(program);
    return status;
}

weft_status wf_program_connect(wf_program *program) {
    const wf_graph *graph = &program->graph;
    weft_status status = WEFT_OK;
    for (size_t n = 0; n < graph->node_count; n++) {
        wf_group *group;
        if (!graph->nodes[n].op->collective)
            continue;
        /* The others expect this rank in each group, even once it has failed. */
        WF_TRY(wf_mesh_group(&group, graph->mesh, graph->nodes[n].attributes.axes));
        if (status == WEFT_OK)
            status = wf_request_open(&program->exchanges[n].request, group, program->device);
    }
    return status;
}

void wf_program_free(wf_program *program) {
    if (!program)
        return;
    for (size_t n = 0; program->exchanges && n < program->graph.node_count; n++) {
        wf_request_close(program->exchanges[n].request);
        wf_free(program->exchanges[n].send_counts);
    }
    wf_free(program->exchanges);
    for (int layer = 0; program->shipments && layer < program->graph.layer_count; layer++)
        wf_shipment_close(&program->shipments[layer]);
    wf_free(program->shipments);
    for (size_t id = 0; program->constants && id < program->graph.value_count; id++)
        if (program->constants[id])
            program->device->methods->release(program->device, program->constants[id],
                                              value_bytes(&program->graph.values[id]));
    wf_free(program->constants);
    wf_free(program->follows_a_writer);
    wf_memory_plan_release(&program->plan);
    wf_graph_release(&program->graph);
    wf_free(program);
}

int64_t wf_program_arena_bytes(const wf_program *program) {
    return program->plan.bytes;
}

int64_t wf_program_communication_bytes(const wf_program *program) {
    return program->plan.communication_bytes;
}

/* Other programs' ops count under the name of the job that runs them. */
static const char *phase_of(const wf_graph *graph, const wf_node *node) {
    if (graph->purpose != WF_PURPOSE_TRAIN)
        return NULL;
    return node->stage == WF_STAGE_BACKWARD ? "backward" : "forward";
}

/* A collective's bytes are not its node's, and a node without inputs only makes room. */
static double bytes_moved(const wf_op *op, const wf_call *call) {
    if (op->bytes)
        return op->bytes(call);
    if (op->collective || op->input_count == 0)
        return 0;
    double bytes = call->accumulate ? wf_operand_bytes(&call->out[op->output_count - 1]) : 0;
    for (int i = 0; i < WF_MAX_INPUTS; i++)
        bytes += op->shape_only & WF_INPUT(i) ? 0 : wf_operand_bytes(&call->in[i]);
    for (int i = 0; i < WF_MAX_OUTPUTS; i++)
        bytes += wf_operand_bytes(&call->out[i]);
    return bytes;
}

weft_status wf_program_run(const wf_program *program, unsigned stages, const wf_pass *pass,
                           void *arena) {
    weft_status status = WEFT_OK;
    for (size_t n = 0; status == WEFT_OK && n < program->graph.node_count; n++) {
        const wf_node *node = &program->graph.nodes[n];
        if (!(node->stage & stages))
            continue;
        wf_call call = bind(program, n, pass, arena);
        call.status = &status;
        const wf_op *op = node->op;
        wf_span span = wf_span_begin_in(phase_of(&program->graph, node), node->layer, op->name);
        op->run(&call);
        if (span)
            wf_span_count(op->flops ? op->flops(&call) : 0, bytes_moved(op, &call));
        wf_span_end(span);
        wf_collectives_progress();
    }
    return status;
}

double wf_program_forward_flops(const wf_program *program, const wf_pass *pass) {
    double flops = 0;
    for (size_t n = 0; n < program->graph.node_count; n++) {
        const wf_node *node = &program->graph.nodes[n];
        if (node->stage == WF_STAGE_BACKWARD || !node->op->flops)
            continue;
        wf_call call = bind(program, n, pass, NULL);
        flops += node->op->flops(&call);
    }
    return flops;
}

weft_status wf_program_traffic(wf_planned_traffic **out, size_t *count, const wf_program *program) {
    const wf_graph *graph = &program->graph;
    wf_pass pass = largest_pass(graph);
    assume_routing(program, false);
    *count = 0;
    WF_TRY(WF_NEW(*out, graph->node_count));
    for (size_t n = 0; n < graph->node_count; n++) {
        const wf_node *node = &graph->nodes[n];
        if (!node->op->collective)
            continue;
        wf_call call = bind(program, n, &pass, NULL);
        wf_collective collective = wf_call_describe(&call);
        wf_planned_traffic *row = *out;
        while (row->name && (row->name != node->op->name || row->axes != node->attributes.axes))
            row++;
        if (!row->name)
            (*out)[(*count)++] =
                (wf_planned_traffic){node->op->name, collective.kind, node->attributes.axes,
                                     .is_once_a_step = wf_runs_once_a_step(node->op)};
        row->count++;
        row->bytes_sent +=
            wf_collective_bytes_sent(&collective, call.exchange->rank, call.exchange->size);
    }
    return WEFT_OK;
}
