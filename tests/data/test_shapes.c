/* Completions, chats and preference pairs: their text, and which of it is learned. */
#include "fixture.h"

#include <stdio.h>
#include <string.h>

#define END "<|endoftext|>"
#define USER(text) "{`role`: `user`, `content`: `" text "`}"
#define BOT(text) "{`role`: `assistant`, `content`: `" text "`}"
#define PAIRS "train.objective=dpo"

#define TURN "{{ m.role[0] }}:{{ m.content }}{{ eos_token if m.role == 'assistant' }} "
#define LOOP "{% for m in messages %}" TURN "{% endfor %}"
#define PROMPT "{{ 'a:' if add_generation_prompt }}"

/* JSON is written with ` for each double quote. */
static void write_json(const char *path, const char *json) {
    char *text;
    assert_ok(wf_text_copy(&text, json));
    for (char *at = text; (at = strchr(at, '`'));)
        *at = '"';
    test_write(path, text);
    wf_free(text);
}

/* A token for each byte, and this template, if any. */
static weft_tokenizer *with_template(const char *template) {
    weft_tokenizer *tokenizer = byte_tokenizer();
    assert_ok(weft_tokenizer_save(tokenizer, "t"));
    weft_tokenizer_close(tokenizer);
    if (template)
        test_write("t/chat_template.jinja", template);
    assert_ok(weft_tokenizer_open(&tokenizer, "t"));
    return tokenizer;
}

static void draw_token(wf_buffer *out, const weft_tokenizer *tokenizer, const epoch *rows,
                       int64_t at) {
    const int32_t *segments = rows->segment_ids;
    bool starts_row = at % rows->info.row_length == 0,
         starts = starts_row || segments[at - 1] != segments[at];
    bool is_target = !starts && rows->targets[at - 1] != WEFT_NO_TARGET;
    bool next_is_target = rows->targets[at] != WEFT_NO_TARGET;
    char *text;
    size_t length;
    assert_ok(weft_tokenizer_decode(&text, &length, tokenizer, rows->input_ids + at, 1, false));
    assert_ok(wf_buffer_format(out, "%s%s%s",
                               at == 0 || !starts ? ""
                               : starts_row       ? " / "
                                                  : " | ",
                               strcmp(text, END) == 0 ? "$" : text,
                               is_target == next_is_target ? ""
                               : is_target                 ? "]"
                                                           : "["));
    if (next_is_target)
        assert_int_equal(rows->targets[at], rows->input_ids[at + 1]);
    weft_free(text);
}

/* The rows as text: targets in brackets, $ for end-of-text, | between documents, / between rows. */
static void assert_text(const weft_tokenizer *tokenizer, const char *settings, const char *records,
                        const char *expected) {
    char assignments[256];
    snprintf(assignments, sizeof assignments, "data.path=a.jsonl data.shuffle=false %s", settings);
    write_json("a.jsonl", records);
    epoch rows = read_epoch(assignments, (weft_loader_options){.tokenizer = tokenizer}, 0);
    wf_buffer picture = {0};
    for (int64_t at = 0; at < rows.info.rows * rows.info.row_length; at++)
        if (rows.segment_ids[at] != 0)
            draw_token(&picture, tokenizer, &rows, at);
    assert_string_equal(picture.data, expected);
    wf_buffer_release(&picture);
    release_epoch(&rows);
}

