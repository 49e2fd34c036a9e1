/* A sample as a client sees it: text that grows by whole characters and ends at a stop string. */
#ifndef WF_SERVE_TRANSCRIPT_H
#define WF_SERVE_TRANSCRIPT_H

#include "base/text.h"
#include "serve/completion.h"

#include <weft/tokenizer.h>

enum {
    WF_MOST_STOP_STRINGS = 16,
    WF_LONGEST_STOP_STRING = 256
};

/* Each is UTF-8, and not empty. */
typedef struct wf_stop_strings {
    size_t count;
    const char *texts[WF_MOST_STOP_STRINGS];
} wf_stop_strings;

typedef struct wf_transcribed_token {
    wf_scored_token sampled;
    size_t offset; /* the characters of text that came before it */
} wf_transcribed_token;

/* Zeroed, it is empty. */
typedef struct wf_transcript {
    wf_buffer text;
    size_t settled; /* bytes of it that cannot turn out to begin a stop string */
    size_t characters;
    wf_transcribed_token *tokens;
    wf_scored_token *alternatives; /* [count, the completion's alternative_count] */
    size_t count, token_capacity, alternative_capacity;
    wf_ending ending;
    const char *stop_string; /* that ended it, or NULL */
    weft_text_cursor cursor; /* in the sequence's ids */
} wf_transcript;

typedef struct wf_transcriber {
    const weft_tokenizer *tokenizer; /* NULL gives no text */
    wf_stop_strings stops;
    bool continues_prompt; /* the text follows on from the prompt's, so a leading space stays */
} wf_transcriber;

/* Takes the sequence's newest token. */
weft_status wf_transcript_extend(wf_transcript *transcript, const wf_transcriber *transcriber,
                                 const wf_sequence *sequence);
void wf_transcript_release(wf_transcript *transcript);

/* Whether decoded text has U+FFFD, which stands for bytes that form no character. */
bool wf_text_has_broken_character(const char *text, size_t length);

#endif
