/* Sampling completions with the trainer's own engine. */
#ifndef WF_RECIPE_GRPO_SAMPLING_H
#define WF_RECIPE_GRPO_SAMPLING_H

#include "recipe/feed.h"
#include "recipe/grpo/rollouts.h"

/* `tokenizer` may be NULL. `out->stop_ids` is the caller's to wf_free, even after a failure. */
weft_status wf_sampling_choose(wf_sampling *out, const weft_settings *settings,
                               const weft_engine *engine, const weft_tokenizer *tokenizer);

/* Collective. Fills every group with the weights of `weight_step`, unless the feed stops. */
weft_status wf_sample_here(wf_rollouts *rollouts, wf_feed *feed, const wf_sampling *sampling,
                           int64_t weight_step);

#endif
