/* A suite, optionally a baseline, which stands for each case's curves too, and a step's log. */
#include "fuzz.h"

#include "suite/check/baseline.h"
#include "suite/check/step_log.h"
#include "suite/check/verdict.h"

#include <math.h>
#include <string.h>

/* What a case stores of its curves must come back as it was. */
static void check_round_trip(const wf_case *owner, const wf_curves *curves) {
    wf_curves loaded;
    assert_ok(wf_baseline_store("stored.json", owner, curves));
    assert_ok(wf_baseline_load(&loaded, "stored.json"));
    for (size_t n = 0; n < owner->check_count; n++) {
        const wf_check *c = &owner->checks[n];
        const wf_curve *before = wf_curves_find(curves, c->metric);
        if (!c->uses_baseline || !before)
            continue;
        const wf_curve *after = wf_curves_find(&loaded, c->metric);
        assert_int_equal(after ? after->count : 0, before->count);
        for (size_t i = 0; after && i < before->count; i++) {
            wf_point a = before->points[i], b = after->points[i];
            assert_true(a.step == b.step && (isnan(a.value) ? isnan(b.value) : a.value == b.value));
        }
    }
    wf_curves_release(&loaded);
}

static void check_case(const wf_suite *suite, size_t index, const wf_curves *curves) {
    const wf_case *owner = &suite->cases[index];
    assert_true(wf_path_is_plain_name(owner->name) && owner->step_count > 0);
    for (size_t i = 0; i < owner->step_count; i++)
        assert_true(owner->steps[i].setup.ranks > 0 && owner->steps[i].setup.timeout > 0);
    for (size_t n = 0; n < owner->check_count; n++) {
        const wf_check *c = &owner->checks[n];
        assert_true(!wf_check_uses_case(c) || c->other < index);
        wf_check_verdict verdict = {0};
        assert_ok(wf_check_verdict_entitle(&verdict, c, suite));
        assert_ok(wf_check_verdict_reach(&verdict, c, curves,
                                         c->kind == WF_CHECK_BOUNDS ? NULL : curves));
        /* No curve differs from itself. */
        assert_false(wf_text_starts_with(verdict.remark.data, "off by") ||
                     wf_text_starts_with(verdict.remark.data, "slower by"));
        wf_check_verdict_release(&verdict);
    }
    if (index == 0 && curves->count > 0)
        check_round_trip(owner, curves);
}

static weft_status read_log(void) {
    wf_buffer log = {0};
    json_t *result = NULL;
    assert_ok(wf_step_log_load(&log, "step.log"));
    wf_log_line cause = wf_step_log_cause(&log);
    assert_null(strpbrk(cause.text, "\n\033"));
    weft_status status = log.length > 0 ? wf_step_log_result(&result, &log) : WEFT_OK;
    json_decref(result);
    wf_buffer_release(&log);
    return status;
}

static weft_status run(wf_bytes input) {
    fuzz_write("suite.yaml", fuzz_take_part(&input));
    wf_bytes baseline = fuzz_take_part(&input);
    fuzz_write("baseline.json", baseline);
    fuzz_write("step.log", input);
    wf_suite suite;
    wf_curves curves = {0};
    weft_status status;
    WF_CHECK(wf_suite_read(&suite, "suite.yaml", NULL));
    assert_ok(wf_suite_choose(&suite, NULL));
    if (baseline.data)
        WF_CHECK(wf_baseline_load(&curves, "baseline.json"));
    for (size_t i = 0; i < suite.case_count; i++)
        check_case(&suite, i, &curves);
    status = read_log();
done:
    wf_curves_release(&curves);
    wf_suite_release(&suite);
    return status;
}

const fuzz_target fuzz_suite = {"suite", run};
