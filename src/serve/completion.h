/* What one call or one request asks to have sampled, and what has been so far. */
#ifndef WF_SERVE_COMPLETION_H
#define WF_SERVE_COMPLETION_H

#include "serve/kv_cache.h"

#include <weft/engine.h>

enum {
    WF_LONGEST_SEQUENCE = 1 << 24,
    WF_MOST_ALTERNATIVES = 20
};

typedef enum wf_ending {
    WF_GOES_ON,
    WF_ENDED_BY_STOP_ID,
    WF_ENDED_BY_LENGTH,
    WF_ENDED_BY_CALLER
} wf_ending;

typedef struct wf_scored_token {
    int32_t id;
    float logprob;
} wf_scored_token;

/* One sample. A prompt's first leads: the others have nothing until it has computed the prompt. */
typedef struct wf_sequence {
    weft_completion *completion;
    int32_t *ids;    /* the prompt, then the new tokens */
    float *logprobs; /* of the new tokens */
    size_t id_capacity, logprob_capacity;
    int64_t prompt_length, length;
    uint64_t key; /* of its random numbers */
    wf_ending ending;

    /* The scheduler's. */
    size_t followers; /* that wait for this one, and lie right after it */
    int64_t cached;
    wf_page_list pages;
} wf_sequence;

struct weft_completion {
    weft_generate_options options; /* with defaults worked out; it borrows `stop_ids` alone */
    wf_sequence *sequences;
    size_t count, unfinished;
    wf_failure failure; /* that ended it alone, and not the others in its batch */

    /* If the owner sets a count, on_token finds here the likeliest tokens of its position. */
    int alternative_count;
    wf_scored_token alternatives[WF_MOST_ALTERNATIVES];
};

/* Checks the options against the model. `*out` is the caller's to weft_completion_free. */
weft_status wf_completion_open(weft_completion **out, const weft_generate_options *options,
                               const weft_model *model);

/* The positions that the sequence may come to cache: its last token is never read. */
int64_t wf_sequence_positions(const wf_sequence *sequence);

weft_status wf_sequence_take_prompt(wf_sequence *sequence, const int32_t *prompt);

/* Adds a token, tells on_token of it, and settles whether the sequence goes on. */
weft_status wf_sequence_append(wf_sequence *sequence, wf_scored_token token);

void wf_completion_rank_alternatives(weft_completion *completion, const float *logprobs);

#endif
