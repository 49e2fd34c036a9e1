/* How long a run is, and telling its user what it is about to do. */
#ifndef WF_RECIPE_PLAN_H
#define WF_RECIPE_PLAN_H

#include "recipe/inputs.h"
#include "recipe/loop.h"

/* Works out train.steps, in place of any train.epochs, and eval.every. `stored` is the run that is
 * being resumed, or NULL. */
weft_status wf_plan_length(weft_settings *settings, const weft_settings *stored,
                           const wf_inputs *inputs, const weft_loader *train);

/* Logs the plan, and passes it to the caller's on_start. */
weft_status wf_plan_announce(const wf_loop *loop);

#endif
