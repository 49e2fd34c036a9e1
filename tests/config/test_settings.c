#include "support/test.h"

#include "base/memory.h"
#include "config/table.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static weft_settings *fresh(void) {
    weft_settings *settings;
    assert_ok(weft_settings_new(&settings));
    return settings;
}

static void expect(const weft_settings *settings, const char *key, const char *expected) {
    char *value;
    assert_ok(weft_settings_get(&value, settings, key));
    if (expected)
        assert_string_equal(value ? value : "(no value)", expected);
    else
        assert_null(value);
    weft_free(value);
}

static void defaults_are_typed_fields(void **state) {
    (void)state;
    weft_settings *settings = fresh();
    assert_int_equal(settings->train.batch_size, 8);
    assert_int_equal(settings->train.max_inflight_computations, 2);
    assert_int_equal(settings->model.compile, WF_PASS_FUSE | WF_PASS_REUSE);
    assert_true(settings->optimizer.eps == 1e-8 && settings->optimizer.beta2 == 0.95);
    assert_true(settings->optimizer.lr == WF_AUTO && settings->optimizer.schedule == WF_AUTO);
    assert_true(settings->data.shuffle);
    assert_null(settings->data.path);
    assert_ok(wf_settings_check(settings));
    weft_settings_free(settings);
}

static void choices_match_their_enums(void **state) {
    (void)state;
    weft_settings *settings = fresh();
#define EXPECT_CHOICE(key, word, value)                                                            \
    assert_ok(weft_settings_set(settings, #key, word));                                            \
    assert_int_equal(settings->key, value)
    EXPECT_CHOICE(run.device, "cpu", WF_DEVICE_CPU);
    EXPECT_CHOICE(model.compile, "fuse", WF_PASS_FUSE);
    EXPECT_CHOICE(model.export_dtype, "bf16", WF_EXPORT_BF16);
    EXPECT_CHOICE(model.export_dtype, "fp16", WF_EXPORT_FP16);
    EXPECT_CHOICE(data.packing, "best_fit", WF_PACKING_BEST_FIT);
    EXPECT_CHOICE(data.packing, "none", WF_PACKING_NONE);
    EXPECT_CHOICE(data.overlong, "drop", WF_OVERLONG_DROP);
    EXPECT_CHOICE(data.overlong, "error", WF_OVERLONG_ERROR);
    EXPECT_CHOICE(optimizer.schedule, "cosine", WF_SCHEDULE_COSINE);
    EXPECT_CHOICE(optimizer.schedule, "linear", WF_SCHEDULE_LINEAR);
    EXPECT_CHOICE(optimizer.schedule, "wsd", WF_SCHEDULE_WSD);
    weft_settings_free(settings);
}

static void values_are_read_and_written_back(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"train.steps", "1e3", "1000"},
        {"train.steps", "auto", NULL},
        {"train.seed", "9223372036854775807", "9223372036854775807"},
        {"train.batch_size", "3", "3"},
        {"train.batch_size", "null", "8"},
        {"optimizer.lr", "3e-5", "3.0e-05"},
        {"optimizer.lr", "0.30000000000000004", "0.30000000000000004"},
        {"optimizer.lr", "-0", "0"},
        {"optimizer.lr", NULL, NULL},
        {"train.spike_factor", "0", "0"},
        {"data.shuffle", "False", "false"},
        {"model.compile", "false", "false"},
        {"model.compile", "[]", "false"},
        {"model.compile", "reuse,fuse", "true"},
        {"model.compile", "['reuse']", "[reuse]"},
        {"run.device", "auto", "auto"},
        {"data.path", "a b=c.txt", "a b=c.txt"},
        {"data.path", "null", NULL},
        {"prompt", "null", "null"},
        {"prompt", "", ""},
    };
    weft_settings *settings = fresh();
    for (size_t i = 0; i < WF_COUNT(cases); i++) {
        assert_ok(weft_settings_set(settings, cases[i][0], cases[i][1]));
        expect(settings, cases[i][0], cases[i][2]);
    }
    weft_settings_free(settings);
}

