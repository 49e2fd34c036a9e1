/* Each function here adds to a value that its caller owns, so a failure leaves nothing to free. */
#include "serve/reply.h"

#include "base/memory.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

static bool is_chat(const wf_request *request) {
    return request->fields.route == WF_ROUTE_CHAT;
}

/* `*out` is the new member, borrowed. */
static weft_status add_member(json_t **out, json_t *object, const char *key, json_t *value) {
    *out = value;
    return wf_json_set(object, key, value);
}

static weft_status add_element(json_t **out, json_t *array, json_t *value) {
    *out = value;
    return wf_json_append(array, value);
}

static json_t *json_logprob(wf_scored_token token) {
    return json_real(fmaxf(token.logprob, -FLT_MAX));
}

/* A token that is not whole characters, or has a NUL, is named by its id, and has no bytes to give.
 */
static weft_status name_token(wf_buffer *out, bool *is_text, const wf_request *request,
                              int32_t id) {
    const weft_tokenizer *tokenizer = request->transcriber.tokenizer;
    if (tokenizer)
        WF_TRY(weft_tokenizer_decode(&out->data, &out->length, tokenizer, &id, 1, false));
    *is_text = out->length > 0 && strlen(out->data) == out->length &&
               !wf_text_has_broken_character(out->data, out->length);
    if (*is_text)
        return WEFT_OK;
    wf_buffer_release(out);
    return wf_buffer_format(out, "token_id:%d", id);
}

/* Appends {"token", "logprob", "bytes"}. */
static weft_status add_chat_token(json_t **out, json_t *array, const wf_request *request,
                                  wf_scored_token token) {
    wf_buffer name = {0};
    bool is_text;
    json_t *bytes;
    weft_status status;
    WF_CHECK(name_token(&name, &is_text, request, token.id));
    WF_CHECK(add_element(
        out, array,
        json_pack("{s:s%,s:o}", "token", name.data, name.length, "logprob", json_logprob(token))));
    WF_CHECK(add_member(&bytes, *out, "bytes", is_text ? json_array() : json_null()));
    for (size_t i = 0; is_text && i < name.length; i++)
        WF_CHECK(wf_json_append(bytes, json_integer((unsigned char)name.data[i])));
done:
    wf_buffer_release(&name);
    return status;
}

static weft_status add_chat_logprobs(json_t *logprobs, const wf_request *request,
                                     const wf_choice *choice) {
    const wf_transcript *t = &choice->transcript;
    size_t each = (size_t)request->ticket.completion->alternative_count;
    json_t *content, *entry, *top;
    WF_TRY(add_member(&content, logprobs, "content", json_array()));
    for (size_t i = choice->sent_tokens; i < t->count; i++) {
        WF_TRY(add_chat_token(&entry, content, request, t->tokens[i].sampled));
        WF_TRY(add_member(&top, entry, "top_logprobs", json_array()));
        for (size_t rank = 0; rank < each; rank++)
            WF_TRY(add_chat_token(&entry, top, request, t->alternatives[i * each + rank]));
    }
    return WEFT_OK;
}

/* Sets the token's log-probability in `top` under its name, and appends that to `names` if given.
 */
static weft_status add_text_token(json_t *top, json_t *names, const wf_request *request,
                                  wf_scored_token token) {
    wf_buffer name = {0};
    bool is_text;
    weft_status status;
    WF_CHECK(name_token(&name, &is_text, request, token.id));
    WF_CHECK(wf_json_set(top, name.data, json_logprob(token)));
    if (names)
        status = wf_json_append(names, json_stringn(name.data, name.length));
done:
    wf_buffer_release(&name);
    return status;
}

