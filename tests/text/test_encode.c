#include "small.h"

#include "base/memory.h"
#include "base/text.h"

#include <string.h>

static void bytes_merge_within_words(void **state) {
    (void)state;
    weft_tokenizer *tokenizer = small_open(GPT_2);
    assert_ids(tokenizer, "", "");
    assert_ids(tokenizer, "ab ab  ab", "3 4 2 4");
    assert_ids(tokenizer, "aaab", "9 3");
    assert_ids(tokenizer, "aaa", "9 0");
    assert_ids(tokenizer, "ba.é", "1 0 8 6 7");
    weft_tokenizer_close(tokenizer);
}

static void ignore_merges_keeps_a_known_word_whole(void **state) {
    (void)state;
    weft_tokenizer *tokenizer = small_open(BYTE_LEVEL BYTE_MODEL("`ignore_merges`: true,"));
    assert_ids(tokenizer, "ba.baa", "5 8 1 9");
    weft_tokenizer_close(tokenizer);
}

static void pieces_fall_back_on_bytes_and_then_on_unknown(void **state) {
    (void)state;
    weft_tokenizer *tokenizer = small_open(LLAMA_2);
    assert_ids(tokenizer, "", "1");
    assert_ids(tokenizer, "ab aé", "1 8 4 5 2 3");
    assert_ids(tokenizer, "xyzax", "1 4 0 5 0");
    assert_ids(tokenizer, "ab<s>ab", "1 8 1 8");
    weft_tokenizer_close(tokenizer);
}

static void metaspace_can_prefix_the_first_word_alone(void **state) {
    (void)state;
    weft_tokenizer *tokenizer =
        small_open("`added_tokens`: [{`id`: 1, `content`: `<s>`, `special`: true}],"
                   "`pre_tokenizer`: {`type`: `Metaspace`, `replacement`: `▁`,"
                   "`prepend_scheme`: `first`, `split`: false}," PIECE_MODEL);
    assert_ids(tokenizer, "ab<s>ab", "8 1 7");
    assert_ids(tokenizer, " ab", "8");
    weft_tokenizer_close(tokenizer);
}

static void added_tokens_follow_their_flags(void **state) {
    (void)state;
    weft_tokenizer *tokenizer =
        small_open("`added_tokens`: [{`id`: 13, `content`: `<l>`, `lstrip`: true},"
                   "{`id`: 14, `content`: `<r>`, `rstrip`: true}, {`id`: 15, `content`: `<r><r>`},"
                   "{`id`: 16, `content`: `bb`, `single_word`: true}]," GPT_2);
    assert_ids(tokenizer, "a  <l> <r>  a", "0 13 2 14 0");
    assert_ids(tokenizer, "<r><r><r>", "15 14");
    assert_ids(tokenizer, "bb.bba", "16 8 1 1 0");
    weft_tokenizer_close(tokenizer);
}

static void assert_spans(const weft_tokenizer *tokenizer, const char *text, const char *expected) {
    wf_encoder *encoder;
    wf_ids ids = {0};
    wf_spans spans = {0};
    wf_buffer written = {0};
    assert_ok(wf_encoder_open(&encoder, tokenizer));
    assert_ok(wf_encoder_encode_with_spans(&ids, &spans, encoder, text, strlen(text),
                                           WF_ENCODE_FIRST | WF_ENCODE_LAST | WF_ENCODE_SPECIAL));
    assert_int_equal(ids.count, spans.count);
    for (size_t i = 0; i < spans.count; i++)
        assert_ok(wf_buffer_format(&written, " %zu-%zu", spans.items[i].start, spans.items[i].end));
    assert_string_equal(written.data + 1, expected);
    wf_buffer_release(&written);
    wf_free(spans.items);
    wf_free(ids.items);
    wf_encoder_close(encoder);
}

