#include "engine/budget.h"

#include "base/memory.h"

#include <inttypes.h>

enum {
    /* Enough rows for a matmul to run at full speed; more only pushes activations out of cache. */
    TOKENS_PER_THREAD = 512,
    LEAST_TOKENS_PER_PASS = 2048,
    TOKENS_PER_GPU = 32768,
    MOST_TOKENS_PER_PASS = 1 << 28
};

static int64_t parameter_bytes(const wf_executor *executor) {
    return wf_tensor_set_bytes(executor->weight_layouts, executor->model->outline.parameter_count);
}

/* What training takes beside the weights and the passes. */
static wf_memory_needs training_needs(const wf_executor *executor) {
    size_t count = executor->model->outline.parameter_count;
    const wf_preconditioner_needs *blocks = &executor->preconditioner.needs;
    int64_t slots = wf_size_multiply(wf_tensor_set_bytes(executor->slot_layouts, count),
                                     (int64_t)executor->optimizer->slot_count);
    return (wf_memory_needs){.gradients =
                                 wf_tensor_set_bytes(executor->model->gradient_layouts, count),
                             .optimizer = wf_size_add(slots, blocks->state),
                             .activations = blocks->scratch,
                             .communication = blocks->exchange.buffer_bytes};
}

static int64_t training_state_bytes(const wf_executor *executor) {
    wf_memory_needs needs = training_needs(executor);
    return wf_size_add(wf_size_add(needs.gradients, needs.optimizer),
                       wf_size_add(needs.activations, needs.communication));
}

/* The weights, gradients and optimizer state that training needs and does not have yet. */
static int64_t missing_state_bytes(const wf_executor *executor) {
    return wf_size_add(executor->weights.data ? 0 : parameter_bytes(executor),
                       executor->gradients.data
                           ? 0
                           : wf_size_add(training_state_bytes(executor), executor->outer_bytes));
}

static int64_t available_bytes(const wf_executor *executor) {
    if (executor->planned_memory > 0)
        return executor->planned_memory;
    return executor->device->methods->available_memory(executor->device);
}

weft_status wf_budget_capacity(wf_capacity *out, const wf_executor *executor, int64_t rows,
                               int64_t row_length) {
    const wf_mesh *mesh = &executor->model->mesh;
    int64_t tokens = wf_size_multiply(rows, row_length);
    int64_t own = wf_divide_up(tokens, mesh->axes[WF_AXIS_SEQUENCE].size);
    *out = (wf_capacity){
        .tokens = own, .outputs = own, .positions = row_length, .sequence_tokens = tokens};
    /* Building a program fills a table for each position, so a hopeless size is refused first: the
     * table, on the host and on the device, and two activations. A plan makes only the table. */
    const wf_model_config *config = &executor->model->config;
    int64_t least_floats =
        wf_size_add(wf_size_multiply(row_length, config->head_size),
                    executor->planned_memory ? 0 : wf_size_multiply(own, config->width));
    int64_t really_available = executor->device->methods->available_memory(executor->device);
    if (wf_size_multiply(tokens, wf_mesh_size(mesh, WF_ROW_AXES)) > MOST_TOKENS_PER_PASS ||
        wf_size_multiply(least_floats, 2 * sizeof(float)) >
            wf_size_add(really_available, executor->arena.bytes))
        return wf_fail(WEFT_ERROR_MEMORY,
                       "a pass over %" PRId64 " rows of %" PRId64
                       " tokens cannot fit in memory; lower train.micro_batch_size or data.seq_len",
                       rows, row_length);
    return WEFT_OK;
}

static weft_status build(wf_program **out, const wf_executor *executor, wf_purpose purpose,
                         wf_capacity capacity) {
    wf_graph graph;
    wf_model_build(&graph, executor->model, purpose, capacity);
    return wf_program_compile(out, &graph, executor->device, &executor->options);
}

static weft_status check_fit(const wf_executor *executor, const wf_program *program,
                             wf_purpose purpose) {
    int64_t state = purpose == WF_PURPOSE_TRAIN ? missing_state_bytes(executor) : 0;
    int64_t activations = wf_program_arena_bytes(program), available = available_bytes(executor);
    int64_t growth = wf_max(activations - executor->arena.bytes, 0);
    if (wf_size_add(state, growth) <= available)
        return WEFT_OK;
    if (state > available)
        return wf_fail(
            WEFT_ERROR_MEMORY,
            "not enough memory: training this model needs %s for its weights, gradients "
            "and optimizer state, and %s is available; choose a smaller model, more ranks, or "
            "optimizer.name=sgd, which keeps no state",
            wf_label_bytes(state).text, wf_label_bytes(available).text);
    return wf_fail(WEFT_ERROR_MEMORY,
                   "not enough memory: a pass needs %s for activations, and %s is available; lower "
                   "train.micro_batch_size or data.seq_len%s",
                   wf_label_bytes(activations).text, wf_label_bytes(available - state).text,
                   purpose == WF_PURPOSE_TRAIN && executor->options.recompute < 1
                       ? ", or set model.recompute=1"
                       : "");
}

