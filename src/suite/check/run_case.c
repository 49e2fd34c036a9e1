#include "suite/check/run_case.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"
#include "config/run_record.h"
#include "io/file.h"
#include "io/json.h"
#include "io/metrics_file.h"
#include "suite/check/step_log.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct case_run {
    const wf_case *owner;
    const wf_runner *runner;
    wf_outcome *outcome;
    const char *folder; /* as the user would write it */
    char *absolute;
    char *run_folder; /* absolute */
    int64_t step;     /* the last that has been trained */
    bool stopped;
} case_run;

/* ---- Metrics ---- */

static weft_status take_value(case_run *run, const char *name, double value) {
    if (isfinite(value))
        return wf_curves_add(&run->outcome->curves, name, run->step, value);
    wf_check_verdict_set_step(&run->outcome->run, run->step);
    run->outcome->run.value = (wf_label){"NaN"};
    return wf_fail(WEFT_ERROR_DIVERGED, "%s is not finite", name);
}

typedef struct reading {
    case_run *run;
    int64_t step;
    size_t next_time; /* among the step_seconds that were read before */
} reading;

/* A run that has lost its checkpoint starts over, and ends with the same curves. Only the clock
 * shows that those steps were taken twice. */
static weft_status check_kept(reading *in, const wf_logged_value *values, size_t count) {
    const wf_curve *times = wf_curves_find(&in->run->outcome->curves, "step_seconds");
    for (size_t i = 0; times && in->next_time < times->count && i < count; i++)
        if (strcmp(values[i].name, times->name) == 0 &&
            values[i].value != times->points[in->next_time++].value)
            return wf_fail(WEFT_ERROR_STATE, "step %" PRId64 " was trained again, not resumed from",
                           in->step);
    return WEFT_OK;
}

static weft_status take_step(int64_t step, const wf_logged_value *values, size_t count,
                             void *user) {
    reading *in = user;
    if (step != ++in->step)
        return wf_fail(WEFT_ERROR_FORMAT, "step %" PRId64 " is missing", in->step);
    if (step <= in->run->step)
        return check_kept(in, values, count);
    in->run->step = step;
    for (size_t i = 0; i < count; i++)
        WF_TRY(take_value(in->run, values[i].name, values[i].value));
    return WEFT_OK;
}

static weft_status gather_training(case_run *run) {
    char *path;
    WF_TRY(wf_text_format(&path, "%s/run/" WF_METRICS_FILE, run->folder));
    weft_status status = wf_metrics_file_read(path, take_step, &(reading){run});
    wf_free(path);
    return status;
}

static weft_status check_length(const case_run *run, const wf_case_step *step, int64_t start) {
    const weft_settings *settings = step->setup.settings;
    int64_t end = settings->train.stop_at > start ? settings->train.stop_at : settings->train.steps;
    if (run->step == start)
        return wf_fail(WEFT_ERROR_STATE, "took no step");
    if (end != WF_AUTO && run->step != end)
        return wf_fail(WEFT_ERROR_STATE, "ended after step %" PRId64 ", not %" PRId64, run->step,
                       end);
    return WEFT_OK;
}

static weft_status gather_evaluation(case_run *run, const wf_case_step *step) {
    json_t *result, *value;
    WF_TRY(wf_step_log_result(&result, &run->outcome->log));
    weft_status status = WEFT_OK;
    const char *key;
    json_object_foreach(result, key, value) {
        char *name;
        WF_CHECK(wf_text_format(&name, "%s.%s", step->name, key));
        status = take_value(run, name, json_is_number(value) ? json_number_value(value) : NAN);
        wf_free(name);
        WF_CHECK(status);
    }
done:
    json_decref(result);
    return status;
}

/* ---- Steps ---- */

static weft_status write_config(const char *path, const case_run *run, const wf_case_step *step) {
    bool is_eval = step->action == WF_ACTION_EVAL;
    weft_settings view = *step->setup.settings;
    /* With no other model named, eval reads the one that the run has exported. */
    view.run.dir = !is_eval || step->reads_run ? run->run_folder : NULL;
    if (step->reads_run)
        view.model.path = view.model.config = view.model.preset = view.model.revision = NULL;
    char *yaml;
    WF_TRY(wf_settings_to_yaml(&yaml, &view, is_eval ? WEFT_COMMAND_EVAL : WEFT_COMMAND_TRAIN));
    weft_status status = wf_file_store(path, yaml, strlen(yaml));
    wf_free(yaml);
    return status;
}

