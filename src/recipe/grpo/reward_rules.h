/* The built-in rewards: reward.match and reward.pattern. */
#ifndef WF_RECIPE_GRPO_REWARD_RULES_H
#define WF_RECIPE_GRPO_REWARD_RULES_H

#include "config/settings.h"

typedef struct wf_reward_rule wf_reward_rule;

/* One of those two settings must be set. Close `*out` even after a failure. */
weft_status wf_reward_rule_open(wf_reward_rule **out, const wf_reward_settings *settings);
void wf_reward_rule_close(wf_reward_rule *rule);

typedef struct wf_excerpt {
    const char *data; /* valid UTF-8; NULL for an answer that the record lacks */
    size_t length;
} wf_excerpt;

/* 1 or 0; NAN where the answer gives nothing to compare with, or a pattern takes too long. */
double wf_reward_rule_apply(wf_reward_rule *rule, wf_excerpt completion, wf_excerpt answer);

#endif
