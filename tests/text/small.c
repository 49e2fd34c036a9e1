#include "small.h"

#include "base/memory.h"
#include "base/text.h"

#include <string.h>

void small_write(const char *path, const char *members) {
    char *json;
    assert_ok(wf_text_format(&json, "{%s}", members));
    for (char *at = json; (at = strchr(at, '`'));)
        *at = '"';
    test_write(path, json);
    wf_free(json);
}

weft_status small_try(const char *members) {
    small_write("tokenizer.json", members);
    weft_tokenizer *tokenizer;
    weft_status status = weft_tokenizer_open(&tokenizer, ".");
    assert_true((status == WEFT_OK) == (tokenizer != NULL));
    weft_tokenizer_close(tokenizer);
    return status;
}

weft_tokenizer *small_open(const char *members) {
    small_write("tokenizer.json", members);
    weft_tokenizer *tokenizer;
    assert_ok(weft_tokenizer_open(&tokenizer, "."));
    return tokenizer;
}

void assert_ids(const weft_tokenizer *tokenizer, const char *text, const char *expected) {
    int32_t *ids;
    size_t count;
    wf_buffer written = {0};
    assert_ok(weft_tokenizer_encode(&ids, &count, tokenizer, text, strlen(text), true));
    for (size_t i = 0; i < count; i++)
        assert_ok(wf_buffer_format(&written, " %d", ids[i]));
    assert_string_equal(count ? written.data + 1 : "", expected);
    wf_buffer_release(&written);
    weft_free(ids);
}
