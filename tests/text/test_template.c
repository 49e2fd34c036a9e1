/* The interpreter's marks, refusals and limits. tests/reference compares it with Jinja itself. */
#include "support/test.h"

#include "base/memory.h"
#include "text/template/template.h"

#include <string.h>

static weft_status render(wf_rendering *out, const char *source) {
    json_t *variables =
        json_pack("{s[{ssss}{ssss}]s{sssf}}", "messages", "role", "user", "content", "Hi", "role",
                  "assistant", "content", "Yes", "d", "z", "é<&/", "a", 1.0);
    if (!variables)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory");
    wf_template *template;
    weft_status status = wf_template_open(&template, (wf_bytes){source, strlen(source)}, "t");
    if (status == WEFT_OK)
        status = wf_template_render(out, template, variables);
    wf_template_close(template);
    json_decref(variables);
    return status;
}

static weft_status try_template(const char *source) {
    wf_rendering rendering = {0};
    weft_status status = render(&rendering, source);
    wf_rendering_release(&rendering);
    return status;
}

static void assert_renders(const char *source, const char *expected) {
    wf_rendering rendering = {0};
    assert_ok(render(&rendering, source));
    assert_string_equal(rendering.text.data, expected);
    wf_rendering_release(&rendering);
}

static void values_print_as_in_python_whatever_the_locale(void **state) {
    (void)state;
    assert_renders("{{ d | tojson }}", "{\"z\": \"é<&/\", \"a\": 1.0}");
    assert_renders("{{ [none, true, \"it's\", (1,), missing] }}{{ missing }}",
                   "[None, True, \"it's\", (1,), Undefined]");
    test_use_decimal_comma();
    assert_renders("{{ 1.5, 1e16, 2.5e-5, '0.25' | float, 1.25 | round(1) }}",
                   "(1.5, 1e+16, 2.5e-05, 0.25, 1.2)");
}

static void turns_and_tags_are_marked(void **state) {
    (void)state;
    wf_rendering rendering = {0};
    assert_ok(render(&rendering,
                     "{% for m in messages %}{% endfor %}\n"
                     "{% for m in messages %}\n"
                     "  {{- m.role[0] }}:{% generation %}{{ m.content }}{% endgeneration %};"
                     "{% endfor %}"));
    assert_string_equal(rendering.text.data, "u:Hi;a:Yes;");
    assert_int_equal(rendering.turns.count, 1);
    assert_memory_equal(rendering.turns.items, ((wf_span[]){{5, 11}}), sizeof(wf_span));
    assert_int_equal(rendering.tagged.count, 2);
    assert_memory_equal(rendering.tagged.items, ((wf_span[]){{2, 4}, {7, 10}}),
                        2 * sizeof(wf_span));
    wf_rendering_release(&rendering);
}

static void mistakes_name_their_line(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"\n\n{{ a.b }}", "t, line 3: 'a' is undefined"},
        {"{{ 'a\n' }}\r\n{{ 1 + 'a' }}", "t, line 3: cannot apply + to an integer and a string"},
        {"\n{{ raise_exception('No ' ~ 1) }}", "t, line 2: the template says: No 1"},
        {"{% if 1 %}\n{% endfor %}", "t, line 2: expected 'endif' and found 'endfor'"},
        {"{% for a in b %}", "expected 'endfor' and found the end of the template"},
        {"{% endif %}", "'endif' belongs to no open block"},
        {"\n{{ 'a }}\n\n", "t, line 2: a string is not closed"},
        {"{% break %}", "outside any loop"},
        {"\n\xff", "t, line 2: not valid UTF-8"},
        {"{{ 2 ** 64 }}", "more than 64 bits"},
        {"{% set d.a = 2 %}", "cannot set an attribute of a dict"},
    };
    for (size_t i = 0; i < WF_COUNT(cases); i++)
        assert_fails(try_template(cases[i][0]), WEFT_ERROR_FORMAT, cases[i][1]);
}