static weft_status add_text_logprobs(json_t *logprobs, const wf_request *request,
                                     const wf_choice *choice) {
    const wf_transcript *t = &choice->transcript;
    size_t each = (size_t)request->ticket.completion->alternative_count;
    json_t *names, *values, *offsets, *tops, *top;
    WF_TRY(add_member(&names, logprobs, "tokens", json_array()));
    WF_TRY(add_member(&values, logprobs, "token_logprobs", json_array()));
    WF_TRY(add_member(&offsets, logprobs, "text_offset", json_array()));
    WF_TRY(add_member(&tops, logprobs, "top_logprobs", json_array()));
    for (size_t i = choice->sent_tokens; i < t->count; i++) {
        WF_TRY(wf_json_append(values, json_logprob(t->tokens[i].sampled)));
        WF_TRY(wf_json_append(offsets, json_integer((json_int_t)t->tokens[i].offset)));
        WF_TRY(add_element(&top, tops, json_object()));
        for (size_t rank = 0; rank < each; rank++)
            WF_TRY(add_text_token(top, NULL, request, t->alternatives[i * each + rank]));
        WF_TRY(add_text_token(top, names, request, t->tokens[i].sampled));
    }
    return WEFT_OK;
}

static weft_status add_logprobs(json_t *object, const wf_request *request,
                                const wf_choice *choice) {
    if (request->fields.alternatives == WF_NOT_GIVEN)
        return wf_json_set(object, "logprobs", json_null());
    json_t *logprobs;
    WF_TRY(add_member(&logprobs, object, "logprobs", json_object()));
    return is_chat(request) ? add_chat_logprobs(logprobs, request, choice)
                            : add_text_logprobs(logprobs, request, choice);
}

static weft_status add_text(json_t *object, const wf_request *request, const wf_choice *choice) {
    const wf_transcript *t = &choice->transcript;
    const char *text = t->text.data ? t->text.data + choice->sent_bytes : "";
    size_t length = t->settled - choice->sent_bytes;
    if (!is_chat(request))
        return wf_json_set(object, "text", json_stringn(text, length));
    return wf_json_set(object, request->fields.stream ? "delta" : "message",
                       json_pack("{s:s*,s:s%}", "role", choice->sent_tokens ? NULL : "assistant",
                                 "content", text, length));
}

static weft_status add_ending(json_t *object, const wf_transcript *t) {
    const char *reason = t->ending == WF_ENDED_BY_LENGTH ? "length" : "stop";
    WF_TRY(wf_json_set(object, "finish_reason",
                       t->ending == WF_GOES_ON ? json_null() : json_string(reason)));
    if (t->ending == WF_ENDED_BY_STOP_ID)
        return wf_json_set(object, "stop_reason", json_integer(t->tokens[t->count - 1].sampled.id));
    return wf_json_set(object, "stop_reason",
                       t->stop_string ? json_string(t->stop_string) : json_null());
}

static weft_status add_ids(json_t *object, const wf_request *request, size_t index) {
    const wf_choice *choice = &request->choices[index];
    size_t prompt = index / (size_t)request->fields.n;
    json_t *ids;
    WF_TRY(add_member(&ids, object, "token_ids", json_array()));
    for (size_t i = choice->sent_tokens; i < choice->transcript.count; i++)
        WF_TRY(wf_json_append(ids, json_integer(choice->transcript.tokens[i].sampled.id)));
    if (choice->sent_tokens > 0)
        return WEFT_OK;
    return wf_json_set(
        object, "prompt_token_ids",
        wf_json_ids(request->prompts.ids[prompt], (int64_t)request->prompts.lengths[prompt]));
}

/* Adds what the client has not been given of the choice, which then counts as given. */
static weft_status add_choice(json_t *reply, wf_request *request, size_t index) {
    wf_choice *choice = &request->choices[index];
    json_t *object;
    WF_TRY(add_element(&object, json_object_get(reply, "choices"),
                       json_pack("{s:I}", "index", (json_int_t)index)));
    WF_TRY(add_text(object, request, choice));
    WF_TRY(add_ending(object, &choice->transcript));
    WF_TRY(add_logprobs(object, request, choice));
    if (request->fields.return_token_ids)
        WF_TRY(add_ids(object, request, index));
    choice->sent_bytes = choice->transcript.settled;
    choice->sent_tokens = choice->transcript.count;
    return WEFT_OK;
}

