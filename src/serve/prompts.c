#include "serve/prompts.h"

#include "base/memory.h"

#include <inttypes.h>
#include <string.h>

/* A string and an array of ids are one prompt each. */
static bool is_several(const json_t *prompt) {
    const json_t *first = json_array_get(prompt, 0);
    return json_is_array(first) || json_is_string(first);
}

weft_status wf_prompts_count(size_t *out, wf_request_fields *fields) {
    *out = is_several(fields->prompt) ? json_array_size(fields->prompt) : 1;
    if (fields->route == WF_ROUTE_CHAT && json_array_size(fields->messages) == 0)
        return wf_refuse_field(fields, "messages", "must be an array of at least one message");
    if (fields->route == WF_ROUTE_TEXT && !fields->prompt)
        return wf_refuse_field(fields, "prompt",
                               "is required: a string, token ids, or an array of either");
    return WEFT_OK;
}

/* `out` has room for the array's. */
static weft_status copy_ids(int32_t *out, wf_request_fields *fields, const char *name,
                            const json_t *array, const wf_served *served) {
    int64_t vocab_size = served->model->config.vocab_size;
    bool is_valid = json_is_array(array);
    for (size_t i = 0; is_valid && i < json_array_size(array); i++) {
        const json_t *id = json_array_get(array, i);
        is_valid = json_is_integer(id) && json_integer_value(id) >= 0 &&
                   json_integer_value(id) < vocab_size;
        out[i] = (int32_t)json_integer_value(id);
    }
    return is_valid ? WEFT_OK
                    : wf_refuse_field(fields, name,
                                      "token ids must be an array of integers from 0 to %" PRId64,
                                      vocab_size - 1);
}

static weft_status require_tokenizer(wf_request_fields *fields, const char *name,
                                     const wf_served *served) {
    return served->tokenizer ? WEFT_OK
                             : wf_refuse_field(fields, name,
                                               "the model has no tokenizer; send token ids, or "
                                               "start the server with tokenizer.path");
}

static weft_status read_prompt(wf_prompts *out, size_t index, wf_request_fields *fields,
                               const wf_served *served) {
    const json_t *prompt =
        is_several(fields->prompt) ? json_array_get(fields->prompt, index) : fields->prompt;
    if (json_is_string(prompt)) {
        WF_TRY(require_tokenizer(fields, "prompt", served));
        WF_TRY(weft_tokenizer_encode(&out->ids[index], &out->lengths[index], served->tokenizer,
                                     json_string_value(prompt), json_string_length(prompt), true));
    } else {
        out->lengths[index] = json_array_size(prompt);
        WF_TRY(WF_NEW(out->ids[index], out->lengths[index]));
        WF_TRY(copy_ids(out->ids[index], fields, "prompt", prompt, served));
    }
    return out->lengths[index] > 0 ? WEFT_OK
                                   : wf_refuse_field(fields, "prompt", "needs at least one token");
}

static bool is_text_part(const json_t *part) {
    const char *type = json_string_value(json_object_get(part, "type"));
    return type && strcmp(type, "text") == 0 && json_is_string(json_object_get(part, "text"));
}

/* Templates take content as one string, so a list of parts becomes that, a line each. */
static weft_status check_message(wf_request_fields *fields, json_t *message, size_t index) {
    const json_t *content = json_object_get(message, "content");
    if (!json_is_string(json_object_get(message, "role")) ||
        !(json_is_string(content) || json_is_array(content)))
        return wf_refuse_field(fields, "messages", "message %zu needs a role and content", index);
    if (json_is_string(content))
        return WEFT_OK;
    wf_buffer joined = {0};
    weft_status status;
    WF_CHECK(wf_buffer_append(&joined, "", 0));
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i), *text = json_object_get(part, "text");
        if (!is_text_part(part))
            WF_CHECK(wf_refuse_field(fields, "messages", "message %zu has a part that is not text",
                                     index));
        WF_CHECK(wf_buffer_append(&joined, "\n", i > 0));
        WF_CHECK(wf_buffer_append(&joined, json_string_value(text), json_string_length(text)));
    }
    status = wf_json_set(message, "content", json_stringn(joined.data, joined.length));
done:
    wf_buffer_release(&joined);
    return status;
}

