#include "graph/ops/buckets.h"

#include "base/memory.h"
#include "graph/op.h"
#include "spmd/tensor_set.h"

enum {
    FSDP = WF_AXIS(WF_AXIS_FSDP),
    WHOLE = -1 /* in place of an fsdp rank */
};

static bool needs_narrowing(const wf_graph *graph, size_t parameter) {
    return wf_held_dtype(&graph->parameters[parameter], graph->types) != graph->types.compute;
}

bool wf_is_read_in_place(const wf_graph *graph, size_t parameter) {
    return graph->mesh->axes[WF_AXIS_FSDP].size == 1 && !needs_narrowing(graph, parameter);
}

static int64_t shard_elements(const wf_graph *graph, wf_bucket bucket, size_t parameter, int rank) {
    if (bucket.holds_gradients ? graph->parameters[parameter].is_frozen
                               : wf_is_read_in_place(graph, parameter))
        return 0;
    wf_layout layout = graph->parameters[parameter].layout;
    wf_mesh mesh = *graph->mesh;
    layout.mesh = &mesh;
    if (rank == WHOLE)
        layout.placements[WF_AXIS_FSDP].kind = WF_REPLICATED;
    else
        mesh.axes[WF_AXIS_FSDP].coordinate = rank;
    return wf_layout_local_elements(&layout);
}

/* Shards are spaced as in a wf_tensor_set, so that a rank sends its part straight from there. */
static int64_t shard_offset(const wf_graph *graph, wf_bucket bucket, size_t parameter, int rank) {
    int64_t offset = 0;
    for (size_t p = bucket.first; p < parameter; p++)
        offset += wf_round_up(shard_elements(graph, bucket, p, rank), WF_SHARD_ALIGNMENT);
    return offset;
}

static int64_t part_elements(const wf_graph *graph, wf_bucket bucket, int rank) {
    size_t last = bucket.end - 1;
    return shard_offset(graph, bucket, last, rank) + shard_elements(graph, bucket, last, rank);
}

static const wf_mesh_axis *fsdp_axis(const wf_graph *graph) {
    return &graph->mesh->axes[WF_AXIS_FSDP];
}

/* The first rank after `rank` whose part is smaller. Parts never grow with the rank, so a thousand
 * ranks have only a few sizes between them. */
static int end_of_equal_parts(const wf_graph *graph, wf_bucket bucket, int rank, int64_t elements) {
    int equal = rank, smaller = fsdp_axis(graph)->size;
    for (int probe = smaller - 1; probe > equal; probe = equal + (smaller - equal) / 2)
        *(part_elements(graph, bucket, probe) == elements ? &equal : &smaller) = probe;
    return smaller;
}

/* The sum of every rank's part. `counts`, unless NULL, gets each. */
static int64_t measure_parts(int64_t *counts, const wf_graph *graph, wf_bucket bucket) {
    int64_t total = 0;
    for (int rank = 0, end; rank < fsdp_axis(graph)->size; rank = end) {
        int64_t elements = part_elements(graph, bucket, rank);
        end = end_of_equal_parts(graph, bucket, rank, elements);
        total += elements * (end - rank);
        for (int i = rank; counts && i < end; i++)
            counts[i] = elements;
    }
    return total;
}

static int64_t by_rank_elements(const wf_graph *graph, wf_bucket bucket) {
    return measure_parts(NULL, graph, bucket);
}

/* fsdp cuts rows, so a lone parameter's two forms are the same, and need no copy between them. A
 * stack is never alone. */
static bool has_two_forms(wf_bucket bucket) {
    return bucket.end - bucket.first > 1;
}

/* The copy of `rank`'s shard of a parameter into the whole of it. Where fsdp cuts the rows of each
 * matrix of a stack, that is a run for each. */
