#include "engine/executor.h"

#include "base/memory.h"
#include "engine/budget.h"
#include "optim/outer.h"

static weft_status lay_out_weights(wf_executor *executor) {
    const wf_graph *outline = &executor->model->outline;
    WF_TRY(WF_NEW(executor->weight_layouts, outline->parameter_count));
    for (size_t p = 0; p < outline->parameter_count; p++) {
        executor->weight_layouts[p] = executor->model->layouts[p];
        executor->weight_layouts[p].type =
            wf_held_dtype(&outline->parameters[p], executor->options.types);
    }
    return WEFT_OK;
}

static weft_status lay_out_optimizer(wf_executor *executor, wf_optimizer_settings *settings) {
    const weft_model *model = executor->model;
    WF_TRY(wf_optimizer_resolve(settings));
    wf_block_plan plan = {.parameters = model->outline.parameters,
                          .parameter_count = model->outline.parameter_count,
                          .mesh = &model->mesh,
                          .method = executor->optimizer->matrices,
                          .block_size = settings->block_size,
                          .bucket_elements = WF_BUCKET_ELEMENTS};
    WF_TRY(wf_preconditioner_open(&executor->preconditioner, &plan, executor->device));
    WF_TRY(WF_NEW(executor->slot_layouts, plan.parameter_count));
    for (size_t p = 0; p < plan.parameter_count; p++) {
        executor->slot_layouts[p] = model->gradient_layouts[p];
        if (wf_preconditioner_covers(&executor->preconditioner, p))
            executor->slot_layouts[p].shape.dims[0] = 0;
    }
    return WEFT_OK;
}

/* GRPO's batch_size counts prompts, and its rows depend on what is sampled. */
static int64_t step_rows(const weft_settings *settings) {
    return settings->train.objective == WF_OBJECTIVE_GRPO ? INT64_MAX : settings->train.batch_size;
}

weft_status wf_executor_open(wf_executor *out, const weft_model *model, weft_settings *settings,
                             wf_device *device, int64_t memory) {
    wf_dtype compute =
        settings->model.precision == WF_PRECISION_BF16 ? WF_DTYPE_BF16 : WF_DTYPE_F32;
    *out = (wf_executor){
        .model = model,
        .device = device,
        .planned_memory = memory,
        .optimizer = wf_optimizer_for(&settings->optimizer),
        .options = {.fuse = settings->model.compile & WF_PASS_FUSE,
                    .reuse = settings->model.compile & WF_PASS_REUSE,
                    .keep_gathered = settings->mesh.keep_gathered,
                    .recompute = settings->model.recompute,
                    .types = {compute, settings->is_for_inference ? compute : WF_DTYPE_F32,
                              settings->model.precision == WF_PRECISION_INT8}},
        .moe = settings->moe,
        .step_rows = step_rows(settings),
        .rows = settings->train.micro_batch_size,
        .row_length = settings->data.seq_len};
    WF_TRY(lay_out_weights(out));
    WF_TRY(lay_out_optimizer(out, &settings->optimizer));
    int islands = (int)settings->mesh.diloco;
    if (islands > 1)
        out->outer_bytes = wf_outer_measure(model, &settings->diloco, islands).memory_bytes;
    if (out->rows == WF_AUTO)
        out->rows = wf_budget_choose_rows(out, wf_divide_up(settings->train.batch_size, islands));
    return WEFT_OK;
}

static weft_status join_groups(wf_executor *executor, int64_t spike_window) {
    WF_TRY(wf_preconditioner_connect(&executor->preconditioner));
    WF_TRY(wf_request_open(&executor->part_gather, executor->feature_ranks, executor->device));
    return wf_ledger_open(&executor->ledger, executor->device, executor->token_ranks,
                          executor->all_ranks, spike_window);
}

weft_status wf_executor_connect(wf_executor *executor, int64_t spike_window) {
    const wf_mesh *mesh = &executor->model->mesh;
    WF_TRY(wf_mesh_group(&executor->token_ranks, mesh, WF_TOKEN_AXES));
    WF_TRY(wf_mesh_group(&executor->feature_ranks, mesh, WF_FEATURE_AXES));
    WF_TRY(wf_mesh_group(&executor->all_ranks, mesh, WF_ALL_AXES));
    WF_TRY(wf_group_agree(executor->all_ranks, join_groups(executor, spike_window)));
    return wf_executor_take_fewest_rows(executor, executor->all_ranks);
}