static void what_is_missing_is_refused_by_name(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"{% include 'other' %}", "the tag 'include'"},
        {"{{ 1 | wordwrap }}", "the filter 'wordwrap'"},
        {"{{ 1 is escaped }}", "the test 'escaped'"},
        {"{{ messages.pop() }}", "the method 'pop'"},
        {"{{ lipsum() }}", "the function 'lipsum'"},
        {"{{ '%5d' % 1 }}", "the format '%5d'"},
        {"{{ 'a' | trim(1, 2) }}", "given to 'trim'"},
        {"{% for a in b recursive %}", "'recursive'"},
    };
    for (size_t i = 0; i < WF_COUNT(cases); i++)
        assert_fails(try_template(cases[i][0]), WEFT_ERROR_UNSUPPORTED, cases[i][1]);
}

static void runaway_templates_meet_a_limit(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "limit of 400 levels"},
        {"{% set n = namespace(a=1) %}{% for i in range(999) %}{% set n.a = [n.a] %}{% endfor %}{{ "
         "n.a }}",
         "limit of 400 levels"},
        {"{% set r = range(9999) %}{% for i in r %}{% for j in r %}{% endfor %}{% endfor %}",
         "limit of 20,000,000 steps"},
        {"{{ range(100001) }}", "limit of 100,000"},
        {"{% set s = 'a' * 99999 %}{% for i in range(999) %}{{ s }}{% endfor %}",
         "writes more than the limit of 64"},
        {"{{ [1] * 9999999999 }}", "of memory"},
    };
    for (size_t i = 0; i < WF_COUNT(cases); i++)
        assert_fails(try_template(cases[i][0]), WEFT_ERROR_FORMAT, cases[i][1]);

    static const char *const nests[][3] = {{"{{ ", "(", "}}"},
                                           {"{{ ", "not ", "}}"},
                                           {"{{ ", "- ", " }}"},
                                           {"", "{% if 1 %}", ""},
                                           {"{% set ", "(", "%}"}};
    for (size_t i = 0; i < WF_COUNT(nests); i++) {
        wf_buffer source = {0};
        for (int level = 0; level < 5000; level++)
            assert_ok(wf_buffer_format(&source, "%s", nests[i][level > 0]));
        assert_ok(wf_buffer_format(&source, "%s", nests[i][2]));
        assert_fails(try_template(source.data), WEFT_ERROR_FORMAT, "limit of 400 levels");
        wf_buffer_release(&source);
    }
}

static const char busy_template[] =
    "{# note #}{% macro f(a, b=[1, {'k': 2.5}]) %}{{ a | tojson(indent=1) ~ b }}{% endmacro %}"
    "{% set n = namespace(c=0) %}{% for m in messages[::-1] if m.role is not none %}"
    "{% set t | upper %}{{ f(m) }}{% endset %}{% set n.c = n.c + loop.index %}"
    "{% generation %}{{ t.split('\\n')[1:] | map('trim') | sort | join(',') }}{% endgeneration %}"
    "{% else %}{% raw %}{{{% endraw %}{% endfor %}{{ 0 < n.c < 9 and ('ab' * 9000) | length }}";

static void a_template_cut_anywhere_renders_or_is_refused(void **state) {
    (void)state;
    int refusals = 0;
    assert_ok(try_template(busy_template));
    for (size_t at = 0; at < sizeof busy_template - 1; at++) {
        char source[sizeof busy_template];
        memcpy(source, busy_template, at);
        memcpy(source + at, busy_template + at + 1, sizeof source - at - 1);
        for (int is_cut = 0; is_cut < 2; is_cut++, source[at] = '\0') {
            if (try_template(source) == WEFT_OK)
                continue;
            assert_non_null(strstr(weft_last_error(), "t, line 1: "));
            refusals++;
        }
    }
    assert_true(refusals > 400);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(turns_and_tags_are_marked),
        cmocka_unit_test(mistakes_name_their_line),
        cmocka_unit_test(what_is_missing_is_refused_by_name),
        cmocka_unit_test(runaway_templates_meet_a_limit),
        cmocka_unit_test(a_template_cut_anywhere_renders_or_is_refused),
        test_in_scratch(values_print_as_in_python_whatever_the_locale),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
