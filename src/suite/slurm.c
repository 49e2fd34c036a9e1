#include "suite/slurm.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/process.h"
#include "base/system.h"
#include "io/new_folder.h"
#include "io/publish.h"
#include "suite/slurm_options.h"

#include <math.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Slurm's commands retry a controller that is down for minutes before they give up themselves. */
static const double COMMAND_SECONDS = 600, SILENCE_SECONDS = 600;

/* Controllers are shared, and asking them often is frowned upon. */
static const double SHORTEST_PAUSE = 0.25, LONGEST_PAUSE = 30, PAUSE_FOR_AGE = 0.05;

/* What would change the commands' meaning. The second half is a job's own, if we are inside one,
 * and would mislead the new job's srun and ranks. */
static const char *const unwanted_variables[] = {"SQUEUE_*",
                                                 "SCANCEL_*",
                                                 "SBATCH_ARRAY_INX",
                                                 "SBATCH_ERROR",
                                                 "SBATCH_WAIT",
                                                 "SLURM_STEP*",
                                                 "SLURM_MEM_PER_*",
                                                 "SLURM_CPU_BIND*",
                                                 "SLURM_NTASKS_PER*",
                                                 "SLURM_CPUS_PER_TASK",
                                                 "SLURM_TRES_PER_TASK",
                                                 "SLURM_GPU*",
                                                 "SLURM_TRES_BIND",
                                                 "SLURM_MPI_TYPE",
                                                 "SLURM_RESTART_COUNT",
                                                 "OMPI_COMM_WORLD_*",
                                                 "PMIX_RANK",
                                                 "PMI_FD",
                                                 "PMI_ID",
                                                 "PMI_RANK",
                                                 "PMI_SIZE",
                                                 NULL};

static void drop_last_newlines(wf_buffer *text) {
    while (text->length > 0 && text->data[text->length - 1] == '\n')
        text->data[--text->length] = '\0';
}

/* Adds a command's lines of errors to the message, on one line. */
static void add_complaint(wf_buffer *errors) {
    char *rest = NULL, *line = strtok_r(errors->data, "\n", &rest);
    wf_error_set("%s: %s", weft_last_error(), line ? line : "it gave no reason");
    while (line && (line = strtok_r(NULL, "\n", &rest)))
        wf_error_set("%s; %s", weft_last_error(), line);
}

/* End `out` even after a failure. `refusal` is what it means when the command fails. */
static weft_status run_slurm(wf_process *out, const char *const *arguments, const char *refusal) {
    wf_process_options options = {arguments, unwanted_variables};
    weft_status status = wf_process_run(out, &options, NULL, COMMAND_SECONDS);
    if (status == WEFT_ERROR_NOT_FOUND)
        return wf_fail(status,
                       "Slurm's %s is not on PATH; submit from one of the cluster's login nodes, "
                       "or load its Slurm module",
                       arguments[0]);
    WF_TRY(status);
    if (!out->ended)
        return wf_fail(WEFT_ERROR_IO, "%s gave no answer in %.0f s; squeue shows what came of it",
                       arguments[0], COMMAND_SECONDS);
    if (out->exit_status == 0)
        return WEFT_OK;
    wf_error_set("%s", refusal);
    add_complaint(&out->errors);
    return WEFT_ERROR_IO;
}

/* ---- Submitting ---- */

/* The answer is ID or ID;CLUSTER, on the last line: sites wrap sbatch in scripts that talk. */
static weft_status read_answer(wf_slurm_job *job, wf_buffer *answer) {
    drop_last_newlines(answer);
    const char *line = strrchr(answer->data, '\n');
    line = line ? line + 1 : answer->data;
    size_t digits = strspn(line, "0123456789");
    if (digits == 0 || digits >= sizeof job->id || (line[digits] && line[digits] != ';'))
        return wf_fail(WEFT_ERROR_FORMAT,
                       "sbatch answered \"%.200s\" in place of a job's id; squeue shows whether it "
                       "took the job",
                       line);
    memcpy(job->id, line, digits);
    return line[digits] ? wf_text_format(&job->cluster, "--clusters=%s", line + digits + 1)
                        : WEFT_OK;
}

