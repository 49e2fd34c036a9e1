/* What a config.json says of a model's experts. */
#ifndef WF_MODEL_EXPERTS_H
#define WF_MODEL_EXPERTS_H

#include "config/settings.h"
#include "model/config.h"

/* `json` has only the keys that the family reads, and `config` has its other sizes. */
weft_status wf_experts_read(wf_model_config *config, const json_t *json);
weft_status wf_experts_write(json_t *json, const wf_model_config *config);

/* The key of the first difference in what the two compute, or NULL. */
const char *wf_experts_difference(const wf_experts_config *a, const wf_experts_config *b);

/* Works out moe.*, or refuses it for a model with no experts. */
weft_status wf_experts_resolve(wf_moe_settings *settings, const wf_experts_config *experts,
                               int objective);

#endif
