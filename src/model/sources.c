#include "model/sources.h"

#include "base/memory.h"
#include "base/text.h"
#include "io/hub.h"
#include "model/adapter.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

enum {
    RESTORED_ELEMENTS = 1 << 12 /* at a time */
};

/* Old checkpoints store the rotary frequencies, which the config already gives. */
static bool is_spare(const wf_family *family, const char *name) {
    bool spare = wf_text_ends_with(name, ".rotary_emb.inv_freq");
    for (const char *const *pattern = family->spare_tensors; pattern && *pattern; pattern++)
        spare = spare || fnmatch(*pattern, name, 0) == 0;
    return spare;
}

/* Which of the model's tensors the folder has under this name, if any. */
static bool recognise(size_t *out, const weft_model *model, const char *name) {
    bool found = wf_model_find_tensor(out, model, name) == WEFT_OK;
    for (const wf_rename *p = model->config.family->other_prefixes; !found && p && p->from; p++) {
        char usual[256];
        found = wf_text_starts_with(name, p->from) &&
                snprintf(usual, sizeof usual, "%s%s", p->to, name + strlen(p->from)) <
                    (int)sizeof usual &&
                wf_model_find_tensor(out, model, usual) == WEFT_OK;
    }
    const wf_rename *infix = &model->config.family->other_infix;
    const char *place = infix->from ? strstr(name, infix->from) : NULL;
    if (found || !place)
        return found;
    char usual[256];
    return snprintf(usual, sizeof usual, "%.*s%s%s", (int)(place - name), name, infix->to,
                    place + strlen(infix->from)) < (int)sizeof usual &&
           wf_model_find_tensor(out, model, usual) == WEFT_OK;
}

static weft_status refuse_twins(const char *folder, const wf_tensor_entry *a,
                                const wf_tensor_entry *b) {
    return wf_fail(WEFT_ERROR_FORMAT, "%s: %s and %s are names for the same tensor", folder,
                   a->name, b->name);
}

static weft_status check_shape(const char *folder, const wf_tensor_entry *entry,
                               const wf_shape *shape) {
    if (wf_shape_equal(&entry->shape, shape))
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_FORMAT, "%s: %s is %s, but config.json makes it %s", folder,
                   entry->name, wf_shape_describe(&entry->shape).text,
                   wf_shape_describe(shape).text);
}

/* transformers 5 can store a layer's experts as two tensors. Each expert's rows in one are those of
 * these stacks, one after the other. */
static const struct fusion {
    const char *ending, *stacks[2];
    int count;
} fusions[] = {{".experts.gate_up_proj", {"gate_proj", "up_proj"}, 2},
               {".experts.down_proj", {"down_proj"}, 1}};

/* The first expert's tensor of a stack in the layer that `name` is of, or NULL. */
static const wf_stored_tensor *find_stack(const weft_model *model, const char *name,
                                          const char *stack) {
    for (size_t i = 0; i < model->stored.count; i++) {
        const wf_stored_tensor *stored = &model->stored.items[i];
        if (!stored->is_expert || stored->expert > 0)
            continue;
        const char *own = model->outline.parameters[stored->parts[0]].name;
        size_t layer_length = (size_t)(strstr(own, WF_EXPERTS_MODULE) - own);
        char ending[32];
        snprintf(ending, sizeof ending, ".%s.weight", stack);
        if (strncmp(own, name, layer_length) == 0 && wf_text_ends_with(own, ending))
            return stored;
    }
    return NULL;
}

static const struct fusion *find_fusion(const weft_model *model, const char *name) {
    for (const struct fusion *fusion = fusions; fusion < fusions + WF_COUNT(fusions); fusion++)
        if (wf_text_ends_with(name, fusion->ending) && find_stack(model, name, fusion->stacks[0]))
            return fusion;
    return NULL;
}

static weft_status assign_fused(const wf_sources *all, const wf_tensor_entry *entry,
                                const struct fusion *fusion) {
    const weft_model *model = all->model;
    int64_t experts = model->config.experts.count;
    wf_shape shape = {3, {experts}};
    for (int i = 0; i < fusion->count; i++) {
        const wf_stored_tensor *first = find_stack(model, entry->name, fusion->stacks[i]);
        wf_source *sources = &all->items[first - model->stored.items];
        for (wf_source *s = sources; s < sources + experts; s++) {
            if (s->entry)
                return refuse_twins(model->folder, s->entry, entry);
            *s = (wf_source){entry, NULL, all->file, model->folder, true, shape.dims[1]};
        }
        shape.dims[1] += first->shape.dims[0];
        shape.dims[2] = first->shape.dims[1];
    }
    return check_shape(model->folder, entry, &shape);
}