static void each_shape_learns_its_answers(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"", "{` Prompt`: `2+2=`, `COMPLETION `: 4}", "2+2=[4$]"},
        {"", "{`prompt`: `a`, `completion`: ``}", "a[$]"},
        {"data.columns.prompt=mr data.columns.completion=ref",
         "{`text`: `t`, `mr`: `a`, `ref`: `b`}", "a[b$]"},
        {"", "{`messages`: [" USER("a") "," BOT("b") "," USER("c") "," BOT("d") "]}",
         "u:a a:[b$] u:c a:[d$] "},
        {"data.columns.messages=log",
         "{`log`: [" USER(
             "a") ", {`role`: `assistant`, `content`: [{`type`: `text`, `text`: `b`}, `c`]}]}",
         "u:a a:[bc$] "},
        {"",
         "{`messages`: [" USER("a") ", {`role`: `assistant`, `content`: `b`, `weight`: 0}," BOT(
             "c") "]}",
         "u:a a:b$ a:[c$] "},
        {"", "{`prompt`: [" USER("a") "," BOT("b") "," USER("c") "], `completion`: [" BOT("d") "]}",
         "u:a a:b$ u:c a:[d$] "},
        {"", "{`instruction`: `a`, `input`: `b`, `output`: `c`, `text`: `t`}", "u:a\n\nb a:[c$] "},
        {"data.columns.text=text", "{`instruction`: `a`, `output`: `c`, `text`: `tu`}", "t[u$]"},
        {"",
         "{`system`: `s`, `history`: [[`x`, `y`]], `instruction`: `a`, `input`: ``, `output`: `c`}",
         "s:s u:x a:y$ u:a a:[c$] "},
        {"", "{`question`: `a`, `answer`: `b`}", "u:a a:[b$] "},
        {"",
         "{`system`: `s`, `tools`: `[]`, `conversations`: [{`from`: `human`, `value`: `a`}, "
         "{`from`: `gpt`, `value`: `b`}]}",
         "s:s u:a a:[b$] "},
        {"", "{`instruction`: `a`, `output`: `b`, `chosen`: `c`, `rejected`: `d`}", "u:a a:[b$] "},
        {PAIRS, "{`instruction`: `a`, `output`: `b`, `chosen`: `c`, `rejected`: `d`}",
         "u:a a:[c$]  | u:a a:[d$] "},
        {PAIRS, "{`chosen`: `Q: ab`, `rejected`: `Q: c`}", "Q: [ab$] | Q: [c$]"},
        {PAIRS,
         "{`prompt`: `a`, `chosen`: [" USER("a") "," BOT("b") "," BOT("c") "], `rejected`: [" USER(
             "a") "," BOT("b") "," BOT("d") "]}",
         "u:a a:b$ a:[c$]  | u:a a:b$ a:[d$] "},
        {"",
         "{`conversations`: [{`from`: `human`, `value`: `a`}], `chosen`: {`from`: `gpt`, `value`: "
         "`b`}, `rejected`: `c`}",
         "u:a a:[b$] "},
    };
    /* The same text from a loop, from indices, and with tags; each replaces the last in the cache.
     */
    static const char *const templates[] = {
        LOOP PROMPT,
        "{% for i in range(messages | length) %}{% set m = messages[i] %}" TURN "{% endfor %}",
        "{% for m in messages %}{{ m.role[0] }}:{% if m.role == 'assistant' %}{% generation %}"
        "{{ m.content + eos_token }}{% endgeneration %}{% else %}{{ m.content }}{% endif %}{{ ' ' "
        "}}{% endfor %}"};
    for (size_t t = 0; t < WF_COUNT(templates); t++) {
        weft_tokenizer *tokenizer = with_template(templates[t]);
        for (size_t i = 0; i < WF_COUNT(cases); i++)
            assert_text(tokenizer, cases[i][0], cases[i][1], cases[i][2]);
        weft_tokenizer_close(tokenizer);
    }
}

static void another_template_at_the_same_path_is_used(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {LOOP, "u:a a:[b$] "},
        {"{% for m in messages %}{{ m.content }}{% endfor %}{{ eos_token }}", "a[b$]"}};
    for (size_t i = 0; i < WF_COUNT(cases); i++) {
        weft_tokenizer *tokenizer = with_template(cases[i][0]);
        assert_text(tokenizer, "", "{`question`: `a`, `answer`: `b`}", cases[i][1]);
        weft_tokenizer_close(tokenizer);
    }
}

#define TOOL_CHAT                                                                                  \
    "{`tools`: `[{\\`name\\`: \\`f\\`}]`, `conversations`: [{`from`: `human`, `value`: `a`},"      \
    "{`from`: `function_call`, `value`: `{\\`name\\`: \\`f\\`, \\`arguments\\`: {}}`},"            \
    "{`from`: `observation`, `value`: `7`}]}"
