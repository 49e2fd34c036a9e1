/* What a record's fields become, and learning a tokenizer from them. */
#include "fixture.h"

#include "data/texts.h"
#include "text/tokenizer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SPECIAL(name, id)                                                                          \
    "{\"id\": " #id ", \"content\": \"" name "\", \"special\": true, \"single_word\": false, "     \
    "\"lstrip\": false, \"rstrip\": false, \"normalized\": false}"
#define IN_TEMPLATE(name) "{\"SpecialToken\": {\"id\": \"" name "\", \"type_id\": 0}}"
#define THE_TEXT "{\"Sequence\": {\"id\": \"A\", \"type_id\": 0}}"

/* <s> is 0, </s> is 1, and "a" is 2. The config may be NULL. */
static weft_tokenizer *template_tokenizer(const char *template, const char *config) {
    char *json;
    assert_ok(wf_text_format(
        &json,
        "{\"added_tokens\": [%s, %s], \"pre_tokenizer\": {\"type\": \"ByteLevel\", "
        "\"add_prefix_space\": false}, \"decoder\": {\"type\": \"ByteLevel\"}, "
        "\"post_processor\": {\"type\": \"TemplateProcessing\", \"single\": [%s], \"pair\": [], "
        "\"special_tokens\": {\"<s>\": {\"id\": \"<s>\", \"ids\": [0], \"tokens\": [\"<s>\"]}, "
        "\"</s>\": {\"id\": \"</s>\", \"ids\": [1], \"tokens\": [\"</s>\"]}}}, "
        "\"model\": {\"type\": \"BPE\", \"vocab\": {\"<s>\": 0, \"</s>\": 1, \"a\": 2, \"Ġ\": 3}, "
        "\"merges\": []}}",
        SPECIAL("<s>", 0), SPECIAL("</s>", 1), template));
    test_write(config ? "named/tokenizer.json" : "bare/tokenizer.json", json);
    if (config)
        test_write("named/tokenizer_config.json", config);
    weft_tokenizer *tokenizer;
    assert_ok(weft_tokenizer_open(&tokenizer, config ? "named" : "bare"));
    wf_free(json);
    return tokenizer;
}

static void assert_tokens(weft_loader_options options, const int32_t expected[3]) {
    epoch rows = read_epoch("data.path=a.txt", options, 0);
    assert_int_equal(rows.info.tokens, 3);
    assert_int_equal(rows.info.targets, 2);
    assert_memory_equal(rows.input_ids, expected, 3 * sizeof *expected);
    release_epoch(&rows);
}

static void text_gets_one_start_and_one_end(void **state) {
    (void)state;
    const char *const templates[] = {IN_TEMPLATE("<s>") "," THE_TEXT,
                                     IN_TEMPLATE("<s>") "," THE_TEXT "," IN_TEMPLATE("</s>")};
    wf_buffer long_text = {0};
    for (int i = 0; i < 100000; i++)
        assert_ok(wf_buffer_append(&long_text, " a", 2));
    test_write("long.txt", long_text.data);
    test_write("a.txt", "a");
    for (size_t i = 0; i < WF_COUNT(templates); i++) {
        weft_tokenizer *tokenizer = template_tokenizer(templates[i], "{\"eos_token\": \"</s>\"}");
        assert_tokens((weft_loader_options){.tokenizer = tokenizer, .end_id = &(int32_t){3}},
                      (int32_t[]){0, 2, 1});
        assert_int_equal(info_of("data.path=long.txt", tokenizer).tokens, 200002);
        weft_tokenizer_close(tokenizer);
    }
    wf_buffer_release(&long_text);
}

static void the_end_token_falls_back_on_the_models(void **state) {
    (void)state;
    test_write("a.txt", "a");
    weft_tokenizer *tokenizer = template_tokenizer(IN_TEMPLATE("<s>") "," THE_TEXT, NULL);
    for (int32_t end_id = 0; end_id < 2; end_id++)
        assert_tokens((weft_loader_options){.tokenizer = tokenizer, .end_id = &end_id},
                      (int32_t[]){0, 2, end_id});
    assert_fails(try_loader("data.path=a.txt", tokenizer), WEFT_ERROR_SETTINGS, "eos_token");
    assert_fails(try_loader("data.path=a.txt", NULL), WEFT_ERROR_SETTINGS, "tokenizer.path");
    weft_tokenizer_close(tokenizer);
}

static weft_tokenizer *learn(const char *assignments, int64_t vocab_size) {
    weft_settings *settings = make_settings(assignments);
    weft_tokenizer *tokenizer;
    assert_ok(weft_tokenizer_learn(&tokenizer, settings, vocab_size));
    weft_settings_free(settings);
    return tokenizer;
}

