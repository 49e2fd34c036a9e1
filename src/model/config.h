/* A model's config.json as typed fields. */
#ifndef WF_MODEL_CONFIG_H
#define WF_MODEL_CONFIG_H

#include "backend/kernels.h"
#include "io/json.h"
#include "io/path.h"
#include "model/rope.h"

typedef struct wf_family wf_family;

enum {
    WF_MAX_LAYERS = 1024,
    WF_LARGEST_DIMENSION = 1 << 24
};

typedef enum wf_biases {
    WF_BIAS_QKV = 1,
    WF_BIAS_ATTENTION_OUTPUT = 2,
    WF_BIAS_MLP = 4,
    WF_BIAS_NORMS = 8
} wf_biases;

/* Zeroed, the model has none. */
typedef struct wf_experts_config {
    int64_t count, top_k, mlp_width;
    bool normalizes; /* the chosen experts' weights */
    double balance_coef;
    int64_t layers;               /* that have experts in place of an MLP */
    bool in_layer[WF_MAX_LAYERS]; /* which those are */
} wf_experts_config;

/* A field that changes the arithmetic, and no tensor's shape, needs a line in config_compare.c. */
typedef struct wf_model_config {
    const wf_family *family;
    int64_t vocab_size, width, mlp_width, layers;
    int64_t heads, kv_heads, head_size;
    int64_t max_positions;
    int64_t position_limit; /* beyond which it cannot run at all, or 0 */
    double norm_epsilon;
    double initializer_range;
    bool tied_head;
    int32_t padding_id; /* or -1 */
    unsigned biases;    /* wf_biases */
    wf_activation activation;
    double attention_scale;
    int64_t window;
    bool slides[WF_MAX_LAYERS]; /* by layer: whether it sees only the window */
    wf_rope rope;               /* without one, positions are learned */
    wf_rope local_rope;         /* for the layers that slide, if they have their own */
    wf_experts_config experts;
} wf_model_config;

/* Where `*json` is of a model with parts beside its language model, replaces it with that one's
 * config, and says so in `notices`. */
weft_status wf_config_unwrap(json_t **json, wf_names *notices);

/* Refuses what would change the arithmetic and is not implemented. What is merely not used is
 * described in `notices`, for the caller to announce. `out` borrows from `json`. */
weft_status wf_config_read(wf_model_config *out, wf_names *notices, const json_t *json);

/* Refuses a saved config that is of another model. */
weft_status wf_config_check_same(const json_t *saved, const wf_model_config *own);

/* Fails for documents that are longer than the position limit. */
weft_status wf_config_check_positions(const wf_model_config *config, int64_t positions);

/* A copy of `source` that spells out every field of `config`, for transformers 4 and 5 alike. */
weft_status wf_config_write(json_t **out, const wf_model_config *config, const json_t *source);

/* The config.json of a built-in size, made for rows of `row_length` (0: the preset's own).
 * `*out` is the caller's even after a failure. */
weft_status wf_preset_config(json_t **out, const char *name, int64_t row_length);

#endif
