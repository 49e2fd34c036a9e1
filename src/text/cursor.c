/* Decoding ids as they are sampled, in whole characters. */
#include <weft/tokenizer.h>

#include "base/abi.h"
#include "base/text.h"

#include <string.h>

static weft_status decode(wf_buffer *out, const weft_tokenizer *tokenizer, const int32_t *ids,
                          size_t first, size_t end) {
    wf_buffer_release(out);
    return weft_tokenizer_decode(&out->data, &out->length, tokenizer, ids + first, end - first,
                                 true);
}

static bool may_end_inside_a_character(const wf_buffer *text) {
    static const char replacement[] = "\xEF\xBF\xBD";
    size_t size = strlen(replacement);
    return text->length >= size && memcmp(text->data + text->length - size, replacement, size) == 0;
}

static bool starts_with(const wf_buffer *text, const wf_buffer *start) {
    return text->length >= start->length && memcmp(text->data, start->data, start->length) == 0;
}

static weft_status advance(wf_buffer *out, weft_text_cursor *at, const weft_tokenizer *tokenizer,
                           const int32_t *ids, size_t count, bool is_last) {
    wf_buffer before = {0}, after = {0};
    weft_status status;
    WF_CHECK(decode(&after, tokenizer, ids, at->context, count));
    if (!is_last && may_end_inside_a_character(&after))
        goto done;
    WF_CHECK(decode(&before, tokenizer, ids, at->context, at->decoded));
    size_t skipped = before.length;
    /* The new bytes have joined the context's, as after a prompt that ends in half a character. */
    if (!starts_with(&after, &before)) {
        skipped = 0;
        WF_CHECK(decode(&after, tokenizer, ids, at->decoded, count));
    }
    if (after.length == skipped)
        goto done;
    WF_CHECK(wf_buffer_append(out, after.data + skipped, after.length - skipped));
    at->context = at->decoded;
    at->decoded = count;
done:
    wf_buffer_release(&before);
    wf_buffer_release(&after);
    return status;
}

weft_status weft_tokenizer_decode_more(char **text, size_t *length, weft_text_cursor *cursor,
                                       const weft_tokenizer *tokenizer, const int32_t *ids,
                                       size_t count, bool is_last) {
    WF_REQUIRE(text);
    *text = NULL;
    WF_REQUIRE(length);
    *length = 0;
    WF_REQUIRE(cursor);
    WF_REQUIRE(ids);
    weft_text_cursor at;
    WF_TRY(WF_STRUCT_IN(at, cursor));
    if (at.context > at.decoded || at.decoded > count)
        return wf_fail(WEFT_ERROR_ARGUMENT, "a cursor needs context <= decoded <= count");
    wf_buffer out = {0};
    weft_status status;
    WF_CHECK(wf_buffer_append(&out, "", 0));
    WF_CHECK(advance(&out, &at, tokenizer, ids, count, is_last));
    WF_CHECK(WF_STRUCT_OUT(cursor, at));
    *text = out.data;
    *length = out.length;
    out = (wf_buffer){0};
done:
    wf_buffer_release(&out);
    return status;
}
