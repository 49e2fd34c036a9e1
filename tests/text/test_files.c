#include "small.h"

#include "base/memory.h"
#include "io/file.h"
#include "io/path.h"
#include "text/files.h"

#define SPLIT(regex)                                                                               \
    "`pre_tokenizer`: {`type`: `Split`, `behavior`: `Isolated`, `pattern`: {`Regex`: `" regex      \
    "`}}," PIECE_MODEL

static void what_is_unsupported_is_refused_by_name(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"`model`: {`type`: `Unigram`}", "model: Unigram is not supported"},
        {BYTE_MODEL("`dropout`: 0.1,"), "\"dropout\" is not supported"},
        {BYTE_MODEL("`end_of_word_suffix`: `</w>`,"), "end_of_word_suffix"},
        {"`normalizer`: {`type`: `Sequence`, `normalizers`: [{`type`: `Precompiled`}]}," GPT_2,
         "normalizer: \"Precompiled\" is not supported (Weft has NFC,"},
        {"`pre_tokenizer`: {`type`: `Whitespace`}," PIECE_MODEL, "pre_tokenizer: \"Whitespace\""},
        {"`post_processor`: {`type`: `BertProcessing`}," GPT_2, "\"BertProcessing\""},
        {"`decoder`: {`type`: `CTC`}," PIECE_MODEL, "decoder: \"CTC\""},
        {"`pre_tokenizer`: {`type`: `Split`, `behavior`: `Other`}," PIECE_MODEL, "\"Other\""},
        {SPLIT("\\\\h+"), "\\h is not supported"},
        {SPLIT("\\\\p{Han}"), "\\p{Han} is not supported"},
        {SPLIT("[a[b]]"), "a class inside a class"},
        {SPLIT("a{1,3}+"), "{1,3}+ is not supported"},
        {SPLIT("(?m:.)"), "(?m: is not supported"},
        {SPLIT("(a"), "the pattern (a: missing closing parenthesis"},
    };
    for (size_t i = 0; i < WF_COUNT(cases); i++)
        assert_fails(small_try(cases[i][0]), WEFT_ERROR_UNSUPPORTED, cases[i][1]);
}

static void a_malformed_file_is_named_with_its_fault(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"`model`: {", "tokenizer.json, line 1: not valid JSON"},
        {"`vocab_size`: 3", "not a tokenizer.json"},
        {"`model`: {`vocab`: {`a`: -1}, `merges`: []}", "the token \"a\": an id must be"},
        {"`model`: {`vocab`: {`a`: 0, `b`: 0}, `merges`: []}", "two tokens have the id 0"},
        {"`model`: {`vocab`: {`a`: 0}, `merges`: [`a a`]}", "merges[0]: \"aa\" or a half"},
        {"`model`: {`vocab`: {`a`: 0}, `merges`: [7]}", "merges[0]: it must be two tokens"},
        {BYTE_MODEL("`unk_token`: `?`,"), "the unk_token \"?\""},
        {BYTE_MODEL("`fuse_unk`: 1,"), "\"fuse_unk\" must be true or false"},
        {"`added_tokens`: [{`id`: 13}]," GPT_2, "added_tokens[0]: \"content\" must be a string"},
        {"`normalizer`: {`type`: `Replace`, `content`: ``}," GPT_2, "Replace: \"pattern\""},
        {"`post_processor`: {`type`: `TemplateProcessing`, `special_tokens`: {`s`: {`ids`: [99]}},"
         "`single`: [{`Sequence`: {`id`: `A`}}, {`SpecialToken`: {`id`: `s`}}]}," GPT_2,
         "no token has the id 99"},
    };
    for (size_t i = 0; i < WF_COUNT(cases); i++)
        assert_fails(small_try(cases[i][0]), WEFT_ERROR_FORMAT, cases[i][1]);
}

static void a_missing_file_says_how_to_make_it(void **state) {
    (void)state;
    weft_tokenizer *tokenizer;
    assert_fails(weft_tokenizer_open(&tokenizer, "absent"), WEFT_ERROR_NOT_FOUND, "absent");
    test_write("old/tokenizer.model", "");
    assert_fails(weft_tokenizer_open(&tokenizer, "old"), WEFT_ERROR_NOT_FOUND,
                 "there is no old/tokenizer.json; make it");
    assert_null(tokenizer);
}

