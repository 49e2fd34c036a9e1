/* Outcomes as a table of text. */
#include "suite/check/outcome.h"

#include "base/memory.h"

#include <inttypes.h>

enum {
    COLUMNS = 7
};

typedef struct row {
    const char *cells[COLUMNS];
} row;

typedef struct table {
    row *rows;
    size_t count, capacity;
} table;

static weft_status add_row(table *sheet, row added) {
    WF_TRY(WF_RESERVE(sheet->rows, sheet->capacity, sheet->count + 1));
    sheet->rows[sheet->count++] = added;
    return WEFT_OK;
}

static weft_status add_verdict(table *sheet, const char *name, const char *title,
                               const wf_check_verdict *verdict) {
    static const char *const results[] = {
        [WF_RESULT_PASSED] = "ok", [WF_RESULT_FAILED] = "FAILED", [WF_RESULT_MOVED] = "updated"};
    return add_row(sheet, (row){{name, title, results[verdict->result], verdict->step.text,
                                 verdict->value.text, verdict->expected.text,
                                 verdict->remark.data ? verdict->remark.data : ""}});
}

static weft_status add_case(table *sheet, const wf_case *owner, const wf_outcome *outcome) {
    if (!outcome->is_complete)
        return add_row(sheet, (row){{owner->name, "runs", "skipped", "", "", "", ""}});
    if (outcome->verdict_count == 0)
        return add_verdict(sheet, owner->name, "runs", &outcome->run);
    for (size_t i = 0; i < outcome->verdict_count; i++)
        WF_TRY(add_verdict(sheet, owner->name, outcome->verdicts[i].title.data,
                           &outcome->verdicts[i]));
    return WEFT_OK;
}

static int64_t count_characters(const char *text) {
    int64_t count = 0;
    for (; *text; text++)
        count += (*text & 0xC0) != 0x80;
    return count;
}

/* A column with nothing under its heading is left out. */
static weft_status lay_out(wf_buffer *out, const table *sheet) {
    int64_t widths[COLUMNS] = {0};
    for (size_t i = sheet->count; i-- > 0;)
        for (int column = 0; column < COLUMNS; column++)
            if (i > 0 || widths[column] > 0)
                widths[column] =
                    wf_max(widths[column], count_characters(sheet->rows[i].cells[column]));
    for (size_t i = 0; i < sheet->count; i++) {
        int64_t gap = 0;
        for (int column = 0; column < COLUMNS; column++) {
            const char *cell = sheet->rows[i].cells[column];
            if (widths[column] == 0)
                continue;
            if (*cell)
                WF_TRY(wf_buffer_format(out, "%*s%s", (int)gap, "", cell));
            gap = (*cell ? 0 : gap) + widths[column] - count_characters(cell) + 2;
        }
        WF_TRY(wf_buffer_format(out, "\n"));
    }
    return WEFT_OK;
}

static weft_status summarize(wf_buffer *out, const wf_outcome *outcomes, const wf_suite *suite) {
    weft_check_result counts = wf_outcomes_count(outcomes, suite);
    int64_t updated = 0;
    for (size_t i = 0; i < suite->case_count; i++)
        updated += outcomes[i].is_updated;
    WF_TRY(wf_buffer_format(out, "\n%" PRId64 " passed, %" PRId64 " failed", counts.passed,
                            counts.failed));
    if (counts.skipped > 0)
        WF_TRY(wf_buffer_format(out, ", %" PRId64 " skipped", counts.skipped));
    if (updated > 0)
        WF_TRY(wf_buffer_format(out, "; wrote %" PRId64 " baseline%s in %s", updated,
                                updated > 1 ? "s" : "", suite->baselines));
    return wf_buffer_format(out, "\n");
}

weft_status wf_outcomes_tabulate(wf_buffer *out, const wf_outcome *outcomes,
                                 const wf_suite *suite) {
    table sheet = {0};
    weft_status status;
    WF_CHECK(add_row(&sheet, (row){{"case", "check", "result", "step", "value", "expected", ""}}));
    for (size_t i = 0; i < suite->case_count; i++)
        if (suite->cases[i].is_needed)
            WF_CHECK(add_case(&sheet, &suite->cases[i], &outcomes[i]));
    WF_CHECK(lay_out(out, &sheet));
    status = summarize(out, outcomes, suite);
done:
    wf_free(sheet.rows);
    return status;
}
