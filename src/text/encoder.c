/* From text to ids: the pipeline's words, merged, inside the post-processor's frame. */
#include "text/parts.h"

#include "base/log.h"
#include "text/unicode.h"

enum {
    SHORT_WORD = 24,   /* bytes; a longer one is parted where the model allows */
    METASPACE = 0x2581 /* what SentencePiece vocabularies have for a space */
};

struct wf_encoder {
    const weft_tokenizer *tokenizer;
    wf_run run;
    wf_merger merger;
    wf_ids *ids;     /* the outputs of the call in progress */
    wf_spans *spans; /* may be NULL */
};

static weft_status add_token(wf_encoder *encoder, int32_t id, wf_span span) {
    wf_ids *ids = encoder->ids;
    wf_spans *spans = encoder->spans;
    WF_TRY(WF_RESERVE(ids->items, ids->capacity, ids->count + 1));
    ids->items[ids->count++] = id;
    if (spans) {
        WF_TRY(WF_RESERVE(spans->items, spans->capacity, spans->count + 1));
        spans->items[spans->count++] = span;
    }
    return WEFT_OK;
}

static wf_span span_of(const wf_piece *piece, size_t start, size_t end) {
    if (!piece->spans)
        return (wf_span){0, 0};
    return (wf_span){piece->spans[start].start, piece->spans[end - 1].end};
}

static weft_status take_token(void *encoder, int32_t id, const wf_piece *piece) {
    return add_token(encoder, id, span_of(piece, 0, piece->text.length));
}

static weft_status merge_part(wf_encoder *encoder, const wf_piece *word, size_t start, size_t end) {
    const wf_word_token *tokens;
    size_t count;
    WF_TRY(wf_merger_encode(&tokens, &count, &encoder->merger, &encoder->tokenizer->bpe,
                            (wf_bytes){word->text.data + start, end - start}));
    wf_ids *ids = encoder->ids;
    if (!encoder->spans && count <= ids->capacity - ids->count) {
        for (size_t i = 0; i < count; i++)
            ids->items[ids->count++] = tokens[i].id;
        return WEFT_OK;
    }
    for (size_t i = 0; i < count; start += tokens[i++].length)
        WF_TRY(add_token(encoder, tokens[i].id, span_of(word, start, start + tokens[i].length)));
    return WEFT_OK;
}

/* Without a splitter a whole document is one word. Its parts are what the cache can remember. */
static weft_status take_word(void *user, const wf_piece *word) {
    wf_encoder *encoder = user;
    size_t start = 0;
    if (word->text.length > SHORT_WORD) {
        size_t next = 0;
        int32_t before = wf_utf8_next(word->text.data, &next);
        for (size_t at = next; at < word->text.length; at = next) {
            int32_t after = wf_utf8_next(word->text.data, &next);
            if ((after == METASPACE || at - start >= SHORT_WORD) &&
                wf_bpe_allows_cut(&encoder->tokenizer->bpe, before, after)) {
                WF_TRY(merge_part(encoder, word, start, at));
                start = at;
            }
            before = after;
        }
    }
    return merge_part(encoder, word, start, word->text.length);
}

weft_status wf_encoder_open(wf_encoder **out, const weft_tokenizer *tokenizer) {
    WF_TRY(WF_NEW(*out, 1));
    const wf_pipeline *pipeline = &tokenizer->pipeline;
    (*out)->tokenizer = tokenizer;
    (*out)->run = (wf_run){pipeline->steps, pipeline->steps + pipeline->step_count, take_word,
                           take_token, *out};
    return WEFT_OK;
}

void wf_encoder_close(wf_encoder *encoder) {
    if (!encoder)
        return;
    wf_run_release(&encoder->run);
    wf_merger_release(&encoder->merger);
    wf_free(encoder);
}

static weft_status add_frame(wf_encoder *encoder, const wf_ids *side) {
    for (size_t i = 0; i < side->count; i++)
        WF_TRY(add_token(encoder, side->items[i], (wf_span){0, 0}));
    return WEFT_OK;
}

