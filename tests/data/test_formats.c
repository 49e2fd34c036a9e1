/* JSON arrays, tables, compression, older encodings, and skipping bad records. */
#include "fixture.h"

#include "data/format.h"

#include <stdio.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>

static void assert_reads(const char *name, const char *contents, const char *expected) {
    char assignments[64];
    snprintf(assignments, sizeof assignments, "data.path=%s", name);
    test_write(name, contents);
    assert_texts(assignments, expected);
}

static void assert_malformed(const char *name, const char *contents, const char *words) {
    test_write(name, contents);
    assert_refused(name, WEFT_ERROR_FORMAT, words);
}

static void json_has_any_layout_under_any_name(void **state) {
    (void)state;
    static const char *const layouts[] = {
        "{\"text\": \"a]\\\"\"}\n{\"text\": \"{b\\\\\"}",
        "[{\"text\":\"a]\\\"\"},{\"x\":[[],{}],\"text\":\"{b\\\\\"}]",
        "\n [\r\n {\r\n \"text\": \"a]\\\"\", \"x\": NaN\r\n },{\"text\": \"{b\\\\\"},\r\n]",
        "[{\"text\": \"a]\\\"\"}]\n[]\n\xef\xbb\xbf[{\"text\": \"{b\\\\\"}]",
        "{\n  \"text\": \"a]\\\"\"\n}\n{\n  \"text\": \"{b\\\\\"\n}\n",
    };
    for (size_t i = 0; i < WF_COUNT(layouts); i++) {
        assert_reads("a.json", layouts[i], "a]\"|{b\\|");
        assert_reads("a.jsonl", layouts[i], "a]\"|{b\\|");
    }
}

static void a_broken_array_is_named_by_line(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "line 2: the array has no closing bracket"},
        {"{\"text\": \"b\\", "line 2: the record is not complete"},
        {"{\"text\": \"b}\n]", "line 2: not valid JSON: a string is still open"},
        {"{\n\"text\" \"b\"}]", "line 2: item 2 of the array: not valid JSON in line 2 of"},
        {"\"b\"]", "line 2: item 2 of the array: a record must be an object"},
        {"// b\n]", "line 2: item 2 of the array: not valid JSON, which has no comments"},
        {"null]", "line 2: item 2 of the array: a record must be an object"},
        {"]\nmore", "line 3: there is more after the array's closing bracket"},
    };
    for (size_t i = 0; i < WF_COUNT(cases); i++) {
        char text[128];
        snprintf(text, sizeof text, "[{\"text\": \"a\"},\n%s", cases[i][0]);
        assert_malformed("a.json", text, cases[i][1]);
    }
    assert_malformed("a.json", "[ ]", "a.json is empty");
    char deep[5000] = {0};
    memset(deep, '[', sizeof deep - 1);
    assert_malformed("a.json", deep, "line 1: the record is nested deeper than the limit");
}

static void tables_are_read_as_people_save_them(void **state) {
    (void)state;
    static const char *const tables[] = {
        "id,text\n1,\"a, \"\"b\"\"\nc\"\n2,d;e\n",
        "\xef\xbb\xbfid,Text\r\n1,\"a, \"\"b\"\"\r\nc\"\r\n2,d;e",
        "id;text\n1,5;\"a, \"\"b\"\"\nc\"\n2;\"d;e\"\n",
        "id\ttext\n1\t\"a, \"\"b\"\"\nc\"\n2\td;e\n",
        "sep=#\nid#text\n1#\"a, \"\"b\"\"\nc\"\n2#d;e\n",
        "\n,\nid,text\n\n1,\"a, \"\"b\"\"\nc\"\n , \n2,d;e\n,,,\n",
        "My data; all of it,\nExported,today\n\nid,text\n1,\"a, \"\"b\"\"\nc\"\n2,d;e\n",
        ",text,,\n0,\"a, \"\"b\"\"\nc\",,\n1,d;e\n",
        "id, \"text\"\n1, \"a, \"\"b\"\"\nc\"\n2, d;e\n",
        "id,text \n1,\"a, \"\"b\"\"\nc\"\n\xef\xbb\xbfid,text \n2,d;e\n",
        "id,text\n(number),\n1,\"a, \"\"b\"\"\nc\"\n2,d;e\nTotal: 3,\n",
        "A title\ntext\n\"a, \"\"b\"\"\nc\"\nd;e\n",
    };
    test_capture_log();
    for (size_t i = 0; i < WF_COUNT(tables); i++) {
        assert_reads("a.csv", tables[i], "a, \"b\"\nc|d;e|");
        assert_reads("a.TSV", tables[i], "a, \"b\"\nc|d;e|");
    }
    assert_true(test_logged("above the header: 2 (first at a.csv, line 1)"));
    assert_true(test_logged("repeating the header: 1 (first at a.csv, line 4)"));
    assert_true(test_logged("nothing in the columns that are read: 2 (first at a.csv, line 2)"));
    assert_reads("a.csv", "text\n a, b \ntext\n[1]\n", " a, b |text|[1]|");
    assert_reads("a.tsv", "text\tid\n\"No,\" I said\t1\n5\" nails\t2\n",
                 "\"No,\" I said|5\" nails|");
}