static wf_copy_args locate_shard(const wf_call *call, size_t parameter, int rank, void *whole,
                                 const void *shard) {
    const wf_graph *graph = call->graph;
    wf_layout layout = graph->parameters[parameter].layout;
    int dim = layout.placements[WF_AXIS_FSDP].dim;
    wf_mesh peer = wf_mesh_peer(graph->mesh, FSDP, rank);
    wf_box part = wf_layout_seen_by(&layout, &peer);
    layout.placements[WF_AXIS_FSDP].kind = WF_REPLICATED;
    wf_box all = wf_layout_local(&layout);
    int64_t runs = dim == 0 ? 1 : all.shape.dims[0];
    int64_t run = wf_shape_elements(&part.shape) / runs, step = run / part.shape.dims[dim];
    return (wf_copy_args){
        .to = wf_element(&call->out[0], whole, (part.offsets[dim] - all.offsets[dim]) * step),
        .from = shard,
        .rows = runs,
        .width = run,
        .to_stride = all.shape.dims[dim] * step,
        .from_stride = run};
}

static void convert(const wf_call *call, void *whole, void *by_rank, bool to_whole) {
    const wf_operand *like = &call->out[0];
    wf_bucket bucket = call->attributes->bucket;
    const wf_graph *graph = call->graph;
    for (int rank = 0; rank < fsdp_axis(graph)->size; rank++) {
        for (size_t p = bucket.first; p < bucket.end; p++) {
            if (shard_elements(graph, bucket, p, rank) == 0)
                continue;
            void *shard = wf_element(like, by_rank, shard_offset(graph, bucket, p, rank));
            wf_copy_args in =
                locate_shard(call, p, rank,
                             wf_element(like, whole, shard_offset(graph, bucket, p, WHOLE)), shard);
            wf_copy_args out = {shard, in.to, in.rows, in.width, in.from_stride, in.to_stride};
            wf_call_copy(call, to_whole ? in : out);
        }
        by_rank = wf_element(like, by_rank, part_elements(graph, bucket, rank));
    }
}

static void unpack_run(const wf_call *call) {
    convert(call, call->out[0].data, call->in[0].data, true);
}

static void pack_run(const wf_call *call) {
    convert(call, call->in[0].data, call->out[0].data, false);
}

static const int64_t *count_parts(const wf_call *call) {
    measure_parts(call->exchange->send_counts, call->graph, call->attributes->bucket);
    return call->exchange->send_counts;
}

/* This rank's part of the weights, where they are all held in the type that travels. */
static const void *own_part(const wf_call *call) {
    const wf_tensor *weights = call->pass->weights;
    return weights ? weights[call->attributes->bucket.first].data : NULL;
}

/* Neighbours that are held in one type are spaced alike on both sides, and take one copy. */
static void narrow_run(const wf_call *call) {
    const wf_operand *out = &call->out[0];
    const wf_tensor *weights = call->pass->weights;
    wf_bucket bucket = call->attributes->bucket;
    int rank = fsdp_axis(call->graph)->coordinate;
    int64_t offset = 0;
    for (size_t first = bucket.first; first < bucket.end;) {
        wf_bucket run = {first, first + 1};
        while (run.end < bucket.end && weights[run.end].layout.type == weights[first].layout.type)
            run.end++;
        int64_t count = part_elements(call->graph, run, rank);
        wf_copy_args args = {wf_element(out, out->data, offset),
                             weights[first].data,
                             1,
                             count,
                             .to_type = out->type,
                             .from_type = weights[first].layout.type};
        if (count > 0)
            call->device->kernels->copy(call->device, &args);
        offset += wf_round_up(count, WF_SHARD_ALIGNMENT);
        first = run.end;
    }
}

static double narrow_bytes(const wf_call *call) {
    wf_bucket bucket = call->attributes->bucket;
    int64_t bytes = 0;
    for (size_t p = bucket.first; p < bucket.end; p++)
        bytes += shard_elements(call->graph, bucket, p, fsdp_axis(call->graph)->coordinate) *
                 wf_dtype_size(call->pass->weights[p].layout.type);
    return (double)bytes + wf_operand_bytes(&call->out[0]);
}

