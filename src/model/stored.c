#include "model/stored.h"

#include "base/memory.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    TRANSPOSED_BLOCK = 16
};

/* What follows the module in a parameter's name, from its dot. */
static const char *role_of(const char *name) {
    const char *adapter = strstr(name, ".lora_");
    return adapter ? adapter : strrchr(name, '.');
}

static const char layers[] = "model.layers.";

/* The name's module, without the layer before it, if the family stores that somewhere else. */
static const wf_stored_module *find_module(const wf_family *family, const char *name) {
    if (wf_text_starts_with(name, layers))
        name = strchr(name + strlen(layers), '.') + 1;
    size_t length = (size_t)(role_of(name) - name);
    for (const wf_stored_module *m = family->modules; m && m->module; m++)
        if (strlen(m->module) == length && strncmp(m->module, name, length) == 0)
            return m;
    return NULL;
}

weft_status wf_stored_name(char **out, const wf_family *family, const char *name, int layer) {
    const wf_stored_module *module = find_module(family, name);
    if (!module)
        return wf_text_copy(out, name);
    char prefix[64] = "";
    if (wf_text_starts_with(name, layers))
        snprintf(prefix, sizeof prefix, "%s%d.",
                 family->layer_prefix ? family->layer_prefix : layers, layer);
    return wf_text_format(out, "%s%s%s", prefix, module->place, role_of(name));
}

/* Gives `out` its name and its orientation. */
static weft_status locate(wf_stored_tensor *out, const wf_family *family,
                          const wf_parameter *parameter) {
    const wf_stored_module *module = find_module(family, parameter->name);
    out->is_frozen = parameter->is_frozen;
    out->is_adapter = wf_text_starts_with(role_of(parameter->name), ".lora_");
    out->transposed =
        module && module->transposed && parameter->layout.shape.rank == 2 && !out->is_adapter;
    return wf_stored_name(&out->name, family, parameter->name, parameter->layer);
}

/* An earlier tensor of the last one's layer and name, or else the last one itself. */
static wf_stored_tensor *first_namesake(const wf_stored_tensors *list, const wf_graph *graph,
                                        int layer) {
    wf_stored_tensor *last = &list->items[list->count - 1];
    for (size_t i = list->count - 1;
         i-- > 0 && graph->parameters[list->items[i].parts[0]].layer == layer;)
        if (strcmp(list->items[i].name, last->name) == 0)
            return &list->items[i];
    return last;
}

static void add_part(wf_stored_tensor *stored, size_t parameter, const wf_shape *shape) {
    int64_t *rows = &stored->shape.dims[stored->transposed];
    stored->parts[stored->part_count] = parameter;
    stored->first_rows[stored->part_count++] = *rows;
    *rows += shape->dims[0];
    stored->shape.rank = shape->rank;
    stored->shape.dims[!stored->transposed] = shape->dims[1];
}

static weft_status add_tensor(wf_stored_tensors *list, const wf_family *family,
                              const wf_graph *graph, size_t p) {
    const wf_parameter *parameter = &graph->parameters[p];
    wf_stored_tensor *next = &list->items[list->count++];
    WF_TRY(locate(next, family, parameter));
    wf_stored_tensor *home = first_namesake(list, graph, parameter->layer);
    add_part(home, p, &parameter->layout.shape);
    if (home != next) {
        wf_free(next->name);
        list->items[--list->count] = (wf_stored_tensor){0};
    }
    return WEFT_OK;
}

weft_status wf_expert_name(char **out, const char *name, int64_t expert) {
    int before = (int)strcspn(name, "*");
    return wf_text_format(out, "%.*s%" PRId64 "%s", before, name, expert, name + before + 1);
}

static weft_status add_experts(wf_stored_tensors *list, const wf_family *family,
                               const wf_graph *graph, size_t p) {
    const int64_t *dims = graph->parameters[p].layout.shape.dims;
    wf_stored_tensor stack = {.is_expert = true};
    weft_status status = locate(&stack, family, &graph->parameters[p]);
    add_part(&stack, p, &(wf_shape){2, {dims[1], dims[2]}});
    for (; status == WEFT_OK && stack.expert < dims[0]; stack.expert++) {
        wf_stored_tensor *next = &list->items[list->count];
        *next = stack;
        status = wf_expert_name(&next->name, stack.name, stack.expert);
        list->count += status == WEFT_OK;
    }
    wf_free(stack.name);
    return status;
}

