/* How a call reaches the engine's thread, and how a failure comes back. */
#include "engine/engine.h"

#include "base/abi.h"
#include "base/memory.h"
#include "base/system.h"

#include <math.h>
#include <unistd.h>

static weft_status check_caller(const weft_engine *engine) {
    if (!engine)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the engine is NULL");
    if (engine->process != getpid())
        return wf_fail(WEFT_ERROR_STATE,
                       "an engine cannot be used after a fork; open one in this process");
    if (wf_queue_is_own_thread(engine->queue))
        return wf_fail(WEFT_ERROR_STATE, "a callback cannot call the engine that is running it");
    return WEFT_OK;
}

static weft_status take_failure(weft_engine *engine) {
    weft_status status = wf_queue_take_failure(engine->queue);
    if (status != WEFT_OK) {
        wf_engine_catch_up(engine);
        engine->has_unmet_work = true; /* however much this rank had queued */
        /* The same again is no news: a device's failure stays, and a row is tried once more. */
        if (engine->late_failure.status == status)
            engine->late_failure.status = WEFT_OK;
    }
    return status;
}

void wf_engine_catch_up(weft_engine *engine) {
    if (engine->failed_job)
        WF_SWAP(engine->recorded, engine->failed_job->recorded);
    engine->failed_job = NULL;
    engine->accepted_steps = engine->finished_steps;
    engine->accepted_batches = engine->step_totals.batches;
    engine->accepted_rows = engine->step_totals.rows;
    engine->has_islands_out_of_step = engine->islands && engine->islands->are_out_of_step;
}

weft_status wf_engine_check_whole(const weft_engine *engine) {
    if (engine->is_half_restored)
        return wf_fail(WEFT_ERROR_STATE, "a restore failed part of the way through, so the weights "
                                         "are mixed; restore a checkpoint before going on");
    if (engine->has_islands_out_of_step)
        return wf_fail(WEFT_ERROR_STATE,
                       "the islands had come to different places when one of them "
                       "failed; restore a checkpoint before going on");
    return WEFT_OK;
}

static bool is_alone(const weft_engine *engine) {
    return wf_group_size(wf_engine_ranks(engine)) == 1;
}

weft_status wf_engine_enter(weft_engine *engine) {
    WF_TRY(check_caller(engine));
    WF_TRY(take_failure(engine));
    /* Ranks would hear of it at different calls, so there it waits for a save, a wait or the close.
     */
    return is_alone(engine) ? wf_checkpoint_poll(engine->writer) : WEFT_OK;
}

weft_status wf_engine_drain(weft_engine *engine) {
    WF_TRY(wf_engine_enter(engine));
    wf_queue_wait(engine->queue, 0, -1);
    WF_TRY(take_failure(engine));
    return is_alone(engine) ? wf_failure_take(&engine->late_failure) : WEFT_OK;
}

int64_t wf_engine_count_lagging(void *context) {
    weft_engine *engine = context;
    wf_device *device = engine->executor.device;
    while (engine->lagging > 0 &&
           device->methods->has_arrived(device, engine->oldest_lagging->ticket)) {
        wf_job *job = engine->oldest_lagging;
        engine->oldest_lagging = job->next_lagging;
        engine->lagging--;
        weft_status status = wf_group_check_device(wf_engine_ranks(engine), device);
        if (status == WEFT_OK && job->ended.step > 0)
            status = wf_engine_conclude_step(job);
        wf_failure_keep(&engine->late_failure, status);
    }
    return engine->lagging;
}

/* Other islands hear of a job only if it fails. */
static weft_status run_job(void *context) {
    const wf_job *job = context;
    weft_engine *engine = job->engine;
    engine->executor.failure_is_shared = false;
    if (engine->islands)
        engine->islands->failure_has_crossed = false;
    wf_profile_begin_job(engine->profile, job->submitted);
    /* An earlier job's failure comes first. */
    wf_failure_keep(&engine->late_failure, job->run(job->context));
    weft_status status =
        wf_executor_agree(&engine->executor, wf_failure_take(&engine->late_failure));
    wf_profile_end_job();
    return status == WEFT_OK ? status : wf_engine_agree(engine, status);
}

static weft_status run_now(weft_engine *engine, wf_job_fn job, void *context) {
    WF_TRY(wf_engine_drain(engine));
    engine->has_unmet_work = false;
    wf_job call = {engine, job, context, wf_system_seconds()};
    wf_queue_submit(engine->queue, run_job, &call);
    wf_queue_wait(engine->queue, 0, -1);
    return take_failure(engine);
}

typedef struct call {
    weft_engine *engine;
    wf_job_fn job;
    void *context;
    bool reads_model, runs_once;
    bool runs_after_failure; /* even one that the caller has yet to hear of */
} call;

static weft_status run_between_meetings(const call *c) {
    weft_engine *engine = c->engine;
    WF_TRY(wf_islands_report(engine, NULL));
    if (c->reads_model)
        WF_TRY(wf_islands_use_merged(engine));
    bool runs_here = !c->runs_once || wf_own_island(engine) == 0;
    return wf_engine_agree(engine, runs_here ? c->job(c->context) : WEFT_OK);
}

/* A late failure is shared first, or the call would take effect and yet return that. Queued jobs
 * begin with a comparison too, so a call that only some ranks make meets one, and fails. */
static weft_status check_may_call(weft_engine *engine) {
    WF_TRY(wf_failure_take(&engine->late_failure));
    return wf_executor_check_same(&engine->executor, "call", sizeof "call", "order of calls");
}

