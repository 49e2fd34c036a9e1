#include "model/config.h"

#include "base/memory.h"
#include "base/text.h"
#include "io/json_fields.h"
#include "model/experts.h"
#include "model/keys.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static const struct size_field {
    const char *key;
    size_t offset; /* of an int64_t in wf_model_config */
    int64_t most;
    bool required;
} size_fields[] = {
    {"vocab_size", offsetof(wf_model_config, vocab_size), WF_LARGEST_DIMENSION, true},
    {"hidden_size", offsetof(wf_model_config, width), WF_LARGEST_DIMENSION, true},
    {"intermediate_size", offsetof(wf_model_config, mlp_width), WF_LARGEST_DIMENSION, false},
    {"num_hidden_layers", offsetof(wf_model_config, layers), WF_MAX_LAYERS, true},
    {"num_attention_heads", offsetof(wf_model_config, heads), 4096, true},
    {"num_key_value_heads", offsetof(wf_model_config, kv_heads), 4096, false},
    {"head_dim", offsetof(wf_model_config, head_size), 4096, false},
    {"max_position_embeddings", offsetof(wf_model_config, max_positions), INT32_MAX, true},
};

static const struct activation {
    const char *name;
    wf_activation activation;
} activations[] = {
    {"silu", WF_ACTIVATION_SILU},
    {"swish", WF_ACTIVATION_SILU},
    {"gelu_new", WF_ACTIVATION_GELU_TANH},
    {"gelu_fast", WF_ACTIVATION_GELU_TANH},
    {"gelu_pytorch_tanh", WF_ACTIVATION_GELU_TANH},
};

static weft_status find_family(const wf_family **out, const char **type, const json_t *json) {
    WF_TRY(wf_field_require(json, "model_type"));
    WF_TRY(wf_field_text(type, json, "model_type"));
    return wf_family_find(out, *type);
}

/* Of the wrapper's keys, these are about the language model too. */
static weft_status lift_text_config(json_t *text, const json_t *wrapper, const wf_family *family) {
    static const char *const shared[] = {"bos_token_id", "eos_token_id", "tie_word_embeddings",
                                         "quantization_config"};
    for (size_t i = 0; i < WF_COUNT(shared); i++)
        if (wf_field(wrapper, shared[i]))
            WF_TRY(wf_json_set(text, shared[i], json_deep_copy(wf_field(wrapper, shared[i]))));
    return wf_json_set(text, "model_type", json_string(family->model_type));
}

weft_status wf_config_unwrap(json_t **json, wf_names *notices) {
    const wf_family *family;
    const char *type = "";
    WF_TRY(find_family(&family, &type, *json));
    if (strcmp(type, family->model_type) == 0)
        return WEFT_OK;
    json_t *text = json_object_get(*json, "text_config");
    if (!json_is_object(text))
        return wf_fail(WEFT_ERROR_FORMAT, "\"text_config\" must be an object");
    WF_TRY(lift_text_config(text, *json, family));
    json_incref(text);
    json_decref(*json);
    *json = text;
    return wf_names_add(notices, "the model also reads images; Weft runs and exports only its "
                                 "language model");
}

static weft_status read_family(wf_model_config *out, const json_t *json) {
    const char *type = "";
    WF_TRY(find_family(&out->family, &type, json));
    const char *architecture =
        json_string_value(json_array_get(wf_field(json, "architectures"), 0));
    if (architecture && !wf_text_ends_with(architecture, "ForCausalLM") &&
        strcmp(architecture, out->family->architecture) != 0)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "\"architectures\" is %s, but Weft trains causal language models: %s",
                       architecture, out->family->architecture);
    return WEFT_OK;
}

/* From here on, `json` has only the keys that the family reads. */

static weft_status read_activation(wf_model_config *out, const json_t *json) {
    const char *key = wf_family_key(out->family, "hidden_act"), *name = "";
    WF_TRY(wf_field_require(json, key));
    WF_TRY(wf_field_text(&name, json, key));
    for (size_t i = 0; i < WF_COUNT(activations); i++) {
        out->activation = activations[i].activation;
        if (strcmp(name, activations[i].name) == 0)
            return WEFT_OK;
    }
    return wf_fail(WEFT_ERROR_UNSUPPORTED,
                   "\"%s\" is %s, but only silu and gelu_pytorch_tanh (gelu_new) are supported",
                   key, name);
}

