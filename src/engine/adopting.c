/* An engine taking a verified version as its weights. All that can fail comes first. */
#include "engine/engine.h"

#include "base/memory.h"
#include "base/system.h"
#include "sync/weights.h"

#include <inttypes.h>

typedef struct adoption {
    weft_engine *engine;
    const weft_weights *weights;
    const wf_sync_tensor **sources; /* by stored tensor */
    struct loan {
        const void *data; /* where the version has the parameter as the engine would, or NULL */
        bool is_seen;
    } * loans; /* by parameter */
    float *scratch;
} adoption;

static weft_status check_config(const weft_weights *weights, const weft_model *model) {
    const wf_sync_file *file = wf_sync_find_file(weights->read, "config.json");
    if (!file)
        return wf_fail(WEFT_ERROR_FORMAT, "it has no config.json");
    const char *text = (const char *)weights->files[file - weights->read->contents.files];
    json_t *config;
    WF_TRY(wf_json_parse(&config, text, (size_t)file->head_bytes, "its config.json"));
    weft_status status = wf_config_check_same(config, &model->config);
    json_decref(config);
    return status;
}

static weft_status find_sources(adoption *a) {
    const wf_stored_tensors *stored = &a->engine->model->stored;
    WF_TRY(WF_NEW(a->sources, stored->count));
    for (size_t i = 0; i < stored->count; i++) {
        const wf_stored_tensor *own = &stored->items[i];
        const wf_sync_tensor *t = a->sources[i] = wf_sync_find_tensor(a->weights->read, own->name);
        if (!t || !wf_shape_equal(&t->entry.shape, &own->shape))
            return wf_fail(WEFT_ERROR_FORMAT, "it is of another model: it has no %s of shape %s",
                           own->name, wf_shape_describe(&own->shape).text);
    }
    if (a->weights->read->contents.tensor_count != stored->count)
        return wf_fail(WEFT_ERROR_FORMAT, "it is of another model: it has %zu tensors, not %zu",
                       a->weights->read->contents.tensor_count, stored->count);
    return WEFT_OK;
}

/* Training, restoring, narrowing and talking to other ranks all want the weights in one block. */
static bool may_borrow(const wf_executor *executor) {
    const wf_dtypes *types = &executor->options.types;
    return executor->device->is_host && !executor->gradients.data &&
           types->masters == types->compute && wf_group_size(executor->all_ranks) == 1;
}

/* A stack of experts can be borrowed only if they lie in order, end to end. */
static void find_loans(const adoption *a) {
    const wf_stored_tensors *stored = &a->engine->model->stored;
    for (size_t i = 0; i < stored->count; i++) {
        const wf_stored_tensor *own = &stored->items[i];
        const wf_sync_tensor *t = a->sources[i];
        wf_dtype type = t->entry.dtype;
        for (int part = 0; part < own->part_count; part++) {
            struct loan *loan = &a->loans[own->parts[part]];
            const void *data =
                wf_dtype_at(type, wf_weights_at(a->weights, t), wf_stored_part_offset(own, part));
            uintptr_t beyond_first = (uintptr_t)data - (uintptr_t)loan->data;
            bool is_in_place =
                loan->is_seen
                    ? beyond_first == (uintptr_t)(own->expert * t->bytes)
                    : (uintptr_t)data % (size_t)(WF_SHARD_ALIGNMENT * wf_dtype_size(type)) == 0;
            if (type != a->engine->executor.weight_layouts[own->parts[part]].type ||
                own->transposed || !is_in_place)
                loan->data = NULL;
            else if (!loan->is_seen)
                loan->data = data;
            loan->is_seen = true;
        }
    }
}

static bool is_borrowed(const adoption *a, const wf_stored_tensor *own) {
    bool all = true;
    for (int part = 0; part < own->part_count; part++)
        all = all && a->loans[own->parts[part]].data;
    return all;
}

/* The engine's memory for the tensor, if the host can write it there as floats; or NULL. */
static float *direct_place(const adoption *a, const wf_stored_tensor *own) {
    const wf_executor *executor = &a->engine->executor;
    wf_tensor part = wf_stored_part(own, 0, executor->weights.tensors);
    bool is_whole = wf_layout_local_elements(&part.layout) == wf_shape_elements(&own->shape);
    bool takes_floats = executor->device->is_host && part.layout.type == WF_DTYPE_F32;
    return takes_floats && is_whole && !own->transposed ? part.data : NULL;
}

static weft_status reserve_scratch(adoption *a) {
    const wf_stored_tensors *stored = &a->engine->model->stored;
    int64_t most = 0;
    for (size_t i = 0; i < stored->count; i++) {
        const wf_stored_tensor *own = &stored->items[i];
        int copies = own->transposed + (a->sources[i]->entry.dtype != WF_DTYPE_F32);
        if (!direct_place(a, own))
            most = wf_max(most, copies * wf_shape_elements(&own->shape));
    }
    return WF_NEW(a->scratch, most);
}