/* Its input, if it has one, is the part once narrowed. */
static wf_collective describe_gather(const wf_call *call) {
    return (wf_collective){.kind = WF_ALL_GATHER,
                           .send = call->in[0].data ? call->in[0].data : own_part(call),
                           .receive = call->out[0].data,
                           .receive_counts = count_parts(call)};
}

static wf_collective describe_scatter(const wf_call *call) {
    return (wf_collective){.kind = WF_REDUCE_SCATTER,
                           .send = call->in[0].data,
                           .receive = call->out[0].data,
                           .send_counts = count_parts(call)};
}

static wf_collective describe_sum(const wf_call *call) {
    return (wf_collective){
        .kind = WF_ALL_REDUCE, .receive = call->in[0].data, .count = call->in[0].width};
}

static wf_axes replicas_of(const wf_graph *graph, wf_bucket bucket) {
    return wf_bucket_token_axes(graph, bucket) & WF_REPLICA_AXES;
}

/* Between the pass's gradients and this rank's part of the bucket, which is the call's input. */
static void move_gradients(const wf_call *call, bool to_bucket, bool accumulate) {
    wf_bucket bucket = call->attributes->bucket;
    int rank = fsdp_axis(call->graph)->coordinate;
    for (size_t p = bucket.first; p < bucket.end; p++) {
        float *kept = call->pass->gradients[p].data;
        float *part =
            wf_element(&call->in[0], call->in[0].data, shard_offset(call->graph, bucket, p, rank));
        wf_call_copy(call, (wf_copy_args){to_bucket ? part : kept, to_bucket ? kept : part, 1,
                                          shard_elements(call->graph, bucket, p, rank),
                                          .accumulate = accumulate});
    }
}

/* The terms of earlier passes travel with this one's. */
static void sum_run(const wf_call *call) {
    if (call->pass->leaves_terms)
        return;
    if (call->pass->finds_terms)
        move_gradients(call, true, true);
    wf_call_start(call);
}

static void keep_run(const wf_call *call) {
    const wf_pass *pass = call->pass;
    bool has_them_already =
        pass->finds_terms && !pass->leaves_terms &&
        wf_mesh_size(call->graph->mesh, replicas_of(call->graph, call->attributes->bucket)) > 1;
    move_gradients(call, false, pass->accumulate && !has_them_already);
}

static double keep_bytes(const wf_call *call) {
    return 2 * wf_operand_bytes(&call->in[0]);
}

/* The node is there to begin the value's life. The gaps in it travel as they are, and are never
 * kept. */
static void open_run(const wf_call *call) {
    (void)call;
}

static const wf_op narrow = {
    .name = "narrow_weights", .output_count = 1, .run = narrow_run, .bytes = narrow_bytes};
static const wf_op gather = {.name = "gather_weights",
                             .output_count = 1,
                             .run = wf_call_start,
                             .collective = describe_gather};
static const wf_op scatter = {.name = "scatter_gradients",
                              .input_count = 1,
                              .output_count = 1,
                              .run = wf_call_start,
                              .collective = describe_scatter};
static const wf_op sum = {
    .name = "sum_gradients", .input_count = 1, .run = sum_run, .collective = describe_sum};
static const wf_op wait = {.name = "wait", .run = wf_call_wait};
static const wf_op unpack = {
    .name = "unpack_weights", .input_count = 1, .output_count = 1, .run = unpack_run};
static const wf_op pack = {
    .name = "pack_gradients", .input_count = 1, .output_count = 1, .run = pack_run};
static const wf_op keep = {
    .name = "keep_gradients", .input_count = 1, .run = keep_run, .bytes = keep_bytes};
static const wf_op open_gradients = {.name = "open_gradients", .output_count = 1, .run = open_run};

/* `elements` is the size of the op's output, if it has one. */
static wf_value_id add(wf_graph *graph, const wf_op *op, wf_value_id input, int64_t elements,
                       wf_bucket bucket, wf_axes axes) {
    wf_node node = {op, {input}, .attributes = {.bucket = bucket, .axes = axes}};
    if (op->output_count > 0)
        node.outputs[0] =
            wf_graph_value(graph, (wf_value){.type.layout = {graph->mesh, {1, {elements}}},
                                             .is_fp32 = bucket.holds_gradients});
    return wf_graph_add(graph, node).outputs[0];
}

