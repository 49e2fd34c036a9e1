/* One batch through a program: scores out and derivatives in, as grids of [rows, row_length] that
 * are the same on every rank. So a loss sees the whole batch, whatever the mesh. */
#ifndef WF_ENGINE_SCORES_H
#define WF_ENGINE_SCORES_H

#include "engine/executor.h"
#include "engine/share.h"

#include <weft/engine.h>

/* Working memory, kept from one batch to the next. Zeroed, it is empty. */
typedef struct wf_score_memory {
    float *floats;
    size_t capacity;
} wf_score_memory;

typedef struct wf_scoring {
    wf_executor *executor;
    const weft_batch *batch;
    const wf_share *share;
    const wf_program *program;
    wf_pass pass;
    int64_t cells;

    float *grids[WF_COLUMNS]; /* for the caller's use */
    float *own;               /* [pass.outputs]: a column on its way to or from the device */
    float *gathered;          /* [share->outputs] */
} wf_scoring;

/* Collective. It fails unless every rank has the same batch. */
weft_status wf_scoring_begin(wf_scoring *out, wf_score_memory *memory, wf_executor *executor,
                             const wf_staged_batch *staged, const wf_share *share,
                             wf_purpose purpose, double temperature);

/* Whether derivatives that are known beforehand can go backward with no scoring stage. */
bool wf_scoring_can_skip_ahead(const wf_scoring *scoring);

/* Runs wf_stage bits, and fills the grids of `out` that are there, with 0 where there is no target.
 * Only for those does it wait for the device. */
weft_status wf_scoring_run(const weft_scores *out, wf_scoring *scoring, unsigned stages);

/* Gives the pass its derivatives, from the last three of `grids`. */
void wf_scoring_send(wf_scoring *scoring);

#endif
