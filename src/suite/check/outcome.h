/* What came of a case, and the two ways that it is told. */
#ifndef WF_SUITE_CHECK_OUTCOME_H
#define WF_SUITE_CHECK_OUTCOME_H

#include "suite/check/verdict.h"

#include <weft/check.h>

/* Zeroed, it is that of a case that has not run. */
typedef struct wf_outcome {
    bool is_complete;     /* it ran to its end, or to a failure */
    wf_check_verdict run; /* whether its steps did their work, and all its metrics are finite */
    wf_buffer log;        /* the end of the latest step's */
    double seconds;
    wf_curves curves;
    wf_check_verdict *verdicts; /* one for each check, unless the run failed */
    size_t verdict_count;
    bool is_updated; /* its baseline was written */
} wf_outcome;

bool wf_outcome_failed(const wf_outcome *outcome);
void wf_outcome_release(wf_outcome *outcome);

/* Reaches the verdicts of a case whose run has passed. Each array has an outcome for every case of
 * the suite, here and below. With `update`, writes the baseline if nothing else speaks against it.
 */
weft_status wf_outcome_judge(wf_outcome *outcomes, const wf_suite *suite, size_t index,
                             bool update);

/* The counts alone. */
weft_check_result wf_outcomes_count(const wf_outcome *outcomes, const wf_suite *suite);

weft_status wf_outcomes_tabulate(wf_buffer *out, const wf_outcome *outcomes, const wf_suite *suite);
weft_status wf_outcomes_to_junit(wf_buffer *out, const wf_outcome *outcomes, const wf_suite *suite);

#endif
