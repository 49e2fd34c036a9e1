#include "engine/plan.h"

#include "base/memory.h"
#include "config/sync.h"
#include "engine/checkpoint_files.h"
#include "model/mesh.h"

enum {
    MOST_RANKS = 1 << 20,
    /* As measured: code, libraries, graphs and stacks; a thread's buffers; MPI's own. */
    PROCESS_BYTES = 12 << 20,
    THREAD_BYTES = 1 << 20,
    MPI_BYTES = 12 << 20,
    /* For each token of a pass on any rank, since every rank has the whole batch: what a queued
     * copy takes, and what the loader and the loss do. */
    QUEUED_TOKEN_BYTES = 16,
    WORKING_TOKEN_BYTES = 32
};

int64_t wf_plan_ranks(const weft_settings *settings) {
    return wf_size_multiply(wf_max(wf_island_ranks(&settings->mesh), 1), settings->mesh.diloco);
}

static int64_t process_bytes(const weft_settings *settings, int64_t rows_of_all) {
    int64_t each_token =
        WORKING_TOKEN_BYTES + QUEUED_TOKEN_BYTES * settings->train.max_inflight_computations;
    return PROCESS_BYTES + (int64_t)THREAD_BYTES * settings->run.threads +
           (wf_plan_ranks(settings) > 1 ? MPI_BYTES : 0) +
           wf_min(rows_of_all, settings->train.batch_size) * settings->data.seq_len * each_token;
}

static int64_t checkpoint_copy_bytes(const wf_executor *executor) {
    const weft_model *model = executor->model;
    int64_t elements = 0;
    for (size_t p = 0; p < model->outline.parameter_count; p++) {
        int64_t slots = wf_size_multiply(wf_checkpoint_owned(&executor->slot_layouts[p]).count,
                                         (int64_t)executor->optimizer->slot_count);
        elements = wf_size_add(elements, wf_checkpoint_owned(&model->gradient_layouts[p]).count);
        elements = wf_size_add(elements, slots);
    }
    return wf_size_add(wf_size_multiply(elements, sizeof(float)),
                       executor->preconditioner.needs.state);
}

/* Whole tensors are dealt out, so a part is never less than the largest. */
static int64_t staging_bytes(const weft_model *model, const weft_settings *settings) {
    int64_t elements = 0, largest = 0;
    for (size_t i = 0; settings->sync.dir && i < model->stored.count; i++) {
        const wf_stored_tensor *stored = &model->stored.items[i];
        int64_t own = stored->is_adapter ? 0 : wf_shape_elements(&stored->shape);
        elements = wf_size_add(elements, own);
        largest = wf_max(largest, own);
    }
    return wf_size_multiply(wf_max(wf_divide_up(elements, wf_plan_ranks(settings)), largest),
                            wf_dtype_size(wf_staged_dtype(settings)));
}

/* The reference model never trains, so it holds every weight in the type that computes. */
static int64_t reference_bytes(const wf_executor *executor) {
    const weft_model *model = executor->model;
    int64_t in_fp32 = wf_tensor_set_bytes(model->layouts, model->outline.parameter_count);
    return in_fp32 / (int64_t)sizeof(float) * wf_dtype_size(executor->options.types.compute);
}

