/* A completion, its answer, and optionally a reward.pattern in place of reward.match. */
#include "fuzz.h"

#include "recipe/grpo/reward_rules.h"
#include "text/unicode.h"

#include <math.h>
#include <string.h>

static wf_reward_rule *exact, *last_number;

static void open_rules(void) {
    assert_ok(wf_reward_rule_open(&exact, &(wf_reward_settings){WF_MATCH_EXACT}));
    assert_ok(wf_reward_rule_open(&last_number, &(wf_reward_settings){WF_MATCH_LAST_NUMBER}));
}

static void close_rules(void) {
    wf_reward_rule_close(exact);
    wf_reward_rule_close(last_number);
}

/* In memory of just its size, so that a sanitizer sees any step beyond it. */
static wf_excerpt valid_start_of(wf_bytes part) {
    size_t length = wf_utf8_valid_length(part);
    char *copy;
    assert_ok(WF_NEW(copy, length));
    if (length > 0)
        memcpy(copy, part.data, length);
    return (wf_excerpt){copy, length};
}

static void check_match(wf_reward_rule *rule, wf_excerpt a, wf_excerpt b) {
    assert_true(wf_reward_rule_apply(rule, a, a) != 0);
    assert_int_equal(wf_reward_rule_apply(rule, a, b) == 1, wf_reward_rule_apply(rule, b, a) == 1);
}

static weft_status check_pattern(wf_bytes source, wf_excerpt completion, wf_excerpt answer) {
    char *pattern = fuzz_text_of(source);
    wf_reward_rule *rule;
    weft_status status = wf_reward_rule_open(&rule, &(wf_reward_settings){WF_AUTO, pattern});
    double reward = status == WEFT_OK ? wf_reward_rule_apply(rule, completion, answer) : NAN;
    assert_true(isnan(reward) || reward == 0 || reward == 1);
    wf_reward_rule_close(rule);
    wf_free(pattern);
    return status;
}

static weft_status run(wf_bytes input) {
    wf_excerpt completion = valid_start_of(fuzz_take_part(&input));
    wf_excerpt answer = valid_start_of(fuzz_take_part(&input));
    check_match(exact, completion, answer);
    check_match(last_number, completion, answer);
    weft_status status = input.data ? check_pattern(input, completion, answer) : WEFT_OK;
    wf_free((void *)completion.data);
    wf_free((void *)answer.data);
    return status;
}

const fuzz_target fuzz_reward = {"reward", run, open_rules, close_rules};