#define CALL "[<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call>$]"

static weft_tokenizer *with_config(const char *json) {
    weft_tokenizer *tokenizer;
    write_json("t/tokenizer_config.json", json);
    assert_ok(weft_tokenizer_open(&tokenizer, "t"));
    return tokenizer;
}

static void the_templates_own_file_wins_over_the_configs_key(void **state) {
    (void)state;
    static const char *const cases[][2] = {{NULL, "ab[b$]"}, {LOOP, "u:ab a:[b$] "}};
    for (size_t i = 0; i < WF_COUNT(cases); i++) {
        weft_tokenizer_close(with_template(cases[i][0]));
        weft_tokenizer *tokenizer =
            with_config("{`eos_token`: `" END "`, `chat_template`: "
                        "`{% for m in messages %}{{ m.content }}{% endfor %}{{ eos_token }}`}");
        assert_text(tokenizer, "", "{`question`: `ab`, `answer`: `b`}", cases[i][1]);
        weft_tokenizer_close(tokenizer);
    }
}

static void a_terminator_that_is_also_the_padding_is_learned(void **state) {
    (void)state;
    weft_tokenizer_close(with_template(LOOP));
    weft_tokenizer *tokenizer = with_config("{`eos_token`: `" END "`, `pad_token`: `" END "`}");
    assert_text(tokenizer, "",
                "{`messages`: [" USER("a") "," BOT("b") "," USER("c") "," BOT("d") "]}",
                "u:a a:[b$] u:c a:[d$] ");
    weft_tokenizer_close(tokenizer);
}

static void tools_reach_chatml_and_are_never_lost_in_silence(void **state) {
    (void)state;
    weft_tokenizer *tokenizer = with_template(NULL);
    test_capture_log();
    assert_text(tokenizer, "data.seq_len=512", TOOL_CHAT,
                "<|im_start|>system\nYou may call these tools:\n<tools>\n"
                "{\"type\": \"function\", \"function\": {\"name\": \"f\"}}\n</tools>$\n"
                "<|im_start|>user\na$\n<|im_start|>assistant\n" CALL "\n<|im_start|>tool\n7$\n");
    assert_true(test_logged("written in ChatML"));
    assert_false(test_logged("has no place for"));
    weft_tokenizer_close(tokenizer);
    tokenizer = with_template(LOOP);
    assert_text(tokenizer, "", TOOL_CHAT, "u:a a:" CALL " u:<tool_response>\n7\n</tool_response> ");
    assert_true(test_logged("has no place for"));
    assert_text(tokenizer, "",
                "{`messages`: [{`role`: `user`, `content`: `a`}, {`role`: `assistant`, `content`: "
                "``, `tool_calls`: [{`name`: `f`, `arguments`: {}}]}]}",
                "u:a a:" CALL " ");
    assert_text(tokenizer, "data.seq_len=256",
                "{`messages`: [{`role`: `assistant`, `content`: null, `tool_calls`: [{`name`: `f`, "
                "`arguments`: {`x`: 7.6}}]}, {`role`: `tool`, `content`: [0.1, 2.0]}]}",
                "a:[<tool_call>\n{\"name\": \"f\", \"arguments\": {\"x\": 7.6}}\n</tool_call>$] "
                "u:<tool_response>\n[0.1, 2.0]\n</tool_response> ");
    weft_tokenizer_close(tokenizer);
}

#define ACUTE_E "\u00e9"
#define HAN "\ud55c"
#define HALF "\u00bd"
#define PARAGRAPH "\u2029"
#define WOMAN "\U0001f469"
#define JOINER "\u200d"