static void a_huge_file_gives_the_ids_of_one_encoding(void **state) {
    (void)state;
    wf_buffer text = make_prose(2, 5 << 20);
    write_bytes("sample.txt", text.data, strcspn(text.data + 20000, " ") + 20000);
    write_bytes("a.txt", text.data, text.length);
    weft_tokenizer *tokenizer = learn("data.path=sample.txt", 400);
    int32_t *ids;
    size_t count;
    assert_ok(weft_tokenizer_encode(&ids, &count, tokenizer, text.data, text.length, true));
    const char *const runs[] = {
        "data.path=a.txt data.shuffle=false run.threads=1 data.cache_dir=1",
        "data.path=a.txt data.shuffle=false run.threads=3 data.cache_dir=3"};
    for (size_t i = 0; i < WF_COUNT(runs); i++) {
        epoch rows = read_epoch(runs[i], (weft_loader_options){.tokenizer = tokenizer}, 0);
        assert_int_equal(rows.info.documents, 1);
        assert_int_equal(rows.info.tokens, count + 1);
        assert_memory_equal(rows.input_ids, ids, count * sizeof *ids);
        assert_memory_equal(rows.targets, rows.input_ids + 1, count * sizeof *ids);
        release_epoch(&rows);
    }
    weft_free(ids);
    weft_tokenizer_close(tokenizer);
    wf_buffer_release(&text);
}

static void a_named_column_wins(void **state) {
    (void)state;
    weft_tokenizer *tokenizer = byte_tokenizer();
    test_write("a.jsonl", "{\"text\": \"abc\", \"body\": \"abcd\", \"input_ids\": [1, 2]}");
    test_write("a.txt", "abcde");
    assert_int_equal(info_of("data.path=a.jsonl", tokenizer).tokens, 2);
    assert_int_equal(info_of("data.path=a.jsonl data.columns.text=text", tokenizer).tokens, 4);
    assert_int_equal(info_of("data.path=a.jsonl data.columns.text=body", tokenizer).tokens, 5);
    assert_int_equal(info_of("data.path=a.txt data.columns.text=body", tokenizer).tokens, 6);
    assert_fails(try_loader("data.path=a.jsonl data.columns.text=bod", tokenizer),
                 WEFT_ERROR_FORMAT, "no \"bod\" field");
    weft_tokenizer_close(tokenizer);
}

static void bad_ids_are_named(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"\"1 2\"", "\"input_ids\" is a string"},
        {"[[1, 2]]", "input_ids[0] is a list"},
        {"[1, -100]", "input_ids[1] is -100"},
        {"[1, 2.5]", "input_ids[1] is 2.5"},
        {"[1, 4294967297]", "input_ids[1] is 4294967297"},
        {"[1, 2], \"labels\": [1, -1]", "labels[1] is -1"},
        {"[1, 2], \"labels\": []", "\"labels\" has 0 items"},
        {"[1, 2], \"labels\": 1", "\"labels\" is a number"},
        {"[1, 2], \"attention_mask\": [1]", "\"attention_mask\" has 1 items"},
    };
    for (size_t i = 0; i < WF_COUNT(cases); i++) {
        char text[128];
        snprintf(text, sizeof text, "{\"input_ids\": %s}", cases[i][0]);
        test_write("a.jsonl", text);
        assert_fails(try_loader("data.path=a.jsonl", NULL), WEFT_ERROR_FORMAT, cases[i][1]);
    }
}

static void what_is_left_out_is_said_even_from_the_cache(void **state) {
    (void)state;
    test_write("a.jsonl", "{\"input_ids\": []}\n{\"input_ids\": [4], \"labels\": [4]}\n"
                          "{\"input_ids\": [0, 1, 2, 0], \"labels\": [0, 1, 3, 0], "
                          "\"attention_mask\": [0, 1, true, false]}\n");
    for (int run = 0; run < 2; run++) {
        test_capture_log();
        assert_rows("data.path=a.jsonl data.seq_len=3", "4 | 1>3 2");
        assert_true(test_logged("no tokens: 1"));
        assert_true(test_logged("attention_mask is 0: 2"));
        assert_true(test_logged("leave no target: 1"));
    }
}

static bool has_text(const char *assignments) {
    weft_settings *settings = make_settings(assignments);
    bool found;
    assert_ok(weft_data_has_text(&found, settings));
    weft_settings_free(settings);
    return found;
}

