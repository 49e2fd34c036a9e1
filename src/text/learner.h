/* Learning a byte-level BPE from text. */
#ifndef WF_TEXT_LEARNER_H
#define WF_TEXT_LEARNER_H

#include "base/error.h"

#include <weft/tokenizer.h>

typedef struct wf_learner wf_learner;

weft_status wf_learner_open(wf_learner **out);
void wf_learner_close(wf_learner *learner);

/* Counts the words of valid UTF-8 text. Memory grows with the distinct words, so bound the text. */
weft_status wf_learner_feed(wf_learner *learner, const char *text, size_t length);

/* Gives the 256 bytes, an end-of-text token, and merges until there are `vocab_size` tokens or no
 * pair occurs twice. */
weft_status wf_learner_finish(weft_tokenizer **out, wf_learner *learner, int64_t vocab_size);

#endif