static void a_refused_value_is_explained_and_changes_nothing(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"train.steps", "-1", "an integer from 1"},
        {"train.steps", "2.5", "an integer"},
        {"train.steps", "10k", "an integer"},
        {"train.steps", "", "an integer"},
        {"train.seed", "9223372036854775808", "an integer"},
        {"train.batch_size", "auto", "an integer"},
        {"optimizer.lr", "nan", "a number"},
        {"optimizer.lr", "1e999", "a number"},
        {"optimizer.lr", "0,1", "a number"},
        {"optimizer.beta1", "1", "below 1"},
        {"generate.top_p", "0", "above 0"},
        {"train.spike_factor", "1", "above 1"},
        {"data.shuffle", "maybe", "true or false"},
        {"data.packing", "best", "concat, best_fit or none"},
        {"model.compile", "[fuse, unroll]", "fuse, reuse"},
        {"model.compile", "[fuse", "fuse, reuse"},
        {"model.precision", "fp8", "fp32, bf16 or int8"},
        {"data.path", "", "is empty"},
        {"prompt", "\xC3(", "UTF-8"},
    };
    weft_settings *settings = fresh();
    for (size_t i = 0; i < WF_COUNT(cases); i++) {
        char *before;
        assert_ok(weft_settings_get(&before, settings, cases[i][0]));
        assert_fails(weft_settings_set(settings, cases[i][0], cases[i][1]), WEFT_ERROR_SETTINGS,
                     cases[i][2]);
        assert_non_null(strstr(weft_last_error(), cases[i][0]));
        expect(settings, cases[i][0], before);
        weft_free(before);
    }
    weft_settings_free(settings);
}

static void an_unknown_key_suggests_the_nearest(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"train.stpes", "mean train.steps?"},
        {"optimiser.lr", "mean optimizer.lr?"},
        {"lr", "mean optimizer.lr?"},
        {"train.lr", "mean optimizer.lr?"},
        {"data.batch_size", "mean train.batch_size?"},
        {"data.pth", "mean data.path?"},
        {"data.seqlen", "mean data.seq_len?"},
        {"model", "mean model.path?"},
        {"temperature", "mean generate.temperature?"},
        {"grop.temperature", "mean grpo.temperature?"},
        {"logging.project", "the nearest is"},
    };
    weft_settings *settings = fresh();
    for (size_t i = 0; i < WF_COUNT(cases); i++)
        assert_fails(weft_settings_set(settings, cases[i][0], "1"), WEFT_ERROR_SETTINGS,
                     cases[i][1]);
    weft_settings_free(settings);
}

static void two_ways_to_decide_one_thing_conflict(void **state) {
    (void)state;
    static const char *const cases[][2] = {{"model.path", "model.preset"},
                                           {"model.config", "model.preset"},
                                           {"train.steps", "train.epochs"},
                                           {"eval.path", "eval.fraction"}};
    for (size_t i = 0; i < WF_COUNT(cases); i++) {
        weft_settings *settings = fresh();
        assert_ok(weft_settings_set(settings, cases[i][0], "2"));
        assert_ok(wf_settings_check(settings));
        assert_ok(weft_settings_set(settings, cases[i][1], i == 3 ? "0.5" : "2"));
        assert_fails(wf_settings_check(settings), WEFT_ERROR_SETTINGS, cases[i][1]);
        weft_settings_free(settings);
    }
}

