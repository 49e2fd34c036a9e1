#include "model/weights.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"
#include "model/family.h"

#include <math.h>
#include <string.h>

/* Elements that pass through the host at a time. */
static const int64_t chunk = 1 << 18;

typedef struct filler {
    const weft_model *model;
    uint64_t seed;
    wf_safetensors *file; /* NULL when drawing at random */
    float *values, *twin; /* [chunk] each */
} filler;

static void draw(const filler *f, const wf_parameter *parameter, const wf_tensor *tensor,
                 int64_t first, int64_t count) {
    wf_box box = wf_layout_local(&tensor->layout);
    bool is_whole = wf_shape_equal(&box.shape, &tensor->layout.shape);
    uint64_t key = wf_random_key(f->seed, parameter->name);
    float deviation = (float)f->model->config.initializer_range;
#pragma omp parallel for num_threads(tensor->device->threads) if (count > 4096)
    for (int64_t i = 0; i < count; i++) {
        int64_t place =
            is_whole ? first + i : wf_box_locate(&box, &tensor->layout.shape, first + i);
        f->values[i] = parameter->initializer == WF_INITIALIZE_ONES
                           ? 1
                           : deviation * wf_random_normal(key, (uint64_t)place);
    }
}

/* A tied parameter may be stored under either name, or both. */
static void find_entries(const wf_tensor_entry *out[2], const filler *f, const char *name) {
    const wf_model_config *config = &f->model->config;
    bool is_tied = config->tied_head && strcmp(name, config->family->embedding_name) == 0;
    const wf_tensor_entry *own = wf_safetensors_find(f->file, name);
    const wf_tensor_entry *head =
        is_tied ? wf_safetensors_find(f->file, config->family->head_name) : NULL;
    out[0] = own ? own : head;
    out[1] = own ? head : NULL;
}

static weft_status load(const filler *f, const wf_parameter *parameter, const wf_tensor *tensor,
                        int64_t first, int64_t count) {
    const wf_tensor_entry *entries[2];
    find_entries(entries, f, parameter->name);
    wf_box box = wf_layout_local(&tensor->layout);
    WF_TRY(wf_safetensors_read(f->values, f->file, entries[0], &box, first, count));
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(f->values[i]))
            return wf_fail(WEFT_ERROR_FORMAT, "%s: %s holds a value that is not finite",
                           f->model->folder, parameter->name);
    if (!entries[1])
        return WEFT_OK;
    WF_TRY(wf_safetensors_read(f->twin, f->file, entries[1], &box, first, count));
    if (memcmp(f->values, f->twin, (size_t)count * sizeof(float)) != 0)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "%s: config.json ties %s to %s, but the two differ; set "
                       "tie_word_embeddings to false to use both",
                       f->model->folder, entries[1]->name, entries[0]->name);
    return WEFT_OK;
}

static weft_status check_stored(const filler *f, const wf_tensor_entry *entry) {
    /* Old checkpoints store the rotary frequencies, which the config already gives. */
    if (wf_text_ends_with(entry->name, ".rotary_emb.inv_freq"))
        return WEFT_OK;
    size_t index;
    if (wf_model_find_parameter(&index, f->model, entry->name) != WEFT_OK)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "%s: the weights have a tensor %s, which config.json does not explain",
                       f->model->folder, entry->name);
    const wf_shape *expected = &f->model->layouts[index].shape;
    if (!wf_shape_equal(&entry->shape, expected))
        return wf_fail(WEFT_ERROR_FORMAT, "%s: %s is %s, but config.json makes it %s",
                       f->model->folder, entry->name, wf_shape_describe(&entry->shape).text,
                       wf_shape_describe(expected).text);
    return WEFT_OK;
}

/* A renamed tensor is both unexplained and missing, and the message then gives both names. */
static weft_status check_contents(const filler *f) {
    weft_status status = WEFT_OK;
    for (size_t i = 0; status == WEFT_OK && i < wf_safetensors_count(f->file); i++)
        status = check_stored(f, wf_safetensors_at(f->file, i));
    for (size_t i = 0; i < f->model->outline.parameter_count; i++) {
        const char *name = f->model->outline.parameters[i].name;
        const wf_tensor_entry *entries[2];
        find_entries(entries, f, name);
        if (entries[0])
            continue;
        if (status != WEFT_OK)
            return wf_fail(status, "%s, and %s is missing", weft_last_error(), name);
        return wf_fail(WEFT_ERROR_FORMAT, "%s: the tensor %s is missing from the weights",
                       f->model->folder, name);
    }
    return status;
}

static weft_status fill_parameter(const filler *f, const wf_parameter *parameter,
                                  const wf_tensor *tensor) {
    int64_t elements = wf_layout_local_elements(&tensor->layout);
    for (int64_t first = 0; first < elements; first += chunk) {
        int64_t count = wf_min(chunk, elements - first);
        if (f->file)
            WF_TRY(load(f, parameter, tensor, first, count));
        else
            draw(f, parameter, tensor, first, count);
        wf_tensor_write_local(tensor, f->values, first, count);
    }
    return WEFT_OK;
}

weft_status wf_weights_fill(const wf_tensor *weights, const weft_model *model, uint64_t seed) {
    filler f = {.model = model, .seed = seed};
    weft_status status;
    WF_CHECK(WF_NEW(f.values, 2 * chunk));
    f.twin = f.values + chunk;
    if (model->folder) {
        WF_CHECK(wf_safetensors_open_folder(&f.file, model->folder));
        WF_CHECK(check_contents(&f));
    }
    size_t count = model->outline.parameter_count;
    for (size_t i = 0; i < count; i++) {
        if (wf_shape_elements(&model->layouts[i].shape) > chunk)
            wf_log_progress("%s weights: %zu%%", f.file ? "loading" : "initialising",
                            100 * i / count);
        WF_CHECK(fill_parameter(&f, &model->outline.parameters[i], &weights[i]));
    }
done:
    wf_safetensors_close(f.file);
    wf_free(f.values);
    return status;
}
