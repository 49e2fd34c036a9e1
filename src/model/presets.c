#include "model/config.h"

#include "base/memory.h"
#include "config/catalog.h"

#include <string.h>

#define ROW(...) {__VA_ARGS__},

/* All have a tied head. Those with experts are Mixtral models, and the others Llama models. */
static const struct preset {
    const char *name;
    int vocab_size, width, mlp_width, layers, heads, kv_heads, row_length;
    int experts, top_k;
} presets[] = {WF_PRESETS(ROW, , )};

static weft_status add_experts(json_t *config, const struct preset *p) {
    json_t *keys =
        json_pack("{ss si si sf sf}", "model_type", "mixtral", "num_local_experts", p->experts,
                  "num_experts_per_tok", p->top_k, "router_aux_loss_coef", 0.01, "rope_theta", 1e4);
    int failed = json_object_update(config, keys);
    json_decref(keys);
    return failed ? wf_fail(WEFT_ERROR_MEMORY, "out of memory") : WEFT_OK;
}

weft_status wf_preset_config(json_t **out, const char *name, int64_t row_length) {
    *out = NULL;
    for (size_t i = 0; i < WF_COUNT(presets); i++) {
        const struct preset *p = &presets[i];
        if (strcmp(p->name, name) != 0)
            continue;
        json_int_t positions = row_length > 0 ? row_length : p->row_length;
        /* The null ids keep transformers from assuming Llama's own. */
        *out = json_pack("{ss si si si si si si sI sf sb sn sn}", "model_type", "llama",
                         "vocab_size", p->vocab_size, "hidden_size", p->width, "intermediate_size",
                         p->mlp_width, "num_hidden_layers", p->layers, "num_attention_heads",
                         p->heads, "num_key_value_heads", p->kv_heads, "max_position_embeddings",
                         positions, "rms_norm_eps", 1e-5, "tie_word_embeddings", 1, "bos_token_id",
                         "eos_token_id");
        if (!*out)
            return wf_fail(WEFT_ERROR_MEMORY, "out of memory");
        return p->experts > 0 ? add_experts(*out, p) : WEFT_OK;
    }
    return wf_fail(WEFT_ERROR_SETTINGS,
                   "model.preset: there is no \"%s\"; choose " WF_PRESETS_IN_WORDS, name);
}
