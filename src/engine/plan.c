/* weft_plan: one rank's needs, and the report of them. */
#include "engine/plan.h"

#include "base/memory.h"
#include "base/system.h"
#include "config/sync.h"
#include "engine/checkpoint_files.h"
#include "model/mesh.h"

#include <weft/engine.h>

#include <stdio.h>
#include <string.h>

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

static bool keeps_reference(const weft_settings *settings) {
    return settings->train.objective == WF_OBJECTIVE_GRPO && settings->grpo.beta > 0;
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
    WF_TRY(wf_executor_rehearse(&trainer, &out->needs, executor));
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
    out->reference = keeps_reference(settings) ? reference_bytes(executor) : 0;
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
    wf_executor executor;
    weft_status status = wf_executor_open_within(&executor, model, &view, wf_max(left, 1));
    if (status == WEFT_OK)
        status = measure(out, &executor, &view);
    wf_executor_close(&executor);
    return status;
}

void wf_plan_release(wf_plan *plan) {
    wf_free(plan->traffic);
    *plan = (wf_plan){0};
}

/* ---- The report ---- */

/* The name of an axis of more than one rank, as mesh.* has it, unless the list ends with it. */
static weft_status add_axis(json_t *list, const wf_mesh *mesh, int axis) {
    const char *name = mesh->axes[axis == WF_AXIS_KV_COPIES ? WF_AXIS_TENSOR : axis].name;
    const char *last = json_string_value(json_array_get(list, json_array_size(list) - 1));
    if (mesh->axes[axis].size == 1 || (last && strcmp(last, name) == 0))
        return WEFT_OK;
    return wf_json_append(list, json_string(name));
}

static weft_status add_spec(json_t *row, const wf_layout *layout) {
    json_t *spec = json_array();
    WF_TRY(wf_json_set(row, "spec", spec));
    for (int dim = 0; dim < layout->shape.rank; dim++) {
        json_t *axes = json_array();
        WF_TRY(wf_json_append(spec, axes));
        int cuts[WF_MAX_AXES], count = wf_layout_cuts(cuts, layout, dim);
        for (int i = 0; i < count; i++)
            WF_TRY(add_axis(axes, layout->mesh, cuts[i]));
    }
    return WEFT_OK;
}

/* With a star for the number of its layer. */
static json_t *name_of_all_layers(const wf_parameter *parameter) {
    char number[16];
    int length = snprintf(number, sizeof number, ".%d.", parameter->layer);
    const char *name = parameter->name, *place = strstr(name, number);
    return place ? json_sprintf("%.*s.*.%s", (int)(place - name), name, place + length)
                 : json_string(name);
}

static weft_status describe_parameter(json_t *row, const wf_parameter *parameter) {
    const wf_shape *shape = &parameter->layout.shape;
    wf_shape local = wf_layout_local(&parameter->layout).shape;
    WF_TRY(wf_json_set(row, "name", name_of_all_layers(parameter)));
    WF_TRY(wf_json_set(row, "shape", wf_json_sizes(shape->dims, shape->rank)));
    WF_TRY(wf_json_set(row, "local_shape", wf_json_sizes(local.dims, local.rank)));
    WF_TRY(wf_json_set(row, "frozen", json_boolean(parameter->is_frozen)));
    return add_spec(row, &parameter->layout);
}

/* Counts the parameter in a row that is the same but for its count, or starts one. */
static weft_status count_parameter(json_t *list, json_t *row) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *earlier = json_array_get(list, i), *count = json_object_get(earlier, "count");
        WF_TRY(wf_json_set(row, "count", json_incref(count)));
        if (json_equal(earlier, row)) {
            json_integer_set(count, json_integer_value(count) + 1);
            return WEFT_OK;
        }
    }
    WF_TRY(wf_json_set(row, "count", json_integer(1)));
    return wf_json_append(list, json_incref(row));
}

static weft_status list_placements(json_t *list, const weft_model *model) {
    weft_status status = WEFT_OK;
    for (size_t p = 0; status == WEFT_OK && p < model->outline.parameter_count; p++) {
        json_t *row = json_object();
        status = describe_parameter(row, &model->outline.parameters[p]);
        if (status == WEFT_OK)
            status = count_parameter(list, row);
        json_decref(row);
    }
    return status;
}

static weft_status list_traffic(json_t *list, const wf_plan *plan, const wf_mesh *mesh) {
    static const char *const kinds[] = {[WF_ALL_REDUCE] = "all_reduce",
                                        [WF_ALL_GATHER] = "all_gather",
                                        [WF_REDUCE_SCATTER] = "reduce_scatter",
                                        [WF_ALL_TO_ALL] = "all_to_all"};
    for (size_t i = 0; i < plan->traffic_count; i++) {
        const wf_planned_traffic *t = &plan->traffic[i];
        json_t *row =
            json_pack("{ss ss s[] sI sI}", "name", t->name, "collective", kinds[t->kind], "axes",
                      "calls", (json_int_t)t->count, "bytes_sent", (json_int_t)t->bytes_sent);
        WF_TRY(wf_json_append(list, row));
        for (int axis = 0; axis < mesh->axis_count; axis++)
            if (t->axes & WF_AXIS(axis))
                WF_TRY(add_axis(json_object_get(row, "axes"), mesh, axis));
    }
    return WEFT_OK;
}

