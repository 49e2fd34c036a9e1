/* Finding files, and reading them as people save them. */
#include "fixture.h"

#include "data/format.h"
#include "io/path.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utf8proc.h>

static void folders_are_read_in_order_and_say_what_they_skip(void **state) {
    (void)state;
    test_write("d/b.md", "b");
    test_write("d/B", "B");
    test_write("d/a/z.jsonl", "{\"text\": \"z1\"}\n{\"text\": \"z2\"}");
    test_write("d/.git/config", "hidden");
    test_write("d/empty.py", "");
    test_write("elsewhere/c.txt", "c");
    assert_int_equal(symlink("..", "d/a/up"), 0);
    assert_int_equal(symlink("../elsewhere", "d/c"), 0);
    assert_int_equal(symlink("self", "d/self"), 0);
    assert_int_equal(mkfifo("d/pipe", 0600), 0);
    test_capture_log();
    assert_texts("data.path=d", "B|z1|z2|b|c|");
    assert_true(test_logged("d/.git, which is hidden"));
    assert_true(test_logged("d/a/up, which is a link to a folder that contains it"));
    assert_true(test_logged("d/empty.py, which is empty"));
    assert_true(test_logged("d/pipe and 1 more"));
    assert_texts("data.path=d/.git", "hidden|");
    assert_refused("d/pipe", WEFT_ERROR_UNSUPPORTED, "save it to a file");
    assert_int_equal(symlink("gone", "d/lost"), 0);
    assert_refused("d", WEFT_ERROR_NOT_FOUND, "d/lost");
}

static void patterns_match_as_in_a_shell(void **state) {
    (void)state;
    test_write("a.txt", "a");
    test_write("d/b.txt", "b");
    test_write("d/.h.txt", "h");
    test_write("d/c.csv", "c");
    test_write("d/e/f/g.txt", "g");
    test_write("x[1].md", "x");
    assert_texts("data.path=*.txt", "a|");
    assert_texts("data.path=./?/[ab].txt", "b|");
    assert_texts("data.path=**/*.txt", "a|b|g|");
    assert_texts("data.path=d/e/**", "g|");
    assert_texts("data.path=d/e*", "g|");
    assert_texts("data.path=d/.*", "h|");
    assert_texts("data.path=x[1].md", "x|");
    assert_refused("d/*.rst", WEFT_ERROR_NOT_FOUND, "no file matches d/*.rst");
    assert_refused("none/*", WEFT_ERROR_NOT_FOUND, "no file matches");
}

static void missing_and_empty_data_is_refused(void **state) {
    (void)state;
    assert_refused("gone.txt", WEFT_ERROR_NOT_FOUND, "gone.txt");
    test_write("a.txt", "");
    assert_refused("a.txt", WEFT_ERROR_FORMAT, "a.txt is empty");
    test_write("a.txt", "\xef\xbb\xbf");
    assert_refused("a.txt", WEFT_ERROR_FORMAT, "a.txt is empty");
    test_write("a.jsonl", "\n \r\n");
    assert_refused("a.jsonl", WEFT_ERROR_FORMAT, "a.jsonl is empty");
    assert_ok(wf_folder_make("d"));
    assert_refused("d", WEFT_ERROR_FORMAT, "d is empty");
}

static void other_formats_are_refused_by_name(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"a.XLSX", "x", "a spreadsheet"},
        {"a.arrow", "x", "an Arrow file"},
        {"a.tar.gz", "\x1f\x8b\x08", "an archive"},
        {"xz.jsonl", "\xfd\x37zXZ", "compressed with xz"},
        {"lfs.txt", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
    };
    for (size_t i = 0; i < WF_COUNT(cases); i++) {
        test_write(cases[i][0], cases[i][1]);
        assert_refused(cases[i][0], WEFT_ERROR_UNSUPPORTED, cases[i][2]);
    }
    test_write("d/a.txt", "fine");
    write_bytes("d/b.bin", "a\n\0b", 4);
    assert_refused("d", WEFT_ERROR_FORMAT, "d/b.bin, line 2: a NUL byte");
    test_write("records.txt", "{\"text\": \"a\"}\n{\"text\": \"b\"}");
    test_capture_log();
    assert_texts("data.path=records.txt", "{\"text\": \"a\"}\n{\"text\": \"b\"}|");
    assert_true(test_logged("looks like JSON Lines"));
}

