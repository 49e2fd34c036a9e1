#include "suite/check/outcome.h"

#include "base/memory.h"
#include "suite/check/baseline.h"

bool wf_outcome_failed(const wf_outcome *outcome) {
    for (size_t i = 0; i < outcome->verdict_count; i++)
        if (outcome->verdicts[i].result == WF_RESULT_FAILED)
            return true;
    return outcome->run.result == WF_RESULT_FAILED;
}

void wf_outcome_release(wf_outcome *outcome) {
    for (size_t i = 0; i < outcome->verdict_count; i++)
        wf_check_verdict_release(&outcome->verdicts[i]);
    wf_free(outcome->verdicts);
    wf_check_verdict_release(&outcome->run);
    wf_buffer_release(&outcome->log);
    wf_curves_release(&outcome->curves);
    *outcome = (wf_outcome){0};
}

weft_check_result wf_outcomes_count(const wf_outcome *outcomes, const wf_suite *suite) {
    weft_check_result counts = WEFT_INIT(weft_check_result);
    for (size_t i = 0; i < suite->case_count; i++)
        if (!outcomes[i].is_complete)
            counts.skipped += suite->cases[i].is_needed;
        else if (wf_outcome_failed(&outcomes[i]))
            counts.failed++;
        else
            counts.passed++;
    return counts;
}

/* ---- Judging ---- */

typedef struct baseline {
    char *path;
    wf_curves curves;
    wf_failure trouble; /* in reading it */
} baseline;

static weft_status judge_by_baseline(wf_check_verdict *out, const wf_check *check,
                                     const wf_curves *curves, const baseline *stored) {
    if (stored->trouble.status == WEFT_ERROR_NOT_FOUND)
        return wf_check_verdict_fail(out, "there is no %s; check.update=true writes it",
                                     stored->path);
    if (stored->trouble.status != WEFT_OK)
        return wf_check_verdict_fail(out, "%s", stored->trouble.message);
    return wf_check_verdict_reach(out, check, curves, &stored->curves);
}

static weft_status judge_check(wf_check_verdict *out, const wf_check *check,
                               const wf_curves *curves, const wf_outcome *outcomes,
                               const baseline *stored) {
    if (check->uses_baseline)
        return judge_by_baseline(out, check, curves, stored);
    if (check->kind == WF_CHECK_BOUNDS)
        return wf_check_verdict_reach(out, check, curves, NULL);
    const wf_outcome *other = &outcomes[check->other];
    if (other->run.result == WF_RESULT_FAILED)
        return wf_check_verdict_fail(out, "the other case failed to run");
    return wf_check_verdict_reach(out, check, curves, &other->curves);
}

/* A run may become the baseline only if it would then pass. A check that it would fail even against
 * itself is given that as its verdict, which says more than the old baseline's. */
static weft_status would_pass(bool *out, wf_outcome *outcome, const wf_case *owner) {
    *out = true;
    for (size_t i = 0; i < owner->check_count; i++) {
        wf_check_verdict *verdict = &outcome->verdicts[i], trial = {0};
        if (!owner->checks[i].uses_baseline) {
            *out = *out && verdict->result == WF_RESULT_PASSED;
            continue;
        }
        weft_status status =
            wf_check_verdict_reach(&trial, &owner->checks[i], &outcome->curves, &outcome->curves);
        if (trial.result == WF_RESULT_FAILED) {
            *out = false;
            WF_SWAP(*verdict, trial);
        }
        wf_check_verdict_release(&trial);
        WF_TRY(status);
    }
    return WEFT_OK;
}

static weft_status update_baseline(wf_outcome *outcome, const wf_case *owner,
                                   const baseline *stored) {
    bool is_sound;
    WF_TRY(would_pass(&is_sound, outcome, owner));
    if (!is_sound || stored->trouble.status == WEFT_ERROR_UNSUPPORTED)
        return WEFT_OK;
    WF_TRY(wf_baseline_store(stored->path, owner, &outcome->curves));
    outcome->is_updated = true;
    for (size_t i = 0; i < outcome->verdict_count; i++) {
        wf_check_verdict *verdict = &outcome->verdicts[i];
        if (verdict->result == WF_RESULT_PASSED)
            continue;
        verdict->result = WF_RESULT_MOVED;
        if (!verdict->step.text[0]) {
            wf_buffer_release(&verdict->remark);
            WF_TRY(wf_buffer_format(&verdict->remark, "new in %s", stored->path));
        }
    }
    return WEFT_OK;
}

weft_status wf_outcome_judge(wf_outcome *outcomes, const wf_suite *suite, size_t index,
                             bool update) {
    const wf_case *owner = &suite->cases[index];
    wf_outcome *outcome = &outcomes[index];
    WF_TRY(WF_NEW(outcome->verdicts, owner->check_count));
    outcome->verdict_count = owner->check_count;
    baseline stored = {0};
    weft_status status = WEFT_OK;
    for (size_t i = 0; i < owner->check_count; i++) {
        const wf_check *check = &owner->checks[i];
        if (check->uses_baseline && !stored.path) {
            const char *slash = wf_text_ends_with(suite->baselines, "/") ? "" : "/";
            WF_CHECK(
                wf_text_format(&stored.path, "%s%s%s.json", suite->baselines, slash, owner->name));
            wf_failure_keep(&stored.trouble, wf_baseline_load(&stored.curves, stored.path));
        }
        WF_CHECK(judge_check(&outcome->verdicts[i], check, &outcome->curves, outcomes, &stored));
    }
    if (update && stored.path)
        WF_CHECK(update_baseline(outcome, owner, &stored));
    for (size_t i = 0; i < owner->check_count; i++)
        WF_CHECK(wf_check_verdict_entitle(&outcome->verdicts[i], &owner->checks[i], suite));
done:
    wf_curves_release(&stored.curves);
    wf_free(stored.path);
    return status;
}
