#include "engine/islands_saving.h"

#include "base/memory.h"
#include "engine/checkpoint_manifest.h"
#include "engine/saved_stacks.h"

#include <stdio.h>
#include <string.h>

enum {
    OUTER_SETS = 4
};

void wf_tensor_list_release(wf_tensor_list *list) {
    wf_free(list->items);
    wf_free(list->views);
    wf_names_release(&list->groups);
    *list = (wf_tensor_list){0};
}

/* ---- Tensors ---- */

static weft_status add(wf_tensor_list *list, const char *prefix, wf_checkpoint_tensor item,
                       wf_layout layout) {
    char group[128];
    snprintf(group, sizeof group, "%s%s", prefix, item.group);
    WF_TRY(wf_names_add(&list->groups, group));
    wf_tensor *view = &list->views[list->count];
    *view = (wf_tensor){layout, item.tensor->device, item.tensor->data};
    list->items[list->count] =
        (wf_checkpoint_tensor){list->groups.items[list->count], item.name, view};
    list->count++;
    return WEFT_OK;
}

static weft_status add_own(wf_tensor_list *list, wf_checkpoint_tensor item, const wf_mesh *wide) {
    return add(list, WF_ISLAND_PREFIX, item, wf_layout_stacked(&item.tensor->layout, wide));
}

static weft_status add_shared(wf_tensor_list *list, wf_checkpoint_tensor item,
                              const wf_mesh *wide) {
    const wf_layout *layout = &item.tensor->layout;
    return add(list, "", item, layout->mesh == wide ? *layout : wf_layout_shared(layout, wide));
}

static weft_status add_outer(wf_tensor_list *list, const wf_outer *outer, bool are_apart) {
    const struct {
        const char *group;
        const wf_tensor_set *set;
        weft_status (*add)(wf_tensor_list *, wf_checkpoint_tensor, const wf_mesh *);
    } sets[OUTER_SETS] = {{"outer.momentum", &outer->momentum, add_shared},
                          {"outer.error", &outer->step_error, add_shared},
                          {"error", &outer->own_error, add_own},
                          {WF_MODEL_GROUP, &outer->start, add_shared}};
    const wf_parameter *parameters = outer->model->outline.parameters;
    for (size_t i = 0; i < (are_apart ? OUTER_SETS : OUTER_SETS - 1); i++) {
        for (size_t p = 0; p < sets[i].set->count; p++) {
            wf_checkpoint_tensor item = {sets[i].group, parameters[p].name,
                                         &sets[i].set->tensors[p]};
            WF_TRY(parameters[p].is_frozen ? WEFT_OK : sets[i].add(list, item, &outer->mesh));
        }
    }
    return WEFT_OK;
}

weft_status wf_islands_widen_list(wf_tensor_list *list, const weft_engine *engine, bool are_apart) {
    if (!engine->islands)
        return WEFT_OK;
    const wf_outer *outer = &engine->islands->outer;
    size_t most = list->count + OUTER_SETS * engine->executor.weights.count;
    wf_tensor_list wide = {0};
    weft_status status;
    WF_CHECK(WF_NEW(wide.items, most));
    WF_CHECK(WF_NEW(wide.views, most));
    for (size_t i = 0; i < list->count; i++) {
        bool is_shared = !are_apart && strcmp(list->items[i].group, WF_MODEL_GROUP) == 0;
        WF_CHECK((is_shared ? add_shared : add_own)(&wide, list->items[i], &outer->mesh));
    }
    WF_CHECK(add_outer(&wide, outer, are_apart));
    WF_SWAP(*list, wide);
done:
    wf_tensor_list_release(&wide);
    return status;
}

/* ---- State ---- */

typedef struct saved_islands {
    int count;
    const json_t *states;
    const char *precision;
    json_int_t steps_apart;
} saved_islands;

weft_status wf_islands_write_state(json_t *state, weft_engine *engine) {
    static const char *const alike[] = {
        "model", "lora", "is_for_chat", "optimizer", "recorded_metrics", "last_step_metrics"};
    if (!engine->islands)
        return WEFT_OK;
    json_t *own = json_copy(state), *all = NULL;
    if (!own)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory while copying the engine's state");
    for (size_t i = 0; i < WF_COUNT(alike); i++)
        json_object_del(own, alike[i]);
    weft_status status;
    WF_CHECK(wf_islands_gather_json(&all, engine, own));
    status = wf_json_set(state, "diloco",
                         json_pack("{ss sI sO}", "precision",
                                   wf_diloco_precision_names[engine->settings->diloco.precision],
                                   "steps_apart", (json_int_t)engine->islands->steps_apart,
                                   "islands", all));
done:
    json_decref(own);
    json_decref(all);
    return status;
}

bool wf_any_island_has(const json_t *state, const char *key) {
    const json_t *islands = json_object_get(json_object_get(state, "diloco"), "islands");
    bool any = json_is_true(json_object_get(state, key));
    for (size_t i = 0; i < json_array_size(islands); i++)
        any = any || json_is_true(json_object_get(json_array_get(islands, i), key));
    return any;
}

static weft_status find_islands(saved_islands *out, const json_t *state) {
    *out = (saved_islands){.count = 1};
    json_t *saved = json_object_get(state, "diloco"), *states;
    if (!saved)
        return WEFT_OK;
    if (json_unpack(saved, "{ss sI so}", "precision", &out->precision, "steps_apart",
                    &out->steps_apart, "islands", &states) != 0 ||
        json_array_size(states) < 2 || !wf_manifest_allows_count(out->steps_apart))
        return wf_fail(WEFT_ERROR_FORMAT, "its state has malformed islands");
    out->states = states;
    out->count = (int)json_array_size(states);
    return WEFT_OK;
}

weft_status wf_islands_read_state(wf_snapshot *out, const json_t *state,
                                  const weft_engine *engine) {
    saved_islands saved;
    WF_TRY(find_islands(&saved, state));
    if (saved.count != wf_island_count(engine))
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "it was trained with mesh.diloco=%d, not %d; to change the number of "
                       "islands, export it and start a new run from that model",
                       saved.count, wf_island_count(engine));
    if (!saved.states)
        return wf_snapshot_read(out, state, engine);
    const char *precision = wf_diloco_precision_names[engine->settings->diloco.precision];
    if (strcmp(saved.precision, precision) != 0)
        return wf_fail(WEFT_ERROR_SETTINGS, "it was trained with diloco.precision=%s, not %s",
                       saved.precision, precision);
    json_t *own = json_copy((json_t *)state);
    json_t *differences = json_array_get(saved.states, (size_t)wf_own_island(engine));
    weft_status status;
    if (json_object_update(own, differences) == 0)
        status = wf_snapshot_read(out, own, engine);
    else
        status = wf_fail(WEFT_ERROR_FORMAT, "an island's state cannot be read");
    json_decref(own);
    out->steps_apart = saved.steps_apart;
    return status;
}

void wf_islands_adopt(weft_engine *engine, const wf_snapshot *snapshot) {
    wf_islands *islands = engine->islands;
    if (!islands)
        return;
    islands->steps_apart = snapshot->steps_apart;
    islands->are_out_of_step = false;
}

weft_status wf_islands_read_merged(const wf_checkpoint *checkpoint, const wf_tensor_list *weights) {
    saved_islands saved;
    WF_TRY(find_islands(&saved, wf_checkpoint_describe(checkpoint)->state));
    if (saved.steps_apart == 0)
        return WEFT_OK;
    return wf_read_mean(checkpoint, weights->items, weights->count, saved.count);
}