weft_status wf_executor_take_fewest_rows(wf_executor *executor, wf_group *ranks) {
    double fewest = -(double)executor->rows;
    WF_TRY(wf_group_max(ranks, &fewest, 1));
    executor->rows = (int64_t)-fewest;
    return WEFT_OK;
}

weft_status wf_executor_agree(wf_executor *executor, weft_status status) {
    /* Whatever else went wrong after the device had failed is only a symptom. */
    weft_status of_device = wf_group_check_device(executor->all_ranks, executor->device);
    status = of_device == WEFT_OK ? status : of_device;
    if (!executor->failure_is_shared)
        status = wf_group_agree(executor->all_ranks, status);
    executor->failure_is_shared = status != WEFT_OK;
    return status;
}

weft_status wf_executor_check_same(wf_executor *executor, const void *bytes, size_t size,
                                   const char *what) {
    WF_TRY(wf_executor_agree(executor, WEFT_OK));
    return wf_check_same_among(executor->all_ranks, bytes, size, what);
}

weft_status wf_check_same_among(wf_group *ranks, const void *bytes, size_t size, const char *what) {
    int other;
    WF_TRY(wf_group_compare(&other, ranks, bytes, size));
    if (other < 0)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_ARGUMENT,
                   "ranks 0 and %d differ in their %s; every rank must have the same", other, what);
}

static void release_training_state(wf_executor *executor) {
    wf_tensor_set_release(&executor->gradients);
    for (size_t i = 0; i < WF_MAX_SLOTS; i++)
        wf_tensor_set_release(&executor->slots[i]);
    wf_preconditioner_release(&executor->preconditioner);
}

void wf_executor_close(wf_executor *executor) {
    wf_device *device = executor->device;
    if (!device)
        return;
    wf_program_free(executor->trainer);
    wf_program_free(executor->scorer);
    wf_tensor_set_release(&executor->weights);
    weft_weights_free(executor->lender);
    release_training_state(executor);
    wf_preconditioner_close(&executor->preconditioner);
    wf_free(executor->weight_layouts);
    wf_free(executor->slot_layouts);
    wf_device_buffer_release(&executor->arena, device);
    wf_device_buffer_release(&executor->token_list, device);
    wf_device_buffer_release(&executor->columns, device);
    wf_device_buffer_release(&executor->routers, device);
    wf_request_close(executor->part_gather);
    wf_ledger_close(&executor->ledger);
    device->methods->close(device);
    *executor = (wf_executor){0};
}

static weft_status allocate_set(wf_tensor_set *out, const wf_executor *executor,
                                const wf_layout *layouts) {
    return wf_tensor_set_allocate(out, executor->device, layouts,
                                  executor->model->outline.parameter_count);
}

weft_status wf_executor_allocate_weights(wf_executor *executor) {
    WF_TRY(wf_budget_check_weights(executor));
    return allocate_set(&executor->weights, executor, executor->weight_layouts);
}

void wf_executor_end_loans(wf_executor *executor) {
    wf_tensor_set_end_loans(&executor->weights, true);
    weft_weights_free(executor->lender);
    executor->lender = NULL;
}

weft_status wf_executor_allocate_training_state(wf_executor *executor) {
    if (executor->gradients.data)
        return WEFT_OK;
    if (executor->options.types.masters != WF_DTYPE_F32)
        return wf_fail(WEFT_ERROR_STATE,
                       "this engine was opened for inference in bf16, so it has no "
                       "fp32 weights to train; open one with the run's own settings");
    wf_executor_end_loans(executor);
    WF_TRY(wf_budget_check_training_state(executor));
    weft_status status =
        allocate_set(&executor->gradients, executor, executor->model->gradient_layouts);
    for (size_t i = 0; status == WEFT_OK && i < executor->optimizer->slot_count; i++)
        status = allocate_set(&executor->slots[i], executor, executor->slot_layouts);
    if (status == WEFT_OK)
        status = wf_preconditioner_allocate(&executor->preconditioner);
    if (status != WEFT_OK) {
        release_training_state(executor);
        return status;
    }
    wf_tensors_place(executor->gradients.tensors, executor->gradients.count);
    for (size_t i = 0; i < executor->optimizer->slot_count; i++)
        wf_tensors_place(executor->slots[i].tensors, executor->slots[i].count);
    return WEFT_OK;
}

