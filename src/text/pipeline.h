/* The added tokens, normalizer and pre-tokenizer of a tokenizer.json, as one chain of steps. */
#ifndef WF_TEXT_PIPELINE_H
#define WF_TEXT_PIPELINE_H

#include "text/added.h"
#include "text/step.h"

/* Zeroed, it is empty. Its steps point into it, so it must not move. */
typedef struct wf_pipeline {
    wf_step steps[WF_MOST_STEPS];
    size_t step_count;
    wf_token_finder raw_tokens;
    wf_token_finder normalized_tokens;
    bool needs_spans; /* a step asks where in the original text a piece began */
} wf_pipeline;

/* `added` gets the text of its tokens, and must outlive the pipeline. */
weft_status wf_pipeline_read(wf_pipeline *out, const json_t *root, wf_added_tokens *added);
void wf_pipeline_release(wf_pipeline *pipeline);

/* Drops a last step that spells bytes, for a caller that works on bytes; false if there is none. */
bool wf_pipeline_drop_spelling(wf_pipeline *pipeline);

/* Whether every step allows the cut. Unless it is then separated, it falls inside a word. */
bool wf_pipeline_allows_cut(wf_cut *cut, const wf_pipeline *pipeline);

/* Reads when a Metaspace component puts its character in front. */
typedef enum wf_prepend_scheme {
    WF_PREPEND_ALWAYS,
    WF_PREPEND_FIRST,
    WF_PREPEND_NEVER
} wf_prepend_scheme;

weft_status wf_prepend_scheme_read(wf_prepend_scheme *out, const json_t *metaspace);

#endif