static void yaml_keys_are_nested_or_dotted(void **state) {
    (void)state;
    test_write("a.yaml", "\xEF\xBB\xBFtrain:\r\n  steps: &n 5 # five\r\n  seed: *n\r\n"
                         "data.columns: {text: body}\r\nmodel.compile:\r\n  - reuse\r\n"
                         "eval:\r\noptimizer: {lr: ~}\r\nrun.dir: 'null'\r\n");
    weft_settings *settings = fresh();
    assert_ok(weft_settings_set(settings, "optimizer.lr", "1"));
    assert_ok(weft_settings_set(settings, "train.batch_size", "3"));
    assert_ok(weft_settings_load(settings, "a.yaml"));
    expect(settings, "train.steps", "5");
    expect(settings, "train.seed", "5");
    expect(settings, "data.columns.text", "body");
    expect(settings, "model.compile", "[reuse]");
    expect(settings, "optimizer.lr", NULL);
    expect(settings, "run.dir", "null");
    expect(settings, "train.batch_size", "3");
    weft_settings_free(settings);
}

static void bad_yaml_is_named_by_line_and_changes_nothing(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"train.seed: 1\ntrain:\n  seed: 2\n", "a.yaml:3: train.seed is already set on line 1"},
        {"train.seed: 1\noptimiser:\n  lr: 2\n", "a.yaml:3: unknown setting optimiser.lr; did"},
        {"train.seed: 1\ntrain.steps: no\n", "a.yaml:2: train.steps cannot be \"no\""},
        {"train.seed: [1]\n", "a.yaml:1: train.seed takes an integer"},
        {"train:\n  seed: {a: 1}\n", "a.yaml:2: train.seed takes an integer"},
        {"train: 5\n", "a.yaml:1: train is a group"},
        {"train.seed: 1\n\tx: 2\n", "a.yaml:2: not valid YAML"},
        {"train:\n\tseed: 2\n", "indent with spaces, not tabs"},
        {"```yaml\ntrain.seed: 2\n```\n", "remove the Markdown fence"},
        {"train:\n  seed:2\n", "a.yaml:2: under train, write `key: value`"},
        {"train:\n  seed:\u00A02\n", "an ordinary space after the colon"},
        {"train:\n  seed=2\n", "in place of seed=2"},
        {"train.seed: 1\n---\ntrain.steps: 2\n", "a.yaml:2: a second document"},
        {"train: &self\n  seed: 1\n  again: *self\n", "unknown setting train.again"},
        {"data.path: \"a\\0b\"\n", "data.path takes a path"},
        {"[[[[[[[[[[[[[[[[[[[[[[[[", "nested more deeply"},
        {"? [a]\n: 1\n", "a key must be a name"},
        {"train.seed=1\n", "a.yaml:1: expected settings"},
        {"# nothing\n", "a.yaml is empty"},
        {"", "a.yaml is empty"},
        {"train.seed: 1\nversion: 0.1.0", "a.yaml:2: version is that of the file's format"},
        {"version: [1]", "an integer from 1"},
        {"train: {version: 1}", "unknown setting train.version"},
    };
    weft_settings *settings = fresh();
    for (size_t i = 0; i < WF_COUNT(cases); i++) {
        test_write("a.yaml", cases[i][0]);
        assert_fails(weft_settings_load(settings, "a.yaml"), WEFT_ERROR_SETTINGS, cases[i][1]);
        expect(settings, "train.seed", "0");
    }
    assert_fails(weft_settings_load(settings, "b.yaml"), WEFT_ERROR_NOT_FOUND, "b.yaml");
    weft_settings_free(settings);
}

static void expect_round_trip(const weft_settings *settings) {
    char *yaml;
    assert_ok(wf_settings_to_yaml(&yaml, settings, ~0U));
    test_write("out.yaml", yaml);
    wf_free(yaml);
    weft_settings *loaded = fresh();
    assert_ok(weft_settings_set(loaded, "train.steps", "99")); /* which the file must undo */
    assert_ok(weft_settings_load(loaded, "out.yaml"));
    for (size_t i = 0; i < wf_setting_table_size; i++) {
        char *value;
        assert_ok(weft_settings_get(&value, settings, wf_setting_table[i].key));
        expect(loaded, wf_setting_table[i].key, value);
        weft_free(value);
    }
    assert_true(loaded->optimizer.lr == settings->optimizer.lr);
    weft_settings_free(loaded);
}

