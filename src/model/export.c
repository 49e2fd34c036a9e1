#include "model/weights.h"

#include "base/memory.h"
#include "io/json_fields.h"
#include "io/publish.h"
#include "model/adapter.h"
#include "model/exporter.h"
#include "text/files.h"

#include <weft/tokenizer.h>

#include <string.h>

/* The key in config.json that tells an export from a model that somebody else saved. An adapter has
 * none, since PEFT warns of a key that it does not know: there the sign is the lack of
 * inference_mode, which PEFT always writes. */
static const char marker[] = "weft_version";

static const struct {
    const char *config, *weights;
} file_names[] = {[WF_EXPORT_MODEL] = {"config.json", "model.safetensors"},
                  [WF_EXPORT_ADAPTER] = {WF_ADAPTER_CONFIG, WF_ADAPTER_WEIGHTS}};

static weft_status recognize_export(bool *is_own, const char *folder, wf_export_kind kind) {
    char *path;
    WF_TRY(wf_path_join(&path, folder, file_names[kind].config));
    json_t *config = NULL;
    weft_status status = wf_json_load(&config, path);
    *is_own = status == WEFT_OK && (kind == WF_EXPORT_MODEL ? wf_field(config, marker) != NULL
                                                            : !wf_field(config, "inference_mode"));
    json_decref(config);
    wf_free(path);
    return status == WEFT_ERROR_MEMORY ? status : WEFT_OK;
}

static bool is_export_file(const char *name, wf_export_kind kind) {
    /* What a kill leaves while the adapter is being written into its model's folder. */
    if (kind == WF_EXPORT_MODEL && strcmp(name, WF_ADAPTER_FOLDER WF_DRAFT_SUFFIX) == 0)
        return true;
    return strcmp(name, file_names[kind].config) == 0 ||
           strcmp(name, file_names[kind].weights) == 0 ||
           strcmp(name, "generation_config.json") == 0 || wf_tokenizer_is_file_name(name);
}

static weft_status check_replaceable(const char *folder, wf_export_kind kind);

static weft_status check_adapter_within(const char *folder) {
    char *inner;
    WF_TRY(wf_path_join(&inner, folder, WF_ADAPTER_FOLDER));
    weft_status status = check_replaceable(inner, WF_EXPORT_ADAPTER);
    wf_free(inner);
    return status;
}

static weft_status check_replaceable(const char *folder, wf_export_kind kind) {
    if (!wf_path_exists(folder))
        return WEFT_OK;
    bool own;
    WF_TRY(recognize_export(&own, folder, kind));
    wf_names names;
    WF_TRY(wf_folder_list(&names, folder));
    weft_status status = WEFT_OK;
    for (size_t i = 0; status == WEFT_OK && i < names.count; i++)
        if (own && kind == WF_EXPORT_MODEL && strcmp(names.items[i], WF_ADAPTER_FOLDER) == 0)
            status = check_adapter_within(folder);
        else if (!own || !is_export_file(names.items[i], kind))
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
    if (wf_exporter_unties_head(model))
        WF_CHECK(wf_json_set(config, "tie_word_embeddings", json_false()));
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
    return end_id < 0 ? WEFT_OK : wf_json_append(ids, json_integer(end_id));
}

static bool lists_end_id(const json_t *config, int32_t id) {
    const json_t *ids = wf_field(config, "eos_token_id");
    bool listed = json_is_integer(ids) && json_integer_value(ids) == id;
    for (size_t i = 0; i < json_array_size(ids); i++)
        listed = listed || json_integer_value(json_array_get(ids, i)) == id;
    return listed;
}

/* The source's own, if it has one, made to stop at the tokens that end documents and answers. */
static weft_status write_generation_config(const char *folder, const weft_model *model) {
    static const char name[] = "generation_config.json";
    const json_t *source = model->generation_json;
    int32_t end_id;
    WF_TRY(find_end_id(&end_id, model->tokenizer_path));
    bool lists_all = end_id < 0 || lists_end_id(source, end_id);
    for (size_t i = 0; model->is_for_chat && i < model->end_id_count; i++)
        lists_all = lists_all && lists_end_id(source, model->end_ids[i]);
    if (lists_all)
        return source ? store_json(folder, name, source) : WEFT_OK;
    json_t *json = source ? json_deep_copy(source) : json_object();
    weft_status status = complete_generation(json, model, end_id);
    if (status == WEFT_OK)
        status = store_json(folder, name, json);
    json_decref(json);
    return status;
}

static weft_status write_adapter_config(const char *folder, const weft_model *model) {
    json_t *config;
    WF_TRY(wf_adapter_write_config(&config, model));
    weft_status status = store_json(folder, WF_ADAPTER_CONFIG, config);
    json_decref(config);
    return status;
}

static weft_status write_chat_template(const char *folder, const char *source) {
    char *path;
    WF_TRY(wf_path_join(&path, folder, WF_TEMPLATE_FILE));
    weft_status status = wf_file_store(path, source, strlen(source));
    wf_free(path);
    return status;
}

weft_status wf_model_write_configs(const char *folder, const weft_model *model, wf_export_kind kind,
                                   wf_dtype dtype) {
    if (model->tokenizer_path)
        WF_TRY(wf_tokenizer_copy_files(model->tokenizer_path, folder));
    if (model->chat_template)
        WF_TRY(write_chat_template(folder, model->chat_template));
    if (kind == WF_EXPORT_ADAPTER)
        return write_adapter_config(folder, model);
    WF_TRY(write_config(folder, model, dtype));
    return write_generation_config(folder, model);
}

static weft_status publish(wf_exporter *exporter, wf_export_kind kind, wf_dtype dtype,
                           const char *folder) {
    WF_TRY(check_replaceable(folder, kind));
    wf_draft draft;
    char *path = NULL;
    weft_status status;
    WF_CHECK(wf_draft_begin(&draft, folder, true));
    WF_CHECK(wf_path_join(&path, draft.path, file_names[kind].weights));
    WF_CHECK(wf_exporter_write(exporter, path, dtype));
    WF_CHECK(wf_model_write_configs(draft.path, exporter->model, kind, dtype));
    status = wf_draft_publish(&draft);
done:
    wf_free(path);
    wf_draft_end(&draft);
    return status;
}

weft_status wf_model_export(const weft_model *model, const wf_tensor *weights,
                            const wf_sources *sources, wf_export_kind kind, wf_dtype dtype,
                            const char *folder) {
    if (kind == WF_EXPORT_ADAPTER && model->lora.rank == 0)
        return wf_fail(WEFT_ERROR_STATE, "there is no adapter to export: model.lora.rank is 0");
    wf_group *ranks;
    WF_TRY(wf_mesh_group(&ranks, &model->mesh, WF_ALL_AXES));
    wf_exporter exporter = {model, weights, sources};
    wf_failure failure = {0};
    wf_failure_keep(&failure, wf_group_agree(ranks, kind == WF_EXPORT_MODEL
                                                        ? wf_exporter_list_merged(&exporter)
                                                        : wf_exporter_list_adapter(&exporter)));
    if (failure.status != WEFT_OK)
        exporter.fetched = exporter.count;
    else if (wf_group_rank(ranks) == 0)
        wf_failure_keep(&failure, publish(&exporter, kind, dtype, folder));
    wf_failure_keep(&failure, wf_exporter_finish(&exporter));
    return wf_failure_take(&failure);
}
