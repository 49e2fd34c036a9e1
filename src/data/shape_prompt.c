/* Records as prompts, which a model is to complete and a reward to judge. */
#include "data/shape.h"

#include "base/memory.h"
#include "data/messages.h"
#include "io/json.h"

typedef weft_status (*encode_fn)(wf_example *out, const wf_subject *from);

static const struct {
    const char *name;
    encode_fn encode;
} leads[] = {
    {"input_ids", wf_encode_ids},          {"messages", wf_encode_messages},
    {"conversations", wf_encode_messages}, {"conversation", wf_encode_messages},
    {"prompt", wf_encode_completion},      {"instruction", wf_encode_instruction},
    {"question", wf_encode_instruction},   {"problem", wf_encode_instruction},
};

static const char *const answer_names[] = {"answer", "completion", "response", "output",
                                           "solution"};

/* NULL for a record with no prompt. */
static encode_fn find_lead(wf_named_field *out, const json_t *fields, const wf_columns *columns) {
    const char *given = columns->prompt ? columns->prompt : columns->messages;
    if (given) {
        *out = (wf_named_field){given, wf_fields_value(fields, given)};
        return !out->value ? NULL : columns->prompt ? wf_encode_completion : wf_encode_messages;
    }
    for (size_t i = 0; i < WF_COUNT(leads); i++) {
        *out = (wf_named_field){leads[i].name, wf_fields_value(fields, leads[i].name)};
        if (out->value)
            return leads[i].encode;
    }
    return NULL;
}

bool wf_record_has_text_prompt(const json_t *fields, const wf_columns *columns) {
    encode_fn encode = find_lead(&(wf_named_field){0}, fields, columns);
    return encode && encode != wf_encode_ids;
}

static const json_t *find_answer(const json_t *fields, const wf_columns *columns) {
    if (columns->completion)
        return wf_fields_value(fields, columns->completion);
    const json_t *answer = NULL;
    for (size_t i = 0; !answer && i < WF_COUNT(answer_names); i++)
        answer = wf_fields_value(fields, answer_names[i]);
    return answer;
}

weft_status wf_pose_text(wf_example *out, const wf_subject *from) {
    wf_buffer text = {0};
    weft_status status;
    WF_CHECK(wf_fields_append_text(&text, from->lead.value, from->lead.name));
    WF_CHECK(wf_json_set(from->posed, "prompt", json_stringn_nocheck(text.data, text.length)));
    /* Without WF_ENCODE_LAST, since a token that the tokenizer ends texts with would end this. */
    WF_CHECK(
        wf_encoder_encode(&out->ids, from->encoder, "", 0, WF_ENCODE_FIRST | WF_ENCODE_SPECIAL));
    WF_CHECK(wf_encoder_encode(&out->ids, from->encoder, text.data, text.length,
                               WF_ENCODE_FIRST | WF_ENCODE_LAST));
    wf_tokenizer_drop_second_start(&out->ids, 0, from->rules->tokenizer);
done:
    wf_buffer_release(&text);
    return status;
}

weft_status wf_pose_chat(wf_example *out, const wf_subject *from, json_t *messages,
                         const json_t *tools) {
    size_t last = json_array_size(messages) - 1;
    const json_t *ending = json_array_get(messages, last);
    if (wf_message_is_answer(ending)) {
        if (last == 0)
            return wf_fail(WEFT_ERROR_FORMAT, "the chat has an answer and nothing before it");
        if (json_is_null(json_object_get(from->posed, "answer")))
            WF_TRY(wf_json_set(from->posed, "answer",
                               json_incref(json_object_get(ending, "content"))));
        json_array_remove(messages, last);
    }
    WF_TRY(wf_json_set(from->posed, "prompt", json_incref(messages)));
    return wf_chat_encode_prompt(&out->ids, from->rules->chat, from->encoder, messages, tools);
}

weft_status wf_record_pose(wf_example *out, json_t *posed, json_t *fields,
                           const wf_record_rules *rules, wf_encoder *encoder) {
    *out = (wf_example){.ids = out->ids, .labels = out->labels};
    out->ids.count = out->labels.count = 0;
    wf_subject from = {fields, .rules = rules, .encoder = encoder, .posed = posed};
    encode_fn encode = find_lead(&from.lead, fields, &rules->columns);
    if (!encode)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "the record has no prompt, which train.objective=grpo needs; set "
                       "data.columns.prompt to the field that holds a string or messages");
    /* A start token or a chat template would hide that nothing is asked. */
    if (json_is_string(from.lead.value) && json_string_length(from.lead.value) == 0 &&
        json_string_length(wf_fields_value(fields, "input")) == 0)
        return wf_fail(WEFT_ERROR_FORMAT, "\"%s\" is empty, so there is no prompt", from.lead.name);
    if (encode != wf_encode_ids && !encoder)
        return wf_fail(WEFT_ERROR_SETTINGS, "text needs a tokenizer; set tokenizer.path");
    json_t *answer = (json_t *)find_answer(fields, &rules->columns);
    if (!answer && rules->columns.completion)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "the record has no \"%s\" field; correct data.columns.completion",
                       rules->columns.completion);
    WF_TRY(wf_json_set(posed, "prompt", json_null()));
    WF_TRY(wf_json_set(posed, "answer", answer ? json_incref(answer) : json_null()));
    WF_TRY(wf_json_set(posed, "record", json_incref(fields)));
    WF_TRY(encode(out, &from));
    return out->ids.count > 0 ? WEFT_OK : wf_fail(WEFT_ERROR_FORMAT, "the prompt has no tokens");
}
