#include "model/family.h"

#include "base/memory.h"

#include <string.h>

/* Bare JSON as a string. */
#define KEYS(...) #__VA_ARGS__

/* clang-format off */
static const char llama_keys[] = KEYS({
    "vocab_size": null, "hidden_size": null, "intermediate_size": null, "num_hidden_layers": null,
    "num_attention_heads": null, "num_key_value_heads": null, "head_dim": null,
    "max_position_embeddings": 2048, "original_max_position_embeddings": null, "rope_theta": null,
    "rope_scaling": null, "rope_parameters": null, "rms_norm_eps": 1e-6, "initializer_range": 0.02,
    "tie_word_embeddings": false, "pad_token_id": null, "attention_dropout": 0.0});

static const char qwen_keys[] = KEYS({
    "hidden_act": "silu", "num_key_value_heads": 32, "max_position_embeddings": 32768,
    "use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28,
    "layer_types": null});

static const char expert_keys[] = KEYS({
    "hidden_act": "silu", "num_experts": null, "num_local_experts": null,
    "router_aux_loss_coef": 0.001, "output_router_logits": false});

static const wf_family families[] = {
   {.model_type = "llama",
    .architecture = "LlamaForCausalLM",
    .keys = {llama_keys, KEYS({"hidden_act": "silu", "attention_bias": false, "mlp_bias": false})},
    .rope_theta = 1e4},

   {.model_type = "mistral",
    .architecture = "MistralForCausalLM",
    .keys = {llama_keys,
             KEYS({"hidden_act": "silu", "num_key_value_heads": 8,
                   "max_position_embeddings": 131072, "sliding_window": 4096,
                   "layer_types": null})},
    .rope_theta = 1e4},

   {.model_type = "qwen2",
    .architecture = "Qwen2ForCausalLM",
    .keys = {llama_keys, qwen_keys},
    .rope_theta = 1e4,
    .biases = WF_BIAS_QKV},

   {.model_type = "qwen3",
    .architecture = "Qwen3ForCausalLM",
    .keys = {llama_keys, qwen_keys, KEYS({"head_dim": 128, "attention_bias": false})},
    .rope_theta = 1e4,
    .has_head_norms = true},

   {.model_type = "qwen3_moe",
    .architecture = "Qwen3MoeForCausalLM",
    .keys = {llama_keys, expert_keys,
             KEYS({"intermediate_size": 6144, "num_key_value_heads": 4, "attention_bias": false,
                   "max_position_embeddings": 32768, "use_sliding_window": false,
                   "sliding_window": 4096, "num_experts_per_tok": 8, "moe_intermediate_size": 768,
                   "norm_topk_prob": false, "decoder_sparse_step": 1, "mlp_only_layers": []})},
    .rope_theta = 1e4,
    .experts = 128,
    .has_head_norms = true},

   {.model_type = "mixtral",
    .architecture = "MixtralForCausalLM",
    .keys = {llama_keys, expert_keys,
             KEYS({"num_key_value_heads": 8, "max_position_embeddings": 131072,
                   "rms_norm_eps": 1e-5, "sliding_window": null, "num_experts_per_tok": 2})},
    .rope_theta = 1e6,
    .experts = 8,
    .modules = (const wf_stored_module[]){
        {WF_ROUTER_MODULE, "block_sparse_moe.gate"},
        {WF_EXPERTS_MODULE ".gate_proj", "block_sparse_moe.experts.*.w1"},
        {WF_EXPERTS_MODULE ".up_proj", "block_sparse_moe.experts.*.w3"},
        {WF_EXPERTS_MODULE ".down_proj", "block_sparse_moe.experts.*.w2"}, {0}},
    .other_infix = {".mlp.", ".block_sparse_moe."}},

   {.model_type = "gemma3_text",
    .architecture = "Gemma3ForCausalLM",
    .wrapper_type = "gemma3",
    .keys = {llama_keys,
             KEYS({"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,
                   "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
                   "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh",
                   "max_position_embeddings": 131072, "tie_word_embeddings": true,
                   "pad_token_id": 0, "attention_bias": false, "query_pre_attn_scalar": 256,
                   "sliding_window": 4096, "sliding_window_pattern": 6, "layer_types": null,
                   "rope_local_base_freq": null})},
    .spellings = (const wf_rename[]){{"hidden_act", "hidden_activation"}, {0}},
    .rope_theta = 1e6,
    .local_rope_theta = 1e4,
    .norm_offset = 1,
    .has_head_norms = true,
    .has_output_norms = true,
    .scales_embedding = true,
    .other_prefixes = (const wf_rename[]){{"language_model.", ""},
                                          {"model.language_model.", "model."}, {0}},
    .spare_tensors = (const char *const[]){"*vision_tower.*", "*multi_modal_projector.*", NULL}},

   {.model_type = "phi3",
    .architecture = "Phi3ForCausalLM",
    .keys = {llama_keys,
             KEYS({"hidden_act": "silu", "max_position_embeddings": 4096,
                   "original_max_position_embeddings": 4096, "partial_rotary_factor": null,
                   "rms_norm_eps": 1e-5, "pad_token_id": 32000, "sliding_window": null,
                   "resid_pdrop": 0.0, "embd_pdrop": 0.0})},
    .rope_theta = 1e4,
    .modules = (const wf_stored_module[]){{"self_attn.q_proj", "self_attn.qkv_proj"},
                                          {"self_attn.k_proj", "self_attn.qkv_proj"},
                                          {"self_attn.v_proj", "self_attn.qkv_proj"},
                                          {"mlp.gate_proj", "mlp.gate_up_proj"},
                                          {"mlp.up_proj", "mlp.gate_up_proj"}, {0}}},

   {.model_type = "gpt2",
    .architecture = "GPT2LMHeadModel",
    .keys = {KEYS({"vocab_size": 50257, "n_embd": 768, "n_inner": null, "n_layer": 12, "n_head": 12,
                   "n_positions": 1024, "activation_function": "gelu_new",
                   "layer_norm_epsilon": 1e-5, "initializer_range": 0.02,
                   "tie_word_embeddings": true, "scale_attn_weights": true, "resid_pdrop": 0.1,
                   "embd_pdrop": 0.1, "attn_pdrop": 0.1})},
    .spellings = (const wf_rename[]){{"hidden_size", "n_embd"},
                                     {"intermediate_size", "n_inner"},
                                     {"num_hidden_layers", "n_layer"},
                                     {"num_attention_heads", "n_head"},
                                     {"max_position_embeddings", "n_positions"},
                                     {"hidden_act", "activation_function"},
                                     {"rms_norm_eps", "layer_norm_epsilon"}, {0}},
    .mlp_ratio = 4,
    .biases = WF_BIAS_QKV | WF_BIAS_ATTENTION_OUTPUT | WF_BIAS_MLP | WF_BIAS_NORMS,
    .centers_norms = true,
    .has_plain_mlp = true,
    .narrows_residuals = true,
    .layer_prefix = "transformer.h.",
    .modules = (const wf_stored_module[]){{"model.embed_tokens", "transformer.wte"},
                                          {"model.embed_positions", "transformer.wpe"},
                                          {"input_layernorm", "ln_1"},
                                          {"self_attn.q_proj", "attn.c_attn", true},
                                          {"self_attn.k_proj", "attn.c_attn", true},
                                          {"self_attn.v_proj", "attn.c_attn", true},
                                          {"self_attn.o_proj", "attn.c_proj", true},
                                          {"post_attention_layernorm", "ln_2"},
                                          {"mlp.up_proj", "mlp.c_fc", true},
                                          {"mlp.down_proj", "mlp.c_proj", true},
                                          {"model.norm", "transformer.ln_f"}, {0}},
    .other_prefixes = (const wf_rename[]){{"", "transformer."}, {0}},
    .spare_tensors = (const char *const[]){"*.attn.bias", "*.attn.masked_bias", NULL}},
};
/* clang-format on */

weft_status wf_family_find(const wf_family **out, const char *model_type) {
    for (size_t i = 0; i < WF_COUNT(families); i++) {
        *out = &families[i];
        if (strcmp(families[i].model_type, model_type) == 0 ||
            (families[i].wrapper_type && strcmp(families[i].wrapper_type, model_type) == 0))
            return WEFT_OK;
    }
    wf_error_set("\"model_type\" is %s, which is not supported; Weft trains %s", model_type,
                 families[0].model_type);
    for (size_t i = 1; i < WF_COUNT(families); i++)
        wf_error_set("%s, %s", weft_last_error(), families[i].model_type);
    return WEFT_ERROR_UNSUPPORTED;
}

const char *wf_family_key(const wf_family *family, const char *key) {
    for (const wf_rename *s = family->spellings; s && s->from; s++)
        if (strcmp(s->from, key) == 0)
            return s->to;
    return key;
}
