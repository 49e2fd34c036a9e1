#include "optim/preconditioner.h"

#include "base/memory.h"
#include "base/profile.h"
#include "base/text.h"

#include <inttypes.h>

/* ---- Memory ---- */

/* What one owner's blocks come to. */
typedef struct share {
    int64_t blocks, state, scratch, longest_side;
} share;

static share share_of(const wf_block_table *table, int owner) {
    share s = {0};
    for (size_t i = 0; i < table->count; i++) {
        const wf_block *block = &table->blocks[i];
        if (block->owner != owner)
            continue;
        s.blocks++;
        s.state = wf_size_add(s.state, block->load);
        s.scratch =
            wf_max(s.scratch, table->plan.method->scratch_elements(block->rows, block->columns));
        s.longest_side = wf_max(s.longest_side, wf_max(block->rows, block->columns));
    }
    return s;
}

static weft_status measure(wf_preconditioner *p, int owner) {
    if (p->table.count == 0)
        return WEFT_OK;
    share s = share_of(&p->table, owner);
    WF_TRY(wf_block_exchange_measure(&p->needs.exchange, &p->table, owner));
    p->needs.state = wf_size_multiply(s.state, sizeof(float));
    p->needs.scratch = s.scratch * (int64_t)sizeof(float);
    if (p->table.plan.method->factors)
        p->needs.scratch += wf_decomposer_bytes(p->device->threads, s.blocks, s.longest_side);
    return WEFT_OK;
}

static int own_index(const wf_preconditioner *p) {
    return wf_block_table_owner_at(&p->table, p->table.plan.mesh);
}

weft_status wf_preconditioner_open(wf_preconditioner *out, const wf_block_plan *plan,
                                   wf_device *device) {
    *out = (wf_preconditioner){.device = device};
    WF_TRY(wf_block_table_make(&out->table, plan));
    return measure(out, out->table.busiest);
}

weft_status wf_preconditioner_connect(wf_preconditioner *preconditioner) {
    const wf_block_table *table = &preconditioner->table;
    if (table->count == 0)
        return WEFT_OK;
    WF_TRY(wf_mesh_group(&preconditioner->shard_ranks, table->plan.mesh, table->shard_axes));
    WF_TRY(wf_mesh_group(&preconditioner->copy_ranks, table->plan.mesh, table->copy_axes));
    return measure(preconditioner, own_index(preconditioner));
}

static weft_status name_block(char **out, const wf_block_table *table, const wf_block *block) {
    wf_buffer name = {0};
    weft_status status =
        wf_buffer_format(&name, "%s[", table->plan.parameters[block->parameter].name);
    const wf_box *box = &block->box;
    for (int dim = 0; status == WEFT_OK && dim < box->shape.rank; dim++)
        status = wf_buffer_format(&name, "%" PRId64 ":%" PRId64 "%c", box->offsets[dim],
                                  box->offsets[dim] + box->shape.dims[dim],
                                  dim + 1 < box->shape.rank ? ',' : ']');
    *out = name.data;
    return status;
}

static wf_layout held_by_owner(const wf_block_table *table, const wf_block *block, size_t state) {
    wf_layout layout = {table->plan.mesh,
                        wf_block_state_shape(block, table->plan.method->states[state].shape)};
    wf_mesh owner = wf_block_table_mesh_of(table, block->owner);
    for (int axis = 0; axis < owner.axis_count; axis++)
        layout.placements[axis] = (wf_placement){WF_HELD, .holder = owner.axes[axis].coordinate};
    return layout;
}

static weft_status allocate_state(wf_preconditioner *p) {
    const wf_block_table *table = &p->table;
    size_t states = table->plan.method->state_count, count = table->count * states;
    WF_TRY(WF_NEW(p->names, table->count));
    for (size_t i = 0; i < table->count; i++)
        WF_TRY(name_block(&p->names[i], table, &table->blocks[i]));
    wf_layout *layouts;
    WF_TRY(WF_NEW(layouts, count));
    for (size_t i = 0; i < count; i++)
        layouts[i] = held_by_owner(table, &table->blocks[i / states], i % states);
    weft_status status = wf_tensor_set_allocate(&p->state, p->device, layouts, count);
    wf_free(layouts);
    return status;
}

weft_status wf_preconditioner_allocate(wf_preconditioner *preconditioner) {
    wf_preconditioner *p = preconditioner;
    if (p->table.count == 0)
        return WEFT_OK;
    share s = share_of(&p->table, own_index(p));
    if (p->table.plan.method->factors)
        WF_TRY(wf_decomposer_open(&p->decomposer, p->device->threads, s.blocks, s.longest_side));
    WF_TRY(allocate_state(p));
    void *scratch;
    p->scratch_bytes = s.scratch * (int64_t)sizeof(float);
    WF_TRY(p->device->methods->allocate(&scratch, p->device, p->scratch_bytes));
    p->scratch = scratch;
    return wf_block_exchange_open(&p->exchange, &p->table, p->shard_ranks, p->copy_ranks,
                                  p->device);
}

