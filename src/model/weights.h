/* A model's weights: their start, and their way out. `weights` is by parameter. */
#ifndef WF_MODEL_WEIGHTS_H
#define WF_MODEL_WEIGHTS_H

#include "model/sources.h"

/* Loads the model's folder or, when it has none, draws each element from the seed, the parameter's
 * name and the element's place in the whole tensor. The ranks' checksums add up to one of all the
 * frozen weights, before any rounding. */
weft_status wf_weights_fill(uint64_t *frozen_checksum, const wf_tensor *weights,
                            const wf_sources *sources, uint64_t seed);

typedef enum wf_export_kind {
    WF_EXPORT_MODEL,  /* a Hugging Face folder, with any adapter merged in */
    WF_EXPORT_ADAPTER /* a PEFT folder */
} wf_export_kind;

/* Writes and flushes all of an export but its weights, in place: for use inside a draft. */
weft_status wf_model_write_configs(const char *folder, const weft_model *model, wf_export_kind kind,
                                   wf_dtype dtype);

/* Collective, but only rank 0 hears how the writing went. `sources` may be closed. */
weft_status wf_model_export(const weft_model *model, const wf_tensor *weights,
                            const wf_sources *sources, wf_export_kind kind, wf_dtype dtype,
                            const char *folder);

#endif
