#include "model/keys.h"

#include "base/memory.h"
#include "base/text.h"

#include <string.h>

/* Read elsewhere, or of no consequence to the arithmetic. */
static const char *const harmless_keys[] = {"model_type",
                                            "architectures",
                                            "auto_map",
                                            "bos_token_id",
                                            "eos_token_id",
                                            "pad_token_id",
                                            "dtype",
                                            "torch_dtype",
                                            "transformers_version",
                                            "weft_version",
                                            "transformers.js_config",
                                            "use_cache",
                                            "cache_implementation",
                                            "pretraining_tp",
                                            "is_llama_config",
                                            "n_ctx",
                                            "max_window_layers",
                                            "reorder_and_upcast_attn",
                                            "task_specific_params"};

enum {
    AS_HEAD_NORMS = -1 /* neutral is whether the family has them, as Qwen3-Coder's configs say */
};

/* Unless the family reads it, a config may have one of these only as null or its neutral value. */
static const struct feature {
    const char *key;
    double neutral; /* false is 0, and true is 1 */
} features[] = {
    {"num_key_value_heads", 0},
    {"head_dim", 0},
    {"attention_bias", 0},
    {"mlp_bias", 0},
    {"lm_head_bias", 0},
    {"sliding_window", 0},
    {"use_sliding_window", 0},
    {"sliding_window_pattern", 0},
    {"layer_types", 0},
    {"attention_chunk_size", 0},
    {"dual_chunk_attention_config", 0},
    {"is_causal", 1},
    {"use_bidirectional_attention", 0},
    {"add_cross_attention", 0},
    {"rope_theta", 0},
    {"rope_scaling", 0},
    {"rope_parameters", 0},
    {"rope_local_base_freq", 0},
    {"partial_rotary_factor", 1},
    {"rope_interleaved", 0},
    {"use_mrope", 0},
    {"no_rope_layers", 0},
    {"quantization_config", 0},
    {"attn_logit_softcapping", 0},
    {"final_logit_softcapping", 0},
    {"clip_qkv", 0},
    {"use_qk_norm", AS_HEAD_NORMS},
    {"query_pre_attn_scalar", 0},
    {"scale_attn_weights", 1},
    {"scale_attn_by_inverse_layer_idx", 0},
    {"attention_multiplier", 0},
    {"embedding_multiplier", 1},
    {"residual_multiplier", 1},
    {"logits_scaling", 1},
    {"num_local_experts", 0},
    {"num_experts", 0},
    {"n_shared_experts", 0},
    {"num_shared_experts", 0},
    {"shared_expert_intermediate_size", 0},
    {"norm_topk_prob", 1},
    {"routed_scaling_factor", 1},
    {"n_group", 1},
    {"router_jitter_noise", 0},
    {"per_layer_config", 0},
};

static weft_status add_defaults(json_t *selected, const char *text) {
    json_t *defaults;
    WF_TRY(wf_json_parse(&defaults, text, strlen(text), "a family's keys"));
    int failed = json_object_update(selected, defaults);
    json_decref(defaults);
    return failed ? wf_fail(WEFT_ERROR_MEMORY, "out of memory") : WEFT_OK;
}

weft_status wf_keys_select(json_t **out, const wf_family *family, const json_t *config) {
    *out = json_object();
    for (size_t i = 0; i < WF_COUNT(family->keys) && family->keys[i]; i++)
        WF_TRY(add_defaults(*out, family->keys[i]));
    if (json_object_update_existing(*out, (json_t *)config) != 0)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory");
    return WEFT_OK;
}

/* Those that start with "summary_" are for a classifier's head. */
static bool is_harmless(const char *key) {
    bool harmless = key[0] == '_' || wf_text_starts_with(key, "summary_");
    for (size_t i = 0; i < WF_COUNT(harmless_keys); i++)
        harmless = harmless || strcmp(key, harmless_keys[i]) == 0;
    return harmless;
}

static bool is_dropout(const char *key) {
    return wf_text_ends_with(key, "dropout") || wf_text_ends_with(key, "pdrop");
}

static bool is_neutral(const json_t *value, double neutral) {
    if (json_is_boolean(value))
        return json_is_true(value) == neutral;
    return json_is_number(value) && json_number_value(value) == neutral;
}

static weft_status announce(wf_names *notices, const char *key, const json_t *value) {
    if (json_is_null(value) || json_is_false(value) || (is_dropout(key) && is_neutral(value, 0)))
        return WEFT_OK;
    char *notice;
    WF_TRY(
        wf_text_format(&notice, "the model's config has \"%s\", which %s", key,
                       is_dropout(key) ? "is off: Weft applies no dropout" : "Weft does not use"));
    weft_status status = wf_names_add(notices, notice);
    wf_free(notice);
    return status;
}

static weft_status review_key(wf_names *notices, const wf_family *family, const json_t *selected,
                              const char *key, const json_t *value) {
    if (json_object_get(selected, key) || is_harmless(key) || json_is_null(value))
        return WEFT_OK;
    const char *own = wf_family_key(family, key);
    if (own != key && !json_equal(value, json_object_get(selected, own)))
        return wf_fail(WEFT_ERROR_FORMAT, "\"%s\" disagrees with \"%s\", which is %s's name for it",
                       key, own, family->model_type);
    if (own != key)
        return WEFT_OK;
    for (size_t i = 0; i < WF_COUNT(features); i++) {
        if (strcmp(key, features[i].key) != 0)
            continue;
        double neutral = features[i].neutral;
        if (is_neutral(value, neutral == AS_HEAD_NORMS ? family->has_head_norms : neutral))
            return WEFT_OK;
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "\"%s\" changes the arithmetic in a way that Weft does not support for %s "
                       "models",
                       key, family->model_type);
    }
    return announce(notices, key, value);
}

weft_status wf_keys_review(wf_names *notices, const wf_family *family, const json_t *selected,
                           const json_t *config) {
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)config, key, value) {
        WF_TRY(review_key(notices, family, selected, key, value));
    }
    json_object_foreach((json_t *)selected, key, value) {
        if (is_dropout(key))
            WF_TRY(announce(notices, key, value));
    }
    return WEFT_OK;
}
