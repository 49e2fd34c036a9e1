#include "data/messages.h"

#include "base/memory.h"
#include "io/json.h"

#include <string.h>

static const json_t *either(const json_t *message, const char *name, const char *other) {
    const json_t *value = wf_fields_value(message, name);
    return value ? value : wf_fields_value(message, other);
}

static const char *given_role(const json_t *message) {
    return json_string_value(either(message, "role", "from"));
}

/* A role that is not listed is left to the template. */
static const char *usual_role(const char *role) {
    static const char *const roles[][2] = {{"user", "user"},
                                           {"human", "user"},
                                           {"assistant", "assistant"},
                                           {"gpt", "assistant"},
                                           {"chatgpt", "assistant"},
                                           {"bot", "assistant"},
                                           {"model", "assistant"},
                                           {"function_call", "assistant"},
                                           {"system", "system"},
                                           {"tool", "tool"},
                                           {"observation", "tool"},
                                           {"function", "tool"},
                                           {"function_response", "tool"}};
    for (size_t i = 0; i < WF_COUNT(roles); i++)
        if (wf_fields_is_variant(role, roles[i][0]))
            return roles[i][1];
    return role;
}

static bool has_role(const json_t *message, const char *role) {
    return given_role(message) && strcmp(usual_role(given_role(message)), role) == 0;
}

bool wf_message_is_answer(const json_t *message) {
    return has_role(message, "assistant");
}

static weft_status set_text(json_t *message, const wf_buffer *text) {
    return wf_json_set(message, "content",
                       json_stringn_nocheck(text->data ? text->data : "", text->length));
}

static weft_status append_parts(wf_buffer *out, const json_t *parts) {
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i);
        const json_t *text = json_is_object(part) ? wf_fields_value(part, "text") : part;
        const char *type = json_string_value(wf_fields_value(part, "type"));
        if (!text)
            return wf_fail(
                WEFT_ERROR_UNSUPPORTED,
                "its content has a part of type \"%.64s\", and Weft trains on text alone",
                type ? type : "unknown");
        WF_TRY(wf_fields_append_text(out, text, "text"));
    }
    return WEFT_OK;
}

/* A tool's result may be any JSON. */
static weft_status set_content(json_t *message, const json_t *content, const char *name) {
    const json_t *first = json_array_get(content, 0);
    bool is_data = has_role(message, "tool") && !json_is_string(content) &&
                   !(wf_fields_value(first, "type") && wf_fields_value(first, "text"));
    wf_buffer text = {0};
    weft_status status = is_data                  ? wf_json_format(&text, content, JSON_ENCODE_ANY)
                         : json_is_array(content) ? append_parts(&text, content)
                                                  : wf_fields_append_text(&text, content, name);
    if (status == WEFT_OK)
        status = set_text(message, &text);
    wf_buffer_release(&text);
    return status;
}

static weft_status copy_but_nulls(json_t *to, const json_t *from) {
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)from, key, value) {
        if (!json_is_null(value))
            WF_TRY(wf_json_set(to, key, json_incref(value)));
    }
    return WEFT_OK;
}

/* From {"function": {"name", "arguments"}} with any other keys, or from the inner object alone. */
static weft_status add_call(json_t *calls, const json_t *given) {
    const json_t *inner = wf_fields_value(given, "function");
    const json_t *name = wf_fields_value(inner ? inner : given, "name");
    if (!json_is_string(name))
        return wf_fail(WEFT_ERROR_FORMAT,
                       "a tool call must be an object with a \"name\" and \"arguments\"");
    json_t *call = json_object(), *arguments;
    WF_TRY(wf_json_append(calls, call));
    WF_TRY(inner ? copy_but_nulls(call, given)
                 : wf_json_set(call, "type", json_string("function")));
    WF_TRY(wf_json_set(call, "function", json_pack("{sO}", "name", name)));
    WF_TRY(wf_fields_unquote(&arguments, either(inner ? inner : given, "arguments", "parameters")));
    return wf_json_set(json_object_get(call, "function"), "arguments",
                       arguments ? arguments : json_object());
}

static weft_status set_calls(json_t *message, const json_t *value) {
    json_t *given, *calls = NULL;
    weft_status status;
    WF_TRY(wf_fields_unquote(&given, value));
    size_t count = json_is_array(given) ? json_array_size(given) : 1;
    if (count > 0)
        WF_CHECK(wf_json_set(message, "tool_calls", calls = json_array()));
    status = WEFT_OK;
    for (size_t i = 0; i < count; i++)
        WF_CHECK(add_call(calls, json_is_array(given) ? json_array_get(given, i) : given));
done:
    json_decref(given);
    return status;
}

static weft_status check_weight(const json_t *weight) {
    if (!weight || (json_is_number(weight) &&
                    (json_number_value(weight) == 0 || json_number_value(weight) == 1)))
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_FORMAT, "its \"weight\" must be 0 or 1");
}