/* The directives are repeated as arguments, because SBATCH_* variables would win over them. */
static weft_status call_sbatch(wf_slurm_job *job, const wf_names *options, const char *script) {
    const char **arguments;
    WF_TRY(WF_NEW(arguments, options->count + 4));
    size_t count = 0;
    arguments[count++] = "sbatch";
    arguments[count++] = "--parsable";
    for (size_t i = 0; i < options->count; i++)
        arguments[count++] = options->items[i];
    arguments[count] = script;
    wf_process sbatch;
    weft_status status = run_slurm(&sbatch, arguments, "Slurm refused the job");
    job->may_exist = status != WEFT_ERROR_NOT_FOUND && sbatch.exit_status == 0;
    if (status == WEFT_OK)
        status = read_answer(job, &sbatch.output);
    drop_last_newlines(&sbatch.errors);
    if (status == WEFT_OK && sbatch.errors.length)
        wf_log_info("%s", sbatch.errors.data);
    wf_process_end(&sbatch, 0);
    wf_free(arguments);
    return status;
}

/* Keeps the current message. */
static void withdraw_folder(const char *folder, const char *first_made) {
    wf_failure cause = {0};
    wf_failure_keep(&cause, WEFT_ERROR_STATE);
    char *parent = NULL;
    if (wf_path_remove(folder) == WEFT_OK && strcmp(folder, first_made) != 0 &&
        wf_path_parent(&parent, folder) == WEFT_OK)
        wf_folder_unmake(parent, first_made);
    wf_free(parent);
    wf_failure_take(&cause);
}

weft_status wf_slurm_submit(wf_slurm_job *out, const wf_slurm_request *request) {
    *out = (wf_slurm_job){.exit_status = -1};
    wf_slurm_places places;
    wf_names options = {0};
    char *script = NULL, *path = NULL, *first_made = NULL;
    wf_file lock = {0};
    weft_status status;
    WF_CHECK(wf_slurm_places_find(&places, request));
    WF_CHECK(wf_slurm_options(&options, request, &places));
    WF_CHECK(wf_slurm_script(&script, request));
    WF_CHECK(wf_path_join(&out->log, request->folder, WF_SLURM_LOG));
    WF_CHECK(wf_path_join(&path, places.folder, WF_SLURM_SCRIPT));
    WF_CHECK(wf_folder_make_noting(&first_made, request->folder));
    /* The lock's file also keeps the folder from being read as data. */
    WF_CHECK(wf_folder_lock(&lock, request->folder, true));
    WF_CHECK(wf_publish_file(path, script, strlen(script)));
    WF_CHECK(call_sbatch(out, &options, path));
    out->submitted = out->last_answer = wf_system_seconds();
    status = wf_text_format(&out->status_file, "%s/%s.status", places.folder, out->id);
done:
    /* A job that sbatch may have taken after all keeps its folder. */
    if (first_made && !out->may_exist)
        withdraw_folder(request->folder, first_made);
    wf_file_close(&lock);
    wf_free(first_made);
    wf_free(path);
    wf_free(script);
    wf_names_release(&options);
    wf_slurm_places_release(&places);
    return status;
}

/* ---- Watching ---- */

static bool is_final(const char *state) {
    static const char *const states[] = {"",         "BOOT_FAIL",    "CANCELLED", "COMPLETED",
                                         "DEADLINE", "FAILED",       "NODE_FAIL", "PREEMPTED",
                                         "TIMEOUT",  "OUT_OF_MEMORY"};
    for (size_t i = 0; i < WF_COUNT(states); i++)
        if (strcmp(state, states[i]) == 0)
            return true;
    return false;
}

