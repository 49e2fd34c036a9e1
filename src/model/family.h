/* A family of models: one row that chooses among the decoder's blocks, and says how transformers
 * writes its config and stores its tensors. */
#ifndef WF_MODEL_FAMILY_H
#define WF_MODEL_FAMILY_H

#include "graph/graph.h"
#include "model/config.h"

/* A list of these, like every list here, ends with an empty one, and may be NULL. */
typedef struct wf_rename {
    const char *from, *to;
} wf_rename;

/* Where a module of the decoder is stored. Modules that share a place lie there one after another,
 * in the order in which the decoder uses them. */
typedef struct wf_stored_module {
    const char *module, *place;
    bool transposed; /* its weight is [inputs, outputs] */
} wf_stored_module;

/* What a zeroed field leaves is Llama's. */
struct wf_family {
    const char *model_type, *architecture;
    const char *wrapper_type; /* of a model that has this one as its "text_config" */

    /* JSON objects, later ones winning: every key that it reads, with transformers' default for it
     * or null. */
    const char *keys[3];
    const wf_rename *spellings; /* from Llama's keys to its own */
    double rope_theta;          /* the default; 0 for learned positions instead */
    double local_rope_theta;    /* the same for sliding layers, if they have their own table */
    int64_t mlp_ratio;          /* the MLP's default width, in widths; 0 if it must be given */
    int64_t experts;            /* their default number; 0 if it has none */

    unsigned biases;        /* wf_biases that it has whatever its config says */
    bool centers_norms;     /* LayerNorm, not RMS norm */
    float norm_offset;      /* is added to a norm's weight */
    bool has_head_norms;    /* on queries and keys */
    bool has_output_norms;  /* after attention and the MLP, as well as before */
    bool has_plain_mlp;     /* with no gate */
    bool scales_embedding;  /* by the square root of the width */
    bool narrows_residuals; /* the layers that add to the residual stream start smaller */

    const char *layer_prefix; /* stored in place of "model.layers." */
    const wf_stored_module *modules;
    const wf_rename *other_prefixes;  /* from those that some folders have, to the usual ones */
    wf_rename other_infix;            /* the same for words within a name */
    const char *const *spare_tensors; /* fnmatch patterns of what a folder may hold in vain */
};

/* `model_type` may also be a family's wrapper_type. */
weft_status wf_family_find(const wf_family **out, const char *model_type);

/* The family's spelling of one of Llama's keys. */
const char *wf_family_key(const wf_family *family, const char *key);

/* The pre-norm decoder that every family is. Its parameters have Llama's names. */
struct wf_lora;
void wf_build_decoder(wf_graph *graph, const wf_model_config *config, const struct wf_lora *lora);

#define WF_EMBEDDING_NAME "model.embed_tokens.weight"
#define WF_HEAD_NAME "lm_head.weight"

/* Modules of a layer with experts. The second begins the names of its stacks. */
#define WF_ROUTER_MODULE "mlp.gate"
#define WF_EXPERTS_MODULE "mlp.experts.*"

/* What follows a module's name for the two halves of its LoRA pair. */
#define WF_LORA_A "lora_A.weight"
#define WF_LORA_B "lora_B.weight"

#endif
