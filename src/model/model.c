#include "model/model.h"

#include "base/abi.h"
#include "base/memory.h"
#include "base/text.h"
#include "config/settings.h"
#include "io/hub.h"
#include "io/json_fields.h"
#include "model/locate.h"
#include "model/mesh.h"
#include "text/chat.h"

#include <weft/tokenizer.h>

#include <string.h>

enum {
    LONGEST_DEFAULT_ROW = 1024
};

/* A model that starts at random has no special tokens of its own, and a preset no vocabulary. */
static weft_status adopt_tokenizer(json_t *config, const char *path, bool is_preset) {
    weft_tokenizer *tokenizer;
    WF_TRY(weft_tokenizer_open(&tokenizer, path));
    weft_tokenizer_info info = WEFT_INIT(weft_tokenizer_info);
    weft_status status = weft_tokenizer_get_info(&info, tokenizer);
    weft_tokenizer_close(tokenizer);
    WF_TRY(status);
    if (is_preset)
        WF_TRY(wf_json_set(config, "vocab_size", json_integer(info.vocab_size)));
    if (info.end_id < 0)
        return WEFT_OK;
    WF_TRY(wf_json_set(config, "bos_token_id",
                       info.start_id < 0 ? json_null() : json_integer(info.start_id)));
    return wf_json_set(config, "eos_token_id", json_integer(info.end_id));
}

static weft_status add_end_id(weft_model *model, const json_t *value) {
    json_int_t id = json_integer_value(value);
    if (!json_is_integer(value) || id < 0 || id > INT32_MAX)
        return wf_fail(WEFT_ERROR_FORMAT, "\"eos_token_id\" must be a token id or a list of them");
    for (size_t i = 0; i < model->end_id_count; i++)
        if (model->end_ids[i] == id)
            return WEFT_OK;
    WF_TRY(WF_RESERVE(model->end_ids, model->end_id_capacity, model->end_id_count + 1));
    model->end_ids[model->end_id_count++] = (int32_t)id;
    return WEFT_OK;
}

static weft_status add_end_ids(weft_model *model, const json_t *config) {
    const json_t *ids = wf_field(config, "eos_token_id");
    if (ids && !json_is_array(ids))
        return add_end_id(model, ids);
    for (size_t i = 0; i < json_array_size(ids); i++)
        WF_TRY(add_end_id(model, json_array_get(ids, i)));
    return WEFT_OK;
}

static weft_status interpret_config(weft_model *model) {
    WF_TRY(wf_config_read(&model->config, &model->notices, model->config_json));
    WF_TRY(add_end_ids(model, model->config_json));
    return add_end_ids(model, model->generation_json);
}

static weft_status adopt_chat(weft_model *model, const weft_tokenizer *tokenizer) {
    weft_tokenizer_info tokens = WEFT_INIT(weft_tokenizer_info);
    wf_chat *chat;
    WF_TRY(weft_tokenizer_get_info(&tokens, tokenizer));
    WF_TRY(wf_chat_open(&chat, tokenizer,
                        tokens.end_id < 0 && model->end_id_count > 0 ? model->end_ids[0]
                                                                     : tokens.end_id));
    const wf_chat_info *info = wf_chat_get_info(chat);
    json_t *end_id = json_integer(info->end_id);
    weft_status status = end_id ? WEFT_OK : wf_fail(WEFT_ERROR_MEMORY, "out of memory");
    if (status == WEFT_OK && info->end_id >= 0)
        status = add_end_id(model, end_id);
    if (status == WEFT_OK)
        status = wf_text_copy(&model->chat_template, info->chatml);
    json_decref(end_id);
    wf_chat_close(chat);
    return status;
}

weft_status wf_model_prepare_for_chat(weft_model *model) {
    if (model->is_for_chat)
        return WEFT_OK;
    if (!model->tokenizer_path)
        return wf_fail(WEFT_ERROR_SETTINGS, "a chat model needs a tokenizer; set tokenizer.path");
    weft_tokenizer *tokenizer;
    WF_TRY(weft_tokenizer_open(&tokenizer, model->tokenizer_path));
    weft_status status = adopt_chat(model, tokenizer);
    weft_tokenizer_close(tokenizer);
    model->is_for_chat = status == WEFT_OK;
    return status;
}

weft_status wf_model_lay_out(weft_model *model, const wf_mesh_settings *sizes) {
    wf_graph_release(&model->outline);
    wf_stored_release(&model->stored);
    wf_free(model->layouts);
    model->layouts = NULL;
    model->mesh = wf_training_mesh(sizes, model->config.kv_heads);
    wf_model_build(&model->outline, model, WF_PURPOSE_SCORE, (wf_capacity){1, 1, 1, 1});
    WF_TRY(wf_graph_status(&model->outline));
    size_t count = model->outline.parameter_count;
    WF_TRY(WF_NEW(model->layouts, 2 * count));
    model->gradient_layouts = model->layouts + count;
    for (size_t i = 0; i < count; i++) {
        model->layouts[i] = model->gradient_layouts[i] = model->outline.parameters[i].layout;
        if (model->outline.parameters[i].is_frozen)
            model->gradient_layouts[i].shape.dims[0] = 0;
    }
    WF_TRY(wf_stored_list(&model->stored, model->config.family, &model->outline));
    return wf_lora_check_targets(&model->lora, &model->stored);
}

static int64_t usable_positions(const wf_model_config *config) {
    return config->position_limit > 0 ? config->position_limit : config->max_positions;
}

static weft_status copy_config(char **origin, weft_model *model, const json_t *config) {
    WF_TRY(wf_text_copy(origin, "the saved config"));
    model->config_json = json_deep_copy(config);
    return model->config_json ? WEFT_OK : wf_fail(WEFT_ERROR_MEMORY, "out of memory");
}

