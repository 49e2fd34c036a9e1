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

/* Adds the text of the ids up to `end`, unless a later id may yet change it. */
static weft_status add_text(wf_transcript *t, const wf_transcriber *transcriber,
                            const wf_sequence *sequence, int64_t end) {
    char *text;
    size_t length;
    WF_TRY(weft_tokenizer_decode_more(&text, &length, &t->cursor, transcriber->tokenizer,
                                      sequence->ids, (size_t)end, t->ending != WF_GOES_ON));
    for (size_t i = 0; i < length; i++)
        t->characters += (text[i] & 0xC0) != 0x80;
    weft_status status = wf_buffer_append(&t->text, text, length);
    weft_free(text);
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
        size_t first = (size_t)sequence->prompt_length;
        int32_t last = sequence->ids[first - 1];
        bool has_context =
            transcriber->continues_prompt && last < sequence->completion->options.vocab_limit;
        transcript->cursor =
            (weft_text_cursor){sizeof(weft_text_cursor), first - has_context, first};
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
