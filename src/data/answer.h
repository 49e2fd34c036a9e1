/* Whether a prompt's answer is one that reward.match can judge by. */
#ifndef WF_DATA_ANSWER_H
#define WF_DATA_ANSWER_H

#include "io/json.h"

/* Refuses an answer for which the rule, an enum wf_reward_match, would reward the wrong
 * completions, or none. */
weft_status wf_answer_check(const json_t *answer, int match);

#endif