static void spans_lead_back_to_the_original_text(void **state) {
    (void)state;
    weft_tokenizer *tokenizer = small_open("`normalizer`: {`type`: `NFC`}," GPT_2);
    assert_ids(tokenizer, "e\xcc\x81 ab", "6 7 4");
    assert_spans(tokenizer, "e\xcc\x81 ab", "0-1 0-1 3-6");
    assert_spans(tokenizer, "é ab", "0-2 0-2 2-5");
    weft_tokenizer_close(tokenizer);
    tokenizer = small_open(LLAMA_2);
    assert_spans(tokenizer, "ab ab<s>中文", "0-0 0-2 2-5 5-8 8-11 8-14");
    weft_tokenizer_close(tokenizer);
}

static void a_byte_without_a_token_is_announced_once(void **state) {
    (void)state;
    weft_tokenizer *tokenizer = small_open(GPT_2);
    test_capture_log();
    assert_spans(tokenizer, "bxxa ab", "0-1 1-4 4-7");
    assert_true(test_logged("no token for the byte 0x78"));
    test_capture_log();
    assert_ids(tokenizer, "x", "");
    assert_false(test_logged("no token"));
    weft_tokenizer_close(tokenizer);
}

static void assert_run_halves(const weft_tokenizer *tokenizer, char byte, int32_t pair_id) {
    enum {
        LENGTH = 1000000
    };
    static char text[LENGTH];
    memset(text, byte, LENGTH);
    int32_t *ids;
    size_t count;
    assert_ok(weft_tokenizer_encode(&ids, &count, tokenizer, text, LENGTH, false));
    assert_in_range(count, LENGTH / 2, LENGTH / 2 + 1);
    for (size_t i = 0; i < LENGTH / 2; i++)
        assert_int_equal(ids[i], pair_id);
    weft_free(ids);
}

/* In quadratic time these would take hours. */
static void very_long_runs_are_encoded(void **state) {
    (void)state;
    weft_tokenizer *tokenizer = small_open(GPT_2);
    assert_run_halves(tokenizer, 'a', 9);
    assert_run_halves(tokenizer, ' ', 10);
    assert_run_halves(tokenizer, '.', 11);
    weft_tokenizer_close(tokenizer);
    tokenizer = small_open(LLAMA_2);
    assert_run_halves(tokenizer, ' ', 12);
    weft_tokenizer_close(tokenizer);
    /* Too deep for the stack of PCRE2's machine code. */
    tokenizer = small_open("`pre_tokenizer`: {`type`: `Split`, `behavior`: `Isolated`,"
                           "`pattern`: {`Regex`: `(?:a|bb)+`}}," BYTE_MODEL(""));
    assert_run_halves(tokenizer, 'a', 9);
    weft_tokenizer_close(tokenizer);
}

static void the_cache_may_fill_and_start_again(void **state) {
    (void)state;
    weft_tokenizer *tokenizer = small_open(GPT_2);
    wf_encoder *encoder;
    wf_ids ids = {0};
    assert_ok(wf_encoder_open(&encoder, tokenizer));
    for (unsigned i = 0; i < 300000; i++) {
        char word[18], *text;
        size_t length;
        for (unsigned bit = 0; bit < sizeof word; bit++)
            word[bit] = "ab"[i / 2 >> bit & 1];
        ids.count = 0;
        assert_ok(wf_encoder_encode(&ids, encoder, word, sizeof word, WF_ENCODE_FIRST));
        assert_ok(weft_tokenizer_decode(&text, &length, tokenizer, ids.items, ids.count, false));
        assert_true(length == sizeof word && memcmp(text, word, length) == 0);
        weft_free(text);
    }
    wf_free(ids.items);
    wf_encoder_close(encoder);
    weft_tokenizer_close(tokenizer);
}

static void text_must_be_utf8(void **state) {
    (void)state;
    static const char *const bad[] = {
        "ab\xff", "ab\xc3", "ab\xc0\x80", "ab\xed\xa0\x80", "ab\xf4\x90\x80\x80", "ab\xe4\xb8 "};
    weft_tokenizer *tokenizer = small_open(LLAMA_2);
    wf_encoder *encoder;
    wf_ids ids = {0};
    assert_ok(wf_encoder_open(&encoder, tokenizer));
    for (size_t i = 0; i < WF_COUNT(bad); i++)
        assert_fails(wf_encoder_encode(&ids, encoder, bad[i], strlen(bad[i]),
                                       WF_ENCODE_FIRST | WF_ENCODE_SPECIAL),
                     WEFT_ERROR_FORMAT, "at offset 2");
    assert_int_equal(ids.count, 0);
    wf_free(ids.items);
    wf_encoder_close(encoder);
    weft_tokenizer_close(tokenizer);
}