void wf_preconditioner_release(wf_preconditioner *preconditioner) {
    wf_preconditioner *p = preconditioner;
    wf_block_exchange_close(p->exchange);
    if (p->scratch)
        p->device->methods->release(p->device, p->scratch, p->scratch_bytes);
    wf_tensor_set_release(&p->state);
    for (size_t i = 0; p->names && i < p->table.count; i++)
        wf_free(p->names[i]);
    wf_free(p->names);
    wf_decomposer_close(&p->decomposer);
    *p = (wf_preconditioner){p->table, p->device, p->needs, p->shard_ranks, p->copy_ranks};
}

void wf_preconditioner_close(wf_preconditioner *preconditioner) {
    wf_preconditioner_release(preconditioner);
    wf_block_table_release(&preconditioner->table);
    *preconditioner = (wf_preconditioner){0};
}

bool wf_preconditioner_covers(const wf_preconditioner *preconditioner, size_t parameter) {
    const wf_block_plan *plan = &preconditioner->table.plan;
    return plan->method && wf_parameter_is_preconditioned(&plan->parameters[parameter]);
}

/* ---- A step ---- */

/* Goes through this rank's blocks of a bucket. A copy of it goes through the same ones. */
typedef struct cursor {
    wf_block_range left;
    float *gradient; /* of the next */
} cursor;

static wf_block_update take(cursor *c, const wf_preconditioner *p, const wf_update *update) {
    const wf_block *block = c->left.first++;
    wf_block_update taken = {.settings = update->settings,
                             .device = p->device,
                             .updates = update->updates,
                             .rows = block->rows,
                             .columns = block->columns,
                             .gradient = c->gradient,
                             .scratch = p->scratch};
    size_t states = p->table.plan.method->state_count, index = (size_t)(block - p->table.blocks);
    for (size_t i = 0; i < states; i++)
        taken.states[i] = p->state.tensors[index * states + i].data;
    c->gradient += block->rows * block->columns;
    return taken;
}

static bool is_due(const wf_preconditioner *p, const wf_update *update) {
    const wf_optimizer_settings *settings = update->settings;
    return p->table.plan.method->factors && (update->updates == settings->precondition_start ||
                                             (update->updates > settings->precondition_start &&
                                              update->updates % settings->precondition_every == 0));
}

static void absorb(const wf_block_method *method, const wf_block_update *block, double scale) {
    wf_scale_args args = {block->gradient, block->gradient, block->rows * block->columns,
                          (float)scale};
    block->device->kernels->scale(block->device, &args);
    if (method->factors)
        method->factors->accumulate(block);
}

/* A block at a time, while it is in the cache; or, when decompositions are due, one for each thread
 * of the host. Neighbours are of much the same size. Returns how many failed. */
static int64_t direct_blocks(const wf_preconditioner *p, cursor next, const wf_update *update) {
    const wf_block_method *method = p->table.plan.method;
    bool decomposes = is_due(p, update);
    int64_t failures = 0;
    while (next.left.first < next.left.end) {
        cursor again = next;
        int count =
            (int)wf_min(decomposes ? p->decomposer.lane_count : 1, next.left.end - next.left.first);
        for (int i = 0; i < count; i++) {
            wf_block_update block = take(&next, p, update);
            absorb(method, &block, update->gradient_scale);
            if (decomposes)
                method->factors->pose(&block, &p->decomposer.lanes[i]);
        }
        if (decomposes)
            wf_decomposer_run(&p->decomposer, count, p->device->threads);
        for (int i = 0; i < count; i++) {
            wf_block_update block = take(&again, p, update);
            if (decomposes) {
                method->factors->adopt(&block, &p->decomposer.lanes[i]);
                failures += !p->decomposer.lanes[i].succeeded;
            }
            method->direct(&block);
        }
    }
    return failures;
}

weft_status wf_preconditioner_run(int64_t *failures, wf_preconditioner *preconditioner,
                                  const wf_tensor *gradients, const wf_update *update) {
    wf_preconditioner *p = preconditioner;
    *failures = 0;
    if (p->table.count == 0)
        return WEFT_OK;
    wf_span span = wf_span_begin("preconditioner");
    int owner = own_index(p);
    double failed = 0;
    for (wf_block_range bucket = {0}; wf_block_table_next_bucket(&p->table, &bucket);) {
        cursor own = {wf_blocks_owned_by(bucket, owner, owner + 1)};
        WF_TRY(wf_block_exchange_collect(&own.gradient, p->exchange, bucket, gradients));
        failed += (double)direct_blocks(p, own, update);
        WF_TRY(wf_block_exchange_return(p->exchange, bucket, gradients));
    }
    if (is_due(p, update)) {
        WF_TRY(wf_group_sum(p->shard_ranks, &failed, 1));
        WF_TRY(wf_group_sum(p->copy_ranks, &failed, 1));
    }
    wf_span_end(span);
    *failures = (int64_t)failed;
    return WEFT_OK;
}