static weft_status refuse_text(const char *text, size_t length, void *calls) {
    (void)text;
    (void)length;
    ++*(int *)calls;
    return weft_set_error("enough");
}

static void text_is_found_wherever_it_is(void **state) {
    (void)state;
    test_write("ids.jsonl", "{\"input_ids\": [1]}\n{\"input_ids\": [1], \"text\": \"a\"}");
    test_write("mixed.jsonl", "{\"input_ids\": [1]}\n{\"input_ids\": [1]}\n{\"text\":\"\"}");
    test_write("plain.txt", "a");
    assert_false(has_text("data.path=ids.jsonl"));
    assert_false(has_text("data.path=synthetic"));
    assert_true(has_text("data.path=mixed.jsonl"));
    assert_true(has_text("data.path=plain.txt"));

    weft_settings *settings = make_settings("data.path=*.jsonl");
    int calls = 0;
    assert_fails(weft_data_each_text(settings, refuse_text, &calls), WEFT_ERROR_CALLBACK, "enough");
    assert_int_equal(calls, 1);
    weft_settings_free(settings);
}

static uint64_t learned_fingerprint(const char *assignments, int64_t vocab_size, bool is_new) {
    test_capture_log();
    weft_tokenizer *tokenizer = learn(assignments, vocab_size);
    assert_int_equal(test_logged("Learned a tokenizer"), is_new);
    uint64_t fingerprint = wf_tokenizer_fingerprint(tokenizer);
    weft_tokenizer_close(tokenizer);
    return fingerprint;
}

static void a_learned_tokenizer_is_cached_by_content(void **state) {
    (void)state;
    test_write("a.txt", "warp warp warp weft weft");
    test_write("b.txt", "warp warp warp weft weft");
    uint64_t first = learned_fingerprint("data.path=a.txt run.threads=1", 300, true);
    assert_int_equal(learned_fingerprint("data.path=b.txt", 300, false), first);
    assert_int_equal(
        learned_fingerprint("data.path=a.txt run.threads=3 data.cache_dir=c", 300, true), first);
    assert_int_not_equal(learned_fingerprint("data.path=a.txt", 258, true), first);
    test_write("a.txt", "loom loom loom weft weft");
    assert_int_not_equal(learned_fingerprint("data.path=a.txt", 300, true), first);
}

static weft_status tally(const char *text, size_t length, void *user) {
    int64_t *bytes = user;
    for (size_t i = 0; i < length; i++)
        bytes[text[i] == ' ' ? 0 : text[i] - '0']++;
    return WEFT_OK;
}

/* Each quarter of the data is made of its own digit: two of records, and two of one long text. */
static void a_sample_is_bounded_and_spread(void **state) {
    (void)state;
    wf_buffer records = {0}, text = {0};
    enum {
        QUARTER = 2 << 20
    };
    while (records.length < (size_t)2 * QUARTER) {
        char digits[501] = {0};
        memset(digits, records.length < QUARTER ? '1' : '2', sizeof digits - 1);
        assert_ok(wf_buffer_format(&records, "{\"text\":\"%s\"}\n", digits));
        memset(digits, text.length < QUARTER ? '3' : '4', sizeof digits - 1);
        assert_ok(wf_buffer_format(&text, "%s            ", digits));
    }
    test_write("d/a.jsonl", records.data);
    test_write("d/b.txt", text.data);
    wf_sources sources;
    assert_ok(wf_sources_find(&sources, "d", &(weft_settings){0}));
    int64_t part[5] = {0}, all[5] = {0};
    assert_ok(wf_texts_sample(&sources, &(wf_columns){0}, QUARTER, tally, part));
    assert_ok(wf_texts_sample(&sources, &(wf_columns){0}, sources.bytes, tally, all));
    for (int digit = 1; digit <= 4; digit++) {
        assert_int_equal(all[digit], QUARTER / 512 * 500);
        assert_in_range(part[digit], all[digit] / 5, all[digit] * 3 / 10);
    }
    wf_sources_release(&sources);
    wf_buffer_release(&records);
    wf_buffer_release(&text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(text_gets_one_start_and_one_end),
        test_in_scratch(the_end_token_falls_back_on_the_models),
        test_in_scratch(a_huge_file_gives_the_ids_of_one_encoding),
        test_in_scratch(a_named_column_wins),
        test_in_scratch(bad_ids_are_named),
        test_in_scratch(what_is_left_out_is_said_even_from_the_cache),
        test_in_scratch(text_is_found_wherever_it_is),
        test_in_scratch(a_learned_tokenizer_is_cached_by_content),
        test_in_scratch(a_sample_is_bounded_and_spread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