static void append_unit(wf_buffer *out, int32_t unit, int size, bool big_endian) {
    for (int i = 0; i < size; i++) {
        char byte = (char)(unit >> 8 * (big_endian ? size - 1 - i : i));
        assert_ok(wf_buffer_append(out, &byte, 1));
    }
}

static void append_character(wf_buffer *out, int32_t character, int size, bool big_endian) {
    if (size == 1) {
        utf8proc_uint8_t bytes[4];
        assert_ok(wf_buffer_append(out, bytes, (size_t)utf8proc_encode_char(character, bytes)));
    } else if (size == 2 && character > 0xffff) {
        append_unit(out, 0xd800 + ((character - 0x10000) >> 10), size, big_endian);
        append_unit(out, 0xdc00 + (character & 0x3ff), size, big_endian);
    } else {
        append_unit(out, character, size, big_endian);
    }
}

/* Long enough that characters and CRLF pairs fall across the blocks that are read. */
static void every_encoding_reads_as_the_clean_file(void **state) {
    (void)state;
    static const struct {
        int unit_size;
        bool big_endian;
        const char *line_end;
    } forms[] = {{1, false, "\r\n"}, {1, false, "\r"},   {2, false, "\r\n"},
                 {2, true, "\n"},    {4, false, "\r\n"}, {4, true, "\n"}};
    wf_buffer clean = make_prose(1, 1 << 20);
    for (size_t i = 0; i < WF_COUNT(forms); i++) {
        wf_buffer saved = {0}, read = {0};
        append_character(&saved, 0xfeff, forms[i].unit_size, forms[i].big_endian);
        for (size_t at = 0; at < clean.length;) {
            int32_t character;
            at += (size_t)utf8proc_iterate((utf8proc_uint8_t *)clean.data + at, -1, &character);
            for (const char *end = forms[i].line_end; character == '\n' && *end; end++)
                append_character(&saved, *end, forms[i].unit_size, forms[i].big_endian);
            if (character != '\n')
                append_character(&saved, character, forms[i].unit_size, forms[i].big_endian);
        }
        write_bytes("a.txt", saved.data, saved.length);
        assert_ok(read_texts(&read, "data.path=a.txt"));
        assert_int_equal(read.length, clean.length + 1);
        assert_memory_equal(read.data, clean.data, clean.length);
        wf_buffer_release(&saved);
        wf_buffer_release(&read);
    }
    wf_buffer_release(&clean);
}

static void untidy_json_lines_give_the_clean_tokens(void **state) {
    (void)state;
    weft_tokenizer *tokenizer = byte_tokenizer();
    test_write("clean.jsonl", "{\"text\": \"a\\u2028b\"}\n{\"text\": \"NaN\\u0000\\r\\n\"}\n"
                              "{\"text\": \"\"}\n{\"input_ids\": [1, 2]}\n");
    test_write("untidy.NDJSON",
               "\xef\xbb\xbf\r\n{\"id\": 1, \"text\": \"a\xe2\x80\xa8"
               "b\", \"input_ids\": null}\r\n \t\r\n"
               "\xef\xbb\xbf{\"id\": [NaN, -Infinity], \"Text\": \"NaN\\u0000\\r\\n\"} \r\n"
               "{\"id\": 123456789012345678901234567890, \"text\": \"\"}\r\n"
               "{\"id\": \"x\", \"text\": null, \"input_ids\": [1.0, 2]}");
    weft_loader_info clean = info_of("data.path=clean.jsonl", tokenizer);
    assert_int_equal(clean.documents, 4);
    assert_int_equal(clean.tokens, 6 + 7 + 1 + 2);
    assert_int_equal(info_of("data.path=untidy.NDJSON", tokenizer).fingerprint, clean.fingerprint);
    weft_tokenizer_close(tokenizer);
}

