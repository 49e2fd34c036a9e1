#include "model/config.h"

#include "base/memory.h"
#include "base/text.h"
#include "model/family.h"
#include "model/fields.h"

#include <inttypes.h>
#include <string.h>

enum {
    LARGEST_DIMENSION = 1 << 24
};

static const struct size_field {
    const char *key;
    size_t offset; /* of an int64_t in wf_model_config */
    int64_t most;
    bool required;
} size_fields[] = {
    {"vocab_size", offsetof(wf_model_config, vocab_size), LARGEST_DIMENSION, true},
    {"hidden_size", offsetof(wf_model_config, width), LARGEST_DIMENSION, true},
    {"intermediate_size", offsetof(wf_model_config, mlp_width), LARGEST_DIMENSION, true},
    {"num_hidden_layers", offsetof(wf_model_config, layers), 1024, true},
    {"num_attention_heads", offsetof(wf_model_config, heads), 4096, true},
    {"num_key_value_heads", offsetof(wf_model_config, kv_heads), 4096, false},
    {"head_dim", offsetof(wf_model_config, head_size), 4096, false},
    {"max_position_embeddings", offsetof(wf_model_config, max_positions), INT32_MAX, false},
};

/* Read elsewhere in this folder, or of no consequence to the arithmetic. */
static const char *const known_keys[] = {"model_type",
                                         "architectures",
                                         "hidden_act",
                                         "rms_norm_eps",
                                         "initializer_range",
                                         "tie_word_embeddings",
                                         "rope_theta",
                                         "rope_scaling",
                                         "rope_parameters",
                                         "bos_token_id",
                                         "eos_token_id",
                                         "pad_token_id",
                                         "dtype",
                                         "torch_dtype",
                                         "transformers_version",
                                         "weft_version",
                                         "transformers.js_config",
                                         "use_cache",
                                         "pretraining_tp",
                                         "is_llama_config"};

/* Features that Weft lacks. A config may have one only as null, false or its neutral number. */
static const struct absent_feature {
    const char *key;
    double neutral;
} absent_features[] = {
    {"attention_bias", 0},
    {"mlp_bias", 0},
    {"sliding_window", 0},
    {"use_sliding_window", 0},
    {"layer_types", 0},
    {"partial_rotary_factor", 1},
    {"rope_interleaved", 0},
    {"no_rope_layers", 0},
    {"quantization_config", 0},
    {"attn_logit_softcapping", 0},
    {"final_logit_softcapping", 0},
    {"clip_qkv", 0},
    {"use_qk_norm", 0},
    {"query_pre_attn_scalar", 0},
    {"attention_multiplier", 0},
    {"embedding_multiplier", 1},
    {"residual_multiplier", 1},
    {"logits_scaling", 1},
    {"num_local_experts", 0},
    {"num_experts", 0},
};

static bool is_known(const char *key) {
    bool known = key[0] == '_';
    for (size_t i = 0; i < WF_COUNT(size_fields); i++)
        known = known || strcmp(key, size_fields[i].key) == 0;
    for (size_t i = 0; i < WF_COUNT(known_keys); i++)
        known = known || strcmp(key, known_keys[i]) == 0;
    return known;
}

static weft_status review_key(wf_names *notices, const char *key, const json_t *value) {
    if (is_known(key) || json_is_null(value) || json_is_false(value))
        return WEFT_OK;
    for (size_t i = 0; i < WF_COUNT(absent_features); i++) {
        if (strcmp(key, absent_features[i].key) != 0)
            continue;
        if (json_is_number(value) && json_number_value(value) == absent_features[i].neutral)
            return WEFT_OK;
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "\"%s\" changes the model's arithmetic in a way that Weft does not support",
                       key);
    }
    bool is_dropout = wf_text_ends_with(key, "dropout");
    if (is_dropout && json_number_value(value) == 0)
        return WEFT_OK;
    char *notice;
    WF_TRY(wf_text_format(&notice, "the model's config has \"%s\", which %s", key,
                          is_dropout ? "is off: Weft applies no dropout" : "Weft does not use"));
    weft_status status = wf_names_add(notices, notice);
    wf_free(notice);
    return status;
}

