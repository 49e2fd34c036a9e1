#include "model/adapter.h"

#include "base/memory.h"
#include "base/text.h"
#include "io/hub.h"
#include "io/json_fields.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* Read below, or told by the weights themselves, or of no consequence once they exist. Any other
 * key must be null, false or empty. */
static const char *const known_keys[] = {"peft_type",
                                         "r",
                                         "lora_alpha",
                                         "use_rslora",
                                         "lora_dropout",
                                         "bias",
                                         "modules_to_save",
                                         "base_model_name_or_path",
                                         "revision",
                                         "task_type",
                                         "target_modules",
                                         "exclude_modules",
                                         "layers_to_transform",
                                         "layers_pattern",
                                         "fan_in_fan_out",
                                         "init_lora_weights",
                                         "inference_mode",
                                         "auto_mapping",
                                         "megatron_core",
                                         "qalora_group_size",
                                         "ensure_weight_tying",
                                         "peft_version"};

static bool is_unset(const json_t *value) {
    return json_is_null(value) || json_is_false(value) ||
           (json_is_object(value) && json_object_size(value) == 0) ||
           (json_is_array(value) && json_array_size(value) == 0);
}

static weft_status refuse(const char *key) {
    return wf_fail(WEFT_ERROR_UNSUPPORTED,
                   "its \"%s\" is not supported; merge the adapter with PEFT's merge_and_unload, "
                   "and give the merged model",
                   key);
}

static weft_status require_text(const json_t *config, const char *key, const char *expected) {
    const char *text = expected;
    WF_TRY(wf_field_text(&text, config, key));
    return strcmp(text, expected) == 0 ? WEFT_OK : refuse(key);
}

static weft_status review_keys(const json_t *config) {
    WF_TRY(require_text(config, "peft_type", "LORA"));
    WF_TRY(require_text(config, "bias", "none"));
    WF_TRY(require_text(config, "task_type", "CAUSAL_LM"));
    /* PiSSA and its kin also changed the weights underneath. */
    if (json_is_string(wf_field(config, "init_lora_weights")))
        WF_TRY(require_text(config, "init_lora_weights", "gaussian"));
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)config, key, value) {
        bool is_fine = is_unset(value);
        for (size_t i = 0; i < WF_COUNT(known_keys); i++)
            is_fine = is_fine || strcmp(key, known_keys[i]) == 0;
        if (!is_fine)
            return refuse(key);
    }
    return WEFT_OK;
}

static weft_status read_config(wf_lora *lora, char **base, wf_names *notices,
                               const json_t *config) {
    WF_TRY(review_keys(config));
    const char *name = "", *revision = NULL;
    bool is_rank_stabilised = false;
    *lora = (wf_lora){.rank = 8, .alpha = 8};
    WF_TRY(wf_field_integer(&lora->rank, config, "r", 1, 1 << 16));
    WF_TRY(wf_field_positive(&lora->alpha, config, "lora_alpha"));
    WF_TRY(wf_field_boolean(&is_rank_stabilised, config, "use_rslora"));
    if (is_rank_stabilised)
        lora->alpha *= sqrt((double)lora->rank);
    lora->trains_embeddings = json_array_size(wf_field(config, "modules_to_save")) > 0;
    if (json_number_value(wf_field(config, "lora_dropout")) > 0)
        WF_TRY(wf_names_add(notices, "the adapter has \"lora_dropout\", which is off: Weft applies "
                                     "no dropout"));
    WF_TRY(wf_field_text(&revision, config, "revision"));
    WF_TRY(wf_field_text(&name, config, "base_model_name_or_path"));
    if (!name[0])
        return wf_fail(WEFT_ERROR_FORMAT,
                       "it names no model to adapt; set \"base_model_name_or_path\"");
    return revision && wf_hub_is_id(name) ? wf_text_format(base, "%s@%s", name, revision)
                                          : wf_text_copy(base, name);
}

weft_status wf_adapter_open_weights(wf_safetensors **out, const char *folder) {
    *out = NULL;
    if (!wf_folder_has(folder, WF_ADAPTER_WEIGHTS) && wf_folder_has(folder, "adapter_model.bin"))
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "%s has only pickled weights; load it with PEFT and save_pretrained it "
                       "again, which writes safetensors",
                       folder);
    char *path;
    WF_TRY(wf_path_join(&path, folder, WF_ADAPTER_WEIGHTS));
    weft_status status = wf_safetensors_open(out, path);
    wf_free(path);
    return status;
}

