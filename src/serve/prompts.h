/* The token ids of a request: its prompts, and those that stop a sample. */
#ifndef WF_SERVE_PROMPTS_H
#define WF_SERVE_PROMPTS_H

#include "serve/fields.h"
#include "serve/served.h"

/* Zeroed, it is empty. */
typedef struct wf_prompts {
    size_t count;
    int32_t **ids;
    size_t *lengths;
    int32_t *stop_ids;
    size_t stop_id_count;
} wf_prompts;

/* Checks the form of `prompt` or `messages`. */
weft_status wf_prompts_count(size_t *out, wf_request_fields *fields);

/* Release it after a failure too. */
weft_status wf_prompts_read(wf_prompts *out, wf_request_fields *fields, const wf_served *served);
void wf_prompts_release(wf_prompts *prompts);

#endif
