/* Reading the tensors that a checkpoint has several of, end to end under one name: each rank's term
 * of a gradient, and each island's weights. */
#ifndef WF_ENGINE_SAVED_STACKS_H
#define WF_ENGINE_SAVED_STACKS_H

#include "engine/engine.h"

#define WF_MODEL_GROUP "model"
#define WF_ISLAND_PREFIX "island." /* of a group that has each island's own */

/* Where a checkpoint has the gradients of engine/terms.h, if it does. */
#define WF_TERMS_GROUP "gradient_terms"
const char *wf_terms_group(const weft_engine *engine);

/* Reads them: as terms if this mesh has as many as were saved, and else as their sum. */
weft_status wf_read_terms(wf_totals *saved, const wf_checkpoint *checkpoint,
                          const weft_engine *engine);

/* Gives each of `tensors` the mean of the islands' weights of that name. */
weft_status wf_read_mean(const wf_checkpoint *checkpoint, const wf_checkpoint_tensor *tensors,
                         size_t count, int islands);

#endif
