/* The pass that moves parameters and gradients between ranks. It writes the node list out again,
 * with each bucket gathered one visit ahead of its use, and reduced behind its last gradient. In
 * bf16, gathering begins by narrowing the master weights, so there is no second copy to keep fresh.
 */
#include "graph/passes.h"

#include "base/memory.h"
#include "graph/op.h"
#include "graph/ops/buckets.h"
#include "graph/ops/collectives.h"

enum {
    /* A gathered bucket serves until this many others have been gathered after it. That carries the
     * last layer and the head from the forward pass into the backward. */
    BUCKETS_HELD = 2,
    REDUCTIONS_UNDER_WAY = 2
};

typedef struct bucket_state {
    wf_bucket bucket, gradient_bucket;
    size_t visits_then;  /* how many visits there were after its latest; 0 before its first */
    size_t last_writer;  /* of one of its gradients */
    wf_value_id weights; /* the whole bucket, as last gathered */
    wf_value_id gradients;
} bucket_state;

/* The nodes from `node` on need this bucket gathered afresh. */
typedef struct visit {
    bucket_state *bucket;
    size_t node;
    size_t start;
} visit;

typedef struct distributor {
    wf_graph *graph;
    wf_node *nodes; /* as they were */
    size_t node_count;
    bucket_state *buckets;
    bucket_state **bucket_of;    /* by parameter */
    wf_value_id *gradient_views; /* by parameter */
    visit *visits;
    size_t visit_count, visit_capacity, started, finished;
    bool has_partial_gradients;
    wf_reduction reductions[REDUCTIONS_UNDER_WAY]; /* oldest first */
} distributor;

static bool is_cut_by_expert(const wf_parameter *parameter) {
    return parameter->layout.placements[WF_AXIS_EXPERT].kind == WF_SPLIT;
}

/* A layer is a bucket, and so is each matrix outside the layers; a vector joins the one before.
 * Experts that are shared out are summed over other ranks than the rest, so they have their own. */
static void form_buckets(distributor *d) {
    const wf_parameter *parameters = d->graph->parameters;
    bucket_state *current = d->buckets;
    for (size_t p = 0; p < d->graph->parameter_count; p++) {
        bool is_new = parameters[p].layer == WF_NO_LAYER
                          ? parameters[p].layout.shape.rank > 1
                          : p > 0 && parameters[p].layer != parameters[p - 1].layer;
        if (p > 0 &&
            (is_new || is_cut_by_expert(&parameters[p]) != is_cut_by_expert(&parameters[p - 1])))
            (++current)->bucket.first = p;
        current->bucket.end = p + 1;
        current->gradient_bucket = (wf_bucket){current->bucket.first, p + 1, true};
        d->bucket_of[p] = current;
    }
}

static bucket_state *bucket_if(const distributor *d, wf_value_id id, wf_value_kind kind) {
    const wf_value *value = &d->graph->values[id];
    return value->kind == kind ? d->bucket_of[value->parameter] : NULL;
}

static bucket_state *bucket_to_gather(const distributor *d, const wf_node *node, int input) {
    wf_value_id id = node->inputs[input];
    bucket_state *b = bucket_if(d, id, WF_VALUE_PARAMETER);
    if (!b || (node->op->shape_only & WF_INPUT(input)))
        return NULL;
    return wf_is_read_in_place(d->graph, d->graph->values[id].parameter) ? NULL : b;
}

static weft_status survey(distributor *d, bool keep_gathered) {
    for (size_t n = 0; n < d->node_count; n++) {
        for (int i = 0; i < WF_MAX_INPUTS; i++) {
            bucket_state *b = bucket_to_gather(d, &d->nodes[n], i);
            if (!b || (b->visits_then > 0 &&
                       (keep_gathered || d->visit_count - b->visits_then < BUCKETS_HELD)))
                continue;
            WF_TRY(WF_RESERVE(d->visits, d->visit_capacity, d->visit_count + 1));
            d->visits[d->visit_count++] = (visit){b, n};
            b->visits_then = d->visit_count;
        }
        for (int i = 0; i < WF_MAX_OUTPUTS; i++) {
            bucket_state *b = bucket_if(d, d->nodes[n].outputs[i], WF_VALUE_GRADIENT);
            if (b)
                b->last_writer = n;
        }
    }
    return WEFT_OK;
}

/* Nothing may be under way when the forward stages end, since the host may stop there. */
static void gather_ahead(distributor *d) {
    if (d->started != d->finished || d->started == d->visit_count)
        return;
    visit *next = &d->visits[d->started];
    if (d->nodes[next->node].stage == WF_STAGE_BACKWARD && d->graph->stage != WF_STAGE_BACKWARD)
        return;
    next->start = wf_bucket_gather_start(d->graph, next->bucket->bucket);
    d->started++;
}

