#include "recipe/grpo/reward_rules.h"

#include "base/memory.h"

#include <math.h>
#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* As typed, as typeset, and the en dash that word processors make of the first. */
#define MINUS_SIGNS "-\u2212\u2013"

/* A sign that is not a hyphen or a minus between two things; digits, perhaps in thousands; and a
 * fraction, which may stand alone. */
#define NUMBER_PATTERN                                                                             \
    "(?:(?<![[:alnum:])])[" MINUS_SIGNS "])?"                                                      \
    "(?:(?:[0-9]{1,3}(?:,[0-9]{3})++(?![0-9])|[0-9]++)(?:\\.[0-9]++)?|(?<![[:alnum:].])\\.[0-9]++" \
    ")"

struct wf_reward_rule {
    int match; /* enum wf_reward_match, or WF_AUTO for reward.pattern */
    pcre2_code *code;
    pcre2_match_data *found;
    bool has_group;
};

static weft_status compile(wf_reward_rule *rule, const char *source) {
    int error;
    PCRE2_SIZE offset;
    rule->code = pcre2_compile((PCRE2_SPTR)source, PCRE2_ZERO_TERMINATED,
                               PCRE2_UTF | PCRE2_NEVER_BACKSLASH_C, &error, &offset, NULL);
    if (!rule->code) {
        PCRE2_UCHAR reason[160];
        pcre2_get_error_message(error, reason, sizeof reason);
        return wf_fail(WEFT_ERROR_SETTINGS, "reward.pattern is malformed at byte %zu: %s", offset,
                       (const char *)reason);
    }
    uint32_t groups = 0;
    pcre2_pattern_info(rule->code, PCRE2_INFO_CAPTURECOUNT, &groups);
    if (groups > 1)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "reward.pattern has %u groups, but one at most holds the answer; write the "
                       "others as (?:...)",
                       groups);
    rule->has_group = groups == 1;
    rule->found = pcre2_match_data_create_from_pattern(rule->code, NULL);
    return rule->found ? WEFT_OK : wf_fail(WEFT_ERROR_MEMORY, "out of memory");
}

weft_status wf_reward_rule_open(wf_reward_rule **out, const wf_reward_settings *settings) {
    WF_TRY(WF_NEW(*out, 1));
    (*out)->match = settings->match;
    if (settings->match == WF_MATCH_EXACT)
        return WEFT_OK;
    return compile(*out, settings->pattern ? settings->pattern : NUMBER_PATTERN);
}

void wf_reward_rule_close(wf_reward_rule *rule) {
    if (!rule)
        return;
    pcre2_match_data_free(rule->found);
    pcre2_code_free(rule->code);
    wf_free(rule);
}

static bool is_space(char byte) {
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

static wf_excerpt trimmed(wf_excerpt text) {
    while (text.length > 0 && is_space(text.data[0]))
        text = (wf_excerpt){text.data + 1, text.length - 1};
    while (text.length > 0 && is_space(text.data[text.length - 1]))
        text.length--;
    return text;
}

static bool is_same_text(wf_excerpt a, wf_excerpt b) {
    a = trimmed(a);
    b = trimmed(b);
    return a.length == b.length && memcmp(a.data, b.data, a.length) == 0;
}

/* The last match, or its group; `data` is NULL for none. False if the search gave up. */
static bool find_last(wf_excerpt *out, wf_reward_rule *rule, wf_excerpt text) {
    const PCRE2_SIZE *range = pcre2_get_ovector_pointer(rule->found);
    const PCRE2_SIZE *part = rule->has_group ? range + 2 : range;
    *out = (wf_excerpt){0};
    for (PCRE2_SIZE start = 0;; start = range[1]) {
        uint32_t options = start > 0 || out->data ? PCRE2_NOTEMPTY | PCRE2_NO_UTF_CHECK : 0;
        int result = pcre2_match(rule->code, (PCRE2_SPTR)text.data, text.length, start, options,
                                 rule->found, NULL);
        if (result < 0)
            return result == PCRE2_ERROR_NOMATCH;
        *out = part[0] == PCRE2_UNSET ? (wf_excerpt){text.data, 0}
                                      : (wf_excerpt){text.data + part[0], part[1] - part[0]};
    }
}

/* A number without its sign and the zeros that do not count, so that 0 is empty. */
static wf_excerpt significant(wf_excerpt number) {
    while (number.length > 0 && strchr(MINUS_SIGNS "0,", number.data[0]))
        number = (wf_excerpt){number.data + 1, number.length - 1};
    while (memchr(number.data, '.', number.length) && strchr("0.", number.data[number.length - 1]))
        number.length--;
    return number;
}

/* Digit by digit, since a double would take long numbers that differ for equal. */
static bool is_same_number(wf_excerpt a, wf_excerpt b) {
    bool signs_agree = !strchr(MINUS_SIGNS, a.data[0]) == !strchr(MINUS_SIGNS, b.data[0]);
    a = significant(a);
    b = significant(b);
    size_t i = 0, j = 0;
    for (; i < a.length && j < b.length; i++, j++) {
        i += a.data[i] == ',';
        j += b.data[j] == ',';
        if (a.data[i] != b.data[j])
            return false;
    }
    return i == a.length && j == b.length && (signs_agree || a.length == 0);
}

double wf_reward_rule_apply(wf_reward_rule *rule, wf_excerpt completion, wf_excerpt answer) {
    if (!answer.data && (rule->match != WF_AUTO || rule->has_group))
        return NAN;
    if (rule->match == WF_MATCH_EXACT)
        return is_same_text(completion, answer);
    wf_excerpt found, wanted;
    if (!find_last(&found, rule, completion))
        return NAN;
    if (rule->match == WF_AUTO)
        return found.data && (!rule->has_group || is_same_text(found, answer));
    if (!find_last(&wanted, rule, answer) || !wanted.data)
        return NAN;
    return found.data && is_same_number(found, wanted);
}
