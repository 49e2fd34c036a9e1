#include "model/weights.h"

#include "base/memory.h"
#include "io/publish.h"
#include "model/fields.h"
#include "text/files.h"

#include <string.h>

/* The key in config.json that tells an export from a model that somebody else saved. */
static const char marker[] = "weft_version";

static bool is_own_export(const char *folder) {
    char *path;
    json_t *config = NULL;
    bool own = wf_path_join(&path, folder, "config.json") == WEFT_OK &&
               wf_json_load(&config, path) == WEFT_OK && wf_field(config, marker);
    json_decref(config);
    wf_free(path);
    return own;
}

static bool is_export_file(const char *name) {
    return strcmp(name, "config.json") == 0 || strcmp(name, "generation_config.json") == 0 ||
           strcmp(name, "model.safetensors") == 0 || wf_tokenizer_is_file_name(name);
}

static weft_status check_replaceable(const char *folder) {
    if (!wf_path_exists(folder))
        return WEFT_OK;
    wf_names names;
    WF_TRY(wf_folder_list(&names, folder));
    bool own = is_own_export(folder);
    weft_status status = WEFT_OK;
    for (size_t i = 0; status == WEFT_OK && i < names.count; i++)
        if (!own || !is_export_file(names.items[i]))
            status = wf_fail(WEFT_ERROR_STATE,
                             "cannot export to %s: it holds %s, which Weft did not put there; move "
                             "that away or choose another folder",
                             folder, names.items[i]);
    wf_names_release(&names);
    return status;
}

static weft_status store_json(const char *folder, const char *name, const json_t *json) {
    char *path;
    WF_TRY(wf_path_join(&path, folder, name));
    weft_status status = wf_json_store(path, json);
    wf_free(path);
    return status;
}

static weft_status write_config(const char *folder, const weft_model *model, wf_dtype dtype) {
    static const char *const dtype_names[] = {
        [WF_DTYPE_F32] = "float32", [WF_DTYPE_BF16] = "bfloat16", [WF_DTYPE_F16] = "float16"};
    json_t *config;
    weft_status status;
    WF_CHECK(wf_config_write(&config, &model->config, model->config_json));
    WF_CHECK(wf_json_set(config, "dtype", json_string(dtype_names[dtype])));
    WF_CHECK(wf_json_set(config, "torch_dtype", json_string(dtype_names[dtype])));
    WF_CHECK(wf_json_set(config, marker, json_string(weft_version())));
    WF_CHECK(store_json(folder, "config.json", config));
    /* Without this file, transformers takes the same ids from config.json. */
    if (model->generation_json)
        status = store_json(folder, "generation_config.json", model->generation_json);
done:
    json_decref(config);
    return status;
}

/* Rank 0 writes. A tensor that is cut comes to it whole, one at a time, so no rank ever holds more
 * of the model than that and its own shards. */
typedef struct exporter {
    const wf_tensor *weights;
    size_t fetched;
    float *whole;
    size_t capacity;
} exporter;

static bool is_cut(const wf_tensor *tensor) {
    return wf_layout_axes(&tensor->layout, WF_SPLIT) != 0;
}

static weft_status fetch_next(exporter *e, float *out) {
    const wf_tensor *tensor = &e->weights[e->fetched++];
    return is_cut(tensor) ? wf_tensor_gather(out, tensor) : WEFT_OK;
}

static weft_status read_weights(float *out, size_t index, int64_t first, int64_t count,
                                void *user) {
    exporter *e = user;
    const wf_tensor *tensor = &e->weights[index];
    if (index == e->fetched) {
        if (is_cut(tensor))
            WF_TRY(WF_RESERVE(e->whole, e->capacity, wf_shape_elements(&tensor->layout.shape)));
        WF_TRY(fetch_next(e, e->whole));
    }
    if (is_cut(tensor))
        memcpy(out, e->whole + first, (size_t)count * sizeof(float));
    else
        wf_tensor_read_local(out, tensor, first, count);
    return WEFT_OK;
}

static weft_status write_weights(const char *folder, const weft_model *model, exporter *e,
                                 wf_dtype dtype) {
    size_t count = model->outline.parameter_count;
    wf_tensor_entry *entries;
    char *path = NULL;
    weft_status status;
    WF_CHECK(WF_NEW(entries, count));
    for (size_t i = 0; i < count; i++)
        entries[i] =
            (wf_tensor_entry){model->outline.parameters[i].name, dtype, model->layouts[i].shape};
    WF_CHECK(wf_path_join(&path, folder, "model.safetensors"));
    status = wf_safetensors_write(NULL, path, entries, count, read_weights, e);
done:
    wf_free(entries);
    wf_free(path);
    return status;
}

static weft_status publish(const weft_model *model, exporter *e, wf_dtype dtype,
                           const char *folder) {
    WF_TRY(check_replaceable(folder));
    wf_draft draft;
    weft_status status;
    WF_CHECK(wf_draft_begin(&draft, folder, true));
    WF_CHECK(write_weights(draft.path, model, e, dtype));
    if (model->tokenizer_path)
        WF_CHECK(wf_tokenizer_copy_files(model->tokenizer_path, draft.path));
    WF_CHECK(write_config(draft.path, model, dtype));
    status = wf_draft_publish(&draft);
done:
    wf_draft_end(&draft);
    return status;
}

weft_status wf_model_export(const weft_model *model, const wf_tensor *weights, wf_dtype dtype,
                            const char *folder) {
    exporter e = {.weights = weights};
    wf_failure failure = {0};
    if (wf_mesh_index(&model->mesh, WF_ALL_AXES) == 0)
        wf_failure_keep(&failure, publish(model, &e, dtype, folder));
    /* The other ranks send every tensor, so rank 0 takes them even once it has failed. */
    while (e.fetched < model->outline.parameter_count)
        wf_failure_keep(&failure, fetch_next(&e, NULL));
    wf_free(e.whole);
    return wf_failure_take(&failure);
}
