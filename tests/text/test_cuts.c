#include "small.h"

#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"

#include <string.h>

#define STRIPPING_TOKENS                                                                           \
    "`added_tokens`: [{`id`: 13, `content`: `<s>`, `lstrip`: true, `rstrip`: true},"               \
    "{`id`: 14, `content`: `.é`, `single_word`: true}],"

static const char *const definitions[] = {
    LLAMA_2,
    GPT_2,
    STRIPPING_TOKENS "`normalizer`: {`type`: `NFKC`}," GPT_2,
    "`pre_tokenizer`: {`type`: `Sequence`, `pretokenizers`: [{`type`: `Digits`},"
    "{`type`: `ByteLevel`, `add_prefix_space`: true}]}," BYTE_MODEL(""),
    "`normalizer`: {`type`: `NFD`}, `pre_tokenizer`: {`type`: `Metaspace`, `replacement`: `▁`,"
    "`prepend_scheme`: `first`}," PIECE_MODEL,
};

static void write_random_text(wf_buffer *text, uint64_t key) {
    static const char *const fragments[] = {"a", "b",  "ab", " ", " ", "\n",       ".", "'s",
                                            "1", "中", "文", "é", "e", "\xcc\x81", "½", "<s>"};
    text->length = 0;
    for (uint64_t i = 0; i < 24; i++)
        assert_ok(
            wf_buffer_format(text, "%s", fragments[wf_random_bits(key, i) % WF_COUNT(fragments)]));
}

/* Tries the cut that each prefix of the text gives. Returns how many gave one. */
static size_t check_cuts(const weft_tokenizer *tokenizer, const wf_buffer *text) {
    const unsigned first = WF_ENCODE_FIRST | WF_ENCODE_SPECIAL;
    const unsigned last = WF_ENCODE_LAST | WF_ENCODE_SPECIAL;
    wf_encoder *encoder;
    wf_ids whole = {0}, parts = {0};
    size_t found = 0;
    assert_ok(wf_encoder_open(&encoder, tokenizer));
    assert_ok(wf_encoder_encode(&whole, encoder, text->data, text->length, first | last));
    for (size_t length = 0, previous = 0; length < text->length; length++) {
        size_t cut = wf_tokenizer_find_cut(tokenizer, text->data, length);
        assert_in_range(cut, previous, length);
        if (cut == previous)
            continue;
        previous = cut;
        found++;
        parts.count = 0;
        assert_ok(wf_encoder_encode(&parts, encoder, text->data, cut, first));
        assert_ok(wf_encoder_encode(&parts, encoder, text->data + cut, text->length - cut, last));
        assert_int_equal(parts.count, whole.count);
        assert_memory_equal(parts.items, whole.items, whole.count * sizeof *whole.items);
    }
    wf_free(whole.items);
    wf_free(parts.items);
    wf_encoder_close(encoder);
    return found;
}

static void no_cut_changes_an_id(void **state) {
    (void)state;
    wf_buffer text = {0};
    for (size_t i = 0; i < WF_COUNT(definitions); i++) {
        weft_tokenizer *tokenizer = small_open(definitions[i]);
        size_t found = 0;
        for (uint64_t key = 0; key < 1000; key++) {
            write_random_text(&text, key);
            found += check_cuts(tokenizer, &text);
        }
        assert_true(found > 1000);
        weft_tokenizer_close(tokenizer);
    }
    wf_buffer_release(&text);
}

static size_t find_cut(const char *members, const char *text) {
    weft_tokenizer *tokenizer = small_open(members);
    size_t cut = wf_tokenizer_find_cut(tokenizer, text, strlen(text));
    weft_tokenizer_close(tokenizer);
    return cut;
}

static void cuts_need_no_spaces(void **state) {
    (void)state;
    assert_int_equal(find_cut(GPT_2, "中文。中文\xe4"), 6);
    assert_int_equal(find_cut(LLAMA_2, "中文中文中\xe6\x96"), 6);
}

static void no_cut_is_guessed(void **state) {
    (void)state;
    assert_int_equal(find_cut(GPT_2, "abababab"), 0);
    assert_int_equal(find_cut(GPT_2, "\x80\x80\x80\x80\x80 \xff \xff "), 0);
    assert_int_equal(find_cut("`pre_tokenizer`: {`type`: `Split`, `behavior`: `Isolated`,"
                              "`pattern`: {`Regex`: `...`}}," PIECE_MODEL,
                              "ab ab ab ab"),
                     0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(no_cut_changes_an_id),
        test_in_scratch(cuts_need_no_spaces),
        test_in_scratch(no_cut_is_guessed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