/* NFC shortens the text before the answer and within it, so bytes of the two no longer align. */
static void masks_follow_text_that_is_normalized(void **state) {
    (void)state;
    write_json("tokenizer_config.json", "{`eos_token`: `" END "`}");
    write_json("tokenizer.json",
               "{`added_tokens`: [{`id`: 6, `content`: `" END "`, `special`: true}],"
               "`normalizer`: {`type`: `NFC`}, `model`: {`merges`: [], `vocab`: {`" ACUTE_E "`: 0,"
               "`" HAN "`: 1, `" HALF "`: 2, `" PARAGRAPH "`: 3, `" WOMAN "`: 4, `" JOINER
               "`: 5}}}");
    weft_tokenizer *tokenizer;
    assert_ok(weft_tokenizer_open(&tokenizer, "."));
#define REST HALF PARAGRAPH WOMAN JOINER WOMAN
#define COMPOSED ACUTE_E HAN REST
#define DECOMPOSED "e\u0301\u1112\u1161\u11ab" REST
    assert_text(tokenizer, "",
                "{`prompt`: `" DECOMPOSED "`, `completion`: `" COMPOSED "`}\n"
                "{`prompt`: `" COMPOSED "`, `completion`: `" DECOMPOSED "`}\n",
                COMPOSED "[" COMPOSED "$] | " COMPOSED "[" COMPOSED "$]");
    weft_tokenizer_close(tokenizer);
}

static void one_tokenization_and_one_start_token(void **state) {
    (void)state;
    write_json("tokenizer_config.json", "{`eos_token`: `" END "`}");
    write_json(
        "tokenizer.json",
        "{`added_tokens`: [{`id`: 4, `content`: `^`, `special`: true}, {`id`: 5, `content`: `" END
        "`, `special`: true}],"
        "`post_processor`: {`type`: `TemplateProcessing`, `special_tokens`: {`^`: {`ids`: [4]}},"
        "`single`: [{`SpecialToken`: {`id`: `^`}}, {`Sequence`: {`id`: `A`}}]},"
        "`model`: {`vocab`: {`R`: 0, `_`: 1, `y`: 2, `_y`: 3}, `merges`: [`_ y`]}}");
    weft_tokenizer *tokenizer;
    assert_ok(weft_tokenizer_open(&tokenizer, "."));
    assert_text(tokenizer, "", "{`prompt`: `R_`, `completion`: `y`}", "^R[_y$]");
    assert_text(tokenizer, "", "{`prompt`: `^R_`, `completion`: `y`}", "^R[_y$]");
    assert_text(tokenizer, "", "{`text`: `^R`}", "^[R$]");
    assert_int_equal(info_of("data.path=a.jsonl", tokenizer).tokens, 3);
    weft_tokenizer_close(tokenizer);

    test_write("chat_template.jinja",
               "^{% for m in messages %}{{ m.content }}"
               "{{ eos_token if m.role == 'assistant' else '_' }}{% endfor %}");
    assert_ok(weft_tokenizer_open(&tokenizer, "."));
    assert_text(tokenizer, "", "{`messages`: [" USER("R") "," BOT("y") "]}", "^R[_y$]");
    weft_tokenizer_close(tokenizer);
}

static void a_pair_stays_together_and_keeps_its_targets(void **state) {
    (void)state;
    static const char two[] = "{`prompt`: `p`, `chosen`: `a`, `rejected`: `b`}\n"
                              "{`prompt`: `q`, `chosen`: `cdefgh`, `rejected`: `i`}\n";
    weft_tokenizer *tokenizer = with_template(NULL);
    assert_text(tokenizer, PAIRS " data.seq_len=17", two, "p[a$] | p[b$] | q[cdefgh$] | q[i$]");
    assert_text(tokenizer, PAIRS " data.seq_len=16 data.packing=concat", two,
                "p[a$] | p[b$] / q[cdefgh$] | q[i$]");
    test_capture_log();
    assert_text(tokenizer, PAIRS " data.seq_len=8", two, "p[a$] | p[b$] / q[cdef] | q[i$]");
    assert_true(test_logged("truncated 1 of 2"));
    assert_text(tokenizer, PAIRS " data.seq_len=8 data.overlong=drop", two, "p[a$] | p[b$]");
    assert_fails(
        try_loader("data.path=a.jsonl data.seq_len=8 data.overlong=error " PAIRS, tokenizer),
        WEFT_ERROR_FORMAT, "a.jsonl, line 2");
    assert_fails(try_loader("data.path=a.jsonl data.seq_len=3 " PAIRS, tokenizer),
                 WEFT_ERROR_SETTINGS, "at least 4 tokens");
    assert_text(tokenizer, "", two, "p[a$] | q[cdefgh$]");
    assert_true(test_logged("the chosen answer alone"));
    assert_text(tokenizer, PAIRS " data.seq_len=8",
                "{`prompt`: `123456`, `chosen`: `abc`, `rejected`: `d`}", "56[ab] | 56[d$]");
    weft_tokenizer_close(tokenizer);
}