static void a_cell_holds_json_where_its_field_is_a_list(void **state) {
    (void)state;
    test_write("a.csv", "input_ids,labels\n\"[1, 2, 3]\",\"[-100, -100, 3]\"\n\"[4,5]\",\n");
    assert_rows("data.path=a.csv data.seq_len=5", "1 2>3 3 | 4>5 5");
    assert_malformed("a.csv", "id,input_ids\n1,[1 2 3]\n",
                     "line 2: the cell under \"input_ids\" is not valid JSON");
}

static void a_broken_row_is_named_by_line(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"2,b,c\n", "line 4: the row has 3 cells and the header has 2"},
        {"```\n", "line 4: this is a Markdown fence"},
        {"2\n", "line 4: the row has 1 cell and the header has 2"},
        {"2,\"b \"c\" d\"\n", "line 4: a quoted cell goes on after its closing quote"},
        {"2,\"b\n3,c\n", "line 4: a quote is never closed"},
    };
    for (size_t i = 0; i < WF_COUNT(cases); i++) {
        char text[128];
        snprintf(text, sizeof text, "id,text\n1,\"a\na\"\n%s", cases[i][0]);
        assert_malformed("a.csv", text, cases[i][1]);
    }
    assert_malformed("a.csv", "text,text\na,b\n", "two columns are named \"text\"");
    assert_malformed("a.csv", "A title\nid;body\n1;a\n", "\"id\", \"body\"");
    assert_malformed("a.csv", "id,text\n", "a.csv is empty");
    assert_malformed("a.csv", "\n", "a.csv is empty");
    char wide[40000] = {0};
    for (size_t i = 0; i + 1 < sizeof wide; i++)
        wide[i] = "a,"[i % 2];
    assert_malformed("a.csv", wide, "line 1: the header has more than the limit of 16384 columns");
}

/* Records of every length, so that quotes and escapes fall across the blocks that are read. */
static void large_files_give_the_same_records(void **state) {
    (void)state;
    wf_buffer array = {0}, table = {0}, expected = {0};
    assert_ok(wf_buffer_format(&array, "["));
    assert_ok(wf_buffer_format(&table, "text,id\n"));
    for (int i = 0; i < 300; i++) {
        assert_ok(wf_buffer_format(&array, "%s{\"text\":\"", i ? "," : ""));
        assert_ok(wf_buffer_format(&table, "\""));
        for (int j = 0; j <= (i == 200 ? 50000 : i); j++) {
            assert_ok(wf_buffer_format(&array, "\\\"\\n\\\\é"));
            assert_ok(wf_buffer_format(&table, "\"\"\r\n\\é"));
            assert_ok(wf_buffer_format(&expected, "\"\n\\é"));
        }
        assert_ok(wf_buffer_format(&array, "\"}%s", i == 299 ? "]" : ""));
        assert_ok(wf_buffer_format(&table, "\",%d\r\n", i));
        assert_ok(wf_buffer_format(&expected, "|"));
    }
    assert_reads("a.json", array.data, expected.data);
    assert_reads("a.csv", table.data, expected.data);
    wf_buffer_release(&array);
    wf_buffer_release(&table);
    wf_buffer_release(&expected);
}

static void append_member(wf_buffer *out, const char *text, size_t length, bool is_zstd) {
    size_t room = 2 * length + 64;
    assert_ok(WF_RESERVE(out->data, out->capacity, out->length + room));
    if (is_zstd) {
        size_t size = ZSTD_compress(out->data + out->length, room, text, length, 1);
        assert_false(ZSTD_isError(size));
        out->length += size;
        return;
    }
    z_stream gzip = {.next_in = (Bytef *)text,
                     .avail_in = (uInt)length,
                     .next_out = (Bytef *)out->data + out->length,
                     .avail_out = (uInt)room};
    assert_int_equal(deflateInit2(&gzip, 1, Z_DEFLATED, 31, 8, Z_DEFAULT_STRATEGY), Z_OK);
    assert_int_equal(deflate(&gzip, Z_FINISH), Z_STREAM_END);
    out->length += gzip.total_out;
    deflateEnd(&gzip);
}

