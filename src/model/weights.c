#include "model/weights.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"

#include <math.h>
#include <string.h>

/* Elements that pass through the host at a time. */
static const int64_t chunk = 1 << 18;

typedef struct filler {
    const weft_model *model;
    uint64_t seed;
    const wf_sources *sources;
    uint64_t frozen_checksum;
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
    const wf_source *s = &f->sources->items[index];
    int64_t count = wf_shape_elements(&box.shape);
    box = wf_stored_box(stored, part, box);
    WF_TRY(wf_sources_read(stored->transposed ? f->spare : f->values, f->sources, index, box, 0,
                           count));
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
        if (f->sources->items[index].entry)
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
                            const wf_sources *sources, uint64_t seed) {
    const weft_model *model = sources->model;
    filler f = {.model = model, .seed = seed, .sources = sources};
    weft_status status = WEFT_OK;
    wf_tensors_place(weights, model->outline.parameter_count);
    for (size_t i = 0; i < model->stored.count; i++) {
        const wf_stored_tensor *stored = &model->stored.items[i];
        if (wf_shape_elements(&stored->shape) > chunk)
            wf_log_progress("%s weights: %zu%%", sources->file ? "loading" : "initialising",
                            100 * i / model->stored.count);
        for (int part = 0; part < stored->part_count; part++)
            WF_CHECK(fill_part(&f, weights, i, part));
    }
    *frozen_checksum = f.frozen_checksum;
done:
    wf_free(f.values);
    return status;
}
