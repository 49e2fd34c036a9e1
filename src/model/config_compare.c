/* Whether two configs are of the same function. */
#include "model/config.h"

#include "model/experts.h"
#include "model/family.h"

#include <string.h>

/* The keys of a config.json that Weft reads, in one spelling. */
static weft_status spell_out(json_t **out, const wf_model_config *config) {
    json_t *empty;
    *out = NULL;
    WF_TRY(wf_json_parse(&empty, "{}", 2, "a config"));
    weft_status status = wf_config_write(out, config, empty);
    json_decref(empty);
    return status;
}

/* The first difference among what spell_out leaves at the family's default, or NULL. */
static const char *unspelled_difference(const wf_model_config *a, const wf_model_config *b) {
    if (a->norm_epsilon != b->norm_epsilon)
        return wf_family_key(b->family, "rms_norm_eps");
    if (a->activation != b->activation)
        return "activation";
    if (a->attention_scale != b->attention_scale)
        return "scale of attention";
    if (a->window != b->window || memcmp(a->slides, b->slides, sizeof a->slides) != 0)
        return "sliding window";
    return wf_experts_difference(&a->experts, &b->experts);
}

/* Tensors of the same shapes can belong to another function: other heads, or another RoPE. */
weft_status wf_config_check_same(const json_t *saved, const wf_model_config *own) {
    wf_model_config config;
    wf_names notices = {0};
    json_t *theirs = NULL, *ours = NULL;
    weft_status status;
    WF_CHECK(wf_config_read(&config, &notices, saved));
    config.max_positions = own->max_positions; /* a preset's follows data.seq_len */
    WF_CHECK(spell_out(&theirs, &config));
    WF_CHECK(spell_out(&ours, own));
    const char *key, *different = NULL;
    json_t *value;
    json_object_foreach(ours, key, value) {
        if (!different && !json_equal(value, json_object_get(theirs, key)))
            different = key;
    }
    different = different ? different : unspelled_difference(&config, own);
    if (different)
        status = wf_fail(WEFT_ERROR_FORMAT,
                         "it is of another model, with a different %s; open the engine with the "
                         "model that saved it",
                         different);
done:
    wf_names_release(&notices);
    json_decref(theirs);
    json_decref(ours);
    return status;
}
