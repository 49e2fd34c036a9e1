/* Settings that do nothing in the mode that others have chosen. None is ignored in silence. */
#ifndef WF_CONFIG_IDLE_H
#define WF_CONFIG_IDLE_H

#include "config/settings.h"

/* Refuses those that are idle whatever is done with the settings. */
weft_status wf_idle_check(const weft_settings *settings);

/* Refuses those that are idle in a run. */
weft_status wf_idle_check_run(const weft_settings *settings);

/* Warns of those that a sweep over one config would leave idle, as Adam's betas are under sgd. */
weft_status wf_idle_warn(const weft_settings *settings);

/* The same for those that depend on the mesh and the precision, once an engine has chosen them. */
weft_status wf_idle_warn_resolved(const weft_settings *settings);

#endif
