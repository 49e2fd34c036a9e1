/* Outcomes as JUnit XML. A case is a test: a check that fails is its failure, and a run that fails
 * its error. */
#include "suite/check/outcome.h"

#include <inttypes.h>
#include <string.h>
#include <utf8proc.h>

static bool is_allowed(int32_t code_point) {
    return code_point >= ' ' ? code_point != 0xFFFE && code_point != 0xFFFF
                             : code_point == '\t' || code_point == '\n' || code_point == '\r';
}

/* What XML cannot hold, even escaped, becomes the replacement character. */
static weft_status write_bytes(wf_buffer *out, const char *bytes, size_t size) {
    for (size_t at = 0; at < size;) {
        int32_t code_point;
        utf8proc_ssize_t length = utf8proc_iterate((const uint8_t *)bytes + at,
                                                   (utf8proc_ssize_t)(size - at), &code_point);
        if (length <= 0 || !is_allowed(code_point))
            WF_TRY(wf_buffer_format(out, "\xEF\xBF\xBD"));
        else if (code_point < 0x80 && strchr("<>&\"\r", code_point))
            WF_TRY(wf_buffer_format(out, "&#%d;", (int)code_point));
        else
            WF_TRY(wf_buffer_append(out, bytes + at, (size_t)length));
        at += length > 0 ? (size_t)length : 1;
    }
    return WEFT_OK;
}

static weft_status write_text(wf_buffer *out, const char *before, const char *text) {
    WF_TRY(wf_buffer_format(out, "%s", before));
    return write_bytes(out, text, strlen(text));
}

static weft_status write_verdict(wf_buffer *out, const wf_check_verdict *verdict) {
    if (verdict->title.data) {
        WF_TRY(write_text(out, "", verdict->title.data));
        WF_TRY(wf_buffer_format(out, ": "));
    }
    if (verdict->step.text[0])
        WF_TRY(wf_buffer_format(out, "step %s is %s%s%s: ", verdict->step.text, verdict->value.text,
                                verdict->expected.text[0] ? ", expected " : "",
                                verdict->expected.text));
    return write_text(out, "", verdict->remark.data);
}

/* The first failure is the message, and the body has a line for each. */
static weft_status write_failures(wf_buffer *out, const char *element,
                                  const wf_check_verdict *verdicts, size_t count) {
    size_t first = 0;
    while (verdicts[first].result != WF_RESULT_FAILED)
        first++;
    WF_TRY(wf_buffer_format(out, "      <%s message=\"", element));
    WF_TRY(write_verdict(out, &verdicts[first]));
    WF_TRY(wf_buffer_format(out, "\">"));
    for (size_t i = first; i < count; i++)
        if (verdicts[i].result == WF_RESULT_FAILED) {
            WF_TRY(write_verdict(out, &verdicts[i]));
            WF_TRY(wf_buffer_format(out, "\n"));
        }
    return wf_buffer_format(out, "</%s>\n", element);
}

static weft_status write_case(wf_buffer *out, const wf_suite *suite, const wf_case *owner,
                              const wf_outcome *outcome) {
    WF_TRY(write_text(out, "    <testcase classname=\"", suite->name));
    WF_TRY(write_text(out, "\" name=\"", owner->name));
    WF_TRY(wf_buffer_format(out, "\" time=\"%.3f\">\n", outcome->seconds));
    if (!outcome->is_complete) {
        WF_TRY(wf_buffer_format(out, "      <skipped message=\"the suite was stopped\"/>\n"));
    } else if (wf_outcome_failed(outcome)) {
        WF_TRY(outcome->run.result == WF_RESULT_FAILED
                   ? write_failures(out, "error", &outcome->run, 1)
                   : write_failures(out, "failure", outcome->verdicts, outcome->verdict_count));
        WF_TRY(wf_buffer_format(out, "      <system-err>"));
        WF_TRY(write_bytes(out, outcome->log.data, outcome->log.length));
        WF_TRY(wf_buffer_format(out, "</system-err>\n"));
    }
    return wf_buffer_format(out, "    </testcase>\n");
}

weft_status wf_outcomes_to_junit(wf_buffer *out, const wf_outcome *outcomes,
                                 const wf_suite *suite) {
    weft_check_result counts = wf_outcomes_count(outcomes, suite);
    int64_t errors = 0;
    double seconds = 0;
    for (size_t i = 0; i < suite->case_count; i++) {
        errors += outcomes[i].is_complete && outcomes[i].run.result == WF_RESULT_FAILED;
        seconds += outcomes[i].seconds;
    }
    WF_TRY(wf_buffer_format(out, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"));
    WF_TRY(write_text(out, "  <testsuite name=\"", suite->name));
    WF_TRY(wf_buffer_format(out,
                            "\" tests=\"%" PRId64 "\" failures=\"%" PRId64 "\" errors=\"%" PRId64
                            "\" skipped=\"%" PRId64 "\" time=\"%.3f\">\n",
                            counts.passed + counts.failed + counts.skipped, counts.failed - errors,
                            errors, counts.skipped, seconds));
    for (size_t i = 0; i < suite->case_count; i++)
        if (suite->cases[i].is_needed)
            WF_TRY(write_case(out, suite, &suite->cases[i], &outcomes[i]));
    return wf_buffer_format(out, "  </testsuite>\n</testsuites>\n");
}
