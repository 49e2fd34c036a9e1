/* From mesh.* to the mesh that a model is built for. */
#ifndef WF_MODEL_MESH_H
#define WF_MODEL_MESH_H

#include "config/settings.h"
#include "graph/axes.h"
#include "model/config.h"

wf_mesh wf_training_mesh(const wf_mesh_settings *sizes, int64_t kv_heads);

/* Works out the sizes that are WF_AUTO. A mesh that does not fit `ranks` or the model is refused
 * with some that would. */
weft_status wf_mesh_resolve(wf_mesh_settings *sizes, const wf_model_config *config, int ranks);

#endif