static void a_broken_record_is_named_by_file_and_line(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"{\"text\": \"caf\xe9 caf\xc3\xa9\"}", "not valid UTF-8"},
        {"{\"text\": \"\xed\xa0\x80\"}", "not valid UTF-8"},
        {"{\"text\": \"\xe2\x82", "not valid UTF-8"},
        {"{\"text\": \"cut sh", "the record is not complete"},
        {"{\n\"text\": \"a\"\n}", "the record is not complete"},
        {"{'text': 'a'}", "not valid JSON"},
        {"{\"text\": \"\\ud83d\"}", "not valid JSON"},
        {"{\"text\": \"a\", \"text\": \"b\"}", "not valid JSON"},
        {"\"a\"", "a record must be an object"},
        {"{\"text\": 7}", "\"text\" is a number"},
        {"{\"text\": null}", "\"text\" is null"},
        {"{\"body\": \"a\", \"id\": 1}", "the record has no shape that Weft knows (it has "
                                         "\"body\", \"id\"); set data.columns.text"},
    };
    for (size_t i = 0; i < WF_COUNT(cases); i++) {
        char text[256], words[256];
        snprintf(text, sizeof text, "{\"text\": \"fine\"}\r\n\r\n%s", cases[i][0]);
        snprintf(words, sizeof words, "a.jsonl, line 3: %s", cases[i][1]);
        test_write("a.jsonl", text);
        assert_refused("a.jsonl", WEFT_ERROR_FORMAT, words);
    }
    write_bytes("a.txt", "\xff\xfe\n\0\x00\xd8x\0", 8);
    assert_refused("a.txt", WEFT_ERROR_FORMAT, "a.txt, line 2: not valid UTF-16");
    write_bytes("a.txt", "\xff\xfex\0y", 5);
    assert_refused("a.txt", WEFT_ERROR_FORMAT, "a.txt, line 1: not valid UTF-16");
}

static void the_first_fault_is_the_one_reported(void **state) {
    (void)state;
    wf_buffer text = {0};
    for (int line = 1; line <= 200000; line++)
        assert_ok(wf_buffer_format(&text, "{\"input_ids\": [1, %s]}\n",
                                   line < 150000   ? "2"
                                   : line < 190000 ? "true"
                                                   : "\xff"));
    write_bytes("a.jsonl", text.data, text.length);
    assert_fails(try_loader("data.path=a.jsonl run.threads=5", NULL), WEFT_ERROR_FORMAT,
                 "line 150000: input_ids[1] is true");
    wf_buffer_release(&text);
}

static void records_have_limits(void **state) {
    (void)state;
    char *text;
    assert_ok(WF_NEW(text, WF_LARGEST_RECORD + 1));
    memset(text, '[', WF_LARGEST_RECORD + 1);
    text[0] = '{';
    text[1] = text[2] = '"';
    text[3] = ':';
    write_bytes("a.jsonl", text, 100000);
    assert_refused("a.jsonl", WEFT_ERROR_FORMAT, "line 1: the record is nested deeper");
    write_bytes("a.jsonl", text, WF_LARGEST_RECORD + 1);
    wf_free(text);
    assert_fails(try_loader("data.path=a.jsonl", NULL), WEFT_ERROR_FORMAT,
                 "line 1: the record is larger than the limit of 256 MiB");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(folders_are_read_in_order_and_say_what_they_skip),
        test_in_scratch(patterns_match_as_in_a_shell),
        test_in_scratch(missing_and_empty_data_is_refused),
        test_in_scratch(other_formats_are_refused_by_name),
        test_in_scratch(every_encoding_reads_as_the_clean_file),
        test_in_scratch(untidy_json_lines_give_the_clean_tokens),
        test_in_scratch(a_broken_record_is_named_by_file_and_line),
        test_in_scratch(the_first_fault_is_the_one_reported),
        test_in_scratch(records_have_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
