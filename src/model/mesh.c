#include "model/mesh.h"

#include "base/memory.h"
#include "base/text.h"

#include <inttypes.h>

enum {
    MOST_SUGGESTIONS = 6
};

wf_mesh wf_training_mesh(const wf_mesh_settings *sizes, int64_t kv_heads) {
    int tensor = (int)wf_min(sizes->tensor, kv_heads);
    return (wf_mesh){.axis_count = WF_TRAINING_AXES,
                     .axes = {[WF_AXIS_DATA] = {"data", (int)sizes->data},
                              [WF_AXIS_FSDP] = {"fsdp", (int)sizes->fsdp},
                              [WF_AXIS_EXPERT] = {"expert", (int)sizes->expert},
                              [WF_AXIS_SEQUENCE] = {"sequence", (int)sizes->sequence},
                              [WF_AXIS_TENSOR] = {"tensor", tensor},
                              [WF_AXIS_KV_COPIES] = {"kv_copies", (int)sizes->tensor / tensor}}};
}

/* Each rank gets the same number of whole heads, and whole KV heads or a copy of one. */
static bool divides_heads(const wf_model_config *config, int64_t ranks) {
    return config->heads % ranks == 0 &&
           (config->kv_heads % ranks == 0 || ranks % config->kv_heads == 0);
}

static int64_t narrowest_mlp(const wf_model_config *config) {
    const wf_experts_config *experts = &config->experts;
    if (experts->layers == 0)
        return config->mlp_width;
    return experts->layers == config->layers ? experts->mlp_width
                                             : wf_min(config->mlp_width, experts->mlp_width);
}

static bool suits_model(const wf_model_config *config, int64_t tensor, int64_t sequence) {
    return divides_heads(config, tensor) && divides_heads(config, tensor * sequence) &&
           tensor <= wf_min(narrowest_mlp(config), config->vocab_size);
}

static weft_status describe_choices(wf_buffer *out, const wf_model_config *config, int ranks) {
    WF_TRY(wf_buffer_format(out, "mesh.fsdp=%d", ranks));
    if (ranks > 1)
        WF_TRY(wf_buffer_format(out, "; mesh.data=%d", ranks));
    for (int cut = 2; cut <= wf_min(ranks, config->experts.count); cut++) {
        if (ranks % cut != 0 || config->experts.count % cut != 0)
            continue;
        WF_TRY(wf_buffer_format(out, "; mesh.expert=%d", cut));
        if (cut < ranks)
            WF_TRY(wf_buffer_format(out, " mesh.fsdp=%d", ranks / cut));
    }
    int count = 0;
    for (int cut = 2; cut <= ranks && count < MOST_SUGGESTIONS; cut++) {
        for (int by_sequence = 0; by_sequence < 2 && ranks % cut == 0; by_sequence++) {
            if (!suits_model(config, by_sequence ? 1 : cut, by_sequence ? cut : 1))
                continue;
            WF_TRY(wf_buffer_format(out, "; mesh.%s=%d", by_sequence ? "sequence" : "tensor", cut));
            if (cut < ranks)
                WF_TRY(wf_buffer_format(out, " mesh.fsdp=%d", ranks / cut));
            count++;
        }
    }
    return WEFT_OK;
}

static weft_status check_experts(int64_t ranks, int64_t experts) {
    if (experts == 0 && ranks > 1)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "mesh.expert=%" PRId64 " shares out experts, and this model has none",
                       ranks);
    if (experts % ranks == 0)
        return WEFT_OK;
    wf_error_set("mesh.expert=%" PRId64 " cannot share out this model's %" PRId64
                 " experts evenly; it may be 1",
                 ranks, experts);
    for (int64_t size = 2; size <= experts; size++)
        if (experts % size == 0)
            wf_error_set("%s%s %" PRId64, weft_last_error(), size < experts ? "," : " or", size);
    return WEFT_ERROR_SETTINGS;
}

static weft_status check_fit(const wf_mesh_settings *sizes, int64_t product,
                             const wf_model_config *config, int ranks) {
    WF_TRY(check_experts(sizes->expert, config->experts.count));
    /* First, so that nobody is told to start ranks that would then refuse the model. */
    if (!suits_model(config, sizes->tensor, sizes->sequence))
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "mesh.tensor=%" PRId64 " with mesh.sequence=%" PRId64
                       " cannot share out this model's %" PRId64 " heads, %" PRId64
                       " KV heads and %" PRId64 " MLP features",
                       sizes->tensor, sizes->sequence, config->heads, config->kv_heads,
                       narrowest_mlp(config));
    if (product != ranks)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "the mesh (data=%" PRId64 ", fsdp=%" PRId64 ", sequence=%" PRId64
                       ", tensor=%" PRId64 ", expert=%" PRId64 ") needs %" PRId64
                       " ranks, as from `mpirun -n %" PRId64 "`, but there %s %d",
                       sizes->data, sizes->fsdp, sizes->sequence, sizes->tensor, sizes->expert,
                       product, wf_size_multiply(product, wf_max(sizes->diloco, 1)),
                       ranks == 1 ? "is" : "are", ranks);
    return WEFT_OK;
}

static weft_status resolve_island(wf_mesh_settings *sizes, const wf_model_config *config,
                                  int ranks) {
    int64_t *each[] = WF_ISLAND_SIZES(sizes);
    bool any_given = false;
    int64_t product = 1;
    for (size_t i = 0; i < WF_COUNT(each); i++) {
        any_given = any_given || *each[i] != WF_AUTO;
        *each[i] = wf_max(*each[i], 1);
        product = wf_size_multiply(product, *each[i]);
    }
    if (!any_given)
        product = sizes->fsdp = ranks;
    weft_status status = check_fit(sizes, product, config, ranks);
    if (status == WEFT_OK)
        return WEFT_OK;
    wf_buffer choices = {0};
    if (describe_choices(&choices, config, ranks) == WEFT_OK)
        wf_error_set("%s. These would fit: %s", weft_last_error(), choices.data);
    wf_buffer_release(&choices);
    return status;
}

weft_status wf_mesh_resolve(wf_mesh_settings *sizes, const wf_model_config *config, int ranks) {
    if (sizes->diloco <= 1)
        return resolve_island(sizes, config, ranks);
    int islands = (int)sizes->diloco;
    if (ranks % islands != 0)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "mesh.diloco=%d needs a multiple of %d ranks, as from `mpirun -n %d`, but "
                       "there %s %d",
                       islands, islands, islands, ranks == 1 ? "is" : "are", ranks);
    weft_status status = resolve_island(sizes, config, ranks / islands);
    if (status != WEFT_OK)
        return wf_fail_within(status, "in each of the %d islands of mesh.diloco", islands);
    return WEFT_OK;
}
