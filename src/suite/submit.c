/* A run's settings to a Slurm job, and the wait for it. */
#include "base/abi.h"
#include "base/log.h"
#include "base/memory.h"
#include "config/run_record.h"
#include "config/table.h"
#include "io/file.h"
#include "io/new_folder.h"
#include "suite/slurm_options.h"

#include <weft/run.h>
#include <weft/slurm.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Within run.dir. */
#define JOB_FOLDER "slurm"

enum {
    EXIT_USAGE = 2,
    LOG_PIECE = 1 << 16
};

static const double LOOK_SECONDS = 0.2;

typedef struct submission {
    weft_settings *settings; /* the caller's, with run.dir and the resources worked out */
    weft_submit_options options;
    wf_names command;
    char *name, *job_folder, *checkpoints;
    char *first_made;
    wf_slurm_job job;
    int64_t log_read;            /* how much of the log has been shown, or was there before */
    char cause[WF_MESSAGE_SIZE]; /* the last error in what has been shown */
} submission;

/* ---- Before submitting ---- */

static weft_status settle_resources(weft_settings *settings) {
    wf_slurm_settings *slurm = &settings->slurm;
    if (settings->submit.print && settings->submit.wait)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "submit.print submits nothing for submit.wait to wait for; choose one");
    int64_t island = wf_island_ranks(&settings->mesh);
    if (slurm->tasks == WF_AUTO && (island > 0 || slurm->nodes == WF_AUTO)) {
        char ranks[24];
        snprintf(ranks, sizeof ranks, "%" PRId64,
                 wf_size_multiply(wf_max(island, 1), settings->mesh.diloco));
        WF_TRY(weft_settings_set(settings, "slurm.tasks", ranks));
    }
    if (slurm->cpus_per_task == WF_AUTO)
        slurm->cpus_per_task = settings->run.threads;
    WF_TRY(wf_slurm_check(slurm));

    int64_t mebibytes;
    WF_TRY(wf_slurm_memory(&mebibytes, slurm));
    settings->plan.memory_gib = mebibytes ? (double)mebibytes / 1024 : WF_AUTO;
    WF_TRY(weft_train_check(settings, NULL, (int)wf_slurm_tasks(slurm)));

    if (slurm->cpus_per_task == WF_AUTO)
        wf_log_info("note: Slurm gives each rank one CPU; slurm.cpus_per_task asks for more");
    if (settings->run.threads > slurm->cpus_per_task)
        wf_log_warning("run.threads is more than slurm.cpus_per_task, so the threads will wait for "
                       "one another");
    if (slurm->gpus_per_task > 0 && settings->run.device == WF_DEVICE_CPU)
        wf_log_warning("run.device is cpu, so the job's GPUs will be idle");
    return WEFT_OK;
}

/* The folder is fixed now, so that every start of the job finds the same run. */
static weft_status settle_folder(submission *work) {
    weft_settings *settings = work->settings;
    if (!settings->run.dir)
        WF_TRY(wf_folder_make_dated(
            &settings->run.dir, settings->submit.print ? NULL : &work->first_made, WF_RUNS_FOLDER));
    const char *folder = settings->run.dir;
    size_t end = strlen(folder);
    while (end > 1 && folder[end - 1] == '/')
        end--;
    size_t start = end;
    while (start > 0 && folder[start - 1] != '/')
        start--;
    WF_TRY(start < end ? wf_text_format(&work->name, "%.*s", (int)(end - start), folder + start)
                       : wf_text_copy(&work->name, "weft"));
    WF_TRY(wf_path_join(&work->job_folder, folder, JOB_FOLDER));
    return wf_path_join(&work->checkpoints, folder, WF_RUN_CHECKPOINTS);
}

