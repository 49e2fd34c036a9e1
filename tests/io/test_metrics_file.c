#include "support/test.h"

#include "io/file.h"
#include "io/metrics_file.h"

#include <math.h>
#include <string.h>

static weft_status describe(int64_t step, const wf_logged_value *values, size_t count, void *user) {
    WF_TRY(wf_buffer_format(user, "%lld", (long long)step));
    for (size_t i = 0; i < count; i++)
        WF_TRY(wf_buffer_format(user, " %s=%.17g", values[i].name, values[i].value));
    return wf_buffer_format(user, ";");
}

static weft_status read_text(wf_buffer *seen, const char *text) {
    assert_ok(wf_file_store("m", text, strlen(text)));
    assert_ok(wf_buffer_append(seen, "", 0));
    return wf_metrics_file_read("m", describe, seen);
}

static void expect_read(const char *text, const char *expected) {
    wf_buffer seen = {0};
    assert_ok(read_text(&seen, text));
    assert_string_equal(seen.data, expected);
    wf_buffer_release(&seen);
}

static void any_spelling_of_a_line_reads_alike(void **state) {
    (void)state;
    const char *expected = "7 loss=0.10000000000000001 a=nan b=-300;";
    expect_read("{\"step\": 7, \"loss\": 0.1, \"a\": null, \"b\": -3e2}\n", expected);
    expect_read("\n{\"loss\":0.1,\"step\":7.0,\"\\u0061\":null,\"b\":-300}\r\n", expected);
    expect_read("{\"step\": 1, \"é\\\"\": 2}\n", "1 é\"=2;");
}

static void a_line_being_written_is_left_out(void **state) {
    (void)state;
    expect_read("", "");
    expect_read("{\"step\": 1, \"a\": 2}\n{\"step\": 2, \"a\": 3", "1 a=2;");
}

static void a_bad_line_is_named(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"{\"step\": 1}\n{\"step\": 1}\n", "m:2: step 1 comes after step 1"},
        {"{\"step\": 1}\n\n{\"step\": 2, \"a\"\n", "m:3: not a JSON object"},
        {"{\"step\": 1}x\n", "m:1: not a JSON object"},
        {"{\"step\": 1, \"a\": 0x10}\n", "m:1: not a JSON object"},
        {"{\"step\": 1, \"a\": \"2\"}\n", "m:1: a is not a number"},
        {"{\"step\": 1.5}\n", "m:1: it has no step"},
        {"{}\n", "m:1: it has no step"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        wf_buffer seen = {0};
        assert_fails(read_text(&seen, cases[i][0]), WEFT_ERROR_FORMAT, cases[i][1]);
        wf_buffer_release(&seen);
    }
}

static void lines_may_span_reads(void **state) {
    (void)state;
    wf_buffer text = {0}, expected = {0};
    for (int step = 1; step <= 30000; step++) {
        assert_ok(wf_buffer_format(&text, "{\"step\": %d, \"a\": %.17g}\n", step, sqrt(step)));
        assert_ok(wf_buffer_format(&expected, "%d a=%.17g;", step, sqrt(step)));
    }
    expect_read(text.data, expected.data);
    wf_buffer_release(&text);
    wf_buffer_release(&expected);
}

int main(void) {
    const struct CMUnitTest tests[] = {test_in_scratch(any_spelling_of_a_line_reads_alike),
                                       test_in_scratch(a_line_being_written_is_left_out),
                                       test_in_scratch(a_bad_line_is_named),
                                       test_in_scratch(lines_may_span_reads)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
