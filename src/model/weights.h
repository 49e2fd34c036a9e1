/* A model's weights: their start, and their way out. `weights` is by parameter. */
#ifndef WF_MODEL_WEIGHTS_H
#define WF_MODEL_WEIGHTS_H

#include "io/safetensors.h"
#include "model/model.h"

/* Loads the model's folder or, when it has none, draws each element from the seed, the parameter's
 * name and the element's place in the whole tensor. */
weft_status wf_weights_fill(const wf_tensor *weights, const weft_model *model, uint64_t seed);

/* Publishes a Hugging Face folder. Collective, but only rank 0 hears how the writing went. */
weft_status wf_model_export(const weft_model *model, const wf_tensor *weights, wf_dtype dtype,
                            const char *folder);

#endif
