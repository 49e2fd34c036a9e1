/* Where finished steps' metrics go: a history for the caller and, with a run's folder, its log.
 * Only wf_journal_history and wf_journal_last_step may be called beside the engine's thread. */
#ifndef WF_ENGINE_JOURNAL_H
#define WF_ENGINE_JOURNAL_H

#include "engine/metrics.h"

typedef struct wf_journal wf_journal;

/* `run_folder` may be NULL, and must outlive the journal. Nothing on disk is read or changed until
 * training begins or resumes. */
weft_status wf_journal_open(wf_journal **out, const char *run_folder);
void wf_journal_close(wf_journal *journal);

/* Call before a step's work. It refuses to go on over steps that the log already has, and writes a
 * line that could not be written earlier. */
weft_status wf_journal_prepare(wf_journal *journal);

/* Makes `row` the last step's. It is kept even if it cannot be written yet. */
weft_status wf_journal_add_step(wf_journal *journal, int64_t step, const weft_metrics *row);

/* Adds to the last step's metrics, with a prefix on each name. */
weft_status wf_journal_amend(wf_journal *journal, const weft_metrics *metrics, const char *prefix);

/* Refuses to rewind for a checkpoint from outside the run's folder, if that would trim metrics
 * which neither this engine nor the checkpoint's run wrote. */
weft_status wf_journal_check_rewind(const wf_journal *journal, int64_t step,
                                    const weft_metrics *row, const char *checkpoint);

/* Goes back to a checkpoint whose last step had `row`. */
weft_status wf_journal_rewind(wf_journal *journal, int64_t step, const weft_metrics *row);

/* Makes every line last through a crash. */
weft_status wf_journal_sync(wf_journal *journal);

const weft_metrics *wf_journal_last_row(const wf_journal *journal);
int64_t wf_journal_last_step(wf_journal *journal);
weft_status wf_journal_history(weft_history **out, wf_journal *journal, bool clear);

#endif
