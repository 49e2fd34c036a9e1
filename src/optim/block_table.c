#include "optim/block_table.h"

#include "base/heap.h"
#include "base/memory.h"
#include "model/family.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* Bounds a bucket where very many ranks each need all of its directions. */
    MOST_OWNERS_WORTH_PER_SHARD = 16
};

bool wf_parameter_is_preconditioned(const wf_parameter *parameter) {
    /* Embeddings and the head are outside the layers. */
    return !parameter->is_frozen && parameter->layer != WF_NO_LAYER &&
           parameter->layout.shape.rank >= 2 && !strstr(parameter->name, "." WF_ROUTER_MODULE ".");
}

wf_shape wf_block_state_shape(const wf_block *block, wf_state_shape shape) {
    return (wf_shape){2,
                      {shape == WF_LIKE_RIGHT ? block->columns : block->rows,
                       shape == WF_LIKE_LEFT ? block->rows : block->columns}};
}

/* ---- Cutting ---- */

static weft_status add_block(wf_block_table *table, size_t *capacity, size_t parameter,
                             wf_box box) {
    const wf_block_method *method = table->plan.method;
    int last = box.shape.rank - 1;
    wf_block block = {parameter, box, box.shape.dims[last - 1], box.shape.dims[last]};
    for (size_t i = 0; i < method->state_count; i++) {
        wf_shape shape = wf_block_state_shape(&block, method->states[i].shape);
        block.load = wf_size_add(block.load, wf_shape_elements(&shape));
    }
    WF_TRY(WF_RESERVE(table->blocks, *capacity, table->count + 1));
    table->blocks[table->count++] = block;
    return WEFT_OK;
}

/* Tiles a parameter from its first element, so the last block along a side may be short. */
static weft_status cut(wf_block_table *table, size_t *capacity, size_t parameter) {
    const wf_box whole = {.shape = table->plan.parameters[parameter].layout.shape};
    wf_box tile = whole;
    for (int dim = 0; dim < tile.shape.rank; dim++) {
        if (dim < tile.shape.rank - 2)
            tile.shape.dims[dim] = 1;
        else if (table->plan.method->factors)
            tile.shape.dims[dim] = table->plan.block_size;
    }
    while (tile.offsets[0] < whole.shape.dims[0]) {
        WF_TRY(add_block(table, capacity, parameter, wf_box_overlap(&tile, &whole)));
        int dim = tile.shape.rank - 1;
        while ((tile.offsets[dim] += tile.shape.dims[dim]) >= whole.shape.dims[dim] && dim > 0)
            tile.offsets[dim--] = 0;
    }
    return WEFT_OK;
}

/* ---- Sharing out ---- */

static int compare(int64_t a, int64_t b) {
    return (a > b) - (a < b);
}

/* A total order, so that every rank's qsort agrees. */
static int compare_blocks(const void *left, const void *right) {
    const wf_block *a = left, *b = right;
    const int64_t keys[][2] = {{(int64_t)a->bucket, (int64_t)b->bucket},
                               {a->owner, b->owner},
                               {b->load, a->load},
                               {(int64_t)a->parameter, (int64_t)b->parameter}};
    int order = 0;
    for (size_t i = 0; order == 0 && i < WF_COUNT(keys); i++)
        order = compare(keys[i][0], keys[i][1]);
    for (int dim = 0; order == 0 && dim < a->box.shape.rank; dim++)
        order = compare(a->box.offsets[dim], b->box.offsets[dim]);
    return order;
}

/* In the table's order, each to the owner with the least state so far. */
static weft_status choose_owners(wf_block_table *table, int owners) {
    wf_heap loads = {0};
    weft_status status;
    WF_CHECK(wf_heap_push(&loads, 0, 0));
    for (int owner = 1; owner < owners; owner++)
        WF_CHECK(wf_heap_push(&loads, 0, owner));
    int64_t most = 0;
    for (wf_block *block = table->blocks; block < table->blocks + table->count; block++) {
        wf_heap_entry least = wf_heap_pop(&loads);
        int64_t load = wf_size_add(least.key, block->load);
        block->owner = least.item;
        table->busiest = load > most ? block->owner : table->busiest;
        most = wf_max(most, load);
        WF_CHECK(wf_heap_push(&loads, load, least.item));
    }
done:
    wf_free(loads.entries);
    return status;
}

