#include "recipe/grpo/options.h"

#include "base/memory.h"
#include "config/idle.h"
#include "config/paths.h"
#include "config/words.h"
#include "io/http_client.h"
#include "recipe/grpo/reward_rules.h"
#include "recipe/inputs.h"

#include <inttypes.h>
#include <string.h>

static weft_status check_command(const char *command) {
    wf_names words;
    weft_status status = wf_words_parse(&words, command);
    if (status == WEFT_OK && strchr(words.items[0], ' ') && !wf_path_exists(words.items[0]))
        status = wf_fail(WEFT_ERROR_SETTINGS,
                         "reward.command names a program with a space, and no shell reads it; list "
                         "the arguments, as in reward.command='[python3, grade.py]'");
    wf_names_release(&words);
    return status;
}

static weft_status check_reward(const wf_reward_settings *reward, bool has_function) {
    bool has_rule = reward->match != WF_AUTO || reward->pattern;
    if (has_function && (has_rule || reward->command))
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "a reward function and reward.* both decide the reward; remove one");
    if (has_function)
        return WEFT_OK;
    if (!has_rule && !reward->command)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "train.objective=grpo needs a reward; set reward.match=exact, "
                       "reward.match=last_number, reward.pattern or reward.command");
    if (!has_rule)
        return check_command(reward->command);
    wf_reward_rule *rule;
    weft_status status = wf_reward_rule_open(&rule, reward);
    wf_reward_rule_close(rule);
    return status;
}

static weft_status check_workers(const weft_settings *settings) {
    if (!settings->sync.dir)
        return wf_fail(WEFT_ERROR_SETTINGS, "grpo.workers get their weights from sync.dir; set it, "
                                            "and start them with that as their sync.source");
    wf_names addresses;
    weft_status status = wf_words_parse(&addresses, settings->grpo.workers);
    for (size_t i = 0; status == WEFT_OK && i < addresses.count; i++)
        if ((status = wf_http_check_address(addresses.items[i])) != WEFT_OK)
            wf_error_prefix("grpo.workers");
    wf_names_release(&addresses);
    return status;
}

/* Rollouts are not in a checkpoint, so whatever can lead to one falls where a batch of them is used
 * up. */
static weft_status check_boundary(const char *key, int64_t step, int64_t iterations) {
    if (step <= 0 || step % iterations == 0)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_SETTINGS,
                   "%s=%" PRId64 " falls inside a batch's steps; make it a multiple of "
                   "grpo.iterations=%" PRId64,
                   key, step, iterations);
}

weft_status wf_grpo_check_settings(const weft_settings *settings, bool has_reward_function) {
    WF_TRY(wf_idle_check_run(settings));
    if (settings->train.objective != WF_OBJECTIVE_GRPO)
        return has_reward_function
                   ? wf_fail(WEFT_ERROR_SETTINGS, "a reward function needs train.objective=grpo")
                   : WEFT_OK;
    if (wf_is_synthetic(settings->data.path) || wf_is_synthetic(settings->eval.path))
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "synthetic data has no prompts for train.objective=grpo; name a file");
    if (settings->mesh.diloco > 1)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "train.objective=grpo needs one policy, and the islands "
                       "of mesh.diloco each have their own; use another axis");
    if (settings->data.packing == WF_PACKING_CONCAT)
        return wf_fail(WEFT_ERROR_SETTINGS, "data.packing=concat would part completions from their "
                                            "prompts; use best_fit or none");
    WF_TRY(
        check_boundary("checkpoint.every", settings->checkpoint.every, settings->grpo.iterations));
    WF_TRY(check_boundary("eval.every", settings->eval.every, settings->grpo.iterations));
    WF_TRY(check_boundary("train.stop_at", settings->train.stop_at, settings->grpo.iterations));
    WF_TRY(check_reward(&settings->reward, has_reward_function));
    return settings->grpo.workers ? check_workers(settings) : WEFT_OK;
}
