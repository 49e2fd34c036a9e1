#include "support/test.h"

#include "base/memory.h"
#include "base/random.h"
#include "io/json.h"
#include "io/path.h"
#include "io/publish.h"
#include "support/faults.h"

#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void a_bad_file_is_named_with_its_line(void **state) {
    (void)state;
    json_t *value;
    test_write("bom.json", "\xef\xbb\xbf{\"a\": 1}");
    assert_ok(wf_json_load(&value, "bom.json"));
    assert_ok(wf_json_store("copy.json", value));
    json_decref(value);
    assert_string_equal(test_read("copy.json"), "{\n  \"a\": 1\n}\n");
    test_write("bad.json", "{\n\"a\": 1,\n}");
    assert_fails(wf_json_load(&value, "bad.json"), WEFT_ERROR_FORMAT, "bad.json, line 3");
    assert_null(value);
    assert_fails(wf_json_parse(&value, "", 0, "it"), WEFT_ERROR_FORMAT, "it is empty");
    assert_fails(wf_json_parse(&value, "[1]", 3, "it"), WEFT_ERROR_FORMAT, "JSON object");
    assert_fails(wf_json_parse_strict(&value, "{\"a\":1,\"a\":2}", 13, "it"), WEFT_ERROR_FORMAT,
                 "duplicate");
    assert_fails(wf_json_load(&value, "absent.json"), WEFT_ERROR_NOT_FOUND, "absent.json");
}

static void assert_number(double number, const char *expected) {
    wf_buffer text = {0};
    assert_ok(wf_json_format_number(&text, number));
    assert_string_equal(text.data, expected);
    wf_buffer_release(&text);
}

static void numbers_are_short_and_valid(void **state) {
    (void)state;
    assert_number(0, "0");
    assert_number(-0.0, "-0.0");
    assert_number(-4096, "-4096");
    assert_number(3e15, "3000000000000000");
    assert_number(1e300, "1e+300");
    assert_number(0.1, "0.1");
    assert_number(-2.5e-7, "-2.5e-07");
    assert_number(0.1 + 0.2, "0.30000000000000004");
    assert_number(NAN, "null");
    assert_number(-INFINITY, "null");
}

static void numbers_read_back_exactly(void **state) {
    (void)state;
    wf_buffer text = {0};
    for (uint64_t i = 0; i < 20000; i++) {
        uint64_t bits = wf_random_bits(1, i);
        double number;
        memcpy(&number, &bits, sizeof number);
        if (!isfinite(number))
            continue;
        text.length = 0;
        assert_ok(wf_json_format_number(&text, number));
        json_t *parsed = json_loads(text.data, JSON_DECODE_ANY, NULL);
        assert_true(json_is_number(parsed) && json_number_value(parsed) == number);
        json_decref(parsed);
    }
    wf_buffer_release(&text);
}

static void reals_within_a_value_are_short_and_stay_reals(void **state) {
    (void)state;
    static const char json[] = "{\"1.50\":[7.6,-2.0,3,1e+300,-0.0,true,false],"
                               "\"\\\\\":\"\\\"0.10\",\"e\":{\"x\":-2.5e-07}}";
    json_t *value;
    wf_buffer text = {0};
    assert_ok(wf_json_parse(&value, json, strlen(json), "it"));
    assert_ok(wf_json_format(&text, value, JSON_COMPACT));
    assert_string_equal(text.data, json);
    wf_buffer_release(&text);
    json_decref(value);
}

static void numbers_ignore_the_locale(void **state) {
    test_use_decimal_comma();
    char local[8];
    snprintf(local, sizeof local, "%.1f", 1.5);
    assert_string_equal(local, "1,5");
    numbers_are_short_and_valid(state);
    numbers_read_back_exactly(state);
    reals_within_a_value_are_short_and_stay_reals(state);
    assert_non_null(setlocale(LC_NUMERIC, "C"));
}

static void strings_are_escaped_and_checked(void **state) {
    (void)state;
    wf_buffer text = {0};
    assert_ok(wf_json_format_string(&text, "a\"\\\n\xc3\xa9/"));
    assert_string_equal(text.data, "\"a\\\"\\\\\\u000a\xc3\xa9/\"");
    wf_buffer_release(&text);
    assert_true(wf_json_is_utf8("\xf0\x9f\x98\x80"));
    static const char *const broken[] = {"\xc3", "\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80"};
    for (size_t i = 0; i < WF_COUNT(broken); i++)
        assert_false(wf_json_is_utf8(broken[i]));
}

static void bits_and_shapes_round_trip(void **state) {
    (void)state;
    uint64_t bits = 0;
    wf_shape shape;
    json_t *value = wf_json_bits(0xf123456789abcde0U);
    assert_true(wf_json_read_bits(&bits, value));
    assert_int_equal(bits, 0xf123456789abcde0U);
    assert_false(wf_json_read_shape(&shape, value));
    json_decref(value);
    value = wf_json_sizes((int64_t[]){3, 0}, 2);
    assert_true(wf_json_read_shape(&shape, value));
    assert_string_equal(wf_shape_describe(&shape).text, "[3, 0]");
    assert_false(wf_json_read_bits(&bits, value) || wf_json_read_bits(&bits, NULL));
    assert_ok(wf_json_append(value, json_integer(-1)));
    assert_false(wf_json_read_shape(&shape, value));
    assert_fails(wf_json_append(value, NULL), WEFT_ERROR_MEMORY, "JSON");
    json_decref(value);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(a_bad_file_is_named_with_its_line),
        cmocka_unit_test(numbers_are_short_and_valid),
        cmocka_unit_test(numbers_read_back_exactly),
        cmocka_unit_test(reals_within_a_value_are_short_and_stay_reals),
        test_in_scratch(numbers_ignore_the_locale),
        cmocka_unit_test(strings_are_escaped_and_checked),
        cmocka_unit_test(bits_and_shapes_round_trip),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
