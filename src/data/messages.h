/* The ways in which data sets write chats, brought to the one that templates read. */
#ifndef WF_DATA_MESSAGES_H
#define WF_DATA_MESSAGES_H

#include "data/fields.h"

/* Appends a list of messages or a single one, in OpenAI's form or ShareGPT's. Mere text becomes a
 * message from `role`, or is refused if that is NULL. `name` is the field's, for a failure.
 *
 * Each comes out with a "role", a string for "content" unless it has only "tool_calls", no nulls,
 * and calls whose "arguments" are objects. */
weft_status wf_messages_add(json_t *messages, const json_t *value, const char *role,
                            const char *name);

/* Whether the message, in either form, is the assistant's. */
bool wf_message_is_answer(const json_t *message);

/* A list of JSON schemas to json_decref, or NULL when `value` offers no tools. */
weft_status wf_messages_read_tools(json_t **out, const json_t *value);

/* The first role that chat templates do not commonly know, or NULL. */
const char *wf_messages_odd_role(const json_t *messages);

bool wf_messages_have_calls(const json_t *messages);

/* Gives every message a "content". A template that does not know tool calls would write nothing
 * for a message that has only those, so for it they become text, and their results the user's. */
weft_status wf_messages_fit(json_t *messages, bool knows_tool_calls);

#endif
