/* A piece is what a block and a rank's shard share. Both ends of a collective list the pieces in
 * the table's order, so nothing but their values is sent. */
#include "optim/block_exchange.h"

#include "base/memory.h"
#include "spmd/tensor_set.h"

#include <string.h>

struct wf_block_exchange {
    const wf_block_table *table;
    wf_mesh mesh; /* as this rank sees it */
    int owner, copy;
    /* Elements of the last walks: for each shard as an owner, as a holder, and for each copy. */
    int64_t *by_owner, *by_holder, *by_copy;

    wf_device *device;
    wf_request *among_shards, *among_copies;
    float *held;  /* this rank's pieces, by owner; between the two legs, the blocks that it owns */
    float *owned; /* the pieces of its blocks, by holder */
    int64_t held_elements, owned_elements;
};

typedef enum motion {
    COUNT,
    PACK,
    UNPACK
} motion;

/* A pass over pieces that lie end to end in `packed`. */
typedef struct walk {
    motion motion;
    bool is_collecting; /* of the ranks that have the same piece, only one sends it */
    float *packed;
} walk;

/* `dense` holds the box `frame`, from element `start`. Returns the piece's elements. */
static int64_t move(const wf_block_exchange *x, walk *w, const wf_box *piece, float *dense,
                    int64_t start, const wf_box *frame) {
    int64_t elements = wf_shape_elements(&piece->shape);
    if (elements == 0 || w->motion == COUNT)
        return elements;
    wf_box within = *piece;
    int last = piece->shape.rank - 1;
    for (int dim = 0; dim <= last; dim++)
        within.offsets[dim] -= frame->offsets[dim];
    float *place = dense + start + wf_box_locate(&within, &frame->shape, 0);
    int64_t width = piece->shape.dims[last], stride = frame->shape.dims[last];
    wf_copy_args args = {w->packed, place, elements / width, width, width, stride};
    if (w->motion == UNPACK)
        args = (wf_copy_args){place, w->packed, elements / width, width, stride, width};
    x->device->kernels->copy(x->device, &args);
    w->packed += elements;
    return elements;
}

static const wf_layout *layout_of(const wf_block_exchange *x, const wf_block *block) {
    return &x->table->plan.parameters[block->parameter].layout;
}

/* The holder that sends is the one nearest to the owner. */
static bool takes_part(const wf_block_exchange *x, const walk *w, const wf_block *block,
                       const wf_mesh *holder) {
    wf_axes same = wf_layout_axes(layout_of(x, block), WF_REPLICATED) & x->table->shard_axes;
    if (!w->is_collecting || !same)
        return true;
    wf_mesh owner = wf_block_table_mesh_of(x->table, block->owner);
    return wf_mesh_index(holder, same) == wf_mesh_index(&owner, same);
}

/* This rank's pieces of `blocks`, in `gradients`, which a count does without. */
static void walk_as_holder(wf_block_exchange *x, walk w, wf_block_range blocks,
                           const wf_tensor *gradients) {
    int shards = x->table->shards;
    memset(x->by_owner, 0, (size_t)shards * sizeof *x->by_owner);
    memset(x->by_copy, 0, (size_t)x->table->copies * sizeof *x->by_copy);
    for (const wf_block *block = blocks.first; block < blocks.end; block++) {
        if (!takes_part(x, &w, block, &x->mesh))
            continue;
        wf_box shard = wf_layout_seen_by(layout_of(x, block), &x->mesh);
        wf_box piece = wf_box_overlap(&block->box, &shard);
        float *gradient = gradients ? gradients[block->parameter].data : NULL;
        int64_t elements = move(x, &w, &piece, gradient, 0, &shard);
        x->by_copy[block->owner / shards] += elements;
        if (block->owner / shards == x->copy)
            x->by_owner[block->owner % shards] += elements;
    }
}

/* Every holder's pieces of the blocks that this rank owns. Returns those blocks' elements. */
static int64_t walk_as_owner(wf_block_exchange *x, walk w, wf_block_range bucket) {
    wf_block_range own = wf_blocks_owned_by(bucket, x->owner, x->owner + 1);
    int64_t start = 0;
    for (int index = 0; index < x->table->shards; index++) {
        wf_mesh holder = wf_mesh_peer(&x->mesh, x->table->shard_axes, index);
        x->by_holder[index] = start = 0;
        for (const wf_block *block = own.first; block < own.end; block++) {
            wf_box shard = wf_layout_seen_by(layout_of(x, block), &holder);
            wf_box piece = wf_box_overlap(&block->box, &shard);
            if (takes_part(x, &w, block, &holder))
                x->by_holder[index] += move(x, &w, &piece, x->held, start, &block->box);
            start += block->rows * block->columns;
        }
    }
    return start;
}

static wf_block_range of_own_copy(const wf_block_exchange *x, wf_block_range bucket) {
    int shards = x->table->shards;
    return wf_blocks_owned_by(bucket, x->copy * shards, (x->copy + 1) * shards);
}

static int64_t sum(const int64_t *counts, int count) {
    int64_t total = 0;
    for (int i = 0; i < count; i++)
        total = wf_size_add(total, counts[i]);
    return total;
}

/* ---- Sizes ---- */

static int64_t bytes_to_others(const int64_t *counts, int count, int own) {
    return (sum(counts, count) - counts[own]) * (int64_t)sizeof(float);
}

