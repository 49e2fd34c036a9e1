/* Chats to text and tokens, through the tokenizer's own template. */
#ifndef WF_TEXT_CHAT_H
#define WF_TEXT_CHAT_H

#include "text/template/template.h"

/* Never changes once open, so any number of threads may share one. */
typedef struct wf_chat wf_chat;

/* The tokenizer must outlive the chat. Without a template it uses ChatML, whose turns end with the
 * token `end_id` if the vocabulary has no <|im_end|>. A broken template opens, and fails when it is
 * used, so that it stands in the way of chats alone. */
weft_status wf_chat_open(wf_chat **out, const weft_tokenizer *tokenizer, int32_t end_id);
void wf_chat_close(wf_chat *chat);

typedef struct wf_chat_info {
    uint64_t fingerprint; /* of the templates and the special tokens that they are given */
    const char *chatml;   /* the template's source, if it stands in for the tokenizer's own */
    int32_t end_id;       /* the token that ends an assistant's turn, or -1 */
    bool knows_tools, knows_tool_calls;
} wf_chat_info;

const wf_chat_info *wf_chat_get_info(const wf_chat *chat);

/* Appends the ids of the whole chat's rendering and as many labels: the id itself where it is the
 * assistant's, in a message whose "weight" is not 0, and otherwise WEFT_NO_TARGET. `tools` may be
 * NULL. */
weft_status wf_chat_encode(wf_ids *ids, wf_ids *labels, const wf_chat *chat, wf_encoder *encoder,
                           const json_t *messages, const json_t *tools);

/* Appends the ids of the chat with the generation prompt after it. */
weft_status wf_chat_encode_prompt(wf_ids *ids, const wf_chat *chat, wf_encoder *encoder,
                                  const json_t *messages, const json_t *tools);

#endif
