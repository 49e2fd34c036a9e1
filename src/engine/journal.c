#include "engine/journal.h"

#include "base/log.h"
#include "base/memory.h"
#include "engine/metrics_log.h"
#include "io/path.h"

#include <inttypes.h>
#include <pthread.h>
#include <string.h>

struct wf_journal {
    const char *run_folder;
    wf_metrics_log *log;
    weft_metrics *row; /* the last step's; before the first, step 0's, which the log never gets */
    bool row_is_unwritten;
    weft_history
        *backlog; /* unwritten rows that later steps, already on the device, have followed */

    pthread_mutex_t lock; /* guards the rest; only the engine's thread writes `step` */
    weft_history *history;
    int64_t step;
};

weft_status wf_journal_open(wf_journal **out, const char *run_folder) {
    WF_TRY(WF_NEW(*out, 1));
    wf_journal *journal = *out;
    journal->run_folder = run_folder;
    pthread_mutex_init(&journal->lock, NULL);
    weft_status status;
    WF_CHECK(wf_history_new(&journal->history));
    WF_CHECK(wf_history_new(&journal->backlog));
    WF_CHECK(weft_metrics_new(&journal->row));
    WF_CHECK(weft_metrics_add_scalar(journal->row, "step", 0, WEFT_REDUCE_LAST));
    return WEFT_OK;
done:
    wf_journal_close(journal);
    *out = NULL;
    return status;
}

void wf_journal_close(wf_journal *journal) {
    if (!journal)
        return;
    wf_metrics_log_close(journal->log);
    weft_metrics_free(journal->row);
    weft_history_free(journal->history);
    weft_history_free(journal->backlog);
    pthread_mutex_destroy(&journal->lock);
    wf_free(journal);
}

static weft_status write_backlog(wf_journal *journal) {
    for (size_t i = 0; i < weft_history_count(journal->backlog); i++) {
        const weft_metrics *row = weft_history_at(journal->backlog, i);
        int64_t step;
        WF_TRY(wf_metrics_step(&step, row));
        if (step >= wf_metrics_log_last_step(journal->log))
            WF_TRY(wf_metrics_log_write(journal->log, row));
    }
    wf_history_trim(journal->backlog, -1);
    return WEFT_OK;
}

static weft_status write_row(wf_journal *journal) {
    WF_TRY(write_backlog(journal));
    if (journal->log && journal->row_is_unwritten)
        WF_TRY(wf_metrics_log_write(journal->log, journal->row));
    journal->row_is_unwritten = false;
    return WEFT_OK;
}

weft_status wf_journal_prepare(wf_journal *journal) {
    if (journal->log || !journal->run_folder)
        return write_row(journal);
    wf_metrics_log *log;
    WF_TRY(wf_metrics_log_open(&log, journal->run_folder));
    int64_t logged = wf_metrics_log_last_step(log);
    if (logged > journal->step) {
        wf_metrics_log_close(log);
        return wf_fail(WEFT_ERROR_STATE,
                       "%s already holds the metrics of %" PRId64
                       " steps; restore that run's checkpoint, or choose another run.dir",
                       journal->run_folder, logged);
    }
    journal->log = log;
    return WEFT_OK;
}

static weft_status publish_row(wf_journal *journal, int64_t step) {
    journal->row_is_unwritten = step > 0;
    pthread_mutex_lock(&journal->lock);
    journal->step = step;
    weft_status status = wf_history_put(journal->history, journal->row);
    pthread_mutex_unlock(&journal->lock);
    WF_TRY(status);
    return write_row(journal);
}

static weft_status set_row(wf_journal *journal, const weft_metrics *row) {
    wf_metrics_clear(journal->row);
    return wf_metrics_merge(journal->row, row);
}

weft_status wf_journal_add_step(wf_journal *journal, int64_t step, const weft_metrics *row) {
    if (journal->log && journal->row_is_unwritten)
        WF_TRY(wf_history_put(journal->backlog, journal->row));
    WF_TRY(set_row(journal, row));
    return publish_row(journal, step);
}

weft_status wf_journal_amend(wf_journal *journal, const weft_metrics *metrics, const char *prefix) {
    WF_TRY(wf_metrics_assign(journal->row, metrics, prefix));
    return publish_row(journal, journal->step);
}

static weft_status lies_within(bool *out, const char *path, const char *folder) {
    char *inner = NULL, *outer = NULL;
    weft_status status;
    WF_CHECK(wf_path_absolute(&inner, path));
    WF_CHECK(wf_path_absolute(&outer, folder));
    *out = strncmp(inner, outer, strlen(outer)) == 0 && inner[strlen(outer)] == '/' &&
           !strstr(inner + strlen(outer), "/..");
done:
    wf_free(inner);
    wf_free(outer);
    return status;
}

weft_status wf_journal_check_rewind(const wf_journal *journal, int64_t step,
                                    const weft_metrics *row, const char *checkpoint) {
    if (journal->log || !journal->run_folder)
        return WEFT_OK;
    bool belongs;
    WF_TRY(lies_within(&belongs, checkpoint, journal->run_folder));
    if (belongs)
        return WEFT_OK;
    wf_metrics_log *log;
    WF_TRY(wf_metrics_log_open(&log, journal->run_folder));
    int64_t logged = wf_metrics_log_last_step(log);
    weft_status status = logged > step ? wf_metrics_log_holds(&belongs, log, row) : WEFT_OK;
    wf_metrics_log_close(log);
    if (status != WEFT_OK || logged <= step || belongs)
        return status;
    return wf_fail(WEFT_ERROR_STATE,
                   "%s holds the metrics of %" PRId64
                   " steps of a different run, which would be lost; choose another run.dir",
                   journal->run_folder, logged);
}

weft_status wf_journal_rewind(wf_journal *journal, int64_t step, const weft_metrics *row) {
    WF_TRY(set_row(journal, row));
    journal->row_is_unwritten = false;
    wf_history_trim(journal->backlog, -1);
    pthread_mutex_lock(&journal->lock);
    journal->step = step;
    wf_history_trim(journal->history, step);
    pthread_mutex_unlock(&journal->lock);
    if (journal->run_folder && !journal->log)
        WF_TRY(wf_metrics_log_open(&journal->log, journal->run_folder));
    if (!journal->log)
        return WEFT_OK;
    int64_t logged = wf_metrics_log_last_step(journal->log);
    if (logged < step)
        wf_log_warning("%s has no metrics for steps %" PRId64 " to %" PRId64, journal->run_folder,
                       logged + 1, step);
    return wf_metrics_log_trim(journal->log, step);
}

weft_status wf_journal_sync(wf_journal *journal) {
    WF_TRY(write_row(journal));
    return journal->log ? wf_metrics_log_sync(journal->log) : WEFT_OK;
}

const weft_metrics *wf_journal_last_row(const wf_journal *journal) {
    return journal->row;
}

int64_t wf_journal_last_step(wf_journal *journal) {
    pthread_mutex_lock(&journal->lock);
    int64_t step = journal->step;
    pthread_mutex_unlock(&journal->lock);
    return step;
}

weft_status wf_journal_history(weft_history **out, wf_journal *journal, bool clear) {
    pthread_mutex_lock(&journal->lock);
    weft_status status = wf_history_copy(out, journal->history);
    if (status == WEFT_OK && clear)
        wf_history_trim(journal->history, -1);
    pthread_mutex_unlock(&journal->lock);
    return status;
}
