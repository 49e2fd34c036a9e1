/* What the data layer needs of a tokenizer beyond the public functions. */
#ifndef WF_TEXT_TOKENIZER_H
#define WF_TEXT_TOKENIZER_H

#include "base/error.h"

#include <weft/tokenizer.h>

/* Changes whenever the ids that the tokenizer gives could. */
uint64_t wf_tokenizer_fingerprint(const weft_tokenizer *tokenizer);

/* Zeroed, it is empty; wf_free `items`. */
typedef struct wf_ids {
    int32_t *items;
    size_t count;
    size_t capacity;
} wf_ids;

/* Where a text that spells out the start token has been given another, at `first`, removes one. */
bool wf_tokenizer_drop_second_start(wf_ids *ids, size_t first, const weft_tokenizer *tokenizer);

/* One thread's working memory and word cache. The tokenizer must outlive it. */
typedef struct wf_encoder wf_encoder;

weft_status wf_encoder_open(wf_encoder **out, const weft_tokenizer *tokenizer);
void wf_encoder_close(wf_encoder *encoder);

enum wf_encode_flags {
    WF_ENCODE_FIRST = 1,  /* the text starts its document */
    WF_ENCODE_LAST = 2,   /* the text ends it */
    WF_ENCODE_SPECIAL = 4 /* add the tokenizer's own tokens at whichever ends those are */
};

/* Appends the ids of a document, or of a part of one that was cut at wf_tokenizer_find_cut.
 * Text that is not valid UTF-8 is WEFT_ERROR_FORMAT. A failure appends nothing. */
weft_status wf_encoder_encode(wf_ids *out, wf_encoder *encoder, const char *text, size_t length,
                              unsigned flags);

/* Bytes `start` up to `end` of a text. */
typedef struct wf_span {
    size_t start;
    size_t end;
} wf_span;

/* Zeroed, it is empty; wf_free `items`. */
typedef struct wf_spans {
    wf_span *items;
    size_t count;
    size_t capacity;
} wf_spans;

/* Also appends, for each id, the whole characters of `text` that it came from: the offsets of
 * `tokenizers`, in bytes and with no spaces trimmed. Tokens that share a character share its span,
 * and those that WF_ENCODE_SPECIAL adds have {0, 0}. */
weft_status wf_encoder_encode_with_spans(wf_ids *out, wf_spans *spans, wf_encoder *encoder,
                                         const char *text, size_t length, unsigned flags);

/* The last place in `text`, which the document continues beyond and which may end inside a
 * character, where cutting changes no id. 0 when it has none: read more, and ask again. */
size_t wf_tokenizer_find_cut(const weft_tokenizer *tokenizer, const char *text, size_t length);

#endif