static weft_status add_if_changed(wf_names *command, const wf_setting *setting,
                                  const weft_settings *settings) {
    bool is_changed;
    WF_TRY(wf_setting_is_changed(&is_changed, setting, settings));
    if (!is_changed)
        return WEFT_OK;
    char *value, *argument = NULL;
    weft_status status;
    WF_CHECK(wf_setting_format(&value, setting, settings));
    if (setting->type != WF_SETTING_TEXT && strcmp(value, "null") == 0)
        WF_CHECK(wf_fail(WEFT_ERROR_SETTINGS,
                         "%s is the text \"null\", which the job would take for the default; for a "
                         "path, write ./null",
                         setting->key));
    WF_CHECK(wf_text_format(&argument, "%s=%s", setting->key, value));
    status = wf_names_add(command, argument);
done:
    wf_free(argument);
    wf_free(value);
    return status;
}

/* The script holds the settings themselves, so that editing a file cannot change a queued job. */
static weft_status write_command(submission *work) {
    wf_names *command = &work->command;
    WF_TRY(wf_names_add(command, work->options.program ? work->options.program : "weft"));
    WF_TRY(wf_names_add(command, "train"));
    for (size_t i = 0; i < wf_setting_table_size; i++)
        if (wf_setting_table[i].commands & WEFT_COMMAND_TRAIN)
            WF_TRY(add_if_changed(command, &wf_setting_table[i], work->settings));
    WF_TRY(WF_RESERVE(command->items, command->capacity, command->count + 1));
    command->items[command->count] = NULL;
    return WEFT_OK;
}

/* ---- Waiting ---- */

/* An error is held back to be the wait's own, unless the job goes on after it. */
static void show_line(submission *work, const char *line) {
    if (work->cause[0] && wf_text_starts_with(line, "weft: ")) {
        wf_log_warning("%s", work->cause);
        work->cause[0] = '\0';
    }
    if (wf_text_starts_with(line, WF_LOGGED_ERROR))
        snprintf(work->cause, sizeof work->cause, "%s", line + strlen(WF_LOGGED_ERROR));
    else
        wf_log_info("%s", line);
}

/* Leaves an unfinished line for the next time. */
static weft_status show_new_lines(submission *work, const wf_file *log, char *piece) {
    int64_t size;
    WF_TRY(wf_file_size(&size, log));
    while (work->log_read < size) {
        size_t length = (size_t)wf_min(size - work->log_read, LOG_PIECE);
        WF_TRY(wf_file_read_at(piece, length, log, work->log_read));
        piece[length] = '\0';
        char *line = piece;
        for (char *end; (end = memchr(line, '\n', length - (size_t)(line - piece)));
             line = end + 1) {
            *end = '\0';
            show_line(work, line);
        }
        if (line == piece && length < LOG_PIECE && work->job.phase != WF_SLURM_ENDED)
            break;
        if (line == piece)
            show_line(work, line);
        work->log_read += line == piece ? (int64_t)length : line - piece;
    }
    return WEFT_OK;
}

/* Opened afresh each time, which is what makes NFS look for news. */
static weft_status show_log(submission *work) {
    if (!wf_path_exists(work->job.log))
        return WEFT_OK;
    wf_file log = {0};
    char *piece;
    weft_status status;
    WF_CHECK(WF_NEW(piece, LOG_PIECE + 1));
    WF_CHECK(wf_file_open(&log, work->job.log, WF_FILE_READ));
    status = show_new_lines(work, &log, piece);
done:
    wf_file_close(&log);
    wf_free(piece);
    return status;
}

static weft_status judge(const submission *work) {
    const wf_slurm_job *job = &work->job;
    if (job->exit_status == 0)
        return WEFT_OK;
    if (work->cause[0])
        return wf_fail(job->exit_status == EXIT_USAGE ? WEFT_ERROR_SETTINGS : WEFT_ERROR_IO,
                       "job %s failed: %s", job->id, work->cause);
    char exit_status[48] = "";
    if (job->exit_status > 0)
        snprintf(exit_status, sizeof exit_status, " with exit status %d", job->exit_status);
    return wf_fail(WEFT_ERROR_IO,
                   "job %s ended%s%s%s before the run was done; its log is %s, and submitting it "
                   "again with run.dir=%s resumes",
                   job->id, job->state[0] ? " as " : "", job->state, exit_status, job->log,
                   work->settings->run.dir);
}

