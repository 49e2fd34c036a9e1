#include "recipe/grpo/reward.h"

#include "base/log.h"
#include "base/memory.h"
#include "io/json.h"
#include "io/path.h"
#include "recipe/grpo/reward_command.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* Beyond this an advantage that is not scaled would not fit in fp32. */
static const double LARGEST_REWARD = 1e30;

weft_status wf_reward_open(wf_reward *out, const wf_reward_settings *settings,
                           const weft_train_options *options, const weft_tokenizer *tokenizer) {
    *out = (wf_reward){settings, options, tokenizer};
    if (options->reward || settings->command)
        return WEFT_OK;
    if (!tokenizer)
        return wf_fail(WEFT_ERROR_SETTINGS, "reward.match and reward.pattern read text, which "
                                            "needs a tokenizer; set tokenizer.path");
    return wf_reward_rule_open(&out->rule, settings);
}

void wf_reward_close(wf_reward *reward) {
    wf_reward_rule_close(reward->rule);
    *reward = (wf_reward){0};
}

/* The rewards of one batch, on their way. */
typedef struct judging {
    const wf_rollouts *rollouts;
    const wf_reward *reward;
    const wf_occasion *occasion;
    double *rewards;
    wf_names lines; /* for a command or a function */
} judging;

/* Without its stop id and other special tokens. The text is for the reward only: training takes the
 * ids, which encoding it again need not give back. */
static weft_status add_completion(json_t *line, const judging *j, int64_t index) {
    const wf_rollout *item = &j->rollouts->items[index];
    if (!j->reward->tokenizer)
        return wf_json_set(line, "completion", json_null());
    char *text;
    size_t length;
    WF_TRY(weft_tokenizer_decode(&text, &length, j->reward->tokenizer,
                                 j->rollouts->ids + index * j->rollouts->max_tokens,
                                 (size_t)(item->length - item->stopped), true));
    weft_status status = wf_json_set(line, "completion", json_stringn(text ? text : "", length));
    weft_free(text);
    return status;
}

static wf_excerpt excerpt_of(const json_t *string) {
    return (wf_excerpt){json_string_value(string), json_string_length(string)};
}

static weft_status apply_rule(double *out, wf_reward_rule *rule, const json_t *line) {
    const json_t *answer = json_object_get(line, "answer");
    wf_buffer number = {0};
    weft_status status = WEFT_OK;
    if (json_is_integer(answer))
        status = wf_buffer_format(&number, "%" JSON_INTEGER_FORMAT, json_integer_value(answer));
    else if (json_is_real(answer))
        status = wf_json_format_number(&number, json_real_value(answer));
    if (status == WEFT_OK)
        *out = wf_reward_rule_apply(rule, excerpt_of(json_object_get(line, "completion")),
                                    number.data ? (wf_excerpt){number.data, number.length}
                                                : excerpt_of(answer));
    wf_buffer_release(&number);
    return status;
}

static weft_status add_line(judging *j, json_t *line, int64_t index) {
    const wf_rollouts *r = j->rollouts;
    wf_buffer text = {0};
    weft_status status;
    WF_CHECK(wf_json_set(line, "completion_ids",
                         wf_json_ids(r->ids + index * r->max_tokens, r->items[index].length)));
    WF_CHECK(wf_json_set(line, "truncated", json_boolean(!r->items[index].stopped)));
    /* In ASCII, no reader's locale or idea of a line break can cut a line in two. */
    WF_CHECK(wf_json_format(&text, line, JSON_COMPACT | JSON_ENSURE_ASCII));
    status = wf_names_add(&j->lines, text.data);
done:
    wf_buffer_release(&text);
    return status;
}

static weft_status visit_group(judging *j, int64_t g) {
    const wf_rollouts *r = j->rollouts;
    const wf_rollout_group *group = &r->groups[g];
    const char *record = weft_loader_record(j->occasion->loader, group->row);
    json_t *line;
    WF_TRY(wf_json_parse(&line, record, strlen(record), "a prompt's record"));
    weft_status status;
    WF_CHECK(wf_json_set(line, "step", json_integer(j->occasion->step)));
    WF_CHECK(wf_json_set(line, "split", json_string(j->occasion->split)));
    WF_CHECK(wf_json_set(line, "group", json_integer(g)));
    WF_CHECK(wf_json_set(line, "prompt_ids",
                         wf_json_ids(r->prompt_ids + group->first_id, group->prompt_length)));
    for (int64_t i = g * r->group_size; i < (g + 1) * r->group_size; i++) {
        WF_CHECK(add_completion(line, j, i));
        WF_CHECK(j->reward->rule ? apply_rule(&j->rewards[i], j->reward->rule, line)
                                 : add_line(j, line, i));
    }
done:
    json_decref(line);
    return status;
}

static weft_status judge(judging *j, wf_feed *feed) {
    const weft_train_options *options = j->reward->options;
    for (int64_t g = 0; g < j->rollouts->group_count; g++)
        WF_TRY(visit_group(j, g));
    const char *const *lines = (const char *const *)j->lines.items;
    if (j->reward->settings->command)
        return wf_reward_command_run(j->rewards, lines, j->lines.count, j->reward->settings, feed);
    weft_set_error(NULL);
    if (options->reward &&
        options->reward(j->rewards, lines, j->lines.count, options->user) != WEFT_OK)
        return wf_fail_within(WEFT_ERROR_CALLBACK, "the reward function failed");
    return WEFT_OK;
}

static weft_status keep_rewards(wf_rollouts *rollouts, wf_reward *reward, const double *rewards) {
    int64_t missing = 0, count = wf_rollouts_count(rollouts);
    for (int64_t i = 0; i < count; i++) {
        if (fabs(rewards[i]) > LARGEST_REWARD)
            return wf_fail(WEFT_ERROR_CALLBACK, "a reward of %g is not between %g and %g",
                           rewards[i], -LARGEST_REWARD, LARGEST_REWARD);
        missing += isnan(rewards[i]) != 0;
        rollouts->items[i].reward = rewards[i];
    }
    if (missing > 0 && !reward->has_warned)
        wf_log_warning(
            "%" PRId64 " of %" PRId64 " completions have no reward%s; such are left out, "
            "and counted as missing_rewards",
            missing, count,
            reward->rule ? ", as the record has no answer, or the pattern took too long" : "");
    reward->has_warned = reward->has_warned || missing > 0;
    return WEFT_OK;
}

weft_status wf_reward_give(wf_rollouts *rollouts, wf_reward *reward, const wf_occasion *occasion,
                           wf_feed *feed) {
    judging j = {rollouts, reward, occasion};
    WF_TRY(WF_NEW(j.rewards, wf_rollouts_count(rollouts)));
    for (int64_t i = 0; i < wf_rollouts_count(rollouts); i++)
        j.rewards[i] = NAN;
    weft_status status = judge(&j, feed);
    if (status == WEFT_OK && !feed->stopped)
        status = keep_rewards(rollouts, reward, j.rewards);
    wf_names_release(&j.lines);
    wf_free(j.rewards);
    return status == WEFT_OK ? WEFT_OK : wf_fail_within(status, "step %" PRId64, occasion->step);
}