static weft_status read_sizes(wf_model_config *out, const json_t *json) {
    const wf_family *family = out->family;
    for (size_t i = 0; i < WF_COUNT(size_fields); i++) {
        const struct size_field *field = &size_fields[i];
        const char *key = wf_family_key(family, field->key);
        if (field->required)
            WF_TRY(wf_field_require(json, key));
        WF_TRY(
            wf_field_integer((int64_t *)((char *)out + field->offset), json, key, 1, field->most));
    }
    if (family->mlp_ratio == 0)
        WF_TRY(wf_field_require(json, wf_family_key(family, "intermediate_size")));
    if (out->mlp_width == 0)
        out->mlp_width = family->mlp_ratio * out->width;
    if (out->kv_heads == 0)
        out->kv_heads = out->heads;
    if (out->heads % out->kv_heads != 0)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "num_attention_heads (%" PRId64
                       ") must be a multiple of num_key_value_heads (%" PRId64 ")",
                       out->heads, out->kv_heads);
    if (out->head_size == 0 && out->width % out->heads != 0)
        return wf_fail(WEFT_ERROR_FORMAT, "%s (%" PRId64 ") must be a multiple of %s (%" PRId64 ")",
                       wf_family_key(family, "hidden_size"), out->width,
                       wf_family_key(family, "num_attention_heads"), out->heads);
    if (out->head_size == 0)
        out->head_size = out->width / out->heads;
    return WEFT_OK;
}

/* As torch.nn.Embedding takes it: a negative id counts from the end. */
static weft_status read_padding_id(wf_model_config *out, const json_t *json) {
    int64_t id = 0;
    WF_TRY(wf_field_integer(&id, json, "pad_token_id", -out->vocab_size, out->vocab_size - 1));
    out->padding_id =
        wf_field(json, "pad_token_id") ? (int32_t)(id < 0 ? id + out->vocab_size : id) : -1;
    return WEFT_OK;
}

static weft_status read_biases(wf_model_config *out, const json_t *json) {
    bool attention = false, mlp = false;
    WF_TRY(wf_field_boolean(&attention, json, "attention_bias"));
    WF_TRY(wf_field_boolean(&mlp, json, "mlp_bias"));
    out->biases = out->family->biases;
    if (attention)
        out->biases |= WF_BIAS_QKV | WF_BIAS_ATTENTION_OUTPUT;
    if (mlp)
        out->biases |= WF_BIAS_MLP;
    return WEFT_OK;
}

static weft_status read_attention_scale(wf_model_config *out, const json_t *json) {
    bool is_scaled = true;
    double square = (double)out->head_size;
    WF_TRY(wf_field_boolean(&is_scaled, json, "scale_attn_weights"));
    WF_TRY(wf_field_positive(&square, json, "query_pre_attn_scalar"));
    out->attention_scale = is_scaled ? 1 / sqrt(square) : 1;
    return WEFT_OK;
}

static weft_status read_layer_types(wf_model_config *out, const json_t *types) {
    if ((int64_t)json_array_size(types) != out->layers)
        return wf_fail(WEFT_ERROR_FORMAT, "\"layer_types\" must list all %" PRId64 " layers",
                       out->layers);
    for (size_t i = 0; i < json_array_size(types); i++) {
        const char *type = json_string_value(json_array_get(types, i));
        out->slides[i] = type && strcmp(type, "sliding_attention") == 0;
        if (!out->slides[i] && (!type || strcmp(type, "full_attention") != 0))
            return wf_fail(WEFT_ERROR_UNSUPPORTED,
                           "\"layer_types\" has %s, but only full_attention and sliding_attention "
                           "are supported",
                           type ? type : "something other than a string");
        if (out->slides[i] && out->window == 0)
            return wf_fail(
                WEFT_ERROR_FORMAT,
                "\"layer_types\" has sliding_attention, but no \"sliding_window\" is in use");
    }
    return WEFT_OK;
}

