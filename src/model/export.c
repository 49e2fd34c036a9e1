#include "model/weights.h"

#include "base/memory.h"
#include "io/publish.h"
#include "model/fields.h"
#include "text/files.h"

#include <weft/tokenizer.h>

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
    status = store_json(folder, "config.json", config);
done:
    json_decref(config);
    return status;
}

/* -1 where there is no tokenizer that Weft can run, or it names no end token. */
static weft_status find_end_id(int32_t *out, const char *tokenizer_path) {
    weft_tokenizer *tokenizer = NULL;
    weft_tokenizer_info info = WEFT_INIT(weft_tokenizer_info);
    weft_status status =
        tokenizer_path ? weft_tokenizer_open(&tokenizer, tokenizer_path) : WEFT_ERROR_NOT_FOUND;
    if (status == WEFT_OK)
        status = weft_tokenizer_get_info(&info, tokenizer);
    weft_tokenizer_close(tokenizer);
    *out = status == WEFT_OK ? info.end_id : -1;
    return status == WEFT_ERROR_MEMORY ? status : WEFT_OK;
}

/* transformers reads no id from config.json once there is a generation config. */
static weft_status complete_generation(json_t *json, const weft_model *model, int32_t end_id) {
    static const char *const inherited[] = {"bos_token_id", "pad_token_id"};
    for (size_t i = 0; i < WF_COUNT(inherited); i++) {
        const json_t *id = wf_field(model->config_json, inherited[i]);
        if (json_is_integer(id) && json_integer_value(id) >= 0 && !wf_field(json, inherited[i]))
            WF_TRY(wf_json_set(json, inherited[i], json_deep_copy(id)));
    }
    json_t *ids = json_array();
    WF_TRY(wf_json_set(json, "eos_token_id", ids));
    for (size_t i = 0; i < model->end_id_count; i++)
        if (model->end_ids[i] != end_id)
            WF_TRY(wf_json_append(ids, json_integer(model->end_ids[i])));
    return wf_json_append(ids, json_integer(end_id));
}

static bool lists_end_id(const json_t *config, int32_t id) {
    const json_t *ids = wf_field(config, "eos_token_id");
    bool listed = json_is_integer(ids) && json_integer_value(ids) == id;
    for (size_t i = 0; i < json_array_size(ids); i++)
        listed = listed || json_integer_value(json_array_get(ids, i)) == id;
    return listed;
}

/* The source's own, if it has one, made to stop at the token that training ends documents with. */
static weft_status write_generation_config(const char *folder, const weft_model *model) {
    static const char name[] = "generation_config.json";
    const json_t *source = model->generation_json;
    int32_t end_id;
    WF_TRY(find_end_id(&end_id, model->tokenizer_path));
    if (end_id < 0 || lists_end_id(source, end_id))
        return source ? store_json(folder, name, source) : WEFT_OK;
    json_t *json = source ? json_deep_copy(source) : json_object();
    weft_status status = complete_generation(json, model, end_id);
    if (status == WEFT_OK)
        status = store_json(folder, name, json);
    json_decref(json);
    return status;
}

/* Rank 0 writes. A tensor that it does not hold as it is stored comes to it whole, one at a time,
 * so no rank ever holds more of the model than that and its own shards. */
typedef struct exporter {
    const wf_stored_tensors *stored;
    const wf_tensor *weights;
    size_t fetched;
    float *whole;
    size_t capacity;
} exporter;

static bool needs_gathering(const exporter *e, const wf_stored_tensor *stored) {
    return stored->transposed || stored->part_count > 1 ||
           wf_layout_axes(&e->weights[stored->parts[0]].layout, WF_SPLIT) != 0;
}

static weft_status fetch_next(exporter *e, float *out) {
    const wf_stored_tensor *stored = &e->stored->items[e->fetched++];
    return needs_gathering(e, stored) ? wf_stored_gather(out, stored, e->weights) : WEFT_OK;
}

static weft_status read_weights(float *out, size_t index, int64_t first, int64_t count,
                                void *user) {
    exporter *e = user;
    const wf_stored_tensor *stored = &e->stored->items[index];
    if (index == e->fetched) {
        if (needs_gathering(e, stored))
            WF_TRY(WF_RESERVE(e->whole, e->capacity, wf_shape_elements(&stored->shape)));
        WF_TRY(fetch_next(e, e->whole));
    }
    if (needs_gathering(e, stored))
        memcpy(out, e->whole + first, (size_t)count * sizeof(float));
    else
        wf_tensor_read_local(out, &e->weights[stored->parts[0]], first, count);
    return WEFT_OK;
}

static weft_status write_weights(const char *folder, exporter *e, wf_dtype dtype) {
    size_t count = e->stored->count;
    wf_tensor_entry *entries;
    char *path = NULL;
    weft_status status;
    WF_CHECK(WF_NEW(entries, count));
    for (size_t i = 0; i < count; i++)
        entries[i] = (wf_tensor_entry){e->stored->items[i].name, dtype, e->stored->items[i].shape};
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
    WF_CHECK(write_weights(draft.path, e, dtype));
    if (model->tokenizer_path)
        WF_CHECK(wf_tokenizer_copy_files(model->tokenizer_path, draft.path));
    WF_CHECK(write_config(draft.path, model, dtype));
    WF_CHECK(write_generation_config(draft.path, model));
    status = wf_draft_publish(&draft);
done:
    wf_draft_end(&draft);
    return status;
}

weft_status wf_model_export(const weft_model *model, const wf_tensor *weights, wf_dtype dtype,
                            const char *folder) {
    exporter e = {&model->stored, weights};
    wf_failure failure = {0};
    if (wf_mesh_index(&model->mesh, WF_ALL_AXES) == 0)
        wf_failure_keep(&failure, publish(model, &e, dtype, folder));
    /* The other ranks send every tensor, so rank 0 takes them even once it has failed. */
    while (e.fetched < model->stored.count)
        wf_failure_keep(&failure, fetch_next(&e, NULL));
    wf_free(e.whole);
    return wf_failure_take(&failure);
}
