/* From model.path, model.config or model.preset to a model's files, here or on the hub. */
#ifndef WF_MODEL_LOCATE_H
#define WF_MODEL_LOCATE_H

#include "model/model.h"

/* Gives a new model its folders, its configs as JSON, and any adapter's settings. `*origin` names
 * the config in messages, and is the caller's to free. */
weft_status wf_model_locate(char **origin, weft_model *model, const weft_settings *settings);

#endif
