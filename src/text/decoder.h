/* The decoder of a tokenizer.json: from the strings of tokens to text. */
#ifndef WF_TEXT_DECODER_H
#define WF_TEXT_DECODER_H

#include "text/pattern.h"

/* Strings end to end. Zeroed, it is empty. */
typedef struct wf_token_list {
    wf_buffer bytes;
    size_t *ends; /* [count] */
    size_t count;
    size_t capacity;
} wf_token_list;

weft_status wf_token_list_add(wf_token_list *list, wf_bytes token);
void wf_token_list_release(wf_token_list *list);

/* Zeroed, it is empty. */
typedef struct wf_decoder {
    struct wf_decoding *stages;
    size_t count;
    size_t capacity;
} wf_decoder;

weft_status wf_decoder_read(wf_decoder *out, const json_t *root);
void wf_decoder_release(wf_decoder *decoder);

/* Rewrites `tokens`, whose bytes are then the text, with a terminator. */
weft_status wf_decoder_apply(wf_token_list *tokens, const wf_decoder *decoder);

#endif