static void a_row_keeps_its_number_through_the_epochs(void **state) {
    (void)state;
    write_counting("a.jsonl", (int[]){2, 2, 2, 2, 2}, 5);
    weft_loader *loader;
    assert_ok(open_loader(&loader, "data.path=a.jsonl data.seq_len=2 train.batch_size=3", PLAIN));
    for (int64_t step = 1; step <= 6; step++) {
        weft_batch batch = WEFT_INIT(weft_batch);
        assert_ok(weft_loader_read(&batch, loader, step, 1, 3));
        for (int64_t row = 0; row < batch.rows; row++)
            assert_int_equal(batch.input_ids[2 * row],
                             2 * weft_loader_row_numbers(loader)[row] + 1);
    }
    weft_loader_close(loader);
}

static void a_bad_record_is_named(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"", "{`mr`: `a`, `ref`: null}", "(it has \"mr\", \"ref\" (null)); set data.columns.text"},
        {"data.columns.messages=log", "{`a`: 1}",
         "no \"log\" field (it has \"a\"); correct data.columns.messages"},
        {PAIRS, "{`text`: `a`}", "line 1: the record is not a preference pair"},
        {PAIRS, "{`chosen`: [" USER("a") "], `rejected`: [" USER("b") "]}",
         "\"chosen\" has no answer"},
        {"", "\n{`messages`: [" USER("a") ", {`content`: `b`}]}",
         "line 2: message 2 of \"messages\": it must be"},
        {"", "{`messages`: [{`role`: `user`, `text`: `a`}]}", "it has no \"content\""},
        {"", "{`messages`: `a`}", "\"messages\" is a string"},
        {"", "{`messages`: []}", "the chat has no messages"},
        {"", "{`messages`: [" USER("a") "]}", "no chat has a message from the assistant"},
        {"", "{`prompt`: `a`, `completion`: true}", "\"completion\" is true"},
    };
    weft_tokenizer *tokenizer = with_template(LOOP);
    for (size_t i = 0; i < WF_COUNT(cases); i++) {
        char assignments[128];
        snprintf(assignments, sizeof assignments, "data.path=a.jsonl %s", cases[i][0]);
        write_json("a.jsonl", cases[i][1]);
        assert_fails(try_loader(assignments, tokenizer), WEFT_ERROR_FORMAT, cases[i][2]);
    }
    weft_tokenizer_close(tokenizer);
}

static void a_broken_template_stops_only_chats(void **state) {
    (void)state;
    weft_tokenizer *tokenizer = with_template("\n{% import 'a' %}");
    assert_text(tokenizer, "", "{`text`: `ab`}", "a[b$]");
    write_json("a.jsonl", "{`question`: `a`, `answer`: `b`}");
    assert_fails(try_loader("data.path=a.jsonl", tokenizer), WEFT_ERROR_UNSUPPORTED,
                 "chat_template.jinja, line 2: the tag 'import'");
    weft_tokenizer_close(tokenizer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(each_shape_learns_its_answers),
        test_in_scratch(another_template_at_the_same_path_is_used),
        test_in_scratch(the_templates_own_file_wins_over_the_configs_key),
        test_in_scratch(a_terminator_that_is_also_the_padding_is_learned),
        test_in_scratch(tools_reach_chatml_and_are_never_lost_in_silence),
        test_in_scratch(masks_follow_text_that_is_normalized),
        test_in_scratch(one_tokenization_and_one_start_token),
        test_in_scratch(a_pair_stays_together_and_keeps_its_targets),
        test_in_scratch(a_row_keeps_its_number_through_the_epochs),
        test_in_scratch(a_bad_record_is_named),
        test_in_scratch(a_broken_template_stops_only_chats),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
