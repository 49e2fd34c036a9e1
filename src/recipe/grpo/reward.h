/* What completions earn: by a built-in rule, a command, or the caller's function. */
#ifndef WF_RECIPE_GRPO_REWARD_H
#define WF_RECIPE_GRPO_REWARD_H

#include "recipe/feed.h"
#include "recipe/grpo/reward_rules.h"
#include "recipe/grpo/rollouts.h"

#include <weft/run.h>

/* Zeroed, it holds nothing. */
typedef struct wf_reward {
    const wf_reward_settings *settings;
    const weft_train_options *options;
    const weft_tokenizer *tokenizer; /* or NULL, for prompts that are token ids */
    wf_reward_rule *rule;            /* or NULL */
    bool has_warned;
} wf_reward;

/* The arguments must outlive it. Close `out` even after a failure. */
weft_status wf_reward_open(wf_reward *out, const wf_reward_settings *settings,
                           const weft_train_options *options, const weft_tokenizer *tokenizer);
void wf_reward_close(wf_reward *reward);

typedef struct wf_occasion {
    const weft_loader *loader; /* that the prompts came from */
    int64_t step;
    const char *split; /* "train" or "eval" */
} wf_occasion;

/* Gives every rollout its reward, unless the feed is asked to stop. For rank 0 alone. */
weft_status wf_reward_give(wf_rollouts *rollouts, wf_reward *reward, const wf_occasion *occasion,
                           wf_feed *feed);

#endif
