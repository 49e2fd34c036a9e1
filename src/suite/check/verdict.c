#include "suite/check/verdict.h"

#include "base/memory.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The steps that a check looks at, up to the first that cannot be compared. */
typedef struct comparison {
    const wf_check *check;
    wf_point *own, *expected; /* `count` of each, at the same steps; under bounds both are `own` */
    size_t count;
    bool is_cut_short;
    int64_t bad_step;
    const wf_point *bad_own, *bad_expected; /* at that step, or NULL where it is missing */
} comparison;

void wf_check_verdict_set_step(wf_check_verdict *verdict, int64_t step) {
    snprintf(verdict->step.text, sizeof verdict->step.text, "%" PRId64, step);
}

void wf_check_verdict_release(wf_check_verdict *verdict) {
    wf_buffer_release(&verdict->title);
    wf_buffer_release(&verdict->remark);
    *verdict = (wf_check_verdict){0};
}

static wf_label label_of(const wf_point *point, int digits) {
    wf_label label = {"missing"};
    if (point)
        snprintf(label.text, sizeof label.text, isnan(point->value) ? "NaN" : "%.*g", digits,
                 point->value);
    return label;
}

/* With enough digits to tell the two apart. */
static void show(wf_check_verdict *out, int64_t step, const wf_point *own,
                 const wf_point *expected) {
    wf_check_verdict_set_step(out, step);
    for (int digits = 8; digits <= 17; digits++) {
        out->value = label_of(own, digits);
        out->expected = label_of(expected, digits);
        if (strcmp(out->value.text, out->expected.text) != 0)
            return;
    }
}

/* ---- Pairing the steps ---- */

static const wf_point *point_within(const wf_curve *curve, size_t at, int64_t to_step) {
    return at < curve->count && curve->points[at].step <= to_step ? &curve->points[at] : NULL;
}

static size_t count_before(const wf_curve *curve, int64_t step) {
    size_t count = 0;
    while (count < curve->count && curve->points[count].step < step)
        count++;
    return count;
}

static void pair_steps(comparison *pairs, const wf_curve *own, const wf_curve *expected) {
    int64_t from = pairs->check->from_step, to = pairs->check->to_step;
    if (from == WF_LAST_STEP)
        from = wf_max(own->points[own->count - 1].step, expected->points[expected->count - 1].step);
    for (size_t i = count_before(own, from), j = count_before(expected, from);; i++, j++) {
        const wf_point *a = point_within(own, i, to), *b = point_within(expected, j, to);
        if (!a && !b)
            return;
        int64_t step = wf_min(a ? a->step : INT64_MAX, b ? b->step : INT64_MAX);
        a = a && a->step == step ? a : NULL;
        b = b && b->step == step ? b : NULL;
        if (!a || !b || !isfinite(a->value) || !isfinite(b->value)) {
            *pairs = (comparison){
                pairs->check, pairs->own, pairs->expected, pairs->count, true, step, a, b};
            return;
        }
        pairs->own[pairs->count] = *a;
        pairs->expected[pairs->count++] = *b;
    }
}

/* ---- Judging one value ---- */

static double allowance(const wf_check *check, double expected) {
    return check->absolute + check->relative * fabs(expected);
}

/* How far the value is from the expected one, on the side that counts. */
static double shortfall(const wf_check *check, double value, double expected) {
    if (check->kind == WF_CHECK_SAME)
        return fabs(value - expected);
    return check->more_is_faster ? expected - value : value - expected;
}

static bool passes(const wf_check *check, double value, double expected) {
    if (check->kind == WF_CHECK_BOUNDS)
        return value >= check->at_least && value <= check->at_most;
    return shortfall(check, value, expected) <= allowance(check, expected);
}

static weft_status reject(wf_check_verdict *out, const wf_check *check, wf_point own,
                          wf_point expected) {
    bool is_low = own.value < check->at_least;
    if (check->kind == WF_CHECK_BOUNDS)
        expected.value = is_low ? check->at_least : check->at_most;
    show(out, own.step, &own, &expected);
    if (check->kind == WF_CHECK_BOUNDS)
        return wf_check_verdict_fail(out, "too %s", is_low ? "low" : "high");
    return wf_check_verdict_fail(
        out, "%s by %.3g, with %.3g allowed", check->kind == WF_CHECK_SAME ? "off" : "slower",
        shortfall(check, own.value, expected.value), allowance(check, expected.value));
}

/* ---- Judging them all ---- */

/* By nearest rank: how many of the values are at or below the percentile. */
static size_t rank_of(const comparison *pairs) {
    double percentile = pairs->check->percentile;
    return percentile > 0 ? (size_t)ceil(percentile * (double)pairs->count / 100) : pairs->count;
}

static int compare_values(const void *a, const void *b) {
    const wf_point *first = a, *second = b;
    if (first->value != second->value)
        return first->value < second->value ? -1 : 1;
    return (first->step > second->step) - (first->step < second->step);
}

static weft_status judge_percentile(wf_check_verdict *out, const comparison *pairs) {
    qsort(pairs->own, pairs->count, sizeof *pairs->own, compare_values);
    qsort(pairs->expected, pairs->count, sizeof *pairs->expected, compare_values);
    wf_point own = pairs->own[rank_of(pairs) - 1], expected = pairs->expected[rank_of(pairs) - 1];
    if (!passes(pairs->check, own.value, expected.value))
        return reject(out, pairs->check, own, expected);
    WF_TRY(wf_buffer_format(&out->remark, "%.6g", own.value));
    if (pairs->check->kind == WF_CHECK_BOUNDS)
        return WEFT_OK;
    return wf_buffer_format(&out->remark, " against %.6g", expected.value);
}

