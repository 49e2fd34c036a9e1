/* The engine's state, and the rules by which its public functions reach it. */
#ifndef WF_ENGINE_ENGINE_H
#define WF_ENGINE_ENGINE_H

#include "base/profile.h"
#include "engine/checkpoint.h"
#include "engine/islands.h"
#include "engine/journal.h"
#include "engine/loss.h"
#include "engine/queue.h"
#include "engine/spikes.h"
#include "engine/stager.h"
#include "io/file.h"
#include "model/sources.h"

#include <sys/types.h>

/* What the host knows of a step whose update is queued on the device. */
typedef struct wf_ended_step {
    int64_t step; /* 0 for none */
    wf_sums sums; /* but for the loss */
    bool has_gradient;
    weft_metrics *extras; /* the loss's and the routers' */
    double peak_memory;
    int64_t failed_decompositions;
} wf_ended_step;

/* What one queued computation needs: one for each slot of the queue. */
typedef struct wf_job {
    weft_engine *engine;
    wf_job_fn run;
    void *context;
    double submitted; /* when */
    wf_staged_batch staged;
    wf_share share;
    double learning_rate;
    weft_metrics *recorded; /* what the caller had recorded for the step when it submitted this */

    /* Once it has run, until the device has too. */
    wf_ended_step ended;
    wf_verdict verdict; /* arrives with the ticket */
    int64_t ticket;
    struct wf_job *next_lagging;
} wf_job;

struct weft_engine {
    /* Fixed once open. */
    weft_settings *settings;
    weft_model *model;
    char *run_folder;  /* run.dir, made absolute since the host may change its working folder */
    char *sync_folder; /* sync.dir, likewise */
    wf_file run_lock;
    pid_t process;
    wf_queue *queue;
    wf_job *jobs;
    wf_journal *journal;
    wf_checkpoint_writer *writer;
    wf_islands *islands; /* NULL without mesh.diloco */

    /* The caller's. */
    weft_payload_adapter_fn adapter;
    void *adapter_user;
    int64_t accepted_steps, accepted_batches, accepted_rows;
    bool has_unmet_work; /* queued since the last call at which islands met */
    bool has_islands_out_of_step;
    bool can_train, can_score; /* the program and its memory are ready */
    weft_metrics *recorded;    /* for the step that the next update ends */

    /* The engine thread's. The caller may touch these while the queue is empty, and may always read
     * the executor's capacity and memory and the loss's definition, which change only then. */
    wf_executor executor;
    wf_stager *stager;   /* NULL until weights are first staged */
    wf_profile *profile; /* NULL without run.profile */
    wf_loss loss;
    wf_totals step_totals, eval_totals;
    uint64_t frozen_checksum; /* of the weights that checkpoints leave out */
    wf_sources sources;       /* open while some of those are held rounded */
    wf_spike_window spikes;
    weft_metrics *row;
    int64_t finished_steps;  /* as far as the host goes; the device may lag */
    int64_t applied_updates; /* this and `spikes` follow the verdicts as they arrive */
    double step_began;
    wf_job *oldest_lagging, *newest_lagging;
    int64_t lagging;
    wf_failure late_failure; /* of a job that had returned, until the ranks next agree */
    wf_job *failed_job;      /* a queued one, until the caller has caught up with it */
    bool is_half_restored;
};

/* As weft_engine_open, with a model that is already open. It takes the model, even on failure. */
weft_status wf_engine_open_around(weft_engine **out, const weft_settings *settings,
                                  weft_model *model);

/* Takes the device, whether or not it succeeds. model.precision must be one that it has. */
weft_status wf_engine_open_with(weft_engine **out, const weft_settings *settings,
                                wf_device *device);

/* Replaces the trained weights, and nothing else. After a failure the engine is fit only to close.
 */
weft_status wf_engine_load_weights(weft_engine *engine, const wf_checkpoint *checkpoint);

/* Every public function starts here. It refuses a call that cannot be served, and returns a failure
 * that queued work or the checkpoint writer has left. */
weft_status wf_engine_enter(weft_engine *engine);

/* Enters, and waits until the queue is empty. */
weft_status wf_engine_drain(weft_engine *engine);

/* Drains the queue, then runs `job` on the engine's thread and returns its result. Like any job,
 * it fails on every rank or on none. */
weft_status wf_engine_call(weft_engine *engine, wf_job_fn job, void *context);

/* The same for a job that reads the model, which between DiLoCo's outer steps is the mean of the
 * islands'. `_once` is for a job that publishes it, and runs on the first island alone. */
weft_status wf_engine_call_merged(weft_engine *engine, wf_job_fn job, void *context);
weft_status wf_engine_call_once(weft_engine *engine, wf_job_fn job, void *context);

/* The rows that one pass takes over all ranks, as a multiple of one rank's. */
int wf_engine_row_ranks(const weft_engine *engine);

/* Passes on the result of checking a call's arguments, once the engine is entered. On a mesh the
 * other ranks may have queued that call, so a failure takes its place in the queue, and they get it
 * instead of waiting. */
weft_status wf_engine_share_refusal(weft_engine *engine, weft_status status);

/* Waits for room in the queue; `*out` is then the caller's to fill and submit. */
weft_status wf_engine_reserve(wf_job **out, weft_engine *engine);
weft_status wf_engine_submit(weft_engine *engine, wf_job_fn run, wf_job *job);

/* Sets the caller's counts and metrics to what has really run. The queue must be empty. */
void wf_engine_catch_up(weft_engine *engine);

/* Refuses to use weights that a failed restore left half replaced. */
weft_status wf_engine_check_whole(const weft_engine *engine);

/* The queue's wf_lag_fn. It concludes the jobs that the device has finished. */
int64_t wf_engine_count_lagging(void *context);

/* The job behind weft_engine_update, and what is left of it once its verdict has arrived. The
 * second comes at different moments on different ranks, so it must not be collective. */
weft_status wf_engine_run_update(void *context);
weft_status wf_engine_conclude_step(wf_job *job);

#endif