/* An adapter's tensor takes the place of the model's own. */
static weft_status assign(const wf_sources *all, const wf_safetensors *file, size_t position) {
    const weft_model *model = all->model;
    const wf_tensor_entry *entry = wf_safetensors_at(file, position);
    bool is_adapters = file == all->adapter_file;
    const char *folder = is_adapters ? model->adapter_folder : model->folder;
    char name[256];
    if (is_adapters)
        wf_adapter_tensor_name(name, sizeof name, entry->name);
    size_t index;
    if (is_spare(model->config.family, entry->name))
        return WEFT_OK;
    const struct fusion *fusion = is_adapters ? NULL : find_fusion(model, entry->name);
    if (fusion)
        return assign_fused(all, entry, fusion);
    if (!recognise(&index, model, is_adapters ? name : entry->name))
        return wf_fail(WEFT_ERROR_FORMAT,
                       "%s: the weights have a tensor %s, which config.json does not explain",
                       folder, entry->name);
    const wf_stored_tensor *stored = &model->stored.items[index];
    if (is_adapters && stored->is_frozen && index > 0 && strcmp(name, WF_HEAD_NAME) != 0)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "%s: the adapter replaces %s, and only the embedding and the head may be; "
                       "merge it with PEFT first",
                       folder, stored->name);
    wf_source *s = &all->items[index];
    if (s->file != file)
        *s = (wf_source){.file = file, .folder = folder};
    const wf_tensor_entry *earlier = s->entry;
    bool may_repeat = index == 0 && model->config.tied_head && !s->twin;
    *(earlier ? &s->twin : &s->entry) = entry;
    if (earlier && !may_repeat)
        return refuse_twins(folder, earlier, entry);
    return check_shape(folder, entry, &stored->shape);
}

/* A renamed tensor is both unexplained and missing, and the message then gives both names. */
static weft_status find_sources(wf_sources *all, const wf_safetensors *file) {
    const wf_stored_tensors *stored = &all->model->stored;
    bool is_adapters = file == all->adapter_file;
    wf_failure failure = {0};
    for (size_t i = 0; i < wf_safetensors_count(file); i++)
        wf_failure_keep(&failure, assign(all, file, i));
    weft_status status = wf_failure_take(&failure);
    for (size_t i = 0; i < stored->count; i++) {
        const char *name = stored->items[i].name;
        if (all->items[i].entry || stored->items[i].is_adapter != is_adapters)
            continue;
        if (status != WEFT_OK)
            return wf_fail(status, "%s, and %s is missing", weft_last_error(), name);
        return wf_fail(WEFT_ERROR_FORMAT, "%s: the tensor %s is missing from the weights",
                       is_adapters ? all->model->adapter_folder : all->model->folder, name);
    }
    return status;
}

weft_status wf_sources_open(wf_sources *all, const weft_model *model) {
    *all = (wf_sources){model};
    WF_TRY(WF_NEW(all->items, model->stored.count));
    if (model->folder) {
        WF_TRY(wf_hub_fetch_weights(model->hub_id, NULL));
        WF_TRY(wf_safetensors_open_folder(&all->file, model->folder));
        WF_TRY(find_sources(all, all->file));
    }
    if (!model->adapter_folder)
        return WEFT_OK;
    WF_TRY(wf_adapter_open_weights(&all->adapter_file, model->adapter_folder));
    WF_TRY(find_sources(all, all->adapter_file));
    const wf_source *tied = model->config.tied_head ? all->items : NULL;
    if (tied && model->lora.trains_embeddings && tied->file == all->adapter_file && !tied->twin)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "%s: the adapter replaces only one of the embedding and the head, which the "
                       "model ties; merge it with PEFT first",
                       model->adapter_folder);
    return WEFT_OK;
}

void wf_sources_close(wf_sources *all) {
    wf_safetensors_close(all->file);
    wf_safetensors_close(all->adapter_file);
    wf_free(all->items);
    *all = (wf_sources){0};
}

weft_status wf_sources_read(float *out, const wf_sources *all, size_t index, wf_box box,
                            int64_t first, int64_t count) {
    const wf_source *s = &all->items[index];
    if (s->is_fused)
        box = (wf_box){
            {all->model->stored.items[index].expert, s->first_row + box.offsets[0], box.offsets[1]},
            {3, {1, box.shape.dims[0], box.shape.dims[1]}}};
    return wf_safetensors_read(out, s->file, s->entry, &box, first, count);
}

static bool was_rounded(const wf_sources *all, size_t index, const wf_tensor *weights) {
    const wf_stored_tensor *stored = &all->model->stored.items[index];
    const wf_tensor_entry *entry = all->items[index].entry;
    wf_dtype held = weights[stored->parts[0]].layout.type;
    return stored->is_frozen && entry && held != WF_DTYPE_F32 && held != entry->dtype;
}

bool wf_sources_were_rounded(const wf_sources *all, const wf_tensor *weights) {
    bool any = false;
    for (size_t i = 0; i < all->model->stored.count; i++)
        any = any || was_rounded(all, i, weights);
    return any;
}

weft_status wf_sources_restore(float *values, const wf_sources *all, const wf_stored_tensor *stored,
                               const wf_tensor *weights, int64_t first, int64_t count) {
    size_t index = all->items ? (size_t)(stored - all->model->stored.items) : 0;
    if (!all->items || !was_rounded(all, index, weights))
        return WEFT_OK;
    for (int64_t done = 0; done < count; done += RESTORED_ELEMENTS) {
        uint16_t held[RESTORED_ELEMENTS], found[RESTORED_ELEMENTS];
        int64_t some = wf_min(RESTORED_ELEMENTS, count - done);
        wf_dtype_narrow(held, values + done, (size_t)some, WF_DTYPE_BF16);
        WF_TRY(wf_sources_read(values + done, all, index, (wf_box){.shape = stored->shape},
                               first + done, some));
        wf_dtype_narrow(found, values + done, (size_t)some, WF_DTYPE_BF16);
        if (memcmp(held, found, (size_t)some * sizeof *held) != 0)
            return wf_fail(WEFT_ERROR_STATE,
                           "%s: %s has changed since it was loaded, and a merged model starts from "
                           "it; put the file back and export again",
                           all->items[index].folder, stored->name);
    }
    return WEFT_OK;
}