/* A run that broke may have left the step at which its numbers went wrong, which says more. */
static weft_status explain_failure(case_run *run, const wf_case_step *step, weft_status status) {
    wf_failure failure = {0};
    wf_failure_keep(&failure, status);
    if (step->action != WF_ACTION_EVAL && gather_training(run) == WEFT_ERROR_DIVERGED)
        return WEFT_ERROR_DIVERGED;
    wf_log_line cause = wf_step_log_cause(&run->outcome->log);
    return wf_fail(status, "%s%s%s", failure.message, cause.text[0] ? ": " : "", cause.text);
}

static weft_status perform(case_run *run, const wf_case_step *step,
                           const wf_step_command *command) {
    wf_failure failure = {0};
    wf_failure_keep(&failure, wf_step_command_run(&run->stopped, command, run->runner));
    if (run->stopped)
        return WEFT_OK;
    WF_TRY(wf_step_log_load(&run->outcome->log, command->log));
    if (failure.status != WEFT_OK)
        return explain_failure(run, step, wf_failure_take(&failure));
    if (step->action == WF_ACTION_EVAL)
        return gather_evaluation(run, step);
    int64_t start = run->step;
    WF_TRY(gather_training(run));
    return check_length(run, step, start);
}

static weft_status run_step(case_run *run, size_t index) {
    const wf_case_step *step = &run->owner->steps[index];
    const char *action = wf_action_names[step->action];
    bool is_eval = step->action == WF_ACTION_EVAL;
    char *folder = NULL, *config = NULL, *log = NULL, *checkpoints = NULL;
    weft_status status;
    WF_CHECK(wf_text_format(&folder, "%s/%zu-%s", run->absolute, index + 1, action));
    WF_CHECK(wf_path_join(&config, folder, "config.yaml"));
    WF_CHECK(wf_path_join(&log, folder, WF_STEP_LOG));
    if (!is_eval)
        WF_CHECK(wf_path_join(&checkpoints, run->run_folder, WF_RUN_CHECKPOINTS));
    WF_CHECK(wf_folder_make(folder));
    WF_CHECK(write_config(config, run, step));
    wf_log_progress("%s: %s", run->owner->name, action);
    wf_step_command command = {&step->setup, run->owner->name, is_eval ? "eval" : "train",
                               folder,       config,           log,
                               checkpoints};
    if (perform(run, step, &command) == WEFT_OK)
        goto done;
    WF_CHECK(wf_check_verdict_fail(&run->outcome->run, "%s: %s", action, weft_last_error()));
    if (run->outcome->log.length > 0)
        status = wf_buffer_format(&run->outcome->run.remark, " (see %s/%zu-%s/" WF_STEP_LOG ")",
                                  run->folder, index + 1, action);
done:
    wf_free(folder);
    wf_free(config);
    wf_free(log);
    wf_free(checkpoints);
    return status;
}

weft_status wf_case_run(wf_outcome *out, const wf_case *owner, const char *folder,
                        const wf_runner *runner) {
    case_run run = {owner, runner, out, folder};
    double start = wf_system_seconds();
    weft_status status;
    WF_CHECK(wf_path_remove(folder));
    WF_CHECK(wf_folder_make(folder));
    WF_CHECK(wf_path_absolute(&run.absolute, folder));
    WF_CHECK(wf_path_join(&run.run_folder, run.absolute, "run"));
    for (size_t i = 0; i < owner->step_count && !run.stopped && !wf_outcome_failed(out); i++)
        WF_CHECK(run_step(&run, i));
    out->seconds = wf_system_seconds() - start;
    out->is_complete = !run.stopped;
    if (!wf_outcome_failed(out))
        status = wf_buffer_format(&out->run.remark, "to step %" PRId64, run.step);
done:
    wf_free(run.absolute);
    wf_free(run.run_folder);
    return status;
}