static weft_status write_variables(wf_buffer *out, wf_request_fields *fields) {
    json_t *extra = fields->chat_template_kwargs;
    if (extra && (!json_is_object(extra) || json_object_get(extra, "messages")))
        return wf_refuse_field(fields, "chat_template_kwargs",
                               "must be an object of the template's own variables");
    for (size_t i = 0; i < json_array_size(fields->messages); i++)
        WF_TRY(check_message(fields, json_array_get(fields->messages, i), i));
    json_t *variables =
        json_pack("{s:O,s:b}", "messages", fields->messages, "add_generation_prompt", true);
    weft_status status;
    if (!variables || (extra && json_object_update(variables, extra) != 0))
        status = wf_fail(WEFT_ERROR_MEMORY, "out of memory for a chat");
    else
        status = wf_json_format(out, variables, JSON_COMPACT);
    json_decref(variables);
    return status;
}

static weft_status read_chat(wf_prompts *out, wf_request_fields *fields, const wf_served *served) {
    WF_TRY(require_tokenizer(fields, "messages", served));
    wf_buffer variables = {0}, text = {0};
    weft_chat_info info = WEFT_INIT(weft_chat_info);
    weft_status status;
    WF_CHECK(weft_tokenizer_get_chat_info(&info, served->tokenizer));
    WF_CHECK(write_variables(&variables, fields));
    fields->culprit = "messages"; /* a template may refuse them */
    WF_CHECK(
        weft_tokenizer_render_chat(&text.data, &text.length, served->tokenizer, variables.data));
    WF_CHECK(weft_tokenizer_encode(out->ids, out->lengths, served->tokenizer, text.data,
                                   text.length, false));
    fields->culprit = NULL;
    if (info.end_id >= 0 && !fields->ignore_eos)
        out->stop_ids[out->stop_id_count++] = info.end_id;
done:
    wf_buffer_release(&variables);
    wf_buffer_release(&text);
    return status;
}

/* Leaves room for the id that ends a chat's turn. */
static weft_status read_stop_ids(wf_prompts *out, wf_request_fields *fields,
                                 const wf_served *served) {
    enum {
        MOST_STOP_IDS = 1024
    };
    const weft_model *model = served->model;
    out->stop_id_count = json_array_size(fields->stop_token_ids);
    if (out->stop_id_count > MOST_STOP_IDS)
        return wf_refuse_field(fields, "stop_token_ids", "takes at most %d ids", MOST_STOP_IDS);
    WF_TRY(WF_NEW(out->stop_ids, out->stop_id_count + model->end_id_count + 2));
    if (fields->stop_token_ids)
        WF_TRY(copy_ids(out->stop_ids, fields, "stop_token_ids", fields->stop_token_ids, served));
    for (size_t i = 0; i < model->end_id_count && !fields->ignore_eos; i++)
        out->stop_ids[out->stop_id_count++] = model->end_ids[i];
    weft_tokenizer_info info = {sizeof info, .end_id = -1};
    if (served->tokenizer)
        WF_TRY(weft_tokenizer_get_info(&info, served->tokenizer));
    if (info.end_id >= 0 && info.end_id < served->vocab_limit && !fields->ignore_eos)
        out->stop_ids[out->stop_id_count++] = info.end_id;
    return fields->stops.count > 0 ? require_tokenizer(fields, "stop", served) : WEFT_OK;
}

weft_status wf_prompts_read(wf_prompts *out, wf_request_fields *fields, const wf_served *served) {
    size_t count;
    WF_TRY(wf_prompts_count(&count, fields));
    WF_TRY(WF_NEW(out->ids, count));
    WF_TRY(WF_NEW(out->lengths, count));
    out->count = count;
    WF_TRY(read_stop_ids(out, fields, served));
    if (fields->route == WF_ROUTE_CHAT)
        return read_chat(out, fields, served);
    for (size_t i = 0; i < count; i++)
        WF_TRY(read_prompt(out, i, fields, served));
    return WEFT_OK;
}

void wf_prompts_release(wf_prompts *prompts) {
    for (size_t i = 0; i < prompts->count; i++)
        wf_free(prompts->ids[i]);
    wf_free(prompts->ids);
    wf_free(prompts->lengths);
    wf_free(prompts->stop_ids);
    *prompts = (wf_prompts){0};
}
