#include "suite/check/launch.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/process.h"
#include "base/system.h"
#include "config/yaml_text.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static const double POLL_SECONDS = 0.1;
static const double GRACE_SECONDS = 10;  /* for a launcher to end its ranks */
static const double CANCEL_SECONDS = 60; /* for Slurm to end a job */

bool wf_runner_should_stop(const wf_runner *runner) {
    return runner->options.should_stop && runner->options.should_stop(runner->options.user);
}

static weft_status fail_late(const wf_setup *setup) {
    return wf_fail(WEFT_ERROR_STATE, "timed out after %g s", setup->timeout);
}

/* ---- On this machine ---- */

/* `*out` borrows the names, has a NULL after them, and is the caller's to wf_free. */
static weft_status end_with_null(const char ***out, const wf_names *names) {
    WF_TRY(WF_NEW(*out, names->count + 1));
    for (size_t i = 0; i < names->count; i++)
        (*out)[i] = names->items[i];
    return WEFT_OK;
}

static weft_status add_launcher(wf_names *words, const char *launcher, int64_t ranks) {
    char *copy, *rest;
    weft_status status;
    WF_CHECK(wf_text_format(&copy, "%s -n %" PRId64, launcher, ranks));
    for (char *word = strtok_r(copy, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        WF_CHECK(wf_names_add(words, word));
done:
    wf_free(copy);
    return status;
}

static weft_status await_end(bool *stopped, wf_process *child, const wf_runner *runner,
                             const wf_setup *setup) {
    double deadline = wf_system_seconds() + setup->timeout;
    while (!child->ended) {
        *stopped = wf_runner_should_stop(runner);
        double left = deadline - wf_system_seconds();
        if (*stopped)
            return WEFT_OK;
        if (left <= 0)
            return fail_late(setup);
        WF_TRY(wf_process_wait(child, fmin(left, POLL_SECONDS)));
    }
    if (child->signal)
        return wf_fail(WEFT_ERROR_STATE, "was killed by signal %d", child->signal);
    if (child->exit_status)
        return wf_fail(WEFT_ERROR_STATE, "exited %d", child->exit_status);
    return WEFT_OK;
}

static weft_status run_here(bool *stopped, const wf_step_command *command,
                            const wf_runner *runner) {
    const wf_setup *setup = command->setup;
    wf_names words = {0};
    const char **arguments = NULL, **environment = NULL;
    wf_process child = {0};
    weft_status status;
    if (setup->ranks > 1)
        WF_CHECK(add_launcher(&words, runner->settings->check.launcher, setup->ranks));
    WF_CHECK(wf_names_add(&words, runner->options.program));
    WF_CHECK(wf_names_add(&words, command->verb));
    WF_CHECK(wf_names_add(&words, command->config));
    WF_CHECK(end_with_null(&arguments, &words));
    WF_CHECK(end_with_null(&environment, &setup->environment));
    wf_redirect log = {WF_REDIRECT_FILE, command->log};
    wf_process_options options = {arguments, environment, .input = {WF_REDIRECT_LIFELINE},
                                  .output = log, .errors = log};
    status = wf_process_start(&child, &options);
    if (status != WEFT_OK)
        WF_CHECK(wf_fail(status, "did not start: %s%s", weft_last_error(),
                         setup->ranks > 1 ? "; check.launcher says what starts ranks" : ""));
    status = await_end(stopped, &child, runner, setup);
done:
    wf_process_end(&child, GRACE_SECONDS);
    wf_free(arguments);
    wf_free(environment);
    wf_names_release(&words);
    return status;
}

/* ---- Through Slurm ---- */

/* Time in the queue does not count against the step. */
static weft_status await_job(bool *stopped, wf_slurm_job *job, const wf_step_command *command,
                             const wf_runner *runner) {
    for (double spent = 0; job->phase != WF_SLURM_ENDED;) {
        if ((*stopped = wf_runner_should_stop(runner)))
            return WEFT_OK;
        if (spent >= command->setup->timeout)
            return fail_late(command->setup);
        bool is_running = job->phase == WF_SLURM_RUNNING;
        double before = wf_system_seconds();
        WF_TRY(wf_slurm_wait(job, POLL_SECONDS));
        spent += is_running ? wf_system_seconds() - before : 0;
        if (job->phase == WF_SLURM_QUEUED && job->reason[0])
            wf_log_progress("%s: job %s is waiting: %s", command->title, job->id, job->reason);
    }
    if (job->exit_status > 0)
        return wf_fail(WEFT_ERROR_STATE, "job %s exited %d", job->id, job->exit_status);
    if (job->exit_status < 0)
        return wf_fail(WEFT_ERROR_STATE, "job %s ended as %s", job->id,
                       job->state[0] ? job->state : "Slurm no longer knows");
    return WEFT_OK;
}

static void end_job(wf_slurm_job *job) {
    if (!job->id[0] || job->phase == WF_SLURM_ENDED)
        return;
    if (wf_slurm_cancel(job) != WEFT_OK || wf_slurm_wait(job, CANCEL_SECONDS) != WEFT_OK ||
        job->phase != WF_SLURM_ENDED)
        wf_log_warning("job %s may still be running; `scancel %s` ends it", job->id, job->id);
}

/* As config/words.h stores them. */
static weft_status list_variables(wf_buffer *out, const wf_names *variables) {
    for (size_t i = 0; i < variables->count; i++) {
        WF_TRY(wf_buffer_format(out, i == 0 ? "[" : ", "));
        WF_TRY(wf_yaml_quote(out, variables->items[i]));
    }
    return out->data ? wf_buffer_format(out, "]") : WEFT_OK;
}

static weft_status run_as_job(bool *stopped, const wf_step_command *command,
                              const wf_runner *runner) {
    wf_slurm_settings resources = command->setup->settings->slurm;
    const char *words[] = {runner->options.program, command->verb, command->config, NULL};
    wf_slurm_request request = {&resources, command->title, words, command->folder,
                                .checkpoints = command->checkpoints};
    wf_buffer variables = {0};
    wf_slurm_job job = {0};
    wf_failure failure = {0};
    weft_status status;
    WF_CHECK(list_variables(&variables, &command->setup->environment));
    resources.environment = variables.data;
    status = wf_slurm_submit(&job, &request);
    if (status == WEFT_ERROR_NOT_FOUND)
        WF_CHECK(wf_fail(status, "%s; check.runner=local runs it here", weft_last_error()));
    WF_CHECK(status);
    status = await_job(stopped, &job, command, runner);
done:
    wf_failure_keep(&failure, status);
    end_job(&job);
    wf_slurm_release(&job);
    wf_buffer_release(&variables);
    return wf_failure_take(&failure);
}

weft_status wf_step_command_run(bool *stopped, const wf_step_command *command,
                                const wf_runner *runner) {
    *stopped = false;
    int choice = runner->settings->check.runner;
    bool is_job =
        choice == WF_RUNNER_AUTO ? command->setup->has_resources : choice == WF_RUNNER_SLURM;
    return is_job ? run_as_job(stopped, command, runner) : run_here(stopped, command, runner);
}
