#include "graph/passes.h"

#include "base/memory.h"
#include "graph/op.h"

#include <math.h>
#include <stdlib.h>

enum {
    ALIGNMENT = 64
};

/* Memory that is in use from one node to another, both included. */
typedef struct block {
    int64_t bytes, offset;
    size_t first, last;
    struct block *host;  /* the block whose memory this one takes over, or NULL */
    struct block *above; /* the next placed block, by offset */
} block;

static block *root(block *b) {
    return b->host ? b->host : b;
}

static void keep_until(block *blocks, const wf_graph *graph, wf_value_id id, size_t last) {
    block *b = &blocks[graph->values[id].base ? graph->values[id].base : id];
    b->last = last > b->last ? last : b->last;
}

/* `blocks` holds one for each value, then one for each node's workspace. */
static void measure(block *blocks, const wf_graph *graph, const int64_t *workspace_bytes) {
    for (size_t n = 0; n < graph->node_count; n++) {
        const wf_node *node = &graph->nodes[n];
        size_t last = node->busy_until > n ? node->busy_until : n;
        for (int i = 0; i < WF_MAX_INPUTS; i++)
            keep_until(blocks, graph, node->inputs[i], last);
        for (int i = 0; i < node->op->output_count; i++) {
            const wf_value *value = &graph->values[node->outputs[i]];
            keep_until(blocks, graph, node->outputs[i], last);
            if (value->kind != WF_VALUE_ACTIVATION)
                continue;
            int64_t bytes =
                wf_size_multiply(wf_layout_local_elements(&value->type.layout),
                                 wf_dtype_size(wf_value_dtype(graph, node->outputs[i])));
            blocks[node->outputs[i]] = (block){wf_round_up(bytes, ALIGNMENT), 0, n, last};
        }
        blocks[graph->value_count + n] =
            (block){wf_round_up(workspace_bytes[n], ALIGNMENT), 0, n, last};
    }
}

static bool is_read_once(const wf_node *node, wf_value_id id) {
    int reads = 0;
    for (int i = 0; i < WF_MAX_INPUTS; i++)
        reads += node->inputs[i] == id;
    return reads == 1;
}

/* Lets an output take the memory of an input that dies at its node, where the op allows. */
static void overwrite_inputs(block *blocks, const wf_node *node, size_t n) {
    unsigned taken = 0;
    for (int o = 0; o < node->op->output_count; o++) {
        block *output = &blocks[node->outputs[o]];
        for (int i = 0; i < WF_MAX_INPUTS && !output->host; i++) {
            block *input = root(&blocks[node->inputs[i]]);
            if (!(node->op->may_overwrite[o] & ~taken & WF_INPUT(i)) || input->last != n ||
                input->bytes != output->bytes || !is_read_once(node, node->inputs[i]))
                continue;
            output->host = input;
            input->last = output->last;
            taken |= WF_INPUT(i);
        }
    }
}

static int larger_first(const void *left, const void *right) {
    const block *a = *(block *const *)left, *b = *(block *const *)right;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return (a > b) - (a < b);
}

/* Takes the lowest gap among the placed blocks that are in use at the same time. */
static void place(block **lowest, block *b, bool reuse) {
    for (const block *other = *lowest; other; other = other->above) {
        if (other->offset >= wf_size_add(b->offset, b->bytes))
            break;
        if (!reuse || (other->first <= b->last && b->first <= other->last))
            b->offset = wf_max(b->offset, wf_size_add(other->offset, other->bytes));
    }
    while (*lowest && (*lowest)->offset < b->offset)
        lowest = &(*lowest)->above;
    b->above = *lowest;
    *lowest = b;
}

static bool is_communication(const wf_node *node) {
    return node->op->collective || node->attributes.bucket.end > 0;
}

static weft_status measure_communication(int64_t *out, const wf_graph *graph, block *const *blocks,
                                         size_t count) {
    /* By node, first as changes and then as running sums. Doubles cannot overflow. */
    struct {
        double all, communication;
    } * in_use;
    WF_TRY(WF_NEW(in_use, graph->node_count + 1));
    for (size_t i = 0; i < count; i++) {
        const block *b = blocks[i];
        double bytes = (double)b->bytes,
               own = is_communication(&graph->nodes[b->first]) ? bytes : 0;
        in_use[b->first].all += bytes;
        in_use[b->first].communication += own;
        in_use[b->last + 1].all -= bytes;
        in_use[b->last + 1].communication -= own;
    }
    size_t fullest = 0;
    for (size_t n = 1; n < graph->node_count; n++) {
        in_use[n].all += in_use[n - 1].all;
        in_use[n].communication += in_use[n - 1].communication;
        fullest = in_use[n].all > in_use[fullest].all ? n : fullest;
    }
    *out = (int64_t)fmin(in_use[fullest].communication, 0x1p62);
    wf_free(in_use);
    return WEFT_OK;
}

weft_status wf_plan_memory(wf_memory_plan *out, const wf_graph *graph,
                           const int64_t *workspace_bytes, bool reuse) {
    *out = (wf_memory_plan){0};
    size_t count = graph->value_count + graph->node_count, placed = 0;
    block *blocks = NULL, **order = NULL, *lowest = NULL;
    weft_status status;
    WF_CHECK(WF_NEW(blocks, count));
    WF_CHECK(WF_NEW(order, count));
    WF_CHECK(WF_NEW(out->value_offsets, graph->value_count));
    WF_CHECK(WF_NEW(out->workspace_offsets, graph->node_count));

    measure(blocks, graph, workspace_bytes);
    for (size_t n = 0; reuse && n < graph->node_count; n++)
        overwrite_inputs(blocks, &graph->nodes[n], n);
    for (size_t i = 0; i < count; i++)
        if (blocks[i].bytes > 0 && !blocks[i].host)
            order[placed++] = &blocks[i];
    qsort(order, placed, sizeof(block *), larger_first);
    for (size_t i = 0; i < placed; i++) {
        place(&lowest, order[i], reuse);
        out->bytes = wf_max(out->bytes, wf_size_add(order[i]->offset, order[i]->bytes));
    }
    for (size_t id = 0; id < graph->value_count; id++)
        out->value_offsets[id] = root(&blocks[id])->offset;
    for (size_t n = 0; n < graph->node_count; n++)
        out->workspace_offsets[n] = blocks[graph->value_count + n].offset;
    status = measure_communication(&out->communication_bytes, graph, order, placed);
done:
    wf_free(blocks);
    wf_free(order);
    return status;
}

void wf_memory_plan_release(wf_memory_plan *plan) {
    wf_free(plan->value_offsets);
    wf_free(plan->workspace_offsets);
    *plan = (wf_memory_plan){0};
}