static weft_status encode(wf_encoder *encoder, wf_bytes text, unsigned flags) {
    const weft_tokenizer *tokenizer = encoder->tokenizer;
    bool first = flags & WF_ENCODE_FIRST, special = flags & WF_ENCODE_SPECIAL;
    if (special && first)
        WF_TRY(add_frame(encoder, &tokenizer->frame.before));
    WF_TRY(
        wf_run_text(&encoder->run, text, first, encoder->spans || tokenizer->pipeline.needs_spans));
    if (special && (flags & WF_ENCODE_LAST))
        WF_TRY(add_frame(encoder, &tokenizer->frame.after));
    if (encoder->merger.has_dropped && !atomic_exchange(tokenizer->has_warned_of_loss, true))
        wf_log_warning("the tokenizer has no token for the %s%02X; it is left out, as is anything "
                       "else that has none",
                       tokenizer->bpe.takes_bytes ? "byte 0x" : "character 0x",
                       (unsigned)encoder->merger.dropped);
    return WEFT_OK;
}

weft_status wf_encoder_encode_with_spans(wf_ids *out, wf_spans *spans, wf_encoder *encoder,
                                         const char *text, size_t length, unsigned flags) {
    size_t id_count = out->count, span_count = spans ? spans->count : 0;
    encoder->ids = out;
    encoder->spans = spans;
    weft_status status = encode(encoder, (wf_bytes){text, length}, flags);
    if (status != WEFT_OK) {
        out->count = id_count;
        if (spans)
            spans->count = span_count;
    }
    return status;
}

weft_status wf_encoder_encode(wf_ids *out, wf_encoder *encoder, const char *text, size_t length,
                              unsigned flags) {
    return wf_encoder_encode_with_spans(out, NULL, encoder, text, length, flags);
}

weft_status weft_tokenizer_encode(int32_t **ids, size_t *count, const weft_tokenizer *tokenizer,
                                  const char *text, size_t length, bool add_special) {
    WF_REQUIRE(ids);
    *ids = NULL;
    WF_REQUIRE(count);
    *count = 0;
    WF_REQUIRE(tokenizer);
    if (length > 0)
        WF_REQUIRE(text);
    unsigned flags = WF_ENCODE_FIRST | WF_ENCODE_LAST | (add_special ? WF_ENCODE_SPECIAL : 0);
    wf_encoder *encoder;
    wf_ids out = {0};
    weft_status status;
    WF_TRY(wf_encoder_open(&encoder, tokenizer));
    WF_CHECK(WF_RESERVE(out.items, out.capacity, length / 4 + 1));
    WF_CHECK(wf_encoder_encode(&out, encoder, text, length, flags));
    *ids = out.items;
    *count = out.count;
    out.items = NULL;
done:
    wf_free(out.items);
    wf_encoder_close(encoder);
    return status;
}

/* False unless a valid character ends at `at` and two more follow it. */
static bool read_cut(wf_cut *cut, wf_bytes text, size_t at) {
    size_t start = at - 1;
    while (start > 0 && at - start < 4 && wf_utf8_is_tail(text.data[start]))
        start--;
    size_t window = (size_t)wf_min(12, (int64_t)(text.length - start));
    size_t end = start + wf_utf8_valid_length((wf_bytes){text.data + start, window});
    int32_t *characters[] = {&cut->before, &cut->after[0], &cut->after[1]};
    for (size_t i = 0; i < WF_COUNT(characters); i++) {
        if (start == end)
            return false;
        *characters[i] = wf_utf8_next(text.data, &start);
        if (i == 0 && start != at)
            return false;
    }
    return true;
}

size_t wf_tokenizer_find_cut(const weft_tokenizer *tokenizer, const char *text, size_t length) {
    wf_matcher *matcher;
    if (length == 0 || wf_matcher_open(&matcher) != WEFT_OK)
        return 0;
    size_t at = length - 1;
    for (; at > 0; at--) {
        wf_cut cut = {.matcher = matcher};
        if (read_cut(&cut, (wf_bytes){text, length}, at) &&
            wf_pipeline_allows_cut(&cut, &tokenizer->pipeline) &&
            (cut.separated || wf_bpe_allows_cut(&tokenizer->bpe, cut.before, cut.after[0])))
            break;
    }
    wf_matcher_close(matcher);
    return at;
}