weft_status wf_executor_compile(wf_program **out, wf_executor *executor, wf_purpose purpose,
                                wf_capacity capacity) {
    *out = NULL;
    wf_device *device = executor->device;
    wf_pass_needs needs = wf_budget_pass(executor->model, capacity);
    wf_program *program;
    weft_status status;
    WF_CHECK(wf_budget_compile(&program, executor, purpose, capacity));
    if (purpose == WF_PURPOSE_TRAIN)
        WF_CHECK(wf_executor_allocate_training_state(executor));
    WF_CHECK(wf_device_buffer_reserve(&executor->arena, device, wf_program_arena_bytes(program)));
    WF_CHECK(wf_device_buffer_reserve(&executor->token_list, device, needs.token_list));
    WF_CHECK(wf_device_buffer_reserve(&executor->columns, device, needs.columns));
    if (needs.routers > 0)
        WF_CHECK(wf_device_buffer_reserve(&executor->routers, device, needs.routers));
    WF_CHECK(wf_executor_check_same(executor, &capacity, sizeof capacity, "capacity"));
    WF_CHECK(wf_executor_agree(executor, wf_program_connect(program)));
    *out = program;
    program = NULL;
done:
    wf_program_free(program);
    return status;
}

weft_status wf_executor_resize(wf_executor *executor, int64_t rows, int64_t row_length) {
    wf_capacity capacity;
    wf_program *trainer;
    WF_TRY(wf_budget_capacity(&capacity, executor, rows, row_length));
    WF_TRY(wf_executor_compile(&trainer, executor, WF_PURPOSE_TRAIN, capacity));
    wf_program_free(executor->trainer);
    wf_program_free(executor->scorer);
    executor->trainer = trainer;
    executor->scorer = NULL;
    executor->rows = rows;
    executor->row_length = row_length;
    return WEFT_OK;
}

weft_status wf_executor_prepare(wf_executor *executor, wf_purpose purpose) {
    wf_program **program = purpose == WF_PURPOSE_TRAIN ? &executor->trainer : &executor->scorer;
    if (*program)
        return WEFT_OK;
    wf_capacity capacity;
    WF_TRY(wf_budget_capacity(&capacity, executor, executor->rows, executor->row_length));
    return wf_executor_compile(program, executor, purpose, capacity);
}

wf_pass wf_executor_begin_pass(wf_executor *executor, const wf_token_list *list,
                               float temperature) {
    int32_t *block = executor->token_list.data;
    executor->device->methods->upload(executor->device, block, list->block,
                                      WF_TOKEN_LIST_ARRAYS * list->stride *
                                          (int64_t)sizeof(int32_t));
    return (wf_pass){.weights = executor->weights.tensors,
                     .gradients = executor->gradients.tensors,
                     .tokens = list->end_own - list->first_own,
                     .ids = block + (list->ids - list->block) + list->first_own,
                     .positions = block + (list->positions - list->block) + list->first_own,
                     .sequence_tokens = list->tokens,
                     .documents = list->documents,
                     .starts = block + (list->starts - list->block),
                     .longest = list->longest,
                     .attended_pairs = list->attended_pairs,
                     .outputs = list->outputs,
                     .output_rows = block + (list->output_rows - list->block),
                     .temperature = temperature,
                     .targets = block + (list->targets - list->block),
                     .logprobs = wf_executor_column(executor, WF_LOGPROBS),
                     .logsumexp = wf_executor_column(executor, WF_LOGSUMEXP),
                     .batch_rows = list->rows,
                     .token_rows = block + (list->token_rows - list->block) + list->first_own,
                     .router_reports = executor->routers.data};
}

float *wf_executor_column(const wf_executor *executor, wf_column column) {
    int64_t height =
        executor->columns.bytes / wf_column_count(executor->model) / (int64_t)sizeof(float);
    return (float *)executor->columns.data + column * height;
}
