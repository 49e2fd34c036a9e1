/* train.objective=grpo: the steps and validations that the training loop takes under it.
 *
 * A batch of prompts is sampled, rewarded and packed, and then serves grpo.iterations steps. Its
 * prompts and seeds depend on its number alone, so a checkpoint needs nothing of this. Rank 0 talks
 * to the workers and the reward. If those fail, the feed gives up, and so the run is saved. */
#ifndef WF_RECIPE_GRPO_GRPO_H
#define WF_RECIPE_GRPO_GRPO_H

#include "recipe/feed.h"

#include <weft/run.h>

typedef struct wf_grpo wf_grpo;

/* Borrowed, for as long as it is open. */
typedef struct wf_grpo_parts {
    const weft_settings *settings; /* resolved */
    const weft_train_options *options;
    wf_team *team;                   /* with the engine */
    weft_loader *train, *eval;       /* the second may be NULL */
    const weft_tokenizer *tokenizer; /* or NULL */
} wf_grpo_parts;

/* Collective. Sets the engine's loss. Close `*out` even after a failure. */
weft_status wf_grpo_open(wf_grpo **out, const wf_grpo_parts *parts);
void wf_grpo_close(wf_grpo *grpo);

/* Lets go of the workers, once no step is to follow. NULL is fine. */
void wf_grpo_dismiss_workers(wf_grpo *grpo);

/* As wf_feed_train. */
weft_status wf_grpo_train(wf_grpo *grpo, wf_feed *feed, int64_t step);

/* Samples each held-out prompt once, and adds the result to the metrics of `step`, just taken. */
weft_status wf_grpo_evaluate(wf_grpo *grpo, wf_feed *feed, int64_t step);

#endif
