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

static void draw(const filler *f, const wf_parameter *parameter, const wf_tensor *tensor,
                 int64_t first, int64_t count) {
    const wf_model_config *config = &f->model->config;
    wf_initializer initializer = parameter->initializer;
    if (initializer == WF_INITIALIZE_ZEROS || initializer == WF_INITIALIZE_ONES) {
        for (int64_t i = 0; i < count; i++)
            f->values[i] = initializer == WF_INITIALIZE_ONES ? 1.0F : 0.0F;
        return;
    }
    wf_box box = wf_layout_local(&tensor->layout);
    bool is_whole = wf_shape_equal(&box.shape, &tensor->layout.shape);
    uint64_t key = wf_random_key(f->seed, parameter->name);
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
    return found;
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
        return wf_fail(WEFT_ERROR_FORMAT, "%s: %s and %s are names for the same tensor", folder,
                       earlier->name, entry->name);
    if (!wf_shape_equal(&entry->shape, &stored->shape))
        return wf_fail(WEFT_ERROR_FORMAT, "%s: %s is %s, but config.json makes it %s", folder,
                       entry->name, wf_shape_describe(&entry->shape).text,
                       wf_shape_describe(&stored->shape).text);
    return WEFT_OK;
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
    size_t parameter = f->model->stored.items[index].parts[part];
    const wf_tensor *tensor = &weights[parameter];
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
            draw(f, &f->model->outline.parameters[parameter], tensor, first * width, count);
        if (f->model->stored.items[index].is_frozen && wf_layout_is_owner(&tensor->layout))
            f->frozen_checksum +=
                checksum(f->values, count, wf_random_key(0, f->model->stored.items[index].name));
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
