/* What came of a check. */
#ifndef WF_SUITE_CHECK_VERDICT_H
#define WF_SUITE_CHECK_VERDICT_H

#include "base/text.h"
#include "suite/check/curves.h"
#include "suite/check/suite.h"

typedef enum wf_result {
    WF_RESULT_PASSED,
    WF_RESULT_FAILED,
    WF_RESULT_MOVED /* it differed from a baseline that has now been replaced */
} wf_result;

/* Zeroed, it has passed and says nothing. Each label may be empty. */
typedef struct wf_check_verdict {
    wf_result result;
    wf_buffer title;
    wf_label step, value, expected; /* where it first failed */
    wf_buffer remark;
} wf_check_verdict;

/* Applies a check. `reference` is NULL for bounds. The title is left to the caller. */
weft_status wf_check_verdict_reach(wf_check_verdict *out, const wf_check *check,
                                   const wf_curves *curves, const wf_curves *reference);

/* As in "loss same as baseline". */
weft_status wf_check_verdict_entitle(wf_check_verdict *verdict, const wf_check *check,
                                     const wf_suite *suite);

/* Makes it a failure, for this reason. */
#define wf_check_verdict_fail(verdict, ...)                                                        \
    ((verdict)->result = WF_RESULT_FAILED, wf_buffer_format(&(verdict)->remark, __VA_ARGS__))

void wf_check_verdict_set_step(wf_check_verdict *verdict, int64_t step);
void wf_check_verdict_release(wf_check_verdict *verdict);

#endif
