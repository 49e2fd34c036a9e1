#include "serve/transcript.h"

#include "base/memory.h"

#include <string.h>

static const char replacement_character[] = "\xEF\xBF\xBD";

/* The first place from `from` where `length` bytes of `text` have the whole of `part`; with
 * `or_its_start`, or end in its beginning. `length` if there is none. */
static size_t find(const char *text, size_t length, size_t from, const char *part,
                   bool or_its_start) {
    size_t size = strlen(part);
    for (; from < length && (or_its_start || size <= length - from); from++)
        if (memcmp(text + from, part, size < length - from ? size : length - from) == 0)
            return from;
    return length;
}

bool wf_text_has_broken_character(const char *text, size_t length) {
    return find(text, length, 0, replacement_character, false) < length;
}

static weft_status decode(wf_buffer *out, const wf_transcriber *transcriber,
                          const wf_sequence *sequence, int64_t first, int64_t end) {
    wf_buffer_release(out);
    return weft_tokenizer_decode(&out->data, &out->length, transcriber->tokenizer,
                                 sequence->ids + first, (size_t)(end - first), true);
}

static bool may_end_inside_a_character(const wf_buffer *text) {
    size_t size = strlen(replacement_character);
    return text->length >= size &&
           wf_text_has_broken_character(text->data + text->length - size, size);
}

/* Adds the text of the ids up to `end`, unless a later id may yet change it. */
static weft_status add_text(wf_transcript *t, const wf_transcriber *transcriber,
                            const wf_sequence *sequence, int64_t end) {
    wf_buffer before = {0}, after = {0};
    weft_status status;
    WF_CHECK(decode(&before, transcriber, sequence, t->context, t->decoded));
    WF_CHECK(decode(&after, transcriber, sequence, t->context, end));
    if (t->ending == WF_GOES_ON && may_end_inside_a_character(&after))
        goto done;
    size_t skipped = before.length;
    /* The new bytes have joined the context's, as after a prompt that ends in half a character. */
    if (after.length < skipped || (skipped > 0 && memcmp(after.data, before.data, skipped) != 0)) {
        skipped = 0;
        WF_CHECK(decode(&after, transcriber, sequence, t->decoded, end));
    }
    if (after.length == skipped)
        goto done;
    WF_CHECK(wf_buffer_append(&t->text, after.data + skipped, after.length - skipped));
    for (size_t i = skipped; i < after.length; i++)
        t->characters += (after.data[i] & 0xC0) != 0x80;
    t->context = t->decoded;
    t->decoded = end;
done:
    wf_buffer_release(&before);
    wf_buffer_release(&after);
    return status;
}

static void apply_stops(wf_transcript *t, const wf_stop_strings *stops) {
    size_t length = t->text.length, from = t->settled;
    t->settled = length;
    for (size_t i = 0; i < stops->count; i++) {
        size_t whole = find(t->text.data, length, from, stops->texts[i], false);
        size_t start = find(t->text.data, length, from, stops->texts[i], true);
        if (whole < t->text.length) {
            t->text.length = whole;
            t->stop_string = stops->texts[i];
            t->ending = WF_ENDED_BY_CALLER;
        }
        t->settled = start < t->settled ? start : t->settled;
    }
    if (t->ending != WF_GOES_ON)
        t->settled = t->text.length;
}

static weft_status add_token(wf_transcript *t, const wf_sequence *sequence) {
    const weft_completion *completion = sequence->completion;
    size_t each = (size_t)completion->alternative_count;
    WF_TRY(WF_RESERVE(t->tokens, t->token_capacity, t->count + 1));
    WF_TRY(WF_RESERVE(t->alternatives, t->alternative_capacity, (t->count + 1) * each));
    t->tokens[t->count] = (wf_transcribed_token){
        {sequence->ids[sequence->length - 1], sequence->logprobs[t->count]}, t->characters};
    for (size_t i = 0; i < each; i++)
        t->alternatives[t->count * each + i] = completion->alternatives[i];
    t->count++;
    t->ending = sequence->ending;
    return WEFT_OK;
}

weft_status wf_transcript_extend(wf_transcript *transcript, const wf_transcriber *transcriber,
                                 const wf_sequence *sequence) {
    if (transcript->count == 0) {
        transcript->decoded = sequence->prompt_length;
        int32_t last = sequence->ids[sequence->prompt_length - 1];
        bool has_context =
            transcriber->continues_prompt && last < sequence->completion->options.vocab_limit;
        transcript->context = transcript->decoded - has_context;
    }
    WF_TRY(add_token(transcript, sequence));
    if (!transcriber->tokenizer)
        return WEFT_OK;
    int64_t end = sequence->length - (sequence->ending == WF_ENDED_BY_STOP_ID);
    WF_TRY(add_text(transcript, transcriber, sequence, end));
    apply_stops(transcript, &transcriber->stops);
    return WEFT_OK;
}

void wf_transcript_release(wf_transcript *transcript) {
    wf_buffer_release(&transcript->text);
    wf_free(transcript->tokens);
    wf_free(transcript->alternatives);
}
