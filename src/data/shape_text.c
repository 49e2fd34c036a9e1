/* The shapes that need a tokenizer: text, completions and chats. */
#include "data/shape.h"

#include "base/memory.h"
#include "data/messages.h"
#include "io/json.h"
#include "text/unicode.h"

#include <weft/batch.h>

static weft_status check_end_id(const wf_record_rules *rules) {
    if (rules->end_id >= 0)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_SETTINGS,
                   "text needs an end-of-text token; name one as eos_token in "
                   "tokenizer_config.json, or as eos_token_id in the model's config.json");
}

/* Adds the end-of-text token, unless the tokenizer's own template has just done so. */
static weft_status end_text(wf_ids *ids, const wf_subject *from) {
    size_t count = ids->count;
    WF_TRY(wf_encoder_encode(ids, from->encoder, "", 0, WF_ENCODE_LAST | WF_ENCODE_SPECIAL));
    bool is_ended = ids->count > count && ids->items[ids->count - 1] == from->rules->end_id;
    ids->count = count;
    if (is_ended)
        return WEFT_OK;
    WF_TRY(WF_RESERVE(ids->items, ids->capacity, count + 1));
    ids->items[ids->count++] = from->rules->end_id;
    return WEFT_OK;
}

weft_status wf_encode_text(wf_example *out, const wf_subject *from) {
    WF_TRY(check_end_id(from->rules));
    unsigned flags = WF_ENCODE_SPECIAL | (from->record->first ? WF_ENCODE_FIRST : 0U) |
                     (from->record->last ? WF_ENCODE_LAST : 0U);
    WF_TRY(wf_encoder_encode(&out->ids, from->encoder, json_string_value(from->lead.value),
                             json_string_length(from->lead.value), flags));
    if (from->record->first)
        wf_tokenizer_drop_second_start(&out->ids, 0, from->rules->tokenizer);
    return from->record->last ? end_text(&out->ids, from) : WEFT_OK;
}

/* In a pair with no prompt of its own, the prompt is what both sides start with. */
static size_t shared_start(const wf_buffer *text, const json_t *rival) {
    const char *other = json_string_value(rival);
    size_t length = 0;
    while (length < text->length && length < json_string_length(rival) &&
           text->data[length] == other[length])
        length++;
    while (length > 0 && wf_utf8_is_tail(text->data[length]))
        length--;
    return length;
}

/* The targets start with the first token that has any of the answer in it. */
static weft_status encode_joined(wf_example *out, const wf_subject *from, const wf_buffer *text,
                                 size_t prompt_length) {
    wf_ids *ids = &out->ids, *labels = &out->labels;
    wf_spans spans = {0};
    size_t first = ids->count, prompt_tokens = 0;
    weft_status status;
    WF_CHECK(wf_encoder_encode_with_spans(ids, &spans, from->encoder, text->data, text->length,
                                          WF_ENCODE_FIRST | WF_ENCODE_LAST | WF_ENCODE_SPECIAL));
    while (prompt_tokens < spans.count && spans.items[prompt_tokens].end <= prompt_length)
        prompt_tokens++;
    if (wf_tokenizer_drop_second_start(ids, first, from->rules->tokenizer))
        prompt_tokens--;
    WF_CHECK(end_text(ids, from));
    WF_CHECK(WF_RESERVE(labels->items, labels->capacity, ids->count));
    for (size_t i = first; i < ids->count; i++)
        labels->items[labels->count++] =
            i - first < prompt_tokens && i + 1 < ids->count ? WEFT_NO_TARGET : ids->items[i];
done:
    wf_free(spans.items);
    return status;
}

static weft_status encode_strings(wf_example *out, const wf_subject *from) {
    wf_buffer text = {0};
    weft_status status;
    WF_TRY(check_end_id(from->rules));
    if (from->lead.value)
        WF_CHECK(wf_fields_append_text(&text, from->lead.value, from->lead.name));
    size_t prompt_length = text.length;
    WF_CHECK(wf_fields_append_text(&text, from->answer.value, from->answer.name));
    status =
        encode_joined(out, from, &text,
                      from->lead.value ? prompt_length : shared_start(&text, from->rival.value));
done:
    wf_buffer_release(&text);
    return status;
}

static bool is_filled(const json_t *value) {
    return value && !(json_is_string(value) && json_string_length(value) == 0);
}

/* Alpaca's earlier turns, as [instruction, output] lists. */
static weft_status add_history(json_t *messages, const json_t *history) {
    for (size_t i = 0; i < json_array_size(history); i++) {
        const json_t *turn = json_array_get(history, i);
        if (json_array_size(turn) != 2)
            return wf_fail(WEFT_ERROR_FORMAT,
                           "each item of \"history\" must be a list of two strings");
        WF_TRY(wf_messages_add(messages, json_array_get(turn, 0), "user", "history"));
        WF_TRY(wf_messages_add(messages, json_array_get(turn, 1), "assistant", "history"));
    }
    return WEFT_OK;
}

static weft_status add_instruction(json_t *messages, const wf_subject *from) {
    const char *name = wf_fields_value(from->fields, "input") ? "input" : "context";
    const json_t *input = wf_fields_value(from->fields, name);
    WF_TRY(add_history(messages, wf_fields_value(from->fields, "history")));
    if (!is_filled(input))
        return wf_messages_add(messages, from->lead.value, "user", from->lead.name);
    wf_buffer text = {0};
    weft_status status;
    WF_CHECK(wf_fields_append_text(&text, from->lead.value, from->lead.name));
    WF_CHECK(wf_buffer_format(&text, "%s", text.length > 0 ? "\n\n" : ""));
    WF_CHECK(wf_fields_append_text(&text, input, name));
    status = wf_json_append(
        messages, json_pack("{ssss%}", "role", "user", "content", text.data, text.length));
done:
    wf_buffer_release(&text);
    return status;
}

