/* reward.command: a program that is started for each batch, and speaks JSON Lines. */
#ifndef WF_RECIPE_GRPO_REWARD_COMMAND_H
#define WF_RECIPE_GRPO_REWARD_COMMAND_H

#include "recipe/feed.h"

/* Gives the program `count` lines, and takes as many rewards, NAN for each that is missing. A stop
 * ends the program and leaves `out` unfinished. */
weft_status wf_reward_command_run(double *out, const char *const *lines, size_t count,
                                  const wf_reward_settings *settings, wf_feed *feed);

#endif
