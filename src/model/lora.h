/* LoRA: which linear layers get a low-rank pair beside their frozen weight, and how large. */
#ifndef WF_MODEL_LORA_H
#define WF_MODEL_LORA_H

#include "config/settings.h"
#include "model/stored.h"

/* Zeroed, it is off. An adapted layer gives x W^T + (alpha / rank) x A^T B^T. */
typedef struct wf_lora {
    int64_t rank;
    double alpha;
    wf_names targets; /* ends of module names, as in PEFT; none is all but the head and routers */
    bool trains_embeddings; /* the embedding and the head, in full */
} wf_lora;

/* Fills `lora` from the settings or, if an adapter has filled it already, checks them against it.
 */
weft_status wf_lora_apply_settings(wf_lora *lora, const wf_lora_settings *settings);

/* `weight` is a linear layer's stored name, such as "model.layers.0.mlp.up_proj.weight". */
bool wf_lora_adapts(const wf_lora *lora, const char *weight);

/* The same for a stack, whose name has a star. Refuses targets that take only some experts. */
weft_status wf_lora_adapts_stack(bool *out, const wf_lora *lora, const char *stack,
                                 int64_t experts);

/* Refuses a target that no layer of the model matched. */
weft_status wf_lora_check_targets(const wf_lora *lora, const wf_stored_tensors *stored);

/* The last words of the adapted modules' names, each once. */
weft_status wf_lora_list_modules(wf_names *out, const wf_stored_tensors *stored);

/* Finds the pair of the stored `weight`; false if it has none. */
bool wf_lora_find_pair(const wf_stored_tensor *out[2], const wf_stored_tensors *stored,
                       const char *weight);

/* weight += scale * b a, on the host. The weight is [outputs, inputs], or the other way round when
 * it is stored transposed. */
void wf_lora_merge(float *weight, const float *a, const float *b, const wf_stored_tensor *stored,
                   const wf_lora *lora, int threads);

#endif