/* Makes the passes' traffic a step's, and adds the optimizer's. */
static weft_status complete_traffic(wf_plan *plan, const wf_preconditioner *blocks) {
    const wf_exchange_needs *needs = &blocks->needs.exchange;
    const wf_planned_traffic legs[WF_EXCHANGE_LEGS] = {
        [WF_GRADIENTS_TO_OWNERS] = {.name = "blocks' gradients",
                                    .kind = WF_ALL_TO_ALL,
                                    .axes = blocks->table.shard_axes},
        [WF_DIRECTIONS_TO_SHARDS] = {.name = "blocks' directions",
                                     .kind = WF_ALL_TO_ALL,
                                     .axes = blocks->table.shard_axes},
        [WF_DIRECTIONS_TO_COPIES] = {
            .name = "blocks' directions", .kind = WF_ALL_GATHER, .axes = blocks->table.copy_axes}};
    size_t capacity = plan->traffic_count;
    WF_TRY(WF_RESERVE(plan->traffic, capacity, plan->traffic_count + WF_EXCHANGE_LEGS));
    for (wf_planned_traffic *t = plan->traffic; t < plan->traffic + plan->traffic_count; t++) {
        int64_t passes = t->is_once_a_step ? 1 : plan->passes;
        t->count = wf_size_multiply(t->count, passes);
        t->bytes_sent = wf_size_multiply(t->bytes_sent, passes);
    }
    for (int leg = 0; needs->buckets > 0 && leg < WF_EXCHANGE_LEGS; leg++) {
        if (!legs[leg].axes)
            continue;
        wf_planned_traffic *t = &plan->traffic[plan->traffic_count++];
        *t = legs[leg];
        t->count = needs->buckets;
        t->bytes_sent = needs->bytes_sent[leg];
    }
    return WEFT_OK;
}

static weft_status measure(wf_plan *out, const wf_executor *executor,
                           const weft_settings *settings) {
    wf_program *trainer;
    WF_TRY(wf_budget_rehearse(&trainer, &out->needs, executor));
    weft_status status = wf_program_traffic(&out->traffic, &out->traffic_count, trainer);
    wf_program_free(trainer);
    int islands = (int)settings->mesh.diloco;
    int64_t rows_of_all =
        executor->rows * wf_mesh_size(&executor->model->mesh, WF_ROW_AXES) * islands;
    out->rows = executor->rows;
    out->passes = wf_divide_up(settings->train.batch_size, rows_of_all);
    out->process = process_bytes(settings, rows_of_all);
    out->checkpoint_copy = checkpoint_copy_bytes(executor);
    if (islands > 1)
        out->outer = wf_outer_measure(executor->model, &settings->diloco, islands);
    out->checkpoint_copy += out->outer.saved_bytes;
    const wf_memory_needs *needs = &out->needs;
    out->staging = staging_bytes(executor->model, settings);
    bool keeps_reference =
        settings->train.objective == WF_OBJECTIVE_GRPO && settings->grpo.beta > 0;
    out->reference = keeps_reference ? reference_bytes(executor) : 0;
    const int64_t parts[] = {needs->weights,     needs->gradients,     needs->optimizer,
                             needs->activations, needs->communication, out->process,
                             needs->outer,       out->staging,         out->reference};
    for (size_t i = 0; i < WF_COUNT(parts); i++)
        out->total = wf_size_add(out->total, parts[i]);
    return status == WEFT_OK ? complete_traffic(out, &executor->preconditioner) : status;
}

weft_status wf_plan_make(wf_plan *out, weft_model *model, const weft_settings *settings,
                         int64_t memory) {
    *out = (wf_plan){0};
    weft_settings view = *settings;
    if (wf_plan_ranks(settings) > MOST_RANKS)
        return wf_fail(WEFT_ERROR_SETTINGS, "the mesh's sizes multiply to more than %s ranks",
                       wf_label_count(MOST_RANKS).text);
    WF_TRY(wf_mesh_resolve(&view.mesh, &model->config, (int)wf_plan_ranks(settings)));
    WF_TRY(wf_model_lay_out(model, &view.mesh));
    int64_t left = memory - process_bytes(&view, wf_mesh_size(&model->mesh, WF_ROW_AXES));
    wf_device *stand_in; /* for any device */
    WF_TRY(wf_cpu_open(&stand_in, (int)view.run.threads, NULL));
    wf_executor executor;
    weft_status status = wf_executor_open(&executor, model, &view, stand_in, wf_max(left, 1));
    if (status == WEFT_OK)
        status = measure(out, &executor, &view);
    wf_executor_close(&executor);
    return status;
}

void wf_plan_release(wf_plan *plan) {
    wf_free(plan->traffic);
    *plan = (wf_plan){0};
}
