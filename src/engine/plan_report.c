/* weft_plan: a plan as the JSON that docs/plan.md sets out. */
#include "engine/plan.h"

#include "base/memory.h"
#include "base/system.h"

#include <weft/engine.h>

#include <stdio.h>
#include <string.h>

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

static weft_status list_uncounted(json_t *list, const wf_plan *plan,
                                  const weft_settings *settings) {
    if (settings->sync.dir)
        WF_TRY(wf_json_append(
            list, json_string("the sync.keep earlier versions, if sync.dir is in shared memory")));
    if (settings->train.objective != WF_OBJECTIVE_GRPO)
        return WEFT_OK;
    WF_TRY(wf_json_append(list, json_string("the KV cache of sampling, which takes up to half of "
                                            "the memory that is left")));
    if (plan->reference > 0)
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
    WF_TRY(list_uncounted(json_object_get(report, "uncounted"), plan, settings));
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