static void compression_is_recognised_by_content(void **state) {
    (void)state;
    wf_buffer prose = make_prose(2, 600000);
    size_t length = prose.length;
    assert_ok(wf_buffer_format(&prose, "|"));
    for (int is_zstd = 0; is_zstd < 2; is_zstd++) {
        wf_buffer file = {0};
        append_member(&file, prose.data, 100001, is_zstd);
        append_member(&file, "", 0, is_zstd);
        append_member(&file, prose.data + 100001, length - 100001, is_zstd);
        write_bytes("a.txt", file.data, file.length);
        assert_texts("data.path=a.txt", prose.data);
        const size_t cuts[] = {5, file.length / 2, file.length - 1};
        for (size_t i = 0; i < WF_COUNT(cuts); i++) {
            write_bytes("a.txt", file.data, cuts[i]);
            assert_refused("a.txt", WEFT_ERROR_FORMAT, "data is cut short");
        }
        assert_ok(wf_buffer_format(&file, "and more"));
        write_bytes("a.txt", file.data, file.length);
        assert_refused("a.txt", WEFT_ERROR_FORMAT, "data is damaged");

        file.length = 0;
        append_member(&file, "id;text\n1;a\n", 12, is_zstd);
        write_bytes("a.csv.gz", file.data, file.length);
        assert_texts("data.path=a.csv.gz", "a|");
        wf_buffer_release(&file);
    }
    assert_reads("plain.jsonl.gz", "{\"text\": \"a\"}", "a|");
    wf_buffer_release(&prose);
}

static void other_encodings_are_read_only_when_they_are_plain_to_see(void **state) {
    (void)state;
    test_capture_log();
    assert_reads("a.txt", "a\n\x93na\xefve\x94 \x80 \x97\x97\x97\x97\x97 caf\xe9",
                 "a\n“naïve” € ————— café|");
    assert_true(test_logged("Windows-1252, since they are not UTF-8: 1 (first at a.txt, line 2)"));
    assert_malformed("a.txt", "a\n\xcf\xf0\xe8\xe2\xe5\xf2", "line 2: not valid UTF-8");
    assert_malformed("a.txt", "caf\xc3\xa9\ncaf\xe9\n", "line 2: not valid UTF-8");
    assert_malformed("a.txt", "a \x81 b", "line 1: not valid UTF-8");

    wf_buffer late = {0};
    assert_ok(wf_buffer_format(&late, "caf\xe9\n%200000s\ncaf\xc3\xa9\n", ""));
    assert_malformed("a.txt", late.data, "line 3: not valid UTF-8 or Windows-1252");
    wf_buffer_release(&late);

    write_bytes("a.txt", "c\0a\0f\0\xe9\0\n\0", 10);
    assert_texts("data.path=a.txt", "café\n|");
    write_bytes("a.txt", "\0c\0a\0f\0\xe9\0\n", 10);
    assert_texts("data.path=a.txt", "café\n|");
}

static void bad_records_are_skipped_on_request_and_always_counted(void **state) {
    (void)state;
    weft_tokenizer *tokenizer = byte_tokenizer();
    test_write("clean.csv", "text\né\nb\nc\nd\n");
    test_write("d/a.jsonl", "{\"text\": \"é\"}\n{\"text\": 1}\n{\"text\": \"\xff\"}\n{\"te\n"
                            "{\"text\": \"b\"}");
    test_write("d/b.csv", "id,text\n1,x,y\n2,c\n");
    test_write("d/c.json", "[7, {\"text\": \"d\"}]");
    uint64_t clean = info_of("data.path=clean.csv", tokenizer).fingerprint;
    for (int is_cached = 0; is_cached < 2; is_cached++) {
        test_capture_log();
        assert_int_equal(info_of("data.path=d data.bad_records=skip", tokenizer).fingerprint,
                         clean);
        assert_true(test_logged("bad records skipped: 5 (first at d/a.jsonl, line 2: \"text\" is"));
        assert_int_equal(test_logged("Tokenized"), !is_cached);
    }
    assert_texts("data.path=d data.bad_records=skip", "é|b|c|d|");
    assert_refused("d", WEFT_ERROR_FORMAT, "data.bad_records=skip");

    test_write("bad.jsonl", "{\"text\": 1}\n{\n");
    assert_fails(try_loader("data.path=bad.jsonl data.bad_records=skip", tokenizer),
                 WEFT_ERROR_FORMAT, "2 in all, leaves no data");
    test_write("cut.json", "[{\"text\": \"a\"}, {\"te");
    assert_fails(try_loader("data.path=cut.json data.bad_records=skip", tokenizer),
                 WEFT_ERROR_FORMAT, "cut short");
    weft_tokenizer_close(tokenizer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(json_has_any_layout_under_any_name),
        test_in_scratch(a_broken_array_is_named_by_line),
        test_in_scratch(tables_are_read_as_people_save_them),
        test_in_scratch(a_cell_holds_json_where_its_field_is_a_list),
        test_in_scratch(a_broken_row_is_named_by_line),
        test_in_scratch(large_files_give_the_same_records),
        test_in_scratch(compression_is_recognised_by_content),
        test_in_scratch(other_encodings_are_read_only_when_they_are_plain_to_see),
        test_in_scratch(bad_records_are_skipped_on_request_and_always_counted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
