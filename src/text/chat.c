/* Finding a tokenizer's chat template, and rendering with it. */
#include "text/chat_parts.h"

#include "base/abi.h"
#include "base/memory.h"
#include "text/parts.h"
#include "text/template/value.h"

#include <string.h>
#include <xxhash.h>

#define CHATML_END "<|im_end|>"

/* After lines that set `start` and `end`. Tools are written as the Hermes and Qwen models do. */
static const char chatml[] =
    "{{- start }}\n"
    "{%- set tool_list %}\n"
    "    {%- for tool in tools or [] %}{{ tool | tojson ~ '\\n' }}{% endfor %}\n"
    "{%- endset %}\n"
    "{%- set offer = 'You may call these tools:\\n<tools>\\n' ~ tool_list ~ '</tools>' %}\n"
    "{%- if tools and messages[0].role != 'system' %}\n"
    "    {{- '<|im_start|>system\\n' ~ offer ~ end ~ '\\n' }}\n"
    "{%- endif %}\n"
    "{%- for message in messages %}\n"
    "    {{- '<|im_start|>' ~ message.role ~ '\\n' ~ (message.content or '') }}\n"
    "    {%- if tools and loop.first and message.role == 'system' %}\n"
    "        {{- '\\n\\n' ~ offer }}\n"
    "    {%- endif %}\n"
    "    {%- for call in message.tool_calls or [] %}\n"
    "        {{- '\\n' if message.content or not loop.first }}\n"
    "        {{- '<tool_call>\\n' ~ (call.function or call) | tojson ~ '\\n</tool_call>' }}\n"
    "    {%- endfor %}\n"
    "    {{- end ~ '\\n' }}\n"
    "{%- endfor %}\n"
    "{%- if add_generation_prompt %}\n"
    "    {{- '<|im_start|>assistant\\n' }}\n"
    "{%- endif %}\n";

static void add_to_fingerprint(wf_chat *chat, wf_bytes bytes) {
    chat->info.fingerprint = XXH3_64bits_withSeed(bytes.data, bytes.length, chat->info.fingerprint);
}

static weft_status add_template(wf_template **out, wf_chat *chat, wf_bytes source,
                                const char *name) {
    add_to_fingerprint(chat, source);
    chat->info.knows_tools |= wf_bytes_find(source, wf_bytes_of("tools"), 0) != SIZE_MAX;
    chat->info.knows_tool_calls |= wf_bytes_find(source, wf_bytes_of("tool_calls"), 0) != SIZE_MAX;
    return wf_template_open(out, source, name);
}

static weft_status set_to_tokens(wf_chat *chat, const char *name, const int32_t *ids,
                                 size_t count) {
    char *text;
    size_t length;
    WF_TRY(weft_tokenizer_decode(&text, &length, chat->tokenizer, ids, count, false));
    weft_status status;
    WF_CHECK(wf_buffer_format(&chat->chatml, "{%%- set %s = ", name));
    WF_CHECK(wf_json_format_string(&chat->chatml, text ? text : ""));
    status = wf_buffer_format(&chat->chatml, " %%}\n");
done:
    wf_free(text);
    return status;
}

/* Generation stops at a token, so a turn must end with one. */
static weft_status add_chatml(wf_chat *chat, int32_t end_id) {
    const weft_tokenizer *tokenizer = chat->tokenizer;
    const wf_ids *start = &tokenizer->frame.before;
    bool has_own_end = wf_strings_find(&tokenizer->added.contents, wf_bytes_of(CHATML_END)) >= 0;
    WF_TRY(set_to_tokens(chat, "start", start->items, start->count));
    WF_TRY(has_own_end || end_id < 0
               ? wf_buffer_format(&chat->chatml, "{%%- set end = \"" CHATML_END "\" %%}\n")
               : set_to_tokens(chat, "end", &end_id, 1));
    WF_TRY(wf_buffer_append(&chat->chatml, chatml, strlen(chatml)));
    chat->info.chatml = chat->chatml.data;
    return add_template(&chat->usual, chat, (wf_bytes){chat->chatml.data, chat->chatml.length},
                        "ChatML");
}

static weft_status add_template_file(wf_template **out, wf_chat *chat, const char *name) {
    const wf_buffer *file = wf_tokenizer_files_find(&chat->tokenizer->files, name);
    return file ? add_template(out, chat, (wf_bytes){file->data ? file->data : "", file->length},
                               name)
                : WEFT_OK;
}

/* Of a string, a list of {"name", "template"}, or an object of templates by name. */
static wf_bytes find_named(const json_t *templates, const char *name) {
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const json_t *item = json_array_get(templates, i);
        const char *own = json_string_value(wf_field(item, "name"));
        if (own && strcmp(own, name) == 0)
            return wf_json_bytes(wf_field(item, "template"));
    }
    bool is_lone = json_is_string(templates) && strcmp(name, "default") == 0;
    return wf_json_bytes(is_lone ? templates : wf_field(templates, name));
}

static weft_status add_templates(wf_chat *chat, const json_t *config, int32_t end_id) {
    WF_TRY(add_template_file(&chat->for_tools, chat, WF_TOOL_TEMPLATE_FILE));
    WF_TRY(add_template_file(&chat->usual, chat, WF_TEMPLATE_FILE));
    if (chat->usual)
        return WEFT_OK;
    const json_t *templates = wf_field(config, "chat_template");
    if (!templates)
        return add_chatml(chat, end_id);
    wf_bytes usual = find_named(templates, "default"),
             for_tools = find_named(templates, "tool_use");
    if (!usual.data)
        return wf_fail(
            WEFT_ERROR_FORMAT,
            "tokenizer_config.json: \"chat_template\" has no template named \"default\"; "
            "put the one to use in " WF_TEMPLATE_FILE);
    if (for_tools.data && !chat->for_tools)
        WF_TRY(add_template(&chat->for_tools, chat, for_tools, "the chat template \"tool_use\""));
    return add_template(&chat->usual, chat, usual, "the chat template");
}

