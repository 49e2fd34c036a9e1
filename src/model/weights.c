#include "model/weights.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"

#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* Elements that pass through the host at a time. */
static const int64_t chunk = 1 << 18;

/* Where the folder has one of the model's tensors. A tied one may be there under both names. */
typedef struct source {
    const wf_tensor_entry *entry, *twin;
} source;

typedef struct filler {
    const weft_model *model;
    uint64_t seed;
    wf_safetensors *file;  /* NULL when drawing at random */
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
    WF_TRY(wf_safetensors_read(stored->transposed ? f->spare : f->values, f->file, s->entry, &box,
                               0, count));
    if (stored->transposed)
        wf_transpose(f->values, f->spare, box.shape.dims[0], box.shape.dims[1]);
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(f->values[i]))
            return wf_fail(WEFT_ERROR_FORMAT, "%s: %s holds a value that is not finite",
                           f->model->folder, s->entry->name);
    if (!s->twin)
        return WEFT_OK;
    WF_TRY(wf_safetensors_read(f->spare, f->file, s->twin, &box, 0, count));
    if (memcmp(f->values, f->spare, (size_t)count * sizeof(float)) != 0)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "%s: config.json ties %s to %s, but the two differ; set "
                       "tie_word_embeddings to false to use both",
                       f->model->folder, s->twin->name, s->entry->name);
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

static weft_status assign(const filler *f, const wf_tensor_entry *entry) {
    const weft_model *model = f->model;
    size_t index;
    if (is_spare(model->config.family, entry->name))
        return WEFT_OK;
    if (!recognise(&index, model, entry->name))
        return wf_fail(WEFT_ERROR_FORMAT,
                       "%s: the weights have a tensor %s, which config.json does not explain",
                       model->folder, entry->name);
    source *s = &f->sources[index];
    const wf_tensor_entry *earlier = s->entry;
    bool may_repeat = index == 0 && model->config.tied_head && !s->twin;
    *(earlier ? &s->twin : &s->entry) = entry;
    if (earlier && !may_repeat)
        return wf_fail(WEFT_ERROR_FORMAT, "%s: %s and %s are names for the same tensor",
                       model->folder, earlier->name, entry->name);
    const wf_shape *expected = &model->stored.items[index].shape;
    if (!wf_shape_equal(&entry->shape, expected))
        return wf_fail(WEFT_ERROR_FORMAT, "%s: %s is %s, but config.json makes it %s",
                       model->folder, entry->name, wf_shape_describe(&entry->shape).text,
                       wf_shape_describe(expected).text);
    return WEFT_OK;
}

/* A renamed tensor is both unexplained and missing, and the message then gives both names. */
static weft_status find_sources(filler *f) {
    const wf_stored_tensors *stored = &f->model->stored;
    WF_TRY(WF_NEW(f->sources, stored->count));
    wf_failure failure = {0};
    for (size_t i = 0; i < wf_safetensors_count(f->file); i++)
        wf_failure_keep(&failure, assign(f, wf_safetensors_at(f->file, i)));
    weft_status status = wf_failure_take(&failure);
    for (size_t i = 0; i < stored->count; i++) {
        const char *name = stored->items[i].name;
        if (f->sources[i].entry)
            continue;
        if (status != WEFT_OK)
            return wf_fail(status, "%s, and %s is missing", weft_last_error(), name);
        return wf_fail(WEFT_ERROR_FORMAT, "%s: the tensor %s is missing from the weights",
                       f->model->folder, name);
    }
    return status;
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
        if (f->file)
            WF_TRY(load(f, index, part, rows));
        else
            draw(f, &f->model->outline.parameters[parameter], tensor, first * width, count);
        wf_tensor_write_local(tensor, f->values, first * width, count);
    }
    return WEFT_OK;
}

weft_status wf_weights_fill(const wf_tensor *weights, const weft_model *model, uint64_t seed) {
    filler f = {.model = model, .seed = seed};
    weft_status status = WEFT_OK;
    if (model->folder) {
        WF_CHECK(wf_safetensors_open_folder(&f.file, model->folder));
        WF_CHECK(find_sources(&f));
    }
    for (size_t i = 0; i < model->stored.count; i++) {
        const wf_stored_tensor *stored = &model->stored.items[i];
        if (wf_shape_elements(&stored->shape) > chunk)
            wf_log_progress("%s weights: %zu%%", f.file ? "loading" : "initialising",
                            100 * i / model->stored.count);
        for (int part = 0; part < stored->part_count; part++)
            WF_CHECK(fill_part(&f, weights, i, part));
    }
done:
    wf_safetensors_close(f.file);
    wf_free(f.sources);
    wf_free(f.values);
    return status;
}