static void add_wait(wf_graph *graph, size_t start) {
    if (!wf_graph_add(graph, (wf_node){&wait, .attributes.start = start}).op)
        return;
    graph->nodes[start].busy_until = graph->node_count - 1;
}

bool wf_runs_once_a_step(const wf_op *op) {
    return op == &sum;
}

wf_value_id wf_bucket_view(wf_graph *graph, wf_bucket bucket, wf_value_id whole,
                           wf_value_id value) {
    wf_value view = graph->values[value];
    view.base = whole;
    view.offset = shard_offset(graph, bucket, view.parameter, WHOLE);
    return wf_graph_value(graph, view);
}

size_t wf_bucket_gather_start(wf_graph *graph, wf_bucket bucket) {
    wf_value_id part = WF_NO_VALUE;
    bool narrows = false;
    for (size_t p = bucket.first; p < bucket.end; p++)
        narrows = narrows || needs_narrowing(graph, p);
    if (narrows)
        part = add(graph, &narrow, WF_NO_VALUE,
                   part_elements(graph, bucket, fsdp_axis(graph)->coordinate), bucket, 0);
    if (fsdp_axis(graph)->size > 1)
        add(graph, &gather, part, by_rank_elements(graph, bucket), bucket, FSDP);
    return graph->node_count - 1;
}

wf_value_id wf_bucket_gather_finish(wf_graph *graph, size_t start) {
    if (graph->failure.status != WEFT_OK)
        return WF_NO_VALUE;
    wf_bucket bucket = graph->nodes[start].attributes.bucket;
    wf_value_id by_rank = graph->nodes[start].outputs[0];
    if (fsdp_axis(graph)->size == 1)
        return by_rank;
    add_wait(graph, start);
    if (!has_two_forms(bucket))
        return by_rank;
    return add(graph, &unpack, by_rank, part_elements(graph, bucket, WHOLE), bucket, 0);
}

wf_axes wf_bucket_token_axes(const wf_graph *graph, wf_bucket bucket) {
    const wf_placement *by_expert =
        &graph->parameters[bucket.first].layout.placements[WF_AXIS_EXPERT];
    return WF_TOKEN_AXES & ~(by_expert->kind == WF_SPLIT ? WF_AXIS(WF_AXIS_EXPERT) : 0);
}

wf_value_id wf_bucket_open_gradients(wf_graph *graph, wf_bucket bucket) {
    return add(graph, &open_gradients, WF_NO_VALUE, part_elements(graph, bucket, WHOLE), bucket, 0);
}

void wf_reduction_advance(wf_graph *graph, wf_reduction *r) {
    wf_bucket bucket = r->bucket;
    if (r->phase == WF_REDUCTION_DONE)
        return;
    wf_axes replicas = replicas_of(graph, bucket);
    if (r->phase != WF_REDUCTION_READY)
        add_wait(graph, r->start);
    if (r->phase == WF_REDUCTION_READY && fsdp_axis(graph)->size > 1) {
        if (has_two_forms(bucket))
            r->sums = add(graph, &pack, r->sums, by_rank_elements(graph, bucket), bucket, 0);
        int64_t elements = part_elements(graph, bucket, fsdp_axis(graph)->coordinate);
        r->sums = add(graph, &scatter, r->sums, elements, bucket, FSDP);
        r->phase = WF_REDUCTION_SCATTERING;
    } else if (r->phase != WF_REDUCTION_SUMMING && wf_mesh_size(graph->mesh, replicas) > 1) {
        add(graph, &sum, r->sums, 0, bucket, replicas);
        r->phase = WF_REDUCTION_SUMMING;
    } else {
        add(graph, &keep, r->sums, 0, bucket, 0);
        r->phase = WF_REDUCTION_DONE;
    }
    r->start = graph->node_count - 1;
}