static weft_status add_prompt(json_t *messages, const wf_subject *from) {
    return from->lead.value ? wf_messages_add(messages, from->lead.value, "user", from->lead.name)
                            : WEFT_OK;
}

static weft_status add_chat(json_t *messages, const wf_subject *from) {
    return wf_messages_add(messages, from->lead.value, NULL, from->lead.name);
}

/* Whether the answer is a whole chat, with the prompt at its start. */
static bool repeats_prompt(const wf_subject *from) {
    const json_t *first = json_array_get(from->answer.value, 0);
    return first && !wf_message_is_answer(first) &&
           (!json_is_array(from->lead.value) ||
            json_equal(first, json_array_get(from->lead.value, 0)));
}

static size_t shared_messages(const json_t *a, const json_t *b) {
    size_t count = 0;
    while (count + 1 < json_array_size(a) &&
           json_equal(json_array_get(a, count), json_array_get(b, count)))
        count++;
    return count;
}

typedef weft_status (*lead_reader)(json_t *messages, const wf_subject *from);

/* Answers within a prompt get a weight of 0. */
static weft_status add_turns(json_t *messages, const wf_subject *from, lead_reader add_lead) {
    size_t prompt_count;
    if (repeats_prompt(from)) {
        prompt_count = shared_messages(from->answer.value,
                                       from->rival.value ? from->rival.value : from->lead.value);
    } else {
        WF_TRY(add_lead(messages, from));
        prompt_count = json_array_size(messages);
    }
    if (!from->answer.value)
        return WEFT_OK;
    WF_TRY(wf_messages_add(messages, from->answer.value, "assistant", from->answer.name));
    for (size_t i = 0; i < prompt_count; i++)
        if (wf_message_is_answer(json_array_get(messages, i)))
            WF_TRY(wf_json_set(json_array_get(messages, i), "weight", json_integer(0)));
    return WEFT_OK;
}

/* The record's "system" field comes first, unless the chat opens with that role itself. */
static weft_status read_chat(json_t *messages, const wf_subject *from, lead_reader add_lead) {
    const json_t *system = wf_fields_value(from->fields, "system");
    if (is_filled(system))
        WF_TRY(wf_messages_add(messages, system, "system", "system"));
    WF_TRY(add_turns(messages, from, add_lead));
    if (is_filled(system) && json_equal(json_object_get(json_array_get(messages, 0), "role"),
                                        json_object_get(json_array_get(messages, 1), "role")))
        json_array_remove(messages, 0);
    return json_array_size(messages) > 0 ? WEFT_OK
                                         : wf_fail(WEFT_ERROR_FORMAT, "the chat has no messages");
}

/* A template may know a role that Weft does not, so one is refused only if the chat came to
 * nothing. The chat's labels start at `first`. */
static weft_status judge_odd_role(weft_status outcome, wf_example *out, size_t first,
                                  const char *role) {
    if (outcome == WEFT_ERROR_MEMORY)
        return outcome;
    if (outcome != WEFT_OK)
        return wf_fail_within(outcome, "the chat has the unusual role \"%.64s\"", role);
    out->remarks |= 1U << WF_REMARK_ROLE;
    for (size_t i = first; i < out->labels.count; i++)
        if (out->labels.items[i] != WEFT_NO_TARGET)
            return WEFT_OK;
    return first == out->labels.count ? WEFT_OK /* a prompt, which has no labels */
                                      : wf_fail(WEFT_ERROR_FORMAT,
                                                "the chat has nothing to learn, and a message has "
                                                "the role \"%.64s\"; the roles "
                                                "are system, user, assistant and tool",
                                                role);
}

static weft_status encode_chat(wf_example *out, const wf_subject *from, lead_reader add_lead) {
    const wf_chat_info *template = wf_chat_get_info(from->rules->chat);
    json_t *messages = json_array(), *tools = NULL;
    if (!messages)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory");
    weft_status status;
    if (template->chatml && template->end_id < 0)
        WF_CHECK(check_end_id(from->rules));
    WF_CHECK(read_chat(messages, from, add_lead));
    WF_CHECK(wf_messages_read_tools(&tools, wf_fields_value(from->fields, "tools")));
    WF_CHECK(wf_messages_fit(messages, template->knows_tool_calls));
    out->is_chat = true;
    if ((tools && !template->knows_tools) ||
        (!template->knows_tool_calls && wf_messages_have_calls(messages)))
        out->remarks |= 1U << WF_REMARK_TOOLS;
    size_t first = out->labels.count;
    status = from->posed ? wf_pose_chat(out, from, messages, tools)
                         : wf_chat_encode(&out->ids, &out->labels, from->rules->chat, from->encoder,
                                          messages, tools);
    const char *odd_role = wf_messages_odd_role(messages);
    if (odd_role)
        status = judge_odd_role(status, out, first, odd_role);
done:
    json_decref(messages);
    json_decref(tools);
    return status;
}

static bool holds_messages(const json_t *value) {
    return json_is_array(value) || json_is_object(value);
}

weft_status wf_encode_completion(wf_example *out, const wf_subject *from) {
    bool is_chat = holds_messages(from->lead.value) || holds_messages(from->answer.value) ||
                   holds_messages(from->rival.value);
    if (is_chat)
        return encode_chat(out, from, add_prompt);
    return from->posed ? wf_pose_text(out, from) : encode_strings(out, from);
}

weft_status wf_encode_messages(wf_example *out, const wf_subject *from) {
    return encode_chat(out, from, add_chat);
}

weft_status wf_encode_instruction(wf_example *out, const wf_subject *from) {
    return encode_chat(out, from, add_instruction);
}