static weft_status add_usage(json_t *reply, const wf_request *request) {
    json_int_t given = 0, made = 0;
    for (size_t i = 0; i < request->prompts.count; i++)
        given += (json_int_t)request->prompts.lengths[i];
    for (size_t i = 0; i < request->choice_count; i++)
        made += (json_int_t)request->choices[i].transcript.count;
    return wf_json_set(reply, "usage",
                       json_pack("{s:I,s:I,s:I}", "prompt_tokens", given, "completion_tokens", made,
                                 "total_tokens", given + made));
}

weft_status wf_reply_name_weights(json_t *object, const wf_weights_label *label) {
    WF_TRY(
        wf_json_set(object, "weight_version", label ? json_integer(label->version) : json_null()));
    WF_TRY(wf_json_set(object, "weight_step", label ? json_integer(label->step) : json_null()));
    return wf_json_set(object, "weight_digest", label ? json_string(label->digest) : json_null());
}

/* A reply or an event with no choices yet. `*out` is the caller's, after a failure too. */
static weft_status start_reply(json_t **out, const wf_request *request) {
    const char *chat_kind = request->fields.stream ? "chat.completion.chunk" : "chat.completion";
    *out = json_pack(
        "{s:o,s:s,s:I,s:s,s:s,s:[]}", "id",
        json_sprintf("%scmpl-%016" PRIx64, is_chat(request) ? "chat" : "", request->serial),
        "object", is_chat(request) ? chat_kind : "text_completion", "created",
        (json_int_t)request->created, "model", WF_SERVED_MODEL_NAME, "system_fingerprint",
        request->ticket.label.digest, "choices");
    if (!*out)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory for a reply");
    return wf_reply_name_weights(*out, &request->ticket.label);
}

weft_status wf_reply_whole(wf_request *request) {
    json_t *reply;
    weft_status status;
    WF_CHECK(start_reply(&reply, request));
    for (size_t i = 0; i < request->choice_count; i++)
        WF_CHECK(add_choice(reply, request, i));
    WF_CHECK(add_usage(reply, request));
    status = wf_http_reply_json(request->http, 200, reply);
done:
    json_decref(reply);
    return status;
}

/* The news of the choice at `index`, or past the last of them the usage. */
static weft_status add_event(wf_buffer *out, wf_request *request, size_t index) {
    json_t *event;
    weft_status status;
    WF_CHECK(start_reply(&event, request));
    WF_CHECK(index < request->choice_count ? add_choice(event, request, index)
                                           : add_usage(event, request));
    WF_CHECK(wf_buffer_format(out, "data: "));
    /* Some clients also take U+0085 and U+2028 for the ends of lines. */
    WF_CHECK(wf_json_format(out, event, JSON_COMPACT | JSON_ENSURE_ASCII));
    status = wf_buffer_format(out, "\n\n");
done:
    json_decref(event);
    return status;
}

weft_status wf_reply_add_events(wf_buffer *out, wf_request *request) {
    for (size_t i = 0; i < request->choice_count; i++)
        if (request->choices[i].transcript.count > request->choices[i].sent_tokens)
            WF_TRY(add_event(out, request, i));
    return WEFT_OK;
}

weft_status wf_reply_end_events(wf_buffer *out, wf_request *request) {
    const wf_failure *failure = &request->ticket.failure;
    if (failure->status != WEFT_OK) {
        WF_TRY(wf_buffer_format(out, "data: "));
        WF_TRY(wf_http_format_error(out, wf_http_code_of(failure->status), NULL, NULL,
                                    failure->message));
        return wf_buffer_format(out, "\n\n");
    }
    if (request->fields.include_usage)
        WF_TRY(add_event(out, request, request->choice_count));
    return wf_buffer_format(out, "data: [DONE]\n\n");
}