static void any_text_survives_yaml(void **state) {
    (void)state;
    static const char *const texts[] = {
        "null",
        "",
        " a: [b] # c ",
        "\"q\" \\n 'x'",
        "one\ntwo\r\n\tthree\x01\x7F",
        "é\xC2\x85\xE2\x80\xA8\xEF\xBB\xBF\xEF\xBF\xBF\xF0\x9F\x99\x82",
        "%s $(x) *a &b !c"};
    weft_settings *settings = fresh();
    expect_round_trip(settings);
    assert_ok(weft_settings_set(settings, "optimizer.lr", "1.2345678901234567e-7"));
    assert_ok(weft_settings_set(settings, "model.compile", "fuse"));
    for (size_t i = 0; i < WF_COUNT(texts); i++) {
        assert_ok(weft_settings_set(settings, "prompt", texts[i]));
        expect_round_trip(settings);
    }
    weft_settings_free(settings);
}

static void numbers_ignore_the_hosts_locale(void **state) {
    (void)state;
    test_use_decimal_comma();
    weft_settings *settings = fresh();
    assert_ok(weft_settings_set(settings, "optimizer.lr", "0.25"));
    assert_true(settings->optimizer.lr == 0.25);
    expect(settings, "optimizer.lr", "0.25");
    assert_string_equal(localeconv()->decimal_point, ",");
    weft_settings_free(settings);
    setlocale(LC_NUMERIC, "C");
}

static void a_copy_is_independent(void **state) {
    (void)state;
    weft_settings *settings = fresh(), *copy;
    assert_ok(weft_settings_set(settings, "data.path", "a"));
    assert_ok(weft_settings_copy(&copy, settings));
    assert_ok(weft_settings_set(settings, "data.path", "b"));
    weft_settings_free(settings);
    expect(copy, "data.path", "a");
    assert_fails(weft_settings_set(NULL, "data.path", "a"), WEFT_ERROR_ARGUMENT, "settings");
    assert_fails(weft_settings_set(copy, NULL, "a"), WEFT_ERROR_ARGUMENT, "key");
    weft_settings_free(copy);
}

static void a_tilde_starts_a_path_in_the_home_folder(void **state) {
    (void)state;
    weft_settings *settings = fresh();
    static const char *const cases[][3] = {{"data.path", "~/texts/*.txt", "/home/ann/texts/*.txt"},
                                           {"run.dir", "~", "/home/ann"},
                                           {"run.dir", "~old/a~/b", "~old/a~/b"},
                                           {"prompt", "~/", "~/"}};
    assert_int_equal(setenv("HOME", "/home/ann", 1), 0);
    for (size_t i = 0; i < WF_COUNT(cases); i++) {
        assert_ok(weft_settings_set(settings, cases[i][0], cases[i][1]));
        expect(settings, cases[i][0], cases[i][2]);
    }
    assert_int_equal(unsetenv("HOME"), 0);
    assert_fails(weft_settings_set(settings, "run.dir", "~/a"), WEFT_ERROR_SETTINGS, "HOME");
    weft_settings_free(settings);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_are_typed_fields),
        cmocka_unit_test(choices_match_their_enums),
        cmocka_unit_test(values_are_read_and_written_back),
        cmocka_unit_test(a_refused_value_is_explained_and_changes_nothing),
        cmocka_unit_test(an_unknown_key_suggests_the_nearest),
        cmocka_unit_test(two_ways_to_decide_one_thing_conflict),
        test_in_scratch(yaml_keys_are_nested_or_dotted),
        test_in_scratch(bad_yaml_is_named_by_line_and_changes_nothing),
        test_in_scratch(any_text_survives_yaml),
        test_in_scratch(numbers_ignore_the_hosts_locale),
        cmocka_unit_test(a_copy_is_independent),
        cmocka_unit_test(a_tilde_starts_a_path_in_the_home_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