weft_status wf_stored_list(wf_stored_tensors *out, const wf_family *family, const wf_graph *graph) {
    *out = (wf_stored_tensors){.places = json_object()};
    int64_t most = 0;
    for (size_t p = 0; p < graph->parameter_count; p++)
        most += graph->parameters[p].layout.shape.rank == 3 ? graph->experts : 1;
    WF_TRY(WF_NEW(out->items, most));
    for (size_t p = 0; p < graph->parameter_count; p++)
        WF_TRY(graph->parameters[p].layout.shape.rank == 3 ? add_experts(out, family, graph, p)
                                                           : add_tensor(out, family, graph, p));
    for (size_t i = 0; i < out->count; i++)
        WF_TRY(wf_json_set(out->places, out->items[i].name, json_integer((json_int_t)i)));
    return WEFT_OK;
}

const wf_stored_tensor *wf_stored_find(const wf_stored_tensors *list, const char *name) {
    const json_t *place = json_object_get(list->places, name);
    return place ? &list->items[json_integer_value(place)] : NULL;
}

wf_tensor wf_stored_part(const wf_stored_tensor *stored, int part, const wf_tensor *tensors) {
    const wf_tensor *tensor = &tensors[stored->parts[part]];
    return stored->is_expert ? wf_tensor_slice(tensor, stored->expert) : *tensor;
}

void wf_stored_release(wf_stored_tensors *list) {
    for (size_t i = 0; i < list->count; i++)
        wf_free(list->items[i].name);
    wf_free(list->items);
    json_decref(list->places);
    *list = (wf_stored_tensors){0};
}

wf_box wf_stored_box(const wf_stored_tensor *stored, int part, wf_box box) {
    box.offsets[0] += stored->first_rows[part];
    if (!stored->transposed)
        return box;
    return (wf_box){{box.offsets[1], box.offsets[0]}, {2, {box.shape.dims[1], box.shape.dims[0]}}};
}

void wf_transpose(float *to, const float *from, int64_t rows, int64_t columns) {
    for (int64_t first = 0; first < rows; first += TRANSPOSED_BLOCK)
        for (int64_t column = 0; column < columns; column++)
            for (int64_t row = first; row < wf_min(first + TRANSPOSED_BLOCK, rows); row++)
                to[column * rows + row] = from[row * columns + column];
}

int64_t wf_stored_part_offset(const wf_stored_tensor *stored, int part) {
    int64_t width = stored->shape.rank > 1 ? stored->shape.dims[!stored->transposed] : 1;
    return stored->first_rows[part] * width;
}

/* A rank that fails still takes part in every gather. */
weft_status wf_stored_gather(float *host_out, const wf_stored_tensor *stored,
                             const wf_tensor *tensors) {
    wf_failure failure = {0};
    float *upright = host_out;
    if (host_out && stored->transposed)
        wf_failure_keep(&failure, WF_NEW(upright, wf_shape_elements(&stored->shape)));
    for (int i = 0; i < stored->part_count; i++) {
        wf_tensor part = wf_stored_part(stored, i, tensors);
        wf_failure_keep(
            &failure,
            wf_tensor_gather(upright ? upright + wf_stored_part_offset(stored, i) : NULL, &part));
    }
    if (upright && upright != host_out) {
        wf_transpose(host_out, upright, stored->shape.dims[1], stored->shape.dims[0]);
        wf_free(upright);
    }
    return wf_failure_take(&failure);
}

void wf_stored_write(const wf_stored_tensor *stored, const wf_tensor *tensors,
                     const float *host_values, float *scratch) {
    if (stored->transposed) {
        wf_transpose(scratch, host_values, stored->shape.dims[0], stored->shape.dims[1]);
        host_values = scratch;
    }
    for (int i = 0; i < stored->part_count; i++) {
        wf_tensor part = wf_stored_part(stored, i, tensors);
        wf_tensor_write_whole(&part, host_values + wf_stored_part_offset(stored, i));
    }
}
