#include "model/experts.h"

#include "base/memory.h"
#include "io/json_fields.h"
#include "model/family.h"

#include <string.h>

/* transformers 4 knows one of these for each family, and transformers 5 writes the second. */
static const char *const count_keys[] = {"num_experts", "num_local_experts"};

static weft_status read_count(int64_t *out, const wf_family *family, const json_t *json) {
    /* A family whose layers may be dense may have only such. */
    int64_t given[] = {-1, -1}, least = wf_field(json, "decoder_sparse_step") ? 0 : 1;
    for (size_t i = 0; i < WF_COUNT(count_keys); i++)
        WF_TRY(wf_field_integer(&given[i], json, count_keys[i], least, WF_MAX_EXPERTS));
    if (given[0] >= 0 && given[1] >= 0 && given[0] != given[1])
        return wf_fail(WEFT_ERROR_FORMAT, "\"%s\" disagrees with \"%s\", its other name",
                       count_keys[0], count_keys[1]);
    *out = wf_max(given[0], given[1]) >= 0 ? wf_max(given[0], given[1]) : family->experts;
    return WEFT_OK;
}

static weft_status read_layers(wf_experts_config *out, int64_t layers, const json_t *json) {
    int64_t step = 1;
    WF_TRY(wf_field_integer(&step, json, "decoder_sparse_step", 1, INT32_MAX));
    for (int64_t i = step - 1; out->count > 0 && i < layers; i += step)
        out->in_layer[i] = true;
    const json_t *dense = wf_field(json, "mlp_only_layers");
    bool is_list = !dense || json_is_array(dense);
    for (size_t i = 0; is_list && i < json_array_size(dense); i++) {
        json_int_t layer = json_integer_value(json_array_get(dense, i));
        is_list = json_is_integer(json_array_get(dense, i)) && layer >= 0;
        if (is_list && layer < layers) /* a model cut short keeps its whole list */
            out->in_layer[layer] = false;
    }
    if (!is_list)
        return wf_fail(WEFT_ERROR_FORMAT, "\"mlp_only_layers\" must be a list of layers, from 0");
    for (int64_t i = 0; i < layers; i++)
        out->layers += out->in_layer[i];
    return WEFT_OK;
}

static weft_status read_balance_coef(double *out, const json_t *json) {
    const json_t *value = wf_field(json, "router_aux_loss_coef");
    *out = json_number_value(value);
    if (!value || (json_is_number(value) && *out >= 0 && *out <= 1e30))
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_FORMAT, "\"router_aux_loss_coef\" must be a number from 0 to 1e30");
}

/* A key that the family lacks leaves what Mixtral does. A null norm_topk_prob is false. */
weft_status wf_experts_read(wf_model_config *config, const json_t *json) {
    wf_experts_config experts = {.mlp_width = config->mlp_width,
                                 .normalizes = !json_object_get(json, "norm_topk_prob")};
    WF_TRY(read_count(&experts.count, config->family, json));
    WF_TRY(read_layers(&experts, config->layers, json));
    if (experts.layers == 0)
        return WEFT_OK;
    WF_TRY(wf_field_require(json, "num_experts_per_tok"));
    WF_TRY(wf_field_integer(&experts.top_k, json, "num_experts_per_tok", 1, experts.count));
    WF_TRY(wf_field_integer(&experts.mlp_width, json, "moe_intermediate_size", 1,
                            WF_LARGEST_DIMENSION));
    WF_TRY(wf_field_boolean(&experts.normalizes, json, "norm_topk_prob"));
    WF_TRY(read_balance_coef(&experts.balance_coef, json));
    config->experts = experts;
    return WEFT_OK;
}

weft_status wf_experts_write(json_t *json, const wf_model_config *config) {
    for (size_t i = 0; config->family->experts > 0 && i < WF_COUNT(count_keys); i++)
        WF_TRY(wf_json_set(json, count_keys[i], json_integer(config->experts.count)));
    return WEFT_OK;
}

const char *wf_experts_difference(const wf_experts_config *a, const wf_experts_config *b) {
    if (a->top_k != b->top_k)
        return "num_experts_per_tok";
    if (a->normalizes != b->normalizes)
        return "norm_topk_prob";
    return memcmp(a->in_layer, b->in_layer, sizeof a->in_layer) != 0 ? "choice of expert layers"
                                                                     : NULL;
}

weft_status wf_experts_resolve(wf_moe_settings *settings, const wf_experts_config *experts,
                               int objective) {
    if (experts->count == 0 && (settings->balance_coef != WF_AUTO || settings->z_coef != WF_AUTO))
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "moe.%s has no effect, since the model has no experts; leave it out",
                       settings->balance_coef != WF_AUTO ? "balance_coef" : "z_coef");
    /* Beside the small gradients of DPO and GRPO, the balance loss would be most of what is
     * learned. */
    if (experts->count > 0 && settings->balance_coef == WF_AUTO)
        settings->balance_coef = objective == WF_OBJECTIVE_LM ? experts->balance_coef : 0;
    if (experts->count > 0 && settings->z_coef == WF_AUTO)
        settings->z_coef = 0;
    return WEFT_OK;
}
