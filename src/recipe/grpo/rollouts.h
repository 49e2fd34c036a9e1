/* A batch of prompts, the completions that were sampled of them, and what those earned. */
#ifndef WF_RECIPE_GRPO_ROLLOUTS_H
#define WF_RECIPE_GRPO_ROLLOUTS_H

#include "recipe/team.h"

/* How completions are sampled, wherever that happens. */
typedef struct wf_sampling {
    int64_t max_tokens;
    double temperature, top_p;
    int32_t *stop_ids;
    size_t stop_id_count;
    int64_t vocab_limit; /* sampled ids are below this */
} wf_sampling;

typedef struct wf_rollout_group {
    int64_t row; /* the loader's number for the prompt */
    int64_t first_id, prompt_length;
    uint64_t seed;
    int64_t weight_step; /* updates that the sampling weights had had */
} wf_rollout_group;

typedef struct wf_rollout {
    int64_t length; /* of the completion, with its stop id if it has one */
    bool stopped;
    double reward; /* NAN if it is missing, and then the rollout is left out */
    double advantage;
} wf_rollout;

/* Zeroed, it holds nothing. Group g has the `group_size` rollouts from g * group_size on. Each has
 * its own place in the arrays, so that threads can fill different groups at once. */
typedef struct wf_rollouts {
    int64_t group_count, group_size, max_tokens;
    wf_rollout_group *groups;
    int32_t *prompt_ids; /* end to end */
    wf_rollout *items;
    int32_t *ids;    /* [rollouts, max_tokens], as sampled */
    float *logprobs; /* [rollouts, max_tokens], the sampler's */
} wf_rollouts;

/* Takes the prompts of the loader's batch `number`, and makes room for their completions. A
 * prompt's seed depends on `key`, that number and its place. Release `out` even after a failure. */
weft_status wf_rollouts_open(wf_rollouts *out, weft_loader *loader, int64_t number,
                             int64_t group_size, int64_t max_tokens, uint64_t key);
void wf_rollouts_release(wf_rollouts *rollouts);

static inline int64_t wf_rollouts_count(const wf_rollouts *rollouts) {
    return rollouts->group_count * rollouts->group_size;
}

/* Collective. Gives every rank rank 0's lengths and rewards, and with `samples` the rest too. */
weft_status wf_rollouts_share(wf_rollouts *rollouts, weft_world *world, bool samples);

/* Each reward less its group's mean and, with `scaled`, over the group's standard deviation. */
void wf_rollouts_compare(wf_rollouts *rollouts, bool scaled);

/* Adds "reward", "missing_rewards", "completion_length" and "truncated_share". */
weft_status wf_rollouts_measure(weft_metrics *out, const wf_rollouts *rollouts);

/* Adds "no_signal_share", and "staleness" as seen from weights that have had `weight_step` updates.
 */
weft_status wf_rollouts_measure_groups(weft_metrics *out, const wf_rollouts *rollouts,
                                       int64_t weight_step);

#endif