weft_status wf_budget_compile(wf_program **out, const wf_executor *executor, wf_purpose purpose,
                              wf_capacity capacity) {
    WF_TRY(build(out, executor, purpose, capacity));
    weft_status status = check_fit(executor, *out, purpose);
    if (status != WEFT_OK) {
        wf_program_free(*out);
        *out = NULL;
    }
    return status;
}

weft_status wf_budget_check_training(const wf_executor *executor, int64_t rows) {
    wf_capacity capacity;
    wf_program *program;
    WF_TRY(wf_budget_capacity(&capacity, executor, rows, executor->row_length));
    WF_TRY(wf_budget_compile(&program, executor, WF_PURPOSE_TRAIN, capacity));
    wf_program_free(program);
    return WEFT_OK;
}

wf_pass_needs wf_budget_pass(const weft_model *model, wf_capacity capacity) {
    const wf_experts_config *experts = &model->config.experts;
    int64_t reports = experts->layers * wf_router_report_size(experts->count, capacity.tokens);
    return (wf_pass_needs){
        .token_list =
            WF_TOKEN_LIST_ARRAYS * (capacity.sequence_tokens + 1) * (int64_t)sizeof(int32_t),
        .columns = wf_column_count(model) * capacity.outputs * (int64_t)sizeof(float),
        .routers = reports > 0 ? (reports + capacity.tokens) * (int64_t)sizeof(float) : 0};
}

weft_status wf_budget_rehearse(wf_program **out, wf_memory_needs *needs,
                               const wf_executor *executor) {
    wf_capacity capacity;
    WF_TRY(wf_budget_capacity(&capacity, executor, executor->rows, executor->row_length));
    WF_TRY(build(out, executor, WF_PURPOSE_TRAIN, capacity));
    *needs = training_needs(executor);
    needs->weights = parameter_bytes(executor);
    needs->outer = executor->outer_bytes;
    int64_t buffers = wf_program_communication_bytes(*out);
    needs->communication = wf_size_add(needs->communication, buffers);
    wf_pass_needs pass = wf_budget_pass(executor->model, capacity);
    needs->activations += pass.token_list + pass.columns + pass.routers;
    needs->activations = wf_size_add(needs->activations, wf_program_arena_bytes(*out) - buffers);
    return WEFT_OK;
}

int64_t wf_budget_choose_rows(const wf_executor *executor, int64_t whole_batch) {
    const wf_mesh *mesh = &executor->model->mesh;
    int64_t batch_size = wf_divide_up(whole_batch, wf_mesh_size(mesh, WF_ROW_AXES));
    int64_t tokens =
        mesh->axes[WF_AXIS_SEQUENCE].size *
        (executor->device->is_host
             ? wf_max(LEAST_TOKENS_PER_PASS, (int64_t)TOKENS_PER_THREAD * executor->device->threads)
             : TOKENS_PER_GPU);
    for (int64_t most = wf_max(tokens / executor->row_length, 1);;) {
        int64_t rows = wf_divide_up(batch_size, wf_divide_up(batch_size, most));
        if (rows == 1 || wf_budget_check_training(executor, rows) != WEFT_ERROR_MEMORY)
            return rows;
        most = rows / 2;
    }
}

static weft_status check_room(const wf_executor *executor, int64_t bytes, const char *what) {
    int64_t available = available_bytes(executor);
    if (bytes <= available)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_MEMORY,
                   "not enough memory: the model's %s need %s, and %s is available; choose a "
                   "smaller model",
                   what, wf_label_bytes(bytes).text, wf_label_bytes(available).text);
}

weft_status wf_budget_check_weights(const wf_executor *executor) {
    return check_room(executor, parameter_bytes(executor), "weights");
}

weft_status wf_budget_check_training_state(const wf_executor *executor) {
    return check_room(executor, missing_state_bytes(executor), "gradients and optimizer state");
}

int64_t wf_budget_held_bytes(const wf_executor *executor) {
    int64_t state = executor->gradients.data ? training_state_bytes(executor) : 0;
    return parameter_bytes(executor) + state + executor->arena.bytes + executor->token_list.bytes +
           executor->columns.bytes + executor->routers.bytes + executor->outer_bytes;
}
