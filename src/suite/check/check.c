/* A suite from start to end. Everything that can be refused is read before any folder is touched.
 */
#include "base/abi.h"
#include "base/c_locale.h"
#include "base/log.h"
#include "base/memory.h"
#include "io/own_file.h"
#include "io/publish.h"
#include "suite/check/run_case.h"

/* Says that what is in cases/ beside it may be deleted. */
#define MARKER ".weft-check"
#define CASES "cases"

typedef struct checking {
    wf_suite suite;
    wf_runner runner;
    wf_outcome *outcomes;
    char *folder, *junit;
    wf_file lock;
} checking;

static weft_status check_overrides(const char *const *overrides, const weft_settings *settings) {
    for (; overrides && *overrides; overrides++) {
        bool is_resource = wf_text_starts_with(*overrides, "slurm.");
        if (is_resource && settings->check.runner == WF_RUNNER_LOCAL)
            return wf_fail(WEFT_ERROR_SETTINGS,
                           "%s has no effect with check.runner=local; leave one out", *overrides);
        if (!is_resource && settings->check.update)
            return wf_fail(WEFT_ERROR_SETTINGS,
                           "check.update would store baselines that the suite alone does not give; "
                           "write %s in the suite, or leave it out",
                           *overrides);
    }
    return WEFT_OK;
}

static weft_status check_update(const checking *work) {
    for (size_t i = 0; i < work->suite.case_count; i++) {
        const wf_case *owner = &work->suite.cases[i];
        for (size_t j = 0; owner->is_chosen && j < owner->check_count; j++)
            if (owner->checks[j].uses_baseline)
                return WEFT_OK;
    }
    return wf_fail(WEFT_ERROR_SETTINGS, "check.update has nothing to write: none of the chosen "
                                        "cases has a check against its " WF_BASELINE);
}

static weft_status take_folder(checking *work) {
    const weft_settings *settings = work->runner.settings;
    WF_TRY(settings->check.dir ? wf_text_copy(&work->folder, settings->check.dir)
                               : wf_path_join(&work->folder, "runs/check", work->suite.name));
    WF_TRY(settings->check.junit ? wf_text_copy(&work->junit, settings->check.junit)
                                 : wf_path_join(&work->junit, work->folder, "junit.xml"));
    if (wf_path_is_folder(work->junit))
        return wf_fail(WEFT_ERROR_SETTINGS, "check.junit must be a file, and %s is a folder",
                       work->junit);
    bool may_replace;
    WF_TRY(wf_may_replace(&may_replace, work->junit, "<?xml"));
    if (!may_replace)
        return wf_fail(
            WEFT_ERROR_SETTINGS,
            "%s is not an XML file, and would be overwritten; choose another check.junit",
            work->junit);
    if (wf_folder_has(work->folder, CASES) && !wf_folder_has(work->folder, MARKER))
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "%s/" CASES " is not a suite's and would be overwritten; choose another "
                       "check.dir",
                       work->folder);
    weft_status status = wf_folder_lock(&work->lock, work->folder, false);
    if (status == WEFT_ERROR_BUSY)
        return wf_fail(status, "%s is in use; let that check end, or choose another check.dir",
                       work->folder);
    WF_TRY(status);
    char *marker;
    WF_TRY(wf_path_join(&marker, work->folder, MARKER));
    status = wf_file_store(marker, "", 0);
    wf_free(marker);
    return status;
}

static weft_status write_junit(const checking *work) {
    wf_buffer xml = {0};
    weft_status status = wf_outcomes_to_junit(&xml, work->outcomes, &work->suite);
    if (status == WEFT_OK)
        status = wf_publish_file(work->junit, xml.data, xml.length);
    wf_buffer_release(&xml);
    return status;
}

static weft_status check_case(checking *work, size_t index) {
    const wf_case *owner = &work->suite.cases[index];
    wf_outcome *outcome = &work->outcomes[index];
    char *folder;
    WF_TRY(wf_text_format(&folder, "%s/" CASES "/%s", work->folder, owner->name));
    weft_status status = wf_case_run(outcome, owner, folder, &work->runner);
    wf_free(folder);
    if (status != WEFT_OK || !outcome->is_complete)
        return status;
    if (!wf_outcome_failed(outcome))
        WF_TRY(wf_outcome_judge(work->outcomes, &work->suite, index,
                                work->runner.settings->check.update && owner->is_chosen));
    wf_log_info("%s: %s in %.1f s", owner->name, wf_outcome_failed(outcome) ? "FAILED" : "passed",
                outcome->seconds);
    return write_junit(work);
}

static weft_status check_suite(weft_check_result *result, checking *work, const char *path) {
    wf_suite *suite = &work->suite;
    const weft_settings *settings = work->runner.settings;
    WF_TRY(check_overrides(work->runner.options.overrides, settings));
    WF_TRY(wf_suite_read(suite, path, work->runner.options.overrides));
    WF_TRY(wf_suite_choose(suite, settings->check.cases));
    if (settings->check.update)
        WF_TRY(check_update(work));
    WF_TRY(wf_suite_inspect(suite));
    WF_TRY(WF_NEW(work->outcomes, suite->case_count));
    WF_TRY(take_folder(work));
    /* Now and after each case, so that however this ends no earlier result passes for its own. */
    WF_TRY(write_junit(work));
    for (size_t i = 0; i < suite->case_count && !wf_runner_should_stop(&work->runner); i++) {
        if (!suite->cases[i].is_needed)
            continue;
        WF_TRY(check_case(work, i));
        if (!work->outcomes[i].is_complete)
            break;
    }
    *result = wf_outcomes_count(work->outcomes, suite);
    wf_buffer table = {0};
    weft_status status = wf_outcomes_tabulate(&table, work->outcomes, suite);
    result->table = table.data;
    return status;
}

weft_status weft_check(weft_check_result *out, const weft_settings *settings, const char *path,
                       const weft_check_options *options) {
    WF_REQUIRE(out);
    WF_REQUIRE(path);
    WF_REQUIRE(settings);
    checking work = {.runner.settings = settings};
    WF_TRY(WF_STRUCT_IN(work.runner.options, options));
    if (!work.runner.options.program)
        work.runner.options.program = "weft";
    weft_check_result result;
    WF_TRY(WF_STRUCT_IN(result, out)); /* so that a bad `out` is found before the work */
    result.table = NULL;

    locale_t previous;
    WF_TRY(wf_c_locale_enter(&previous));
    weft_status status = check_suite(&result, &work, path);
    wf_c_locale_leave(previous);
    for (size_t i = 0; work.outcomes && i < work.suite.case_count; i++)
        wf_outcome_release(&work.outcomes[i]);
    wf_free(work.outcomes);
    wf_file_close(&work.lock);
    wf_free(work.folder);
    wf_free(work.junit);
    wf_suite_release(&work.suite);
    if (status == WEFT_OK)
        return WF_STRUCT_OUT(out, result);
    wf_free(result.table);
    return status;
}
