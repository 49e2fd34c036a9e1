/* A run keeps to the commits that its model and tokenizer had on the hub when it began. */
#ifndef WF_RECIPE_PIN_H
#define WF_RECIPE_PIN_H

#include "config/settings.h"

/* Sets model.revision to its commit, and puts the tokenizer's after its id. What `stored`, unless
 * NULL, has for the same ids comes before the hub's answer. Local paths stay as they are. */
weft_status wf_settings_pin(weft_settings *settings, const weft_settings *stored);

#endif