/* Sets the buffers' sizes too. What returns is never less than what was collected. */
static wf_exchange_needs measure(wf_block_exchange *x) {
    int shards = x->table->shards, copies = x->table->copies, shard = x->owner % shards;
    wf_exchange_needs needs = {0};
    int64_t *sent = needs.bytes_sent;
    for (wf_block_range bucket = {0}; wf_block_table_next_bucket(x->table, &bucket);) {
        needs.buckets++;
        walk_as_holder(x, (walk){COUNT, true}, of_own_copy(x, bucket), NULL);
        sent[WF_GRADIENTS_TO_OWNERS] += bytes_to_others(x->by_owner, shards, shard);
        int64_t blocks = walk_as_owner(x, (walk){COUNT}, bucket);
        sent[WF_DIRECTIONS_TO_SHARDS] += bytes_to_others(x->by_holder, shards, shard);
        walk_as_holder(x, (walk){COUNT}, bucket, NULL);
        sent[WF_DIRECTIONS_TO_COPIES] +=
            x->by_copy[x->copy] * (copies - 1) * (int64_t)sizeof(float);
        x->held_elements = wf_max(x->held_elements, wf_max(blocks, sum(x->by_copy, copies)));
        x->owned_elements = wf_max(x->owned_elements, sum(x->by_holder, shards));
    }
    x->held_elements = wf_round_up(x->held_elements, WF_SHARD_ALIGNMENT);
    needs.buffer_bytes = wf_size_multiply(x->held_elements + x->owned_elements, sizeof(float));
    return needs;
}

static weft_status begin(wf_block_exchange *out, const wf_block_table *table, int owner) {
    *out = (wf_block_exchange){table, wf_block_table_mesh_of(table, owner), owner,
                               owner / table->shards};
    WF_TRY(WF_NEW(out->by_owner, 2 * table->shards + table->copies));
    out->by_holder = out->by_owner + table->shards;
    out->by_copy = out->by_holder + table->shards;
    return WEFT_OK;
}

weft_status wf_block_exchange_measure(wf_exchange_needs *out, const wf_block_table *table,
                                      int owner) {
    wf_block_exchange x;
    WF_TRY(begin(&x, table, owner));
    *out = measure(&x);
    wf_free(x.by_owner);
    return WEFT_OK;
}

/* ---- Running ---- */

weft_status wf_block_exchange_open(wf_block_exchange **out, const wf_block_table *table,
                                   wf_group *shard_ranks, wf_group *copy_ranks, wf_device *device) {
    *out = NULL;
    wf_block_exchange *x;
    WF_TRY(WF_NEW(x, 1));
    void *memory;
    weft_status status;
    WF_CHECK(begin(x, table, wf_block_table_owner_at(table, table->plan.mesh)));
    x->device = device;
    int64_t bytes = measure(x).buffer_bytes;
    WF_CHECK(wf_collective_check_size(wf_max(x->held_elements, x->owned_elements),
                                      table->shards * table->copies));
    WF_CHECK(wf_request_open(&x->among_shards, shard_ranks, device));
    WF_CHECK(wf_request_open(&x->among_copies, copy_ranks, device));
    WF_CHECK(device->methods->allocate(&memory, device, bytes));
    x->held = memory;
    x->owned = x->held + x->held_elements;
    *out = x;
    return WEFT_OK;
done:
    wf_block_exchange_close(x);
    return status;
}

void wf_block_exchange_close(wf_block_exchange *exchange) {
    if (!exchange)
        return;
    wf_request_close(exchange->among_shards);
    wf_request_close(exchange->among_copies);
    if (exchange->held)
        exchange->device->methods->release(exchange->device, exchange->held,
                                           (exchange->held_elements + exchange->owned_elements) *
                                               (int64_t)sizeof(float));
    wf_free(exchange->by_owner);
    wf_free(exchange);
}

weft_status wf_block_exchange_collect(float **blocks, wf_block_exchange *exchange,
                                      wf_block_range bucket, const wf_tensor *gradients) {
    wf_block_exchange *x = exchange;
    walk_as_holder(x, (walk){PACK, true, x->held}, of_own_copy(x, bucket), gradients);
    walk_as_owner(x, (walk){COUNT, true}, bucket);
    WF_TRY(wf_request_run(x->among_shards, &(wf_collective){WF_ALL_TO_ALL, x->held, x->owned,
                                                            .send_counts = x->by_owner,
                                                            .receive_counts = x->by_holder}));
    walk_as_owner(x, (walk){UNPACK, true, x->owned}, bucket);
    *blocks = x->held;
    return WEFT_OK;
}

weft_status wf_block_exchange_return(wf_block_exchange *exchange, wf_block_range bucket,
                                     const wf_tensor *gradients) {
    wf_block_exchange *x = exchange;
    walk_as_owner(x, (walk){PACK, false, x->owned}, bucket);
    walk_as_holder(x, (walk){COUNT}, bucket, NULL);
    float *own_part = x->held + sum(x->by_copy, x->copy);
    WF_TRY(wf_request_run(x->among_shards, &(wf_collective){WF_ALL_TO_ALL, x->owned, own_part,
                                                            .send_counts = x->by_holder,
                                                            .receive_counts = x->by_owner}));
    WF_TRY(wf_request_run(x->among_copies, &(wf_collective){WF_ALL_GATHER, own_part, x->held,
                                                            .receive_counts = x->by_copy}));
    walk_as_holder(x, (walk){UNPACK, false, x->held}, bucket, gradients);
    return WEFT_OK;
}