static void assert_text(const weft_tokenizer *tokenizer, const int32_t *ids, size_t count,
                        bool skip_special, const char *expected) {
    char *text;
    size_t length;
    assert_ok(weft_tokenizer_decode(&text, &length, tokenizer, ids, count, skip_special));
    assert_string_equal(text, expected);
    assert_int_equal(length, strlen(expected));
    weft_free(text);
}

static void decoding_gives_valid_text(void **state) {
    (void)state;
    weft_tokenizer *tokenizer = small_open(LLAMA_2);
    assert_text(tokenizer, NULL, 0, false, "");
    assert_text(tokenizer, (int32_t[]){1, 8, 4, 2, 3}, 5, true, "ab é");
    assert_text(tokenizer, (int32_t[]){1, 8, 2}, 3, false, "<s> ab\xef\xbf\xbd");
    weft_tokenizer_close(tokenizer);
    tokenizer = small_open(GPT_2);
    assert_text(tokenizer, (int32_t[]){6, 7, 6, 4}, 4, false, "é\xef\xbf\xbd ab");

    char *text;
    size_t length;
    assert_fails(weft_tokenizer_decode(&text, &length, tokenizer, (int32_t[]){13}, 1, false),
                 WEFT_ERROR_ARGUMENT, "no token with id 13");
    assert_fails(weft_tokenizer_decode(&text, &length, tokenizer, (int32_t[]){-1}, 1, false),
                 WEFT_ERROR_ARGUMENT, "no token with id -1");
    assert_fails(weft_tokenizer_decode(&text, &length, NULL, NULL, 0, false), WEFT_ERROR_ARGUMENT,
                 "`tokenizer` is NULL");
    weft_tokenizer_close(tokenizer);
}

static void text_grows_by_whole_characters(void **state) {
    (void)state;
    /* The second lead byte spoils its whole run of bytes, whose é has already been given. */
    static const int32_t ids[] = {8, 8, 2, 3, 2, 5, 2};
    static const char *const added[] = {"", " ab", "", "é", "", "\uFFFDa", "\uFFFD"};
    weft_tokenizer *tokenizer = small_open(LLAMA_2);
    weft_text_cursor cursor = {.struct_size = sizeof cursor, .decoded = 1};
    char *text;
    size_t length;
    for (size_t count = 1; count <= WF_COUNT(ids); count++) {
        assert_ok(weft_tokenizer_decode_more(&text, &length, &cursor, tokenizer, ids, count,
                                             count == WF_COUNT(ids)));
        assert_string_equal(text, added[count - 1]);
        assert_int_equal(length, strlen(text));
        weft_free(text);
    }
    assert_fails(weft_tokenizer_decode_more(&text, &length, &cursor, tokenizer, ids, 1, true),
                 WEFT_ERROR_ARGUMENT, "cursor");
    weft_tokenizer_close(tokenizer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(bytes_merge_within_words),
        test_in_scratch(ignore_merges_keeps_a_known_word_whole),
        test_in_scratch(pieces_fall_back_on_bytes_and_then_on_unknown),
        test_in_scratch(metaspace_can_prefix_the_first_word_alone),
        test_in_scratch(added_tokens_follow_their_flags),
        test_in_scratch(spans_lead_back_to_the_original_text),
        test_in_scratch(a_byte_without_a_token_is_announced_once),
        test_in_scratch(very_long_runs_are_encoded),
        test_in_scratch(the_cache_may_fill_and_start_again),
        test_in_scratch(text_must_be_utf8),
        test_in_scratch(decoding_gives_valid_text),
        test_in_scratch(text_grows_by_whole_characters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
