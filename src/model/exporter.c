#include "model/exporter.h"

#include "base/memory.h"
#include "base/text.h"
#include "model/adapter.h"

#include <string.h>

typedef wf_export_item item;

static weft_status add(wf_exporter *e, const char *prefix, const char *name,
                       const wf_stored_tensor *tensor, bool merges) {
    WF_TRY(WF_RESERVE(e->items, e->capacity, e->count + 1));
    item *next = &e->items[e->count];
    *next = (item){.tensors = {tensor}};
    if (merges)
        wf_lora_find_pair(next->tensors + 1, &e->model->stored, name);
    WF_TRY(wf_text_format(&next->name, "%s%s", prefix, name));
    e->count++;
    return WEFT_OK;
}

bool wf_exporter_unties_head(const weft_model *model) {
    return model->config.tied_head && wf_lora_adapts(&model->lora, WF_HEAD_NAME);
}

weft_status wf_exporter_list_merged(wf_exporter *e) {
    const wf_stored_tensors *stored = &e->model->stored;
    for (const wf_stored_tensor *t = stored->items; t < stored->items + stored->count; t++)
        if (!t->is_adapter)
            WF_TRY(add(e, "", t->name, t, e->model->lora.rank > 0));
    return wf_exporter_unties_head(e->model) ? add(e, "", WF_HEAD_NAME, stored->items, true)
                                             : WEFT_OK;
}

weft_status wf_exporter_list_adapter(wf_exporter *e) {
    const weft_model *model = e->model;
    const wf_stored_tensors *stored = &model->stored;
    for (const wf_stored_tensor *t = stored->items; t < stored->items + stored->count; t++)
        if (!t->is_frozen)
            WF_TRY(add(e, WF_ADAPTER_PREFIX, t->name, t, false));
    /* PEFT gives a saved head a copy of its own. */
    if (model->lora.trains_embeddings && model->config.tied_head)
        return add(e, WF_ADAPTER_PREFIX, WF_HEAD_NAME, stored->items, false);
    return WEFT_OK;
}

static bool needs_gathering(const wf_exporter *e, const item *it) {
    const wf_stored_tensor *stored = it->tensors[0];
    return it->tensors[1] || stored->transposed || stored->part_count > 1 ||
           wf_layout_axes(&e->weights[stored->parts[0]].layout, WF_SPLIT) != 0;
}

static weft_status restore(float *values, const wf_exporter *e, const item *it, int64_t first,
                           int64_t count) {
    if (!e->sources)
        return WEFT_OK;
    WF_TRY(wf_tensor_status(e->weights));
    return wf_sources_restore(values, e->sources, it->tensors[0], e->weights, first, count);
}

/* `out` is NULL, or has room for the item's tensors end to end. */
static weft_status fetch_next(wf_exporter *e, float *out) {
    const item *it = &e->items[e->fetched++];
    float *places[WF_EXPORT_TENSORS] = {0};
    wf_failure failure = {0};
    for (int i = 0; needs_gathering(e, it) && i < WF_EXPORT_TENSORS && it->tensors[i]; i++) {
        places[i] = out;
        wf_failure_keep(&failure, wf_stored_gather(out, it->tensors[i], e->weights));
        out = out ? out + wf_shape_elements(&it->tensors[i]->shape) : NULL;
    }
    if (places[0] && failure.status == WEFT_OK)
        wf_failure_keep(&failure,
                        restore(places[0], e, it, 0, wf_shape_elements(&it->tensors[0]->shape)));
    if (places[2] && failure.status == WEFT_OK)
        wf_lora_merge(places[0], places[1], places[2], it->tensors[0], &e->model->lora,
                      e->weights->device->threads);
    return wf_failure_take(&failure);
}

static weft_status reserve_whole(wf_exporter *e, const item *it) {
    int64_t elements = 0;
    for (int i = 0; needs_gathering(e, it) && i < WF_EXPORT_TENSORS && it->tensors[i]; i++)
        elements += wf_shape_elements(&it->tensors[i]->shape);
    return WF_RESERVE(e->whole, e->whole_capacity, elements);
}

wf_tensor_entry wf_exporter_entry(const wf_exporter *e, size_t index, wf_dtype dtype) {
    return (wf_tensor_entry){e->items[index].name, dtype, e->items[index].tensors[0]->shape};
}

bool wf_exporter_needs_gathering(const wf_exporter *e, size_t index) {
    return needs_gathering(e, &e->items[index]);
}

/* For an item that needs no gathering. */
static weft_status read_in_place(float *out, const wf_exporter *e, const item *it, int64_t first,
                                 int64_t count) {
    wf_tensor local = wf_stored_part(it->tensors[0], 0, e->weights);
    wf_tensor_read_local(out, &local, first, count);
    return restore(out, e, it, first, count);
}

static weft_status take_next(void *out, wf_exporter *e, wf_dtype dtype) {
    const item *it = &e->items[e->fetched];
    int64_t elements = wf_shape_elements(&it->tensors[0]->shape);
    WF_TRY(reserve_whole(e, it));
    WF_TRY(WF_RESERVE(e->whole, e->whole_capacity, elements));
    WF_TRY(fetch_next(e, e->whole));
    WF_TRY(needs_gathering(e, it) ? WEFT_OK : read_in_place(e->whole, e, it, 0, elements));
    wf_dtype_stream(out, e->whole, (size_t)elements, dtype);
    return WEFT_OK;
}

weft_status wf_exporter_take(void *out, wf_exporter *e, wf_dtype dtype) {
    WF_TRY(take_next(out, e, dtype));
    return wf_tensor_status(e->weights);
}

static weft_status read_weights(float *out, size_t index, int64_t first, int64_t count,
                                void *user) {
    wf_exporter *e = user;
    const item *it = &e->items[index];
    if (index == e->fetched) {
        WF_TRY(reserve_whole(e, it));
        WF_TRY(fetch_next(e, e->whole));
    }
    if (needs_gathering(e, it))
        memcpy(out, e->whole + first, (size_t)count * sizeof(float));
    else
        WF_TRY(read_in_place(out, e, it, first, count));
    return wf_tensor_status(e->weights);
}

weft_status wf_exporter_write(wf_exporter *e, const char *path, wf_dtype dtype) {
    wf_tensor_entry *entries;
    WF_TRY(WF_NEW(entries, e->count));
    for (size_t i = 0; i < e->count; i++)
        entries[i] = wf_exporter_entry(e, i, dtype);
    weft_status status = wf_safetensors_write(NULL, path, entries, e->count, read_weights, e);
    wf_free(entries);
    return status;
}

weft_status wf_exporter_finish(wf_exporter *e) {
    wf_failure failure = {0};
    while (e->fetched < e->count)
        wf_failure_keep(&failure, fetch_next(e, NULL));
    wf_exporter_release(e);
    return wf_failure_take(&failure);
}

void wf_exporter_release(wf_exporter *e) {
    for (size_t i = 0; i < e->count; i++)
        wf_free(e->items[i].name);
    wf_free(e->items);
    wf_free(e->whole);
    *e = (wf_exporter){0};
}
