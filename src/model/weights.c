#include "model/weights.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"
#include "io/hub.h"
#include "model/adapter.h"

#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* Elements that pass through the host at a time. */
static const int64_t chunk = 1 << 18;

/* Where the folder has one of the model's tensors. A tied one may be there under both names. */
typedef struct source {
    const wf_tensor_entry *entry, *twin; /* with neither, it is drawn at random */
    const wf_safetensors *file;
    const char *folder;
    bool is_fused;     /* the entry is [experts, rows, columns], */
    int64_t first_row; /* and this expert's matrix begins at this one of its rows */
} source;

typedef struct filler {
    const weft_model *model;
    uint64_t seed;
    wf_safetensors *file, *adapter_file; /* each may be NULL */
    uint64_t frozen_checksum;
    source *sources;       /* by stored tensor */
    float *values, *spare; /* each has room for a chunk, or for one row if that is more */
    size_t capacity;
} filler;

static void draw(const filler *f, const wf_stored_tensor *stored, int part, const wf_tensor *tensor,
                 int64_t first, int64_t count) {
    const wf_model_config *config = &f->model->config;
    const wf_parameter *parameter = &f->model->outline.parameters[stored->parts[part]];
    wf_initializer initializer = parameter->initializer;
    if (initializer == WF_INITIALIZE_ZEROS || initializer == WF_INITIALIZE_ONES) {
        for (int64_t i = 0; i < count; i++)
            f->values[i] = initializer == WF_INITIALIZE_ONES ? 1.0F : 0.0F;
        return;
    }
    wf_box box = wf_layout_local(&tensor->layout);
    bool is_whole = wf_shape_equal(&box.shape, &tensor->layout.shape);
    uint64_t key = wf_random_key(f->seed, stored->is_expert ? stored->name : parameter->name);
    float deviation = (float)config->initializer_range;
    if (initializer == WF_INITIALIZE_NORMAL_BY_DEPTH)
        deviation /= sqrtf(2 * (float)config->layers);
    if (initializer == WF_INITIALIZE_BY_INPUTS)
        deviation = 1 / sqrtf(3 * (float)tensor->layout.shape.dims[1]);
#pragma omp parallel for num_threads(tensor->device->threads) if (count > 4096)
    for (int64_t i = 0; i < count; i++) {
        int64_t place =
            is_whole ? first + i : wf_box_locate(&box, &tensor->layout.shape, first + i);
        f->values[i] = deviation * wf_random_normal(key, (uint64_t)place);
    }
}

/* Reads the rows `box` of one part of stored tensor `index`. */
static weft_status load(const filler *f, size_t index, int part, wf_box box) {
    const wf_stored_tensor *stored = &f->model->stored.items[index];
    const source *s = &f->sources[index];
    int64_t count = wf_shape_elements(&box.shape);
    box = wf_stored_box(stored, part, box);
    if (s->is_fused)
        box = (wf_box){{stored->expert, s->first_row + box.offsets[0], box.offsets[1]},
                       {3, {1, box.shape.dims[0], box.shape.dims[1]}}};
    WF_TRY(wf_safetensors_read(stored->transposed ? f->spare : f->values, s->file, s->entry, &box,
                               0, count));
    if (stored->transposed)
        wf_transpose(f->values, f->spare, box.shape.dims[0], box.shape.dims[1]);
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(f->values[i]))
            return wf_fail(WEFT_ERROR_FORMAT, "%s: %s holds a value that is not finite", s->folder,
                           s->entry->name);
    if (!s->twin)
        return WEFT_OK;
    WF_TRY(wf_safetensors_read(f->spare, s->file, s->twin, &box, 0, count));
    if (memcmp(f->values, f->spare, (size_t)count * sizeof(float)) != 0)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "%s: config.json ties %s to %s, but the two differ; set "
                       "tie_word_embeddings to false to use both",
                       s->folder, s->twin->name, s->entry->name);
    return WEFT_OK;
}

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

static weft_status assign_fused(const filler *f, const wf_tensor_entry *entry,
                                const struct fusion *fusion) {
    const weft_model *model = f->model;
    int64_t experts = model->config.experts.count;
    wf_shape shape = {3, {experts}};
    for (int i = 0; i < fusion->count; i++) {
        const wf_stored_tensor *first = find_stack(model, entry->name, fusion->stacks[i]);
        source *sources = &f->sources[first - model->stored.items];
        for (source *s = sources; s < sources + experts; s++) {
            if (s->entry)
                return refuse_twins(model->folder, s->entry, entry);
            *s = (source){entry, NULL, f->file, model->folder, true, shape.dims[1]};
        }
        shape.dims[1] += first->shape.dims[0];
        shape.dims[2] = first->shape.dims[1];
    }
    return check_shape(model->folder, entry, &shape);
}

