/* What model the settings name, learned without loading its weights. */
#ifndef WEFT_MODEL_H
#define WEFT_MODEL_H

#include <weft/settings.h>

typedef struct weft_model weft_model;

/* Reads model.path, model.config or model.preset; with none, the default preset. A preset takes its
 * vocabulary and special tokens from tokenizer.path when that is set. */
WEFT_API weft_status weft_model_open(weft_model **out, const weft_settings *settings);
WEFT_API void weft_model_close(weft_model *model);

/* Pointers are the model's own. */
typedef struct weft_model_info {
    size_t struct_size;
    const char *family; /* config.json's model_type */
    const char *folder; /* where the weights are; NULL for a model that starts at random */
    int64_t parameters;
    int64_t vocab_size;
    int64_t width;
    int64_t layers;
    int64_t max_positions;
    int64_t default_row_length; /* what data.seq_len is when it is not set */
    size_t end_id_count;        /* the ids that end generation */
    const int32_t *end_ids;
    int64_t trained_parameters; /* those that are not frozen */
    int64_t lora_rank;          /* 0 without an adapter */
    const char *tokenizer;     /* tokenizer.path, or else where the model's own would be; or NULL */
    int64_t experts;           /* in each layer that has them; 0 for a dense model */
    int64_t active_parameters; /* those that one token uses */
} weft_model_info;

WEFT_API weft_status weft_model_get_info(weft_model_info *out, const weft_model *model);

/* Refuses, as an engine on that many ranks would, a mesh.* that does not fit them or the model. */
WEFT_API weft_status weft_model_check_mesh(const weft_model *model, const weft_settings *settings,
                                           int ranks);

#endif
