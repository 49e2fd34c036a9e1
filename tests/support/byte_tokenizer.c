#include "support/byte_tokenizer.h"

#include "support/test.h"

#include "text/learner.h"

weft_tokenizer *byte_tokenizer(void) {
    wf_learner *learner;
    weft_tokenizer *tokenizer;
    assert_ok(wf_learner_open(&learner));
    assert_ok(wf_learner_feed(learner, "a", 1));
    assert_ok(wf_learner_finish(&tokenizer, learner, BYTE_TOKENS));
    wf_learner_close(learner);
    return tokenizer;
}