static weft_status prepare(adoption *a) {
    weft_engine *engine = a->engine;
    if (engine->model->lora.rank > 0)
        return wf_fail(WEFT_ERROR_STATE, "staged weights have any adapter merged in, so the engine "
                                         "must be opened without one");
    if (engine->step_totals.batches > 0)
        return wf_fail(WEFT_ERROR_STATE, "a step is under way; update or discard it first");
    WF_TRY(wf_islands_check_together(engine));
    WF_TRY(check_config(a->weights, engine->model));
    WF_TRY(find_sources(a));
    WF_TRY(WF_NEW(a->loans, engine->executor.weights.count));
    if (may_borrow(&engine->executor) && !engine->islands)
        find_loans(a);
    return reserve_scratch(a);
}

static void copy_tensor(const adoption *a, const wf_stored_tensor *own, const wf_sync_tensor *t) {
    const wf_executor *executor = &a->engine->executor;
    const void *bytes = wf_weights_at(a->weights, t);
    const float *values = bytes;
    float *spare = a->scratch;
    if (t->entry.dtype != WF_DTYPE_F32) {
        int64_t elements = wf_shape_elements(&own->shape);
        float *place = direct_place(a, own);
        wf_dtype_widen_on(place ? place : spare, bytes, elements, t->entry.dtype,
                          executor->device->threads);
        if (place)
            return;
        values = spare;
        spare += elements;
    }
    wf_stored_write(own, executor->weights.tensors, values, spare);
}

static void replace_weights(const adoption *a) {
    weft_engine *engine = a->engine;
    wf_tensor_set *set = &engine->executor.weights;
    const wf_stored_tensors *stored = &engine->model->stored;
    wf_tensor_set_end_loans(set, false);
    for (size_t i = 0; i < stored->count; i++)
        if (!is_borrowed(a, &stored->items[i]))
            copy_tensor(a, &stored->items[i], a->sources[i]);
    size_t borrowed = 0;
    for (size_t p = 0; p < set->count; p++) {
        if (a->loans[p].data)
            set->tensors[p].data = (void *)a->loans[p].data;
        borrowed += a->loans[p].data != NULL;
    }
    if (borrowed == set->count)
        wf_system_lend(set->data, set->bytes);
    weft_weights *before = engine->executor.lender;
    engine->executor.lender = borrowed > 0 ? wf_weights_share(a->weights) : NULL;
    weft_weights_free(before);
}

static weft_status adopt(void *context) {
    adoption *a = context;
    weft_engine *engine = a->engine;
    const wf_sync_manifest *read = a->weights->read;
    weft_status status;
    WF_CHECK(wf_engine_check_whole(engine));
    WF_CHECK(prepare(a));
    WF_CHECK(wf_executor_check_same(&engine->executor, read->digest, sizeof read->digest,
                                    "version of the weights"));
    wf_islands_note(engine, read->digest, sizeof read->digest);
    WF_CHECK(wf_engine_agree(engine, WEFT_OK));
    replace_weights(a);
done:
    if (status != WEFT_OK)
        wf_error_prefix("cannot adopt version %" PRId64 " of the weights", read->contents.version);
    wf_free(a->sources);
    wf_free(a->loans);
    wf_free(a->scratch);
    return status;
}

weft_status weft_engine_adopt_weights(weft_engine *engine, const weft_weights *weights) {
    WF_TRY(wf_engine_enter(engine));
    /* One rank's receiver may have given nothing in time. */
    if (!weights)
        return wf_engine_share_refusal(engine, wf_fail(WEFT_ERROR_ARGUMENT, "`weights` is NULL"));
    return wf_engine_call(engine, adopt, &(adoption){engine, weights});
}

typedef struct opening {
    weft_settings settings;
    weft_model *model;
} opening;

/* The folder does not last, so the model must not come back to it. */
static weft_status open_model(const char *folder, void *context) {
    opening *o = context;
    weft_settings settings = o->settings;
    settings.model.path = (char *)folder;
    WF_TRY(weft_model_open(&o->model, &settings));
    weft_model *model = o->model;
    wf_free(model->folder);
    model->folder = NULL;
    if (!settings.tokenizer.path) {
        wf_free(model->tokenizer_path);
        model->tokenizer_path = NULL;
    }
    model->awaits_weights = true;
    return WEFT_OK;
}

weft_status weft_engine_open_with_weights(weft_engine **out, const weft_settings *settings,
                                          const weft_weights *weights) {
    WF_REQUIRE(out);
    *out = NULL;
    WF_REQUIRE(settings);
    WF_REQUIRE(weights);
    if (settings->model.path || settings->model.config || settings->model.preset)
        return wf_fail(WEFT_ERROR_SETTINGS, "the staged weights decide the model; leave out "
                                            "model.path, model.config and model.preset");
    opening o = {*settings};
    WF_TRY(wf_weights_with_folder(weights, open_model, &o));
    WF_TRY(wf_engine_open_around(out, settings, o.model));
    wf_failure failure = {0};
    wf_failure_keep(&failure, weft_engine_adopt_weights(*out, weights));
    if (failure.status != WEFT_OK) {
        wf_failure_keep(&failure, weft_engine_close(*out));
        *out = NULL;
    }
    return wf_failure_take(&failure);
}
