/* A model without its weights: where it comes from, its config, and its parameters. */
#ifndef WF_MODEL_MODEL_H
#define WF_MODEL_MODEL_H

#include "config/settings.h"
#include "graph/graph.h"
#include "model/lora.h"

#include <weft/model.h>

struct weft_model {
    wf_model_config config;
    json_t *config_json;     /* as given, with the tokenizer's ids where the model is new */
    json_t *generation_json; /* the folder's generation_config.json, or NULL */
    char *folder;            /* NULL for a model that starts at random */
    char *hub_id;            /* org/name@commit, if that is in the hub's cache; else NULL */
    char *base_name;         /* what an adapter calls it: a hub id or an absolute path */
    char *adapter_folder;    /* of an adapter to start from, or NULL */
    wf_lora lora;
    char *tokenizer_path; /* whose files an export takes; may be NULL */
    wf_names notices;     /* about the config, for whoever runs the model to announce */
    int32_t *end_ids;
    size_t end_id_count, end_id_capacity;
    int64_t default_row_length;
    bool awaits_weights; /* they are neither loaded nor drawn: staged ones are about to come */
    bool is_for_chat;    /* see wf_model_prepare_for_chat */
    char *chat_template; /* for an export to carry, since the tokenizer has none; or NULL */

    wf_mesh mesh;
    wf_graph outline;            /* the graph for one token: its parameters are every graph's */
    wf_layout *layouts;          /* by parameter */
    wf_layout *gradient_layouts; /* the same, but a frozen parameter's has no rows */
    wf_stored_tensors stored;
};

/* As weft_model_open, but a `config` that is not NULL is the model, which starts at random. */
weft_status wf_model_open_with(weft_model **out, const weft_settings *settings,
                               const json_t *config);

/* A model opens on a mesh of one. This moves it to another, as rank 0 sees that until it is
 * connected. The sizes are from wf_mesh_resolve. */
weft_status wf_model_lay_out(weft_model *model, const wf_mesh_settings *sizes);

/* Adds the token that ends an answer to `end_ids`, all of which an export then lists. */
weft_status wf_model_prepare_for_chat(weft_model *model);

/* A failure is left in the graph. */
void wf_model_build(wf_graph *out, const weft_model *model, wf_purpose purpose,
                    wf_capacity capacity);

/* Among `stored`. A tied tensor answers to both its names. */
weft_status wf_model_find_tensor(size_t *out, const weft_model *model, const char *name);

/* `layouts` is the model's own, or its gradients'. */
int64_t wf_model_count_elements(const weft_model *model, const wf_layout *layouts);

#endif
