/* A model's config.json as typed fields. */
#ifndef WF_MODEL_CONFIG_H
#define WF_MODEL_CONFIG_H

#include "io/json.h"
#include "io/path.h"
#include "model/rope.h"

typedef struct wf_family wf_family;

typedef struct wf_model_config {
    const wf_family *family;
    int64_t vocab_size, width, mlp_width, layers;
    int64_t heads, kv_heads, head_size;
    int64_t max_positions;
    double norm_epsilon;
    double initializer_range;
    bool tied_head;
    int32_t padding_id; /* or -1 */
    wf_rope rope;
} wf_model_config;

/* Refuses what would change the arithmetic and is not implemented. What is merely not used is
 * described in `notices`, for the caller to announce. */
weft_status wf_config_read(wf_model_config *out, wf_names *notices, const json_t *json);

/* A copy of `source` that spells out every field of `config`, for transformers 4 and 5 alike. */
weft_status wf_config_write(json_t **out, const wf_model_config *config, const json_t *source);

/* The config.json of a built-in size, made for rows of `row_length` (0: the preset's own). */
weft_status wf_preset_config(json_t **out, const char *name, int64_t row_length);

#endif