static weft_status describe_pass(wf_check_verdict *out, const comparison *pairs) {
    const wf_check *check = pairs->check;
    WF_TRY(wf_buffer_format(&out->remark, "%zu step%s", pairs->count, pairs->count > 1 ? "s" : ""));
    if (check->kind != WF_CHECK_SAME)
        return WEFT_OK;
    double largest = 0;
    for (size_t i = 0; i < pairs->count; i++)
        largest = fmax(largest, shortfall(check, pairs->own[i].value, pairs->expected[i].value));
    if (largest == 0)
        return wf_buffer_format(&out->remark, ", identical");
    return wf_buffer_format(&out->remark, ", off by at most %.2g", largest);
}

static weft_status reject_bad_step(wf_check_verdict *out, const comparison *pairs) {
    show(out, pairs->bad_step, pairs->bad_own, pairs->bad_expected);
    if (pairs->check->kind == WF_CHECK_BOUNDS)
        out->expected = (wf_label){0};
    return wf_check_verdict_fail(out, pairs->bad_own && pairs->bad_expected ? "not finite"
                                                                            : "a step is missing");
}

static weft_status judge(wf_check_verdict *out, const comparison *pairs) {
    const wf_check *check = pairs->check;
    if (check->percentile > 0 && pairs->is_cut_short)
        return reject_bad_step(out, pairs);
    if (pairs->count == 0 && !pairs->is_cut_short)
        return wf_check_verdict_fail(out, "none of those steps has %s", check->metric);
    if (check->percentile > 0 && check->kind != WF_CHECK_SAME)
        return judge_percentile(out, pairs);
    size_t passing = 0, first = 0;
    for (size_t i = pairs->count; i-- > 0;)
        if (passes(check, pairs->own[i].value, pairs->expected[i].value))
            passing++;
        else
            first = i;
    if (passing >= rank_of(pairs))
        return pairs->is_cut_short ? reject_bad_step(out, pairs) : describe_pass(out, pairs);
    WF_TRY(reject(out, check, pairs->own[first], pairs->expected[first]));
    if (pairs->count == 1)
        return WEFT_OK;
    return wf_buffer_format(&out->remark, "; %zu of %zu steps fail", pairs->count - passing,
                            pairs->count);
}

static weft_status reject_metric(wf_check_verdict *out, const wf_check *check,
                                 const wf_curves *curves) {
    WF_TRY(wf_check_verdict_fail(out, "the run has no %s; it has ", check->metric));
    for (size_t i = 0; i < curves->count; i++)
        WF_TRY(wf_buffer_format(&out->remark, "%s%s", i > 0 ? ", " : "", curves->items[i].name));
    return WEFT_OK;
}

weft_status wf_check_verdict_reach(wf_check_verdict *out, const wf_check *check,
                                   const wf_curves *curves, const wf_curves *reference) {
    const wf_curve *own = wf_curves_find(curves, check->metric);
    if (!own)
        return reject_metric(out, check, curves);
    const wf_curve *expected = reference ? wf_curves_find(reference, check->metric) : own;
    if (!expected)
        return wf_check_verdict_fail(out,
                                     check->uses_baseline
                                         ? "the baseline has no %s; check.update=true adds it"
                                         : "the other case has no %s",
                                     check->metric);
    comparison pairs = {check};
    WF_TRY(WF_NEW(pairs.own, 2 * own->count));
    pairs.expected = pairs.own + own->count;
    pair_steps(&pairs, own, expected);
    weft_status status;
    if (!pairs.is_cut_short && check->to_step != WF_LAST_STEP &&
        check->to_step > curves->last_step) {
        wf_check_verdict_set_step(out, curves->last_step + 1);
        out->value = label_of(NULL, 0);
        status = wf_check_verdict_fail(out, "the run ends before step %" PRId64, check->to_step);
    } else {
        status = judge(out, &pairs);
    }
    wf_free(pairs.own);
    return status;
}

/* ---- The title ---- */

static weft_status entitle_range(wf_buffer *title, const wf_check *check) {
    if (check->from_step == WF_LAST_STEP)
        return wf_buffer_format(title, ", last step");
    if (check->from_step == check->to_step)
        return wf_buffer_format(title, ", step %" PRId64, check->to_step);
    if (check->from_step > 0)
        WF_TRY(wf_buffer_format(title, ", from step %" PRId64, check->from_step));
    if (check->to_step != WF_LAST_STEP)
        WF_TRY(wf_buffer_format(title, "%s to step %" PRId64, check->from_step > 0 ? "" : ",",
                                check->to_step));
    return check->percentile > 0 ? wf_buffer_format(title, ", p%g", check->percentile) : WEFT_OK;
}

weft_status wf_check_verdict_entitle(wf_check_verdict *verdict, const wf_check *check,
                                     const wf_suite *suite) {
    wf_buffer *title = &verdict->title;
    WF_TRY(wf_buffer_format(title, "%s", check->metric));
    if (check->kind != WF_CHECK_BOUNDS)
        WF_TRY(wf_buffer_format(
            title, " %s %s", check->kind == WF_CHECK_SAME ? "same as" : "no slower than",
            check->uses_baseline ? WF_BASELINE : suite->cases[check->other].name));
    if (isfinite(check->at_least))
        WF_TRY(wf_buffer_format(title, " at least %g", check->at_least));
    if (isfinite(check->at_most))
        WF_TRY(wf_buffer_format(title, " at most %g", check->at_most));
    return entitle_range(title, check);
}