/* Ranks meet twice in each bucket. Blocks that were shared out one after another are spread evenly,
 * so a bucket of those leaves few ranks waiting. */
static weft_status fill_buckets(wf_block_table *table, int owners) {
    struct {
        size_t bucket;
        int64_t elements;
    } * shares;
    WF_TRY(WF_NEW(shares, owners));
    int64_t limit = table->plan.bucket_elements, total = 0;
    int64_t total_limit = limit * table->shards * MOST_OWNERS_WORTH_PER_SHARD;
    size_t bucket = 0;
    for (wf_block *block = table->blocks; block < table->blocks + table->count; block++) {
        int64_t elements = block->rows * block->columns;
        int64_t owned = shares[block->owner].bucket == bucket ? shares[block->owner].elements : 0;
        if ((owned > 0 && owned + elements > limit) || total >= total_limit) {
            bucket++;
            owned = total = 0;
        }
        block->bucket = shares[block->owner].bucket = bucket;
        shares[block->owner].elements = owned + elements;
        total += elements;
    }
    wf_free(shares);
    return WEFT_OK;
}

static weft_status fill_table(wf_block_table *table) {
    const wf_block_plan *plan = &table->plan;
    size_t capacity = 0;
    for (size_t p = 0; plan->method && p < plan->parameter_count; p++) {
        if (!wf_parameter_is_preconditioned(&plan->parameters[p]))
            continue;
        table->copy_axes &= wf_layout_axes(&plan->parameters[p].layout, WF_REPLICATED);
        WF_TRY(cut(table, &capacity, p));
    }
    table->shard_axes = wf_mesh_wide_axes(plan->mesh) & ~table->copy_axes;
    table->copies = wf_mesh_size(plan->mesh, table->copy_axes);
    table->shards = wf_mesh_size(plan->mesh, table->shard_axes);
    if (table->count == 0)
        return WEFT_OK;
    int owners = (int)wf_min((int64_t)table->copies * table->shards, (int64_t)table->count);
    qsort(table->blocks, table->count, sizeof(wf_block), compare_blocks);
    WF_TRY(choose_owners(table, owners));
    WF_TRY(fill_buckets(table, owners));
    qsort(table->blocks, table->count, sizeof(wf_block), compare_blocks);
    return WEFT_OK;
}

weft_status wf_block_table_make(wf_block_table *out, const wf_block_plan *plan) {
    *out = (wf_block_table){*plan, .copy_axes = wf_mesh_wide_axes(plan->mesh)};
    weft_status status = fill_table(out);
    if (status != WEFT_OK)
        wf_block_table_release(out);
    return status;
}

void wf_block_table_release(wf_block_table *table) {
    wf_free(table->blocks);
    *table = (wf_block_table){0};
}

/* ---- Views ---- */

wf_mesh wf_block_table_mesh_of(const wf_block_table *table, int owner) {
    wf_mesh copy = wf_mesh_peer(table->plan.mesh, table->copy_axes, owner / table->shards);
    return wf_mesh_peer(&copy, table->shard_axes, owner % table->shards);
}

int wf_block_table_owner_at(const wf_block_table *table, const wf_mesh *mesh) {
    return wf_mesh_index(mesh, table->copy_axes) * table->shards +
           wf_mesh_index(mesh, table->shard_axes);
}

bool wf_block_table_next_bucket(const wf_block_table *table, wf_block_range *bucket) {
    if (table->count == 0)
        return false;
    const wf_block *end = table->blocks + table->count;
    bucket->first = bucket->end = bucket->end ? bucket->end : table->blocks;
    while (bucket->end < end && bucket->end->bucket == bucket->first->bucket)
        bucket->end++;
    return bucket->first < end;
}

wf_block_range wf_blocks_owned_by(wf_block_range bucket, int first, int end) {
    while (bucket.first < bucket.end && bucket.first->owner < first)
        bucket.first++;
    while (bucket.first < bucket.end && bucket.end[-1].owner >= end)
        bucket.end--;
    return bucket;
}
