/* Which of grpo.* and reward.* go together, and with what else. */
#ifndef WF_RECIPE_GRPO_OPTIONS_H
#define WF_RECIPE_GRPO_OPTIONS_H

#include "config/settings.h"

/* Refuses what cannot work and what would have no effect, under any objective. */
weft_status wf_grpo_check_settings(const weft_settings *settings, bool has_reward_function);

#endif
