/* PEFT's folder for a LoRA adapter. */
#ifndef WF_MODEL_ADAPTER_H
#define WF_MODEL_ADAPTER_H

#include "io/safetensors.h"
#include "model/model.h"

#define WF_ADAPTER_FOLDER "adapter" /* within an export of a checkpoint */
#define WF_ADAPTER_CONFIG "adapter_config.json"
#define WF_ADAPTER_WEIGHTS "adapter_model.safetensors"
#define WF_ADAPTER_PREFIX "base_model.model."

/* Fills `lora`, refusing by name what changes the arithmetic and is not implemented. The targets
 * are the modules that the weights have. `*base` names the model under it, and is the caller's to
 * free. */
weft_status wf_adapter_read(wf_lora *lora, char **base, wf_names *notices, const char *folder);

weft_status wf_adapter_open_weights(wf_safetensors **out, const char *folder);

/* The model's name for a tensor of an adapter's file. */
void wf_adapter_tensor_name(char *out, size_t size, const char *name);

weft_status wf_adapter_write_config(json_t **out, const weft_model *model);

#endif