static void gather_for(distributor *d, wf_node *node, size_t n) {
    gather_ahead(d);
    while (d->finished < d->started && d->visits[d->finished].node == n) {
        visit *v = &d->visits[d->finished++];
        v->bucket->weights = wf_bucket_gather_finish(d->graph, v->start);
        gather_ahead(d);
    }
    for (int i = 0; i < WF_MAX_INPUTS; i++) {
        const bucket_state *b = bucket_to_gather(d, node, i);
        if (b)
            node->inputs[i] = wf_bucket_view(d->graph, b->bucket, b->weights, node->inputs[i]);
    }
}

static bool needs_other_ranks(const distributor *d, const bucket_state *b) {
    return d->has_partial_gradients ||
           wf_mesh_size(d->graph->mesh, wf_bucket_token_axes(d->graph, b->bucket)) > 1;
}

/* With no other rank's tokens to add, a gradient is written straight to its place. */
static void redirect_gradients(distributor *d, wf_node *node) {
    for (int i = 0; i < WF_MAX_OUTPUTS; i++) {
        bucket_state *b = bucket_if(d, node->outputs[i], WF_VALUE_GRADIENT);
        if (!b || !needs_other_ranks(d, b))
            continue;
        if (b->gradients == WF_NO_VALUE)
            b->gradients = wf_bucket_open_gradients(d->graph, b->gradient_bucket);
        wf_value_id *view = &d->gradient_views[d->graph->values[node->outputs[i]].parameter];
        if (*view == WF_NO_VALUE)
            *view = wf_bucket_view(d->graph, b->gradient_bucket, b->gradients, node->outputs[i]);
        node->outputs[i] = *view;
    }
}

static void advance_reductions(distributor *d) {
    for (int i = 0; i < REDUCTIONS_UNDER_WAY; i++) {
        wf_reduction_advance(d->graph, &d->reductions[i]);
        if (i > 0)
            d->reductions[i - 1] = d->reductions[i];
    }
    d->reductions[REDUCTIONS_UNDER_WAY - 1] = (wf_reduction){0};
}

static void reduce_after(distributor *d, const wf_node *node, size_t n) {
    for (int i = 0; i < WF_MAX_OUTPUTS; i++) {
        bucket_state *b = bucket_if(d, node->outputs[i], WF_VALUE_GRADIENT);
        if (!b || b->last_writer != n || b->gradients == WF_NO_VALUE)
            continue;
        for (size_t p = b->bucket.first; p < b->bucket.end; p++)
            wf_sum_gradient_over_ranks(d->graph, d->gradient_views[p]);
        advance_reductions(d);
        wf_reduction *newest = &d->reductions[REDUCTIONS_UNDER_WAY - 1];
        *newest = (wf_reduction){b->gradient_bucket, b->gradients, WF_REDUCTION_READY};
        wf_reduction_advance(d->graph, newest);
        b->gradients = WF_NO_VALUE;
    }
}

static bool has_partial_gradients(const wf_graph *graph) {
    bool has = false;
    for (size_t id = 0; id < graph->value_count; id++)
        has = has || (graph->values[id].kind == WF_VALUE_GRADIENT &&
                      wf_layout_axes(&graph->values[id].type.layout, WF_PARTIAL) != 0);
    return has;
}

static void rewrite(distributor *d) {
    wf_graph *graph = d->graph;
    d->has_partial_gradients = has_partial_gradients(graph);
    for (size_t n = 0; n < d->node_count; n++) {
        wf_node node = d->nodes[n];
        /* Training may leave scoring out, but never the gathers that come with it. */
        bool is_optional = node.stage == WF_STAGE_SCORE && graph->purpose == WF_PURPOSE_TRAIN;
        graph->stage = is_optional ? WF_STAGE_TRUNK : node.stage;
        graph->layer = node.layer;
        gather_for(d, &node, n);
        graph->stage = node.stage;
        redirect_gradients(d, &node);
        wf_graph_append(graph, node);
        reduce_after(d, &node, n);
    }
    for (int i = 0; i < REDUCTIONS_UNDER_WAY; i++)
        advance_reductions(d);
}

weft_status wf_pass_distribute(wf_graph *graph, bool keep_gathered) {
    distributor d = {.graph = graph, .nodes = graph->nodes, .node_count = graph->node_count};
    graph->nodes = NULL;
    graph->node_count = graph->node_capacity = 0;
    weft_status status;
    WF_CHECK(WF_NEW(d.buckets, graph->parameter_count));
    WF_CHECK(WF_NEW(d.bucket_of, graph->parameter_count));
    WF_CHECK(WF_NEW(d.gradient_views, graph->parameter_count));
    form_buckets(&d);
    WF_CHECK(survey(&d, keep_gathered));
    rewrite(&d);
    status = wf_graph_status(graph);
done:
    wf_free(d.nodes);
    wf_free(d.buckets);
    wf_free(d.bucket_of);
    wf_free(d.gradient_views);
    wf_free(d.visits);
    return status;
}
