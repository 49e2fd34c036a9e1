#include "support/test.h"

#include "base/memory.h"
#include "recipe/grpo/reward_rules.h"
#include "recipe/grpo/rollouts.h"

#include <math.h>
#include <string.h>

typedef struct verdict {
    const char *completion, *answer;
    double reward;
} verdict;

static void check_rule(int match, const char *pattern, const verdict *cases, size_t count) {
    wf_reward_rule *rule;
    assert_ok(wf_reward_rule_open(&rule, &(wf_reward_settings){match, (char *)pattern}));
    for (const verdict *c = cases; c < cases + count; c++) {
        double reward =
            wf_reward_rule_apply(rule, (wf_excerpt){c->completion, strlen(c->completion)},
                                 (wf_excerpt){c->answer, c->answer ? strlen(c->answer) : 0});
        if (isnan(c->reward) ? !isnan(reward) : reward != c->reward)
            fail_msg("\"%s\" earned %g, not %g", c->completion, reward, c->reward);
    }
    wf_reward_rule_close(rule);
}

static void an_exact_answer_may_have_space_around_it(void **state) {
    (void)state;
    const verdict cases[] = {{" yes\n", "yes ", 1}, {"Yes", "yes", 0}, {"yes.", "yes", 0},
                             {"", "yes", 0},        {" ", "", 1},      {"yes", NULL, NAN}};
    check_rule(WF_MATCH_EXACT, NULL, cases, WF_COUNT(cases));
}

static void the_last_numbers_are_compared_by_value(void **state) {
    (void)state;
    const verdict cases[] = {
        {"3 + 15 makes $18.", "9 * 2 = 18\n#### 18", 1},
        {"18, not 19", "18", 0},
        {"1,234,500.50", "1234500.5", 1},
        {"1,2,300", "2300", 1},
        {"1,2345", "2345", 1},
        {"100", "1", 0},
        {"10.0", "10", 1},
        {"10.0", "1", 0},
        {"007", "7", 1},
        {"is .50", "0.5", 1},
        {"0.05", "0.5", 0},
        {"x = -4", "-4", 1},
        {"x = -4", "4", 0},
        {"x = \u22124", "-4", 1},
        {"x = 4", "\u20134", 0},
        {"pages 3-4", "4", 1},
        {"pages 3\u20134", "4", 1},
        {"-0.0", "0", 1},
        {"wait...5", "5", 1},
        {"12345678901234567890", "12345678901234567891", 0},
        {"é none", "0", 0},
        {"4", "four", NAN},
    };
    check_rule(WF_MATCH_LAST_NUMBER, NULL, cases, WF_COUNT(cases));
}

static void a_pattern_matches_or_finds_the_answer(void **state) {
    (void)state;
    const verdict plain[] = {{"<a>é</a>", NULL, 1}, {"<a>éé</a>", "x", 0}};
    check_rule(WF_AUTO, "^<a>.</a>$", plain, WF_COUNT(plain));
    const verdict grouped[] = {
        {"[1] or [ 2 ]", "2", 1}, {"[1] or [2]", "1", 0}, {"2", "2", 0}, {"[2]", NULL, NAN}};
    check_rule(WF_AUTO, "\\[(.*?)\\]", grouped, WF_COUNT(grouped));
    check_rule(WF_AUTO, "(\\d*)", &(verdict){"a12b", "12", 1}, 1);
    check_rule(WF_AUTO, "^(?:a+)+$", &(verdict){"aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaab", "", NAN},
               1);
}

static void advantages_leave_out_what_is_missing(void **state) {
    (void)state;
    const double rewards[] = {1, NAN, 0, 5, /**/ 0.35, 0.35, NAN, 0.35, /**/ NAN, NAN, 9, NAN};
    const double centred[WF_COUNT(rewards)] = {-1, 0, -2, 3};
    wf_rollout items[WF_COUNT(rewards)];
    for (int scaled = 0; scaled < 2; scaled++) {
        for (size_t i = 0; i < WF_COUNT(rewards); i++)
            items[i] = (wf_rollout){.reward = rewards[i]};
        wf_rollouts_compare(&(wf_rollouts){.group_count = 3, .group_size = 4, .items = items},
                            scaled);
        for (size_t i = 0; i < WF_COUNT(rewards); i++) {
            double expected = centred[i] / (scaled ? sqrt(7) : 1);
            assert_true(fabs(items[i].advantage - expected) <= 1e-6 * fabs(expected));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_exact_answer_may_have_space_around_it),
        cmocka_unit_test(the_last_numbers_are_compared_by_value),
        cmocka_unit_test(a_pattern_matches_or_finds_the_answer),
        cmocka_unit_test(advantages_leave_out_what_is_missing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