weft_status weft_model_open(weft_model **out, const weft_settings *settings) {
    return wf_model_open_with(out, settings, NULL);
}

weft_status wf_model_open_with(weft_model **out, const weft_settings *settings,
                               const json_t *config) {
    WF_REQUIRE(out);
    *out = NULL;
    WF_REQUIRE(settings);
    WF_TRY(wf_settings_check(settings));
    const char *tokenizer = settings->tokenizer.path;
    weft_model *model;
    char *origin = NULL;
    weft_status status;
    WF_CHECK(WF_NEW(model, 1));
    WF_CHECK(config ? copy_config(&origin, model, config)
                    : wf_model_locate(&origin, model, settings));
    if (tokenizer && !model->folder && !config)
        WF_CHECK(adopt_tokenizer(model->config_json, tokenizer, !settings->model.config));
    WF_CHECK(wf_lora_apply_settings(&model->lora, &settings->model.lora));
    if (!tokenizer && model->adapter_folder &&
        wf_folder_has(model->adapter_folder, "tokenizer.json"))
        tokenizer = model->adapter_folder;
    /* An export reads it later, perhaps from another working folder. */
    if (wf_hub_is_id(tokenizer))
        WF_CHECK(wf_text_copy(&model->tokenizer_path, tokenizer));
    else if (tokenizer || model->folder)
        WF_CHECK(wf_path_absolute(&model->tokenizer_path, tokenizer ? tokenizer : model->folder));
    status = interpret_config(model);
    if (status != WEFT_OK)
        WF_CHECK(wf_fail_within(status, "%s", origin));
    model->default_row_length = wf_min(usable_positions(&model->config), LONGEST_DEFAULT_ROW);
    WF_CHECK(wf_model_lay_out(model, &(wf_mesh_settings){1, 1, 1, 1, 1}));
    *out = model;
    model = NULL;
done:
    wf_free(origin);
    weft_model_close(model);
    return status;
}

void weft_model_close(weft_model *model) {
    if (!model)
        return;
    json_decref(model->config_json);
    json_decref(model->generation_json);
    wf_free(model->folder);
    wf_free(model->hub_id);
    wf_free(model->base_name);
    wf_free(model->adapter_folder);
    wf_names_release(&model->lora.targets);
    wf_free(model->tokenizer_path);
    wf_names_release(&model->notices);
    wf_free(model->end_ids);
    wf_free(model->chat_template);
    wf_graph_release(&model->outline);
    wf_stored_release(&model->stored);
    wf_free(model->layouts);
    wf_mesh_disconnect(&model->mesh);
    wf_free(model);
}

int64_t wf_model_count_elements(const weft_model *model, const wf_layout *layouts) {
    int64_t elements = 0;
    for (size_t i = 0; i < model->outline.parameter_count; i++)
        elements = wf_size_add(elements, wf_shape_elements(&layouts[i].shape));
    return elements;
}

static int64_t count_active_elements(const weft_model *model) {
    int64_t elements = 0;
    for (size_t i = 0; i < model->outline.parameter_count; i++) {
        wf_shape shape = model->layouts[i].shape;
        if (shape.rank == 3)
            shape.dims[0] = model->config.experts.top_k;
        elements = wf_size_add(elements, wf_shape_elements(&shape));
    }
    return elements;
}

weft_status weft_model_get_info(weft_model_info *out, const weft_model *model) {
    WF_REQUIRE(model);
    weft_model_info info = {.family = model->config.family->model_type,
                            .folder = model->folder,
                            .parameters = wf_model_count_elements(model, model->layouts),
                            .trained_parameters =
                                wf_model_count_elements(model, model->gradient_layouts),
                            .lora_rank = model->lora.rank,
                            .tokenizer = model->tokenizer_path,
                            .vocab_size = model->config.vocab_size,
                            .width = model->config.width,
                            .layers = model->config.layers,
                            .max_positions = usable_positions(&model->config),
                            .default_row_length = model->default_row_length,
                            .end_id_count = model->end_id_count,
                            .end_ids = model->end_ids,
                            .experts = model->config.experts.count,
                            .active_parameters = count_active_elements(model)};
    return WF_STRUCT_OUT(out, info);
}

weft_status weft_model_check_mesh(const weft_model *model, const weft_settings *settings,
                                  int ranks) {
    WF_REQUIRE(model);
    WF_REQUIRE(settings);
    if (ranks < 1)
        return wf_fail(WEFT_ERROR_ARGUMENT, "a mesh needs at least one rank, not %d", ranks);
    wf_mesh_settings sizes = settings->mesh;
    return wf_mesh_resolve(&sizes, &model->config, ranks);
}

void wf_model_build(wf_graph *out, const weft_model *model, wf_purpose purpose,
                    wf_capacity capacity) {
    wf_graph_begin(out, &model->mesh, purpose, capacity);
    wf_failure_keep(&out->failure, wf_config_check_positions(&model->config, capacity.positions));
    wf_build_decoder(out, &model->config, &model->lora);
}

weft_status wf_model_find_tensor(size_t *out, const weft_model *model, const char *name) {
    *out = 0; /* the embedding */
    if (model->config.tied_head && strcmp(name, WF_HEAD_NAME) == 0)
        return WEFT_OK;
    const wf_stored_tensor *found = wf_stored_find(&model->stored, name);
    if (!found)
        return wf_fail(WEFT_ERROR_NOT_FOUND, "the model has no parameter named %s", name);
    *out = (size_t)(found - model->stored.items);
    return WEFT_OK;
}