/* A token is a string, or an object with its "content". */
static weft_status add_special_tokens(wf_chat *chat, const json_t *config) {
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)config, key, value) {
        json_t *token = json_is_object(value) ? json_object_get(value, "content") : value;
        if (!wf_text_ends_with(key, "_token") || !json_is_string(token) ||
            json_object_get(chat->special_tokens, key))
            continue;
        add_to_fingerprint(chat, wf_bytes_of(key));
        add_to_fingerprint(chat, wf_json_bytes(token));
        WF_TRY(wf_json_set(chat->special_tokens, key, json_incref(token)));
    }
    return WEFT_OK;
}

static weft_status read_config(json_t **out, wf_chat *chat, const char *name) {
    const wf_buffer *file = wf_tokenizer_files_find(&chat->tokenizer->files, name);
    if (file)
        WF_TRY(wf_json_parse_reals(out, file->data, file->length, name));
    WF_TRY(add_special_tokens(chat, *out));
    return add_special_tokens(chat, wf_field(*out, "extra_special_tokens"));
}

static weft_status read_chat(wf_chat *chat, int32_t end_id) {
    json_t *config = NULL, *map = NULL;
    weft_status status;
    if (!(chat->special_tokens = json_object()))
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory");
    WF_CHECK(read_config(&config, chat, "tokenizer_config.json"));
    WF_CHECK(read_config(&map, chat, "special_tokens_map.json"));
    WF_CHECK(add_templates(chat, config, end_id));
    status = wf_chat_try_template(chat);
done:
    json_decref(config);
    json_decref(map);
    return status;
}

weft_status wf_chat_open(wf_chat **out, const weft_tokenizer *tokenizer, int32_t end_id) {
    WF_TRY(WF_NEW(*out, 1));
    **out = (wf_chat){.tokenizer = tokenizer, .info = {.end_id = -1}};
    weft_status status = read_chat(*out, end_id);
    wf_failure_keep(&(*out)->failure, status);
    if (status != WEFT_ERROR_MEMORY)
        return WEFT_OK;
    wf_chat_close(*out);
    *out = NULL;
    return status;
}

void wf_chat_close(wf_chat *chat) {
    if (!chat)
        return;
    wf_template_close(chat->usual);
    wf_template_close(chat->for_tools);
    json_decref(chat->special_tokens);
    wf_buffer_release(&chat->chatml);
    wf_buffer_release(&chat->prompt);
    wf_buffer_release(&chat->header);
    wf_free(chat);
}

const wf_chat_info *wf_chat_get_info(const wf_chat *chat) {
    return &chat->info;
}

weft_status wf_chat_render(wf_rendering *out, const wf_chat *chat, const json_t *variables) {
    if (chat->failure.status != WEFT_OK)
        return wf_fail(chat->failure.status, "%s", chat->failure.message);
    json_t *all = json_pack("{snsnsb}", "tools", "documents", "add_generation_prompt", false);
    weft_status status;
    if (!all || json_object_update(all, chat->special_tokens) != 0 ||
        json_object_update(all, (json_t *)variables) != 0)
        status = wf_fail(WEFT_ERROR_MEMORY, "out of memory");
    else
        status = wf_template_render(
            out, chat->for_tools && wf_field(all, "tools") ? chat->for_tools : chat->usual, all);
    json_decref(all);
    return status;
}

weft_status weft_tokenizer_render_chat(char **text, size_t *length, const weft_tokenizer *tokenizer,
                                       const char *json) {
    WF_REQUIRE(text);
    *text = NULL;
    WF_REQUIRE(length);
    *length = 0;
    WF_REQUIRE(tokenizer);
    WF_REQUIRE(json);
    json_t *variables;
    wf_chat *chat = NULL;
    wf_rendering rendering = {0};
    weft_status status;
    WF_TRY(wf_json_parse(&variables, json, strlen(json), "the chat"));
    if (!json_is_array(json_object_get(variables, "messages")))
        WF_CHECK(wf_fail(WEFT_ERROR_FORMAT, "the chat needs a list of \"messages\""));
    WF_CHECK(wf_chat_open(&chat, tokenizer, tokenizer->info.end_id));
    WF_CHECK(wf_chat_render(&rendering, chat, variables));
    *text = rendering.text.data;
    *length = rendering.text.length;
    rendering.text = (wf_buffer){0};
done:
    wf_rendering_release(&rendering);
    wf_chat_close(chat);
    json_decref(variables);
    return status;
}

weft_status weft_tokenizer_get_chat_info(weft_chat_info *out, const weft_tokenizer *tokenizer) {
    WF_REQUIRE(out);
    WF_REQUIRE(tokenizer);
    wf_chat *chat;
    WF_TRY(wf_chat_open(&chat, tokenizer, tokenizer->info.end_id));
    weft_chat_info info = {.end_id = chat->info.end_id, .has_template = !chat->info.chatml};
    weft_status status = wf_failure_take(&chat->failure);
    wf_chat_close(chat);
    WF_TRY(status);
    return WF_STRUCT_OUT(out, info);
}
