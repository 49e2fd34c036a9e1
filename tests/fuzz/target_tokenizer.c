/* A tokenizer.json, a text to encode, and optionally a tokenizer_config.json. */
#include "fuzz.h"

#include "text/parts.h"
#include "text/unicode.h"

#include <string.h>

static void add_file(wf_tokenizer_files *files, const char *name, wf_bytes part) {
    wf_buffer *contents;
    if (!part.data)
        return;
    assert_ok(wf_tokenizer_files_add(&contents, files, name));
    assert_ok(wf_buffer_append(contents, part.data, part.length));
}

static void assert_same_ids(const wf_ids *a, const wf_ids *b) {
    assert_int_equal(a->count, b->count);
    assert_true(a->count == 0 || memcmp(a->items, b->items, a->count * sizeof *a->items) == 0);
}

/* Neither asking for spans nor cutting the text where the tokenizer allows it changes an id. */
static weft_status encode(wf_ids *out, const weft_tokenizer *tokenizer, wf_bytes text) {
    const unsigned first = WF_ENCODE_FIRST | WF_ENCODE_SPECIAL,
                   last = WF_ENCODE_LAST | WF_ENCODE_SPECIAL;
    wf_encoder *encoder;
    WF_TRY(wf_encoder_open(&encoder, tokenizer));
    wf_ids again = {0};
    wf_spans spans = {0};
    weft_status status;
    WF_CHECK(wf_encoder_encode(out, encoder, text.data, text.length, first | last));
    WF_CHECK(wf_encoder_encode_with_spans(&again, &spans, encoder, text.data, text.length,
                                          first | last));
    assert_same_ids(out, &again);
    assert_int_equal(spans.count, out->count);
    for (size_t i = 0; i < spans.count; i++)
        assert_in_range(spans.items[i].end, spans.items[i].start, text.length);
    size_t cut = wf_tokenizer_find_cut(tokenizer, text.data, text.length);
    if (cut == 0)
        goto done;
    again.count = 0;
    WF_CHECK(wf_encoder_encode(&again, encoder, text.data, cut, first));
    WF_CHECK(wf_encoder_encode(&again, encoder, text.data + cut, text.length - cut, last));
    assert_same_ids(out, &again);
done:
    wf_free(spans.items);
    wf_free(again.items);
    wf_encoder_close(encoder);
    return status;
}

static weft_status run(wf_bytes input) {
    wf_tokenizer_files files = {0};
    add_file(&files, "tokenizer.json", fuzz_take_part(&input));
    wf_bytes text = fuzz_take_part(&input);
    add_file(&files, "tokenizer_config.json", input);
    weft_tokenizer *tokenizer;
    WF_TRY(wf_tokenizer_from_files(&tokenizer, &files, "tokenizer.json"));
    wf_ids ids = {0};
    wf_buffer decoded = {0};
    weft_status status;
    WF_CHECK(encode(&ids, tokenizer, text.data ? text : (wf_bytes){"", 0}));
    for (size_t i = 0; i < ids.count; i++)
        assert_in_range(ids.items[i], 0, tokenizer->info.vocab_size - 1);
    WF_CHECK(weft_tokenizer_decode(&decoded.data, &decoded.length, tokenizer, ids.items, ids.count,
                                   false));
    assert_ok(wf_utf8_check((wf_bytes){decoded.data, decoded.length}));
    if (input.data)
        status =
            weft_tokenizer_get_chat_info(&(weft_chat_info)WEFT_INIT(weft_chat_info), tokenizer);
done:
    wf_buffer_release(&decoded);
    wf_free(ids.items);
    weft_tokenizer_close(tokenizer);
    return status;
}

const fuzz_target fuzz_tokenizer = {"tokenizer", run};
