/* A template, and optionally its variables. With "messages" among them it also makes targets. */
#include "fuzz.h"

#include "io/json.h"
#include "support/byte_tokenizer.h"
#include "text/chat.h"
#include "text/parts.h"
#include "text/unicode.h"

static weft_tokenizer *tokenizer;
static wf_buffer *template_file;
static wf_encoder *encoder;

static void open_tokenizer(void) {
    tokenizer = byte_tokenizer();
    assert_ok(wf_tokenizer_files_add(&template_file, &tokenizer->files, WF_TEMPLATE_FILE));
    assert_ok(wf_encoder_open(&encoder, tokenizer));
}

static void close_tokenizer(void) {
    wf_encoder_close(encoder);
    weft_tokenizer_close(tokenizer);
}

static void check_spans(const wf_spans *spans, size_t length) {
    for (size_t i = 0; i < spans->count; i++)
        assert_in_range(spans->items[i].end, spans->items[i].start, length);
}

static weft_status render(wf_bytes source, const json_t *variables) {
    wf_template *template;
    WF_TRY(wf_template_open(&template, source, "the template"));
    wf_rendering rendering = {0};
    weft_status status = wf_template_render(&rendering, template, variables);
    if (status == WEFT_OK) {
        assert_ok(wf_utf8_check((wf_bytes){rendering.text.data, rendering.text.length}));
        check_spans(&rendering.tagged, rendering.text.length);
        check_spans(&rendering.turns, rendering.text.length);
    }
    wf_rendering_release(&rendering);
    wf_template_close(template);
    return status;
}

static weft_status encode_chat(wf_bytes source, const json_t *messages, const json_t *tools) {
    template_file->length = 0;
    assert_ok(wf_buffer_append(template_file, source.data, source.length));
    wf_chat *chat;
    WF_TRY(wf_chat_open(&chat, tokenizer, tokenizer->info.end_id));
    wf_ids ids = {0}, labels = {0};
    weft_status status = wf_chat_encode(&ids, &labels, chat, encoder, messages, tools);
    assert_true(status != WEFT_OK || ids.count == labels.count);
    wf_free(ids.items);
    wf_free(labels.items);
    wf_chat_close(chat);
    return status;
}

static weft_status run(wf_bytes input) {
    wf_bytes source = fuzz_take_part(&input), text = input.data ? input : (wf_bytes){"{}", 2};
    json_t *variables;
    WF_TRY(wf_json_parse(&variables, text.data, text.length, "the variables"));
    const json_t *messages = json_object_get(variables, "messages");
    weft_status status = render(source, variables);
    if (status == WEFT_OK && json_array_size(messages) > 0)
        status = encode_chat(source, messages, json_object_get(variables, "tools"));
    json_decref(variables);
    return status;
}

const fuzz_target fuzz_template = {"template", run, open_tokenizer, close_tokenizer};