/* An adapter's tensor takes the place of the model's own. */
static weft_status assign(const filler *f, const wf_safetensors *file, size_t position) {
    const weft_model *model = f->model;
    const wf_tensor_entry *entry = wf_safetensors_at(file, position);
    bool is_adapters = file == f->adapter_file;
    const char *folder = is_adapters ? model->adapter_folder : model->folder;
    char name[256];
    if (is_adapters)
        wf_adapter_tensor_name(name, sizeof name, entry->name);
    size_t index;
    if (is_spare(model->config.family, entry->name))
        return WEFT_OK;
    const struct fusion *fusion = is_adapters ? NULL : find_fusion(model, entry->name);
    if (fusion)
        return assign_fused(f, entry, fusion);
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
    source *s = &f->sources[index];
    if (s->file != file)
        *s = (source){.file = file, .folder = folder};
    const wf_tensor_entry *earlier = s->entry;
    bool may_repeat = index == 0 && model->config.tied_head && !s->twin;
    *(earlier ? &s->twin : &s->entry) = entry;
    if (earlier && !may_repeat)
        return refuse_twins(folder, earlier, entry);
    return check_shape(folder, entry, &stored->shape);
}

/* A renamed tensor is both unexplained and missing, and the message then gives both names. */
static weft_status find_sources(filler *f, const wf_safetensors *file) {
    const wf_stored_tensors *stored = &f->model->stored;
    bool is_adapters = file == f->adapter_file;
    wf_failure failure = {0};
    for (size_t i = 0; i < wf_safetensors_count(file); i++)
        wf_failure_keep(&failure, assign(f, file, i));
    weft_status status = wf_failure_take(&failure);
    for (size_t i = 0; i < stored->count; i++) {
        const char *name = stored->items[i].name;
        if (f->sources[i].entry || stored->items[i].is_adapter != is_adapters)
            continue;
        if (status != WEFT_OK)
            return wf_fail(status, "%s, and %s is missing", weft_last_error(), name);
        return wf_fail(WEFT_ERROR_FORMAT, "%s: the tensor %s is missing from the weights",
                       is_adapters ? f->model->adapter_folder : f->model->folder, name);
    }
    return status;
}

static weft_status open_sources(filler *f) {
    const weft_model *model = f->model;
    WF_TRY(WF_NEW(f->sources, model->stored.count));
    if (model->folder) {
        WF_TRY(wf_hub_fetch_weights(model->hub_id, NULL));
        WF_TRY(wf_safetensors_open_folder(&f->file, model->folder));
        WF_TRY(find_sources(f, f->file));
    }
    if (!model->adapter_folder)
        return WEFT_OK;
    WF_TRY(wf_adapter_open_weights(&f->adapter_file, model->adapter_folder));
    WF_TRY(find_sources(f, f->adapter_file));
    const source *tied = model->config.tied_head ? f->sources : NULL;
    if (tied && model->lora.trains_embeddings && tied->file == f->adapter_file && !tied->twin)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "%s: the adapter replaces only one of the embedding and the head, which the "
                       "model ties; merge it with PEFT first",
                       model->adapter_folder);
    return WEFT_OK;
}

/* A sum, so that the way that the ranks share a tensor out cannot change it. */
static uint64_t checksum(const float *values, int64_t count, uint64_t key) {
    uint64_t sum = 0;
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        sum += (uint64_t)bits * (bits + 1U);
    }
    return sum * (key | 1);
}

/* Fills the local shard of one part of stored tensor `index`, some whole rows at a time. */
static weft_status fill_part(filler *f, const wf_tensor *weights, size_t index, int part) {
    const wf_stored_tensor *stored = &f->model->stored.items[index];
    const wf_tensor view = wf_stored_part(stored, part, weights), *tensor = &view;
    wf_box shard = wf_layout_local(&tensor->layout), rows = shard;
    int64_t width = shard.shape.rank > 1 ? shard.shape.dims[1] : 1;
    if (width == 0)
        return WEFT_OK;
    int64_t step = wf_max(chunk / width, 1);
    WF_TRY(WF_RESERVE(f->values, f->capacity, 2 * step * width));
    f->spare = f->values + step * width;
    for (int64_t first = 0; first < shard.shape.dims[0]; first += step) {
        rows.offsets[0] = shard.offsets[0] + first;
        rows.shape.dims[0] = wf_min(step, shard.shape.dims[0] - first);
        int64_t count = rows.shape.dims[0] * width;
        if (f->sources[index].entry)
            WF_TRY(load(f, index, part, rows));
        else
            draw(f, stored, part, tensor, first * width, count);
        if (stored->is_frozen && wf_layout_is_owner(&tensor->layout))
            f->frozen_checksum += checksum(f->values, count, wf_random_key(0, stored->name));
        wf_tensor_write_local(tensor, f->values, first * width, count);
    }
    return WEFT_OK;
}

weft_status wf_weights_fill(uint64_t *frozen_checksum, const wf_tensor *weights,
                            const weft_model *model, uint64_t seed) {
    filler f = {.model = model, .seed = seed};
    weft_status status;
    WF_CHECK(open_sources(&f));
    for (size_t i = 0; i < model->stored.count; i++) {
        const wf_stored_tensor *stored = &model->stored.items[i];
        if (wf_shape_elements(&stored->shape) > chunk)
            wf_log_progress("%s weights: %zu%%", f.file ? "loading" : "initialising",
                            100 * i / model->stored.count);
        for (int part = 0; part < stored->part_count; part++)
            WF_CHECK(fill_part(&f, weights, i, part));
    }
    *frozen_checksum = f.frozen_checksum;
done:
    wf_safetensors_close(f.file);
    wf_safetensors_close(f.adapter_file);
    wf_free(f.sources);
    wf_free(f.values);
    return status;
}