static weft_status read_family(wf_model_config *out, const json_t *json) {
    const char *type = "", *activation = "silu";
    WF_TRY(wf_field_require(json, "model_type"));
    WF_TRY(wf_field_text(&type, json, "model_type"));
    WF_TRY(wf_family_find(&out->family, type));
    const char *architecture =
        json_string_value(json_array_get(wf_field(json, "architectures"), 0));
    if (architecture && !wf_text_ends_with(architecture, "ForCausalLM"))
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "\"architectures\" is %s, but Weft trains causal language models: %s",
                       architecture, out->family->architecture);
    WF_TRY(wf_field_text(&activation, json, "hidden_act"));
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "\"hidden_act\" is %s, but only silu is supported",
                       activation);
    return WEFT_OK;
}

static weft_status read_sizes(wf_model_config *out, const json_t *json) {
    for (size_t i = 0; i < WF_COUNT(size_fields); i++) {
        const struct size_field *field = &size_fields[i];
        if (field->required)
            WF_TRY(wf_field_require(json, field->key));
        WF_TRY(wf_field_integer((int64_t *)((char *)out + field->offset), json, field->key, 1,
                                field->most));
    }
    if (out->kv_heads == 0)
        out->kv_heads = out->heads;
    if (out->heads % out->kv_heads != 0)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "num_attention_heads (%" PRId64
                       ") must be a multiple of num_key_value_heads (%" PRId64 ")",
                       out->heads, out->kv_heads);
    if (out->head_size == 0 && out->width % out->heads != 0)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "hidden_size (%" PRId64
                       ") must be a multiple of num_attention_heads (%" PRId64 ")",
                       out->width, out->heads);
    if (out->head_size == 0)
        out->head_size = out->width / out->heads;
    if (out->head_size % 2 != 0)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "rotary positions need an even head_dim, and this model's is %" PRId64,
                       out->head_size);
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

weft_status wf_config_read(wf_model_config *out, wf_names *notices, const json_t *json) {
    *out =
        (wf_model_config){.max_positions = 2048, .norm_epsilon = 1e-6, .initializer_range = 0.02};
    WF_TRY(read_family(out, json));
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)json, key, value) {
        WF_TRY(review_key(notices, key, value));
    }
    WF_TRY(read_sizes(out, json));
    WF_TRY(read_padding_id(out, json));
    WF_TRY(wf_field_positive(&out->norm_epsilon, json, "rms_norm_eps"));
    WF_TRY(wf_field_positive(&out->initializer_range, json, "initializer_range"));
    WF_TRY(wf_field_boolean(&out->tied_head, json, "tie_word_embeddings"));
    return wf_rope_read(&out->rope, json);
}

static weft_status write_fields(json_t *json, const wf_model_config *config) {
    WF_TRY(wf_json_set(json, "architectures", json_pack("[s]", config->family->architecture)));
    for (size_t i = 0; i < WF_COUNT(size_fields); i++) {
        int64_t value = *(const int64_t *)((const char *)config + size_fields[i].offset);
        WF_TRY(wf_json_set(json, size_fields[i].key, json_integer(value)));
    }
    WF_TRY(wf_json_set(json, "hidden_act", json_string("silu")));
    WF_TRY(wf_json_set(json, "rms_norm_eps", json_real(config->norm_epsilon)));
    WF_TRY(wf_json_set(json, "tie_word_embeddings", json_boolean(config->tied_head)));
    return wf_rope_write(json, &config->rope);
}

weft_status wf_config_write(json_t **out, const wf_model_config *config, const json_t *source) {
    *out = json_deep_copy(source);
    weft_status status = write_fields(*out, config);
    if (status != WEFT_OK) {
        json_decref(*out);
        *out = NULL;
    }
    return status;
}