void wf_adapter_tensor_name(char *out, size_t size, const char *name) {
    if (wf_text_starts_with(name, WF_ADAPTER_PREFIX))
        name += strlen(WF_ADAPTER_PREFIX);
    /* PEFT saves an adapted head's own weight too. */
    snprintf(out, size, "%s", strcmp(name, "lm_head.base_layer.weight") == 0 ? WF_HEAD_NAME : name);
}

static weft_status read_targets(wf_lora *lora, const char *folder) {
    wf_safetensors *file;
    weft_status status = wf_adapter_open_weights(&file, folder);
    for (size_t i = 0; status == WEFT_OK && i < wf_safetensors_count(file); i++) {
        char name[256];
        wf_adapter_tensor_name(name, sizeof name, wf_safetensors_at(file, i)->name);
        if (!wf_text_ends_with(name, "." WF_LORA_A))
            continue;
        name[strlen(name) - strlen("." WF_LORA_A)] = '\0';
        status = wf_names_add(&lora->targets, name);
    }
    wf_safetensors_close(file);
    if (status == WEFT_OK && lora->targets.count == 0)
        return wf_fail(WEFT_ERROR_FORMAT, "%s has no LoRA weights for a linear layer", folder);
    return status;
}

weft_status wf_adapter_read(wf_lora *lora, char **base, wf_names *notices, const char *folder) {
    char *path;
    json_t *config = NULL;
    weft_status status;
    WF_CHECK(wf_path_join(&path, folder, WF_ADAPTER_CONFIG));
    WF_CHECK(wf_json_load(&config, path));
    status = read_config(lora, base, notices, config);
    status = status == WEFT_OK ? read_targets(lora, folder) : wf_fail_within(status, "%s", path);
done:
    json_decref(config);
    wf_free(path);
    return status;
}

static weft_status set_names(json_t *config, const char *key, const wf_names *names) {
    WF_TRY(wf_json_set(config, key, json_array()));
    for (size_t i = 0; i < names->count; i++)
        WF_TRY(wf_json_append(json_object_get(config, key), json_string(names->items[i])));
    return WEFT_OK;
}

static weft_status write_fields(json_t *config, const weft_model *model, wf_names *modules) {
    const wf_lora *lora = &model->lora;
    bool is_transposed = false;
    for (size_t i = 0; i < model->stored.count; i++)
        is_transposed = is_transposed || model->stored.items[i].transposed;
    WF_TRY(wf_json_set(config, "peft_type", json_string("LORA")));
    WF_TRY(wf_json_set(config, "task_type", json_string("CAUSAL_LM")));
    WF_TRY(wf_json_set(config, "base_model_name_or_path",
                       model->base_name ? json_string(model->base_name) : json_null()));
    if (model->hub_id)
        WF_TRY(wf_json_set(config, "revision", json_string(strchr(model->hub_id, '@') + 1)));
    WF_TRY(wf_json_set(config, "r", json_integer(lora->rank)));
    WF_TRY(wf_json_set(config, "lora_alpha",
                       lora->alpha == floor(lora->alpha) && lora->alpha < 1e15
                           ? json_integer((json_int_t)lora->alpha)
                           : json_real(lora->alpha)));
    WF_TRY(wf_json_set(config, "fan_in_fan_out", json_boolean(is_transposed)));
    WF_TRY(wf_lora_list_modules(modules, &model->stored));
    WF_TRY(set_names(config, "target_modules", lora->targets.count > 0 ? &lora->targets : modules));
    if (!lora->trains_embeddings)
        return WEFT_OK;
    const char *embedding = model->stored.items[0].name;
    return wf_json_set(
        config, "modules_to_save",
        json_pack("[s%s]", embedding, strlen(embedding) - strlen(".weight"), "lm_head"));
}

weft_status wf_adapter_write_config(json_t **out, const weft_model *model) {
    wf_names modules = {0};
    *out = json_object();
    weft_status status = write_fields(*out, model, &modules);
    wf_names_release(&modules);
    if (status != WEFT_OK) {
        json_decref(*out);
        *out = NULL;
    }
    return status;
}