static weft_status run_call(void *context) {
    const call *c = context;
    weft_engine *engine = c->engine;
    if (!c->runs_after_failure)
        WF_TRY(check_may_call(engine));
    if (c->reads_model)
        WF_TRY(wf_engine_check_whole(engine));
    return engine->islands ? run_between_meetings(c) : c->job(c->context);
}

static weft_status make_call(call c) {
    WF_TRY(check_caller(c.engine));
    return run_now(c.engine, run_call, &c);
}

weft_status wf_engine_call(weft_engine *engine, wf_job_fn job, void *context) {
    return make_call((call){engine, job, context});
}

weft_status wf_engine_call_merged(weft_engine *engine, wf_job_fn job, void *context) {
    return make_call((call){engine, job, context, .reads_model = true});
}

weft_status wf_engine_call_once(weft_engine *engine, wf_job_fn job, void *context) {
    return make_call((call){engine, job, context, .reads_model = true, .runs_once = true});
}

static weft_status refuse(void *failure) {
    return wf_failure_take(failure);
}

weft_status wf_engine_share_refusal(weft_engine *engine, weft_status status) {
    if (status == WEFT_OK || is_alone(engine))
        return status;
    wf_failure failure = {0};
    wf_failure_keep(&failure, status);
    return run_now(engine, refuse, &failure);
}

weft_status wf_engine_reserve(wf_job **out, weft_engine *engine) {
    *out = &engine->jobs[wf_queue_reserve(engine->queue)];
    return take_failure(engine);
}

/* A job's last work on the device is to send back the verdict, so when that arrives it is done. On
 * the CPU that is at once, and what then goes wrong is still this job's failure. */
static weft_status launch(void *context) {
    wf_job *job = context;
    weft_engine *engine = job->engine;
    wf_device *device = engine->executor.device;
    WF_TRY(job->run(job));
    job->ticket = device->methods->start_download(
        device, &job->verdict, engine->executor.ledger.verdict, sizeof job->verdict);
    *(engine->lagging++ > 0 ? &engine->newest_lagging->next_lagging : &engine->oldest_lagging) =
        job;
    engine->newest_lagging = job;
    wf_engine_count_lagging(engine);
    return WEFT_OK;
}

static weft_status run_queued_job(void *context) {
    wf_job *job = context;
    weft_status status = run_job(&(wf_job){job->engine, launch, job, job->submitted});
    if (status != WEFT_OK)
        job->engine->failed_job = job;
    return status;
}

weft_status wf_engine_submit(weft_engine *engine, wf_job_fn run, wf_job *job) {
    job->run = run;
    job->ended.step = 0;
    job->submitted = wf_system_seconds();
    engine->has_unmet_work = true;
    wf_metrics_clear(job->recorded);
    WF_TRY(wf_engine_share_refusal(engine, wf_metrics_merge(job->recorded, engine->recorded)));
    return wf_queue_submit(engine->queue, run_queued_job, job) ? WEFT_OK : take_failure(engine);
}

static weft_status sync_journal(void *engine) {
    return wf_journal_sync(((weft_engine *)engine)->journal);
}

weft_status weft_engine_wait(weft_engine *engine) {
    WF_TRY(make_call((call){engine, sync_journal, engine, .runs_after_failure = true}));
    WF_TRY(wf_checkpoint_wait(engine->writer));
    return wf_stager_wait(engine->stager);
}

weft_status weft_engine_poll(bool *reached, weft_engine *engine, int64_t inflight, double seconds) {
    WF_REQUIRE(reached);
    *reached = false;
    WF_TRY(wf_engine_enter(engine));
    if (inflight < 0 || isnan(seconds) || seconds < 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "a poll's count and time must not be negative");
    *reached = wf_queue_wait(engine->queue, inflight, seconds);
    return take_failure(engine);
}

weft_status weft_engine_get_progress(weft_progress *out, weft_engine *engine) {
    WF_TRY(check_caller(engine));
    wf_queue_state queue = wf_queue_inspect(engine->queue);
    if (queue.has_failed)
        wf_engine_catch_up(engine);
    weft_progress progress = {.step = engine->accepted_steps,
                              .micro_step = engine->accepted_batches,
                              .finished_step = wf_journal_last_step(engine->journal),
                              .inflight = queue.outstanding,
                              .peak_inflight = queue.peak};
    return WF_STRUCT_OUT(out, progress);
}

static weft_status report_steps(void *engine) {
    return wf_islands_report(engine, NULL);
}

/* Waits until every step that was queued has its metrics. */
static weft_status await_metrics(weft_engine *engine) {
    WF_TRY(wf_engine_drain(engine));
    return engine->islands && engine->has_unmet_work ? run_now(engine, report_steps, engine)
                                                     : WEFT_OK;
}

weft_status weft_engine_get_metrics(weft_history **out, weft_engine *engine, unsigned flags) {
    WF_REQUIRE(out);
    *out = NULL;
    if (flags & ~(unsigned)(WEFT_METRICS_WAIT | WEFT_METRICS_CLEAR))
        return wf_fail(WEFT_ERROR_ARGUMENT, "%#x is not a set of WEFT_METRICS flags", flags);
    WF_TRY(flags & WEFT_METRICS_WAIT ? await_metrics(engine) : wf_engine_enter(engine));
    return wf_journal_history(out, engine->journal, flags & WEFT_METRICS_CLEAR);
}