/* A key that the family lacks restricts nothing, so one rule serves them all. */
static weft_status read_windows(wf_model_config *out, const json_t *json) {
    bool is_used = true;
    int64_t first = 0, pattern = INT32_MAX;
    WF_TRY(wf_field_boolean(&is_used, json, "use_sliding_window"));
    if (is_used)
        WF_TRY(wf_field_integer(&out->window, json, "sliding_window", 1, INT32_MAX));
    if (wf_field(json, "layer_types"))
        return read_layer_types(out, wf_field(json, "layer_types"));
    WF_TRY(wf_field_integer(&first, json, "max_window_layers", 0, INT32_MAX));
    WF_TRY(wf_field_integer(&pattern, json, "sliding_window_pattern", 1, INT32_MAX));
    for (int64_t i = first; i < out->layers; i++)
        out->slides[i] = out->window > 0 && (i + 1) % pattern != 0;
    return WEFT_OK;
}

static weft_status read_positions(wf_model_config *out, const json_t *json) {
    wf_rope_context context = {out->family->rope_theta, out->family->local_rope_theta,
                               out->head_size, out->max_positions};
    out->position_limit = out->max_positions;
    if (context.theta == 0)
        return WEFT_OK;
    WF_TRY(wf_rope_read(&out->rope, &out->local_rope, json, &context));
    out->position_limit = wf_rope_limit(&out->rope);
    return WEFT_OK;
}

static weft_status read_fields(wf_model_config *out, const json_t *json) {
    const char *epsilon = wf_family_key(out->family, "rms_norm_eps");
    WF_TRY(read_activation(out, json));
    WF_TRY(read_sizes(out, json));
    WF_TRY(wf_experts_read(out, json));
    WF_TRY(read_padding_id(out, json));
    WF_TRY(read_biases(out, json));
    WF_TRY(read_attention_scale(out, json));
    WF_TRY(read_windows(out, json));
    WF_TRY(wf_field_require(json, epsilon));
    WF_TRY(wf_field_positive(&out->norm_epsilon, json, epsilon));
    WF_TRY(wf_field_positive(&out->initializer_range, json, "initializer_range"));
    WF_TRY(wf_field_boolean(&out->tied_head, json, "tie_word_embeddings"));
    return read_positions(out, json);
}

weft_status wf_config_read(wf_model_config *out, wf_names *notices, const json_t *json) {
    *out = (wf_model_config){.initializer_range = 0.02};
    json_t *selected = NULL;
    weft_status status;
    WF_CHECK(read_family(out, json));
    WF_CHECK(wf_keys_select(&selected, out->family, json));
    WF_CHECK(wf_keys_review(notices, out->family, selected, json));
    status = read_fields(out, selected);
done:
    json_decref(selected);
    return status;
}

weft_status wf_config_check_positions(const wf_model_config *config, int64_t positions) {
    if (config->position_limit == 0 || positions <= config->position_limit)
        return WEFT_OK;
    return wf_fail(
        WEFT_ERROR_SETTINGS,
        "%" PRId64 " tokens in a row are too many: %s %" PRId64
        " positions; lower data.seq_len or, to generate, max_tokens or the prompt's length",
        positions,
        config->rope.kind ? "Weft supports longrope only within the model's original"
                          : "the model has embeddings for only",
        config->position_limit);
}

static weft_status write_fields(json_t *json, const wf_model_config *config, json_t *selected) {
    const wf_family *family = config->family;
    const char *key;
    json_t *value;
    json_object_foreach(selected, key, value) {
        if (!json_is_null(value) && !json_object_get(json, key))
            WF_TRY(wf_json_set(json, key, json_incref(value)));
    }
    WF_TRY(wf_json_set(json, "architectures", json_pack("[s]", family->architecture)));
    for (size_t i = 0; i < WF_COUNT(size_fields); i++) {
        int64_t size = *(const int64_t *)((const char *)config + size_fields[i].offset);
        key = wf_family_key(family, size_fields[i].key);
        if (json_object_get(selected, key))
            WF_TRY(wf_json_set(json, key, json_integer(size)));
    }
    WF_TRY(wf_experts_write(json, config));
    WF_TRY(wf_json_set(json, "tie_word_embeddings", json_boolean(config->tied_head)));
    return config->rope.kind ? wf_rope_write(json, &config->rope, &config->local_rope) : WEFT_OK;
}

weft_status wf_config_write(json_t **out, const wf_model_config *config, const json_t *source) {
    json_t *selected = NULL;
    *out = json_deep_copy(source);
    weft_status status = wf_keys_select(&selected, config->family, source);
    if (status == WEFT_OK)
        status = write_fields(*out, config, selected);
    json_decref(selected);
    if (status != WEFT_OK) {
        json_decref(*out);
        *out = NULL;
    }
    return status;
}