static weft_status await(submission *work) {
    wf_slurm_job *job = &work->job;
    const weft_submit_options *options = &work->options;
    char reason[sizeof job->reason] = "";
    wf_log_info("waiting for it; the job goes on if this wait is interrupted");
    while (job->phase != WF_SLURM_ENDED) {
        if (options->should_stop && options->should_stop(options->user))
            return WEFT_OK;
        WF_TRY(wf_slurm_wait(job, LOOK_SECONDS));
        WF_TRY(show_log(work));
        if (job->phase == WF_SLURM_QUEUED && strcmp(job->reason, reason) != 0 && job->reason[0])
            wf_log_info("job %s is queued: %s", job->id, job->reason);
        memcpy(reason, job->reason, sizeof reason);
    }
    return judge(work);
}

/* ---- The whole ---- */

static weft_status skip_earlier_log(submission *work) {
    if (!wf_folder_has(work->job_folder, WF_SLURM_LOG))
        return WEFT_OK;
    char *path;
    WF_TRY(wf_path_join(&path, work->job_folder, WF_SLURM_LOG));
    wf_file log;
    weft_status status = wf_file_open(&log, path, WF_FILE_READ);
    if (status == WEFT_OK)
        status = wf_file_size(&work->log_read, &log);
    wf_file_close(&log);
    wf_free(path);
    return status;
}

static weft_status submit(weft_submit_result *result, submission *work) {
    const weft_settings *settings = work->settings;
    WF_TRY(settle_resources(work->settings));
    WF_TRY(settle_folder(work));
    WF_TRY(write_command(work));
    wf_slurm_request request = {.resources = &settings->slurm,
                                .name = work->name,
                                .command = (const char *const *)work->command.items,
                                .folder = work->job_folder,
                                .checkpoints = work->checkpoints};
    WF_TRY(wf_slurm_script(&result->script, &request));
    WF_TRY(wf_text_copy(&result->folder, settings->run.dir));
    if (settings->submit.print) {
        if (!wf_path_is_folder(work->job_folder))
            wf_log_info("note: make the folder %s before giving this script to sbatch",
                        work->job_folder);
        return WEFT_OK;
    }
    WF_TRY(skip_earlier_log(work));
    WF_TRY(wf_slurm_submit(&work->job, &request));
    result->job_id = strtoll(work->job.id, NULL, 10);
    wf_log_info("submitted job %s; its log is %s, and `scancel %s` ends it", work->job.id,
                work->job.log, work->job.id);
    if (settings->submit.wait)
        WF_TRY(await(work));
    result->finished = work->job.phase == WF_SLURM_ENDED;
    return WEFT_OK;
}

weft_status weft_submit(weft_submit_result *out, const weft_settings *settings,
                        const weft_submit_options *options) {
    WF_REQUIRE(settings);
    submission work = {0};
    WF_TRY(WF_STRUCT_IN(work.options, options));
    weft_submit_result result;
    WF_TRY(WF_STRUCT_IN(result, out)); /* so that a bad `out` is found before the work */
    result = (weft_submit_result)WEFT_INIT(weft_submit_result);
    weft_status status;
    WF_CHECK(weft_settings_copy(&work.settings, settings));
    WF_CHECK(submit(&result, &work));
    if (out)
        status = WF_STRUCT_OUT(out, result);
done:
    if (work.first_made && !work.job.id[0])
        wf_folder_unmake(work.settings->run.dir, work.first_made);
    if (status != WEFT_OK || !out) {
        wf_free(result.script);
        wf_free(result.folder);
    }
    wf_slurm_release(&work.job);
    wf_names_release(&work.command);
    wf_free(work.name);
    wf_free(work.job_folder);
    wf_free(work.checkpoints);
    wf_free(work.first_made);
    weft_settings_free(work.settings);
    return status;
}