static weft_status read_exit_status(wf_slurm_job *job) {
    wf_buffer record = {0};
    weft_status status =
        wf_path_exists(job->status_file) ? wf_file_load(&record, job->status_file, 100) : WEFT_OK;
    if (record.data && strspn(record.data, "0123456789") > 0)
        job->exit_status = (int)strtol(record.data, NULL, 10);
    wf_buffer_release(&record);
    if (strcmp(job->state, "COMPLETED") == 0)
        job->exit_status = 0;
    else if (job->state[0] && job->exit_status == 0)
        job->exit_status = -1;
    return status;
}

static weft_status ask(wf_slurm_job *job) {
    const char *arguments[] = {"squeue",       "--noheader",     "--all",
                               "--states=all", "--format=%T %r", "--jobs",
                               job->id,        job->cluster,     NULL};
    wf_process squeue;
    weft_status status = run_slurm(&squeue, arguments, "Slurm does not say how the job is doing");
    if (status == WEFT_ERROR_IO && strstr(weft_last_error(), "Invalid job id"))
        status = WEFT_OK; /* it has forgotten the job */
    if (status == WEFT_OK) {
        job->state[0] = job->reason[0] = '\0';
        (void)sscanf(squeue.output.data, "%31s %127[^\n]", job->state, job->reason);
        if (strcmp(job->reason, "None") == 0)
            job->reason[0] = '\0';
    }
    wf_process_end(&squeue, 0);
    return status;
}

static weft_status update(wf_slurm_job *job) {
    bool seemed_over = job->state[0] && is_final(job->state);
    weft_status status = ask(job);
    double now = wf_system_seconds();
    job->next_question =
        now + fmin(fmax(PAUSE_FOR_AGE * (now - job->submitted), SHORTEST_PAUSE), LONGEST_PAUSE);
    if (status == WEFT_ERROR_IO && now - job->last_answer < SILENCE_SECONDS)
        return WEFT_OK;
    WF_TRY(status);
    job->last_answer = now;
    if (!is_final(job->state)) {
        bool waits =
            strcmp(job->state, "PENDING") == 0 || wf_text_starts_with(job->state, "REQUEUE");
        job->phase = waits ? WF_SLURM_QUEUED : WF_SLURM_RUNNING;
        return WEFT_OK;
    }
    /* A job may pass through these on its way back to the queue, so they must be seen twice. */
    if (!seemed_over &&
        (strcmp(job->state, "PREEMPTED") == 0 || strcmp(job->state, "NODE_FAIL") == 0))
        return WEFT_OK;
    job->phase = WF_SLURM_ENDED;
    return read_exit_status(job);
}

weft_status wf_slurm_wait(wf_slurm_job *job, double seconds) {
    double deadline = wf_system_seconds() + seconds;
    while (job->phase != WF_SLURM_ENDED) {
        double now = wf_system_seconds();
        if (now >= job->next_question)
            WF_TRY(update(job));
        else if (now >= deadline)
            break;
        else
            poll(NULL, 0, (int)ceil(1000 * (fmin(deadline, job->next_question) - now)));
    }
    return WEFT_OK;
}

/* ---- Ending ---- */

weft_status wf_slurm_cancel(wf_slurm_job *job) {
    if (!job->id[0] || job->phase == WF_SLURM_ENDED)
        return WEFT_OK;
    const char *arguments[] = {"scancel", "--quiet", job->id, job->cluster, NULL};
    wf_process scancel;
    weft_status status = run_slurm(&scancel, arguments, "Slurm would not stop the job");
    wf_process_end(&scancel, 0);
    job->submitted = job->next_question = wf_system_seconds(); /* news is due */
    return status;
}

void wf_slurm_release(wf_slurm_job *job) {
    wf_free(job->log);
    wf_free(job->cluster);
    wf_free(job->status_file);
    *job = (wf_slurm_job){0};
}
