/* Exports, beside the public tokenizer functions, the internal ones that have an oracle too. */
#include "text/learner.h"
#include "text/tokenizer.h"

WEFT_API weft_status probe_encode(wf_ids *ids, wf_spans *spans, const weft_tokenizer *tokenizer,
                                  const char *text, size_t length, unsigned flags);
WEFT_API size_t probe_find_cut(const weft_tokenizer *tokenizer, const char *text, size_t length);
WEFT_API weft_status probe_learn(weft_tokenizer **out, const char *text, size_t length,
                                 int64_t vocab_size);

weft_status probe_encode(wf_ids *ids, wf_spans *spans, const weft_tokenizer *tokenizer,
                         const char *text, size_t length, unsigned flags) {
    wf_encoder *encoder;
    WF_TRY(wf_encoder_open(&encoder, tokenizer));
    weft_status status = wf_encoder_encode_with_spans(ids, spans, encoder, text, length, flags);
    wf_encoder_close(encoder);
    return status;
}

size_t probe_find_cut(const weft_tokenizer *tokenizer, const char *text, size_t length) {
    return wf_tokenizer_find_cut(tokenizer, text, length);
}

weft_status probe_learn(weft_tokenizer **out, const char *text, size_t length, int64_t vocab_size) {
    wf_learner *learner;
    WF_TRY(wf_learner_open(&learner));
    weft_status status = wf_learner_feed(learner, text, length);
    if (status == WEFT_OK)
        status = wf_learner_finish(out, learner, vocab_size);
    wf_learner_close(learner);
    return status;
}