static weft_status add_message(json_t *messages, const json_t *given) {
    const char *role = given_role(given);
    if (!role)
        return wf_fail(WEFT_ERROR_FORMAT, "it must be an object with a \"role\" and a \"content\", "
                                          "or a \"from\" and a \"value\"");
    const json_t *content = either(given, "content", "value");
    const json_t *calls = either(given, "tool_calls", "function_call");
    if (wf_fields_is_variant(role, "function_call")) {
        calls = content;
        content = NULL;
    }
    if (!content && !calls && !wf_fields_find(given, "content") && !wf_fields_find(given, "value"))
        return wf_fail(WEFT_ERROR_FORMAT, "it has no \"content\"");
    WF_TRY(check_weight(wf_fields_value(given, "weight")));
    json_t *message = json_object();
    WF_TRY(wf_json_append(messages, message));
    WF_TRY(copy_but_nulls(message, given));
    json_object_del(message, "tool_calls");
    WF_TRY(wf_json_set(message, "role", json_string_nocheck(usual_role(role))));
    if (calls)
        WF_TRY(set_calls(message, calls));
    return content ? set_content(message, content, "content") : WEFT_OK;
}

static weft_status add_all(json_t *messages, const json_t *value, const char *name) {
    if (!json_is_array(value) && !json_is_object(value))
        return wf_fail(WEFT_ERROR_FORMAT, "\"%s\" is %s; make it a list of messages", name,
                       wf_fields_describe(value));
    for (size_t i = 0; i < (json_is_array(value) ? json_array_size(value) : 1); i++) {
        weft_status status =
            add_message(messages, json_is_array(value) ? json_array_get(value, i) : value);
        if (status != WEFT_OK)
            return wf_fail_within(status, "message %zu of \"%s\"", i + 1, name);
    }
    return WEFT_OK;
}

weft_status wf_messages_add(json_t *messages, const json_t *value, const char *role,
                            const char *name) {
    if (role && !json_is_array(value) && !json_is_object(value)) {
        json_t *message = json_pack("{ss}", "role", role);
        WF_TRY(wf_json_append(messages, message));
        return set_content(message, value, name);
    }
    json_t *list;
    WF_TRY(wf_fields_unquote(&list, value));
    weft_status status = add_all(messages, list, name);
    json_decref(list);
    return status;
}

/* ShareGPT files give a function's schema bare. */
static weft_status wrap_tools(json_t **out, const json_t *given) {
    if (!(*out = json_array()))
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory");
    for (size_t i = 0; i < json_array_size(given); i++) {
        json_t *tool = json_array_get(given, i);
        if (!json_is_object(tool))
            return wf_fail(WEFT_ERROR_FORMAT, "tool %zu is %s; make it a JSON schema", i + 1,
                           wf_fields_describe(tool));
        WF_TRY(
            wf_json_append(*out, json_object_get(tool, "type") || json_object_get(tool, "function")
                                     ? json_incref(tool)
                                     : json_pack("{sssO}", "type", "function", "function", tool)));
    }
    return WEFT_OK;
}

weft_status wf_messages_read_tools(json_t **out, const json_t *value) {
    *out = NULL;
    if (!value || (json_is_string(value) && json_string_length(value) == 0))
        return WEFT_OK;
    json_t *given;
    WF_TRY(wf_fields_unquote(&given, value));
    weft_status status = WEFT_OK;
    if (!json_is_array(given))
        status = wf_fail(WEFT_ERROR_FORMAT, "\"tools\" is %s; make it a list of JSON schemas",
                         wf_fields_describe(given));
    else if (json_array_size(given) > 0)
        status = wrap_tools(out, given);
    json_decref(given);
    return status;
}

const char *wf_messages_odd_role(const json_t *messages) {
    static const char *const known[] = {"system",    "developer", "user",
                                        "assistant", "tool",      "ipython"};
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const char *role = given_role(json_array_get(messages, i));
        bool is_known = false;
        for (size_t k = 0; k < WF_COUNT(known); k++)
            is_known |= strcmp(role, known[k]) == 0;
        if (!is_known)
            return role;
    }
    return NULL;
}

bool wf_messages_have_calls(const json_t *messages) {
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (json_object_get(json_array_get(messages, i), "tool_calls"))
            return true;
    return false;
}

static weft_status append_calls(wf_buffer *out, const json_t *calls) {
    for (size_t i = 0; i < json_array_size(calls); i++) {
        WF_TRY(wf_buffer_format(out, "%s<tool_call>\n", i > 0 ? "\n" : ""));
        WF_TRY(wf_json_format(out, json_object_get(json_array_get(calls, i), "function"), 0));
        WF_TRY(wf_buffer_format(out, "\n</tool_call>"));
    }
    return WEFT_OK;
}

static weft_status turn_into_users(json_t *result, wf_buffer *text) {
    const json_t *content = json_object_get(result, "content");
    WF_TRY(wf_buffer_format(text, "<tool_response>\n"));
    WF_TRY(wf_buffer_append(text, json_string_value(content), json_string_length(content)));
    WF_TRY(wf_buffer_format(text, "\n</tool_response>"));
    WF_TRY(set_text(result, text));
    return wf_json_set(result, "role", json_string("user"));
}

weft_status wf_messages_fit(json_t *messages, bool knows_tool_calls) {
    wf_buffer text = {0};
    weft_status status = WEFT_OK;
    bool has_written_calls = false;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        text.length = 0;
        if (has_written_calls && has_role(message, "tool"))
            WF_CHECK(turn_into_users(message, &text));
        if (json_string_length(json_object_get(message, "content")) > 0)
            continue;
        if (!knows_tool_calls)
            WF_CHECK(append_calls(&text, json_object_get(message, "tool_calls")));
        has_written_calls |= text.length > 0;
        WF_CHECK(set_text(message, &text));
    }
done:
    wf_buffer_release(&text);
    return status;
}