static json_t *describe_memory(const wf_plan *plan, int64_t memory) {
    const wf_memory_needs *needs = &plan->needs;
    return json_pack("{sI sI sI sI sI sI sI sI sI sI sI sI}", "weights", (json_int_t)needs->weights,
                     "gradients", (json_int_t)needs->gradients, "optimizer",
                     (json_int_t)needs->optimizer, "outer", (json_int_t)needs->outer, "activations",
                     (json_int_t)needs->activations, "communication",
                     (json_int_t)needs->communication, "staging", (json_int_t)plan->staging,
                     "reference", (json_int_t)plan->reference, "process", (json_int_t)plan->process,
                     "total", (json_int_t)plan->total, "checkpoint_copy",
                     (json_int_t)plan->checkpoint_copy, "available", (json_int_t)memory);
}

static json_t *describe_islands(const wf_outer_needs *outer, const weft_settings *settings) {
    if (settings->mesh.diloco == 1)
        return json_null();
    return json_pack("{sI ss sI sI sI}", "every", (json_int_t)settings->diloco.every, "precision",
                     wf_diloco_precision_names[settings->diloco.precision], "calls",
                     (json_int_t)outer->calls, "bytes_sent", (json_int_t)outer->bytes_across,
                     "bytes_sent_within", (json_int_t)outer->bytes_within);
}

static weft_status list_uncounted(json_t *list, const weft_settings *settings) {
    if (settings->sync.dir)
        WF_TRY(wf_json_append(
            list, json_string("the sync.keep earlier versions, if sync.dir is in shared memory")));
    if (settings->train.objective != WF_OBJECTIVE_GRPO)
        return WEFT_OK;
    WF_TRY(wf_json_append(list, json_string("the KV cache of sampling, which takes up to half of "
                                            "the memory that is left")));
    if (keeps_reference(settings))
        WF_TRY(wf_json_append(
            list,
            json_string("the activations of scoring with the starting model, for grpo.beta")));
    return wf_json_append(list,
                          json_string("further passes and traffic, since one prompt's rollouts "
                                      "may fill up to grpo.group_size rows"));
}

static weft_status write_report(json_t *report, weft_model *model, const weft_settings *settings,
                                const wf_plan *plan, int64_t memory) {
    const wf_mesh_settings *mesh = &settings->mesh;
    WF_TRY(wf_json_set(report, "parameters",
                       json_integer(wf_model_count_elements(model, model->layouts))));
    WF_TRY(wf_json_set(report, "ranks", json_integer(wf_plan_ranks(settings))));
    WF_TRY(wf_json_set(report, "mesh",
                       json_pack("{si si si si si si}", "data", (int)mesh->data, "fsdp",
                                 (int)mesh->fsdp, "sequence", (int)mesh->sequence, "tensor",
                                 (int)mesh->tensor, "expert", (int)mesh->expert, "diloco",
                                 (int)mesh->diloco)));
    WF_TRY(wf_json_set(report, "batch_size", json_integer(settings->train.batch_size)));
    WF_TRY(wf_json_set(report, "seq_len", json_integer(settings->data.seq_len)));
    WF_TRY(wf_json_set(report, "micro_batch_size", json_integer(plan->rows)));
    WF_TRY(wf_json_set(report, "passes", json_integer(plan->passes)));
    WF_TRY(wf_json_set(report, "memory", describe_memory(plan, memory)));
    WF_TRY(wf_json_set(report, "fits", json_boolean(plan->total <= memory)));
    WF_TRY(wf_json_set(report, "uncounted", json_array()));
    WF_TRY(list_uncounted(json_object_get(report, "uncounted"), settings));
    WF_TRY(wf_json_set(report, "placements", json_array()));
    WF_TRY(list_placements(json_object_get(report, "placements"), model));
    WF_TRY(wf_json_set(report, "traffic", json_array()));
    WF_TRY(list_traffic(json_object_get(report, "traffic"), plan, &model->mesh));
    WF_TRY(wf_json_set(report, "outer_step", describe_islands(&plan->outer, settings)));
    WF_TRY(wf_json_set(report, "remedies", json_array()));
    if (plan->total <= memory)
        return WEFT_OK;
    return wf_plan_find_remedies(json_object_get(report, "remedies"), model, settings, plan,
                                 memory);
}

static weft_status report_on(wf_buffer *out, weft_model *model, const weft_settings *given) {
    weft_settings settings = *given;
    int64_t *sizes[] = WF_ISLAND_SIZES(&settings.mesh);
    for (size_t i = 0; i < WF_COUNT(sizes); i++)
        *sizes[i] = wf_max(*sizes[i], 1);
    settings.run.threads = wf_system_threads(settings.run.threads);
    if (settings.data.seq_len == WF_AUTO)
        settings.data.seq_len = model->default_row_length;
    int64_t memory = settings.plan.memory_gib == WF_AUTO
                         ? wf_system_available_memory()
                         : (int64_t)(settings.plan.memory_gib * (1 << 30));
    wf_plan plan;
    json_t *report = json_object();
    weft_status status;
    WF_CHECK(wf_plan_make(&plan, model, &settings, memory));
    WF_CHECK(write_report(report, model, &settings, &plan, memory));
    if (settings.plan.format == WF_PLAN_TEXT) {
        status = wf_plan_describe(out, report);
    } else {
        WF_CHECK(wf_json_format(out, report, 0));
        status = wf_buffer_append(out, "\n", 1);
    }
done:
    json_decref(report);
    wf_plan_release(&plan);
    return status;
}

weft_status weft_plan(char **out, const weft_settings *settings) {
    WF_REQUIRE(out);
    *out = NULL;
    weft_model *model;
    WF_TRY(weft_model_open(&model, settings));
    wf_buffer text = {0};
    weft_status status = report_on(&text, model, settings);
    weft_model_close(model);
    if (status == WEFT_OK)
        *out = text.data;
    else
        wf_buffer_release(&text);
    return status;
}