static void what_is_not_followed_is_announced(void **state) {
    (void)state;
    test_capture_log();
    small_write("tokenizer_config.json", "`bos_token`: `<none>`");
    weft_tokenizer *tokenizer = small_open("`truncation`: {`max_length`: 1}, `padding`: {},"
                                           "`added_tokens`: [{`id`: 40, `content`: `<e>`}]," GPT_2);
    assert_ids(tokenizer, "ab ab<e>", "3 4 13");
    assert_true(test_logged("the truncation in") && test_logged("the padding in"));
    assert_true(test_logged("listed with id 40, but gets id 13"));
    assert_true(test_logged("the bos_token \"<none>\""));
    weft_tokenizer_close(tokenizer);
}

/* Returns the fingerprint. */
static uint64_t assert_info(const char *members, int64_t size, int32_t start_id, int32_t end_id) {
    weft_tokenizer *tokenizer = small_open(members);
    weft_tokenizer_info info = WEFT_INIT(weft_tokenizer_info);
    assert_ok(weft_tokenizer_get_info(&info, tokenizer));
    assert_true(info.vocab_size == size && info.start_id == start_id && info.end_id == end_id);
    uint64_t fingerprint = wf_tokenizer_fingerprint(tokenizer);
    weft_tokenizer_close(tokenizer);
    return fingerprint;
}

static void start_and_end_come_from_the_files_beside(void **state) {
    (void)state;
    uint64_t bare = assert_info(LLAMA_2, 13, -1, -1);
    assert_true(assert_info(LLAMA_2, 13, -1, -1) == bare);
    assert_true(assert_info(GPT_2, 13, -1, -1) != bare);
    assert_info("`model`: {`vocab`: {`a`: 70000}, `merges`: []}", 70001, -1, -1);
    small_write("special_tokens_map.json", "`bos_token`: {`content`: `<s>`}, `eos_token`: `a`");
    assert_true(assert_info(LLAMA_2, 13, 1, 5) != bare);
    small_write("tokenizer_config.json", "`bos_token`: null, `eos_token`: {`content`: `b`}");
    assert_info(LLAMA_2, 13, 1, 6);
    small_write("tokenizer_config.json", "`eos_token`: 6");
    assert_fails(small_try(LLAMA_2), WEFT_ERROR_FORMAT, "tokenizer_config.json: \"eos_token\"");
}

static void assert_holds(const char *path, const char *expected) {
    wf_buffer contents = {0};
    assert_ok(wf_file_load(&contents, path, 1000));
    assert_string_equal(contents.length ? contents.data : "", expected);
    wf_buffer_release(&contents);
}

static void saving_writes_the_files_as_they_were_opened(void **state) {
    (void)state;
    const char *definition = "{ \"model\":{\"vocab\":{\"\\u0061\":0},\"merges\":[]} }\r\n";
    test_write("source/mine.json", definition);
    test_write("source/tokenizer.json", "another");
    test_write("source/chat_template.jinja", "{{ messages }}\n");
    test_write("source/merges.txt", "");
    test_write("source/config.json", "{}");
    weft_tokenizer *tokenizer;
    assert_ok(weft_tokenizer_open(&tokenizer, "source/mine.json"));
    assert_ok(wf_path_remove("source"));
    assert_ok(weft_tokenizer_save(tokenizer, "new/folder"));
    assert_holds("new/folder/tokenizer.json", definition);
    assert_holds("new/folder/chat_template.jinja", "{{ messages }}\n");
    assert_holds("new/folder/merges.txt", "");
    assert_false(wf_path_exists("new/folder/config.json"));
    weft_tokenizer_close(tokenizer);
}

static void copying_needs_no_understanding(void **state) {
    (void)state;
    test_write("source/tokenizer.model", "\x01\xff");
    test_write("source/tokenizer_config.json", "not JSON");
    test_write("none/config.json", "{}");
    assert_ok(wf_tokenizer_copy_files("none", "copy"));
    assert_ok(wf_tokenizer_copy_files("source", "copy"));
    assert_ok(wf_tokenizer_copy_files("copy", "copy"));
    assert_holds("copy/tokenizer.model", "\x01\xff");
    assert_holds("copy/tokenizer_config.json", "not JSON");
    wf_names names = {0};
    assert_ok(wf_folder_list(&names, "copy"));
    assert_int_equal(names.count, 2);
    for (size_t i = 0; i < names.count; i++)
        assert_true(wf_tokenizer_is_file_name(names.items[i]));
    assert_false(wf_tokenizer_is_file_name("config.json"));
    wf_names_release(&names);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(what_is_unsupported_is_refused_by_name),
        test_in_scratch(a_malformed_file_is_named_with_its_fault),
        test_in_scratch(a_missing_file_says_how_to_make_it),
        test_in_scratch(what_is_not_followed_is_announced),
        test_in_scratch(start_and_end_come_from_the_files_beside),
        test_in_scratch(saving_writes_the_files_as_they_were_opened),
        test_in_scratch(copying_needs_no_understanding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
