/* What a chat is made of, for this folder alone. */
#ifndef WF_TEXT_CHAT_PARTS_H
#define WF_TEXT_CHAT_PARTS_H

#include "text/chat.h"

struct wf_chat {
    const weft_tokenizer *tokenizer;
    wf_chat_info info;
    wf_template *usual, *for_tools; /* the second may be NULL */
    json_t *special_tokens;         /* "bos_token" and the like, by name */
    wf_buffer chatml;
    wf_failure failure; /* of opening */

    /* What the template wrote in a trial. The model is given one of these before it answers. */
    wf_buffer prompt; /* the generation prompt */
    wf_buffer header; /* before an answer's content */
    wf_bytes end;     /* the text of info.end_id, or empty */
    wf_failure trial_failure;
};

/* `variables` has "messages", and whatever else the template is to see. */
weft_status wf_chat_render(wf_rendering *out, const wf_chat *chat, const json_t *variables);

/* Fills in what the trial shows. Fails only for want of memory. */
weft_status wf_chat_try_template(wf_chat *chat);

#endif
