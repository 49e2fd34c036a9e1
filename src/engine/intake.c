#include "engine/intake.h"

#include "base/system.h"

static weft_status prepare_training(void *context) {
    weft_engine *engine = context;
    WF_TRY(wf_journal_prepare(engine->journal));
    WF_TRY(wf_executor_prepare(&engine->executor, WF_PURPOSE_TRAIN));
    engine->step_began = wf_system_seconds();
    return WEFT_OK;
}

static weft_status prepare_scoring(void *context) {
    return wf_executor_prepare(&((weft_engine *)context)->executor, WF_PURPOSE_SCORE);
}

static weft_status copy_batch(wf_job *job, const weft_batch *batch, int64_t rows_before) {
    const wf_executor *executor = &job->engine->executor;
    const weft_model *model = executor->model;
    wf_batch_limits limits = {wf_engine_row_ranks(job->engine), executor->rows,
                              executor->row_length, model->config.vocab_size};
    WF_TRY(wf_batch_stage(&job->staged, batch, &limits));
    /* Islands take a step's rows in turn, however those are cut into micro-batches. */
    int islands = wf_island_count(job->engine);
    wf_batch_keep_rows(&job->staged,
                       (wf_own_island(job->engine) + islands - rows_before % islands) % islands,
                       islands);
    const weft_batch *staged = &job->staged.batch;
    if (staged->rows == 0)
        return WEFT_OK;
    return wf_share_batch(&job->share, staged, model,
                          limits.rows * limits.row_length / staged->row_length);
}

weft_status wf_intake_stage(wf_job **out, weft_engine *engine, const weft_batch *batch,
                            wf_purpose purpose) {
    WF_TRY(wf_engine_enter(engine));
    WF_REQUIRE(batch);
    WF_TRY(wf_engine_check_whole(engine));
    bool training = purpose == WF_PURPOSE_TRAIN;
    bool *is_ready = training ? &engine->can_train : &engine->can_score;
    if (!*is_ready)
        WF_TRY(wf_engine_call(engine, training ? prepare_training : prepare_scoring, engine));
    *is_ready = true;
    WF_TRY(wf_engine_reserve(out, engine));
    return wf_engine_share_refusal(engine,
                                   copy_batch(*out, batch, training ? engine->accepted_rows : 0));
}

weft_status wf_intake_queue(weft_engine *engine, const weft_batch *batch, wf_purpose purpose,
                            wf_job_fn run) {
    wf_job *job;
    WF_TRY(wf_intake_stage(&job, engine, batch, purpose));
    WF_TRY(wf_engine_share_refusal(engine, wf_loss_check_batch(&engine->loss, &job->staged)));
    int64_t rows = purpose == WF_PURPOSE_TRAIN ? job->staged.given_rows : 0;
    WF_TRY(wf_engine_submit(engine, run, job));
    engine->accepted_rows += rows;
    return WEFT_OK;
}

weft_status wf_intake_adapt(weft_batch *out, weft_engine *engine, const void *payload) {
    WF_TRY(wf_engine_enter(engine));
    if (!engine->adapter)
        return wf_fail(WEFT_ERROR_STATE, "a payload needs an adapter: set one first");
    *out = (weft_batch)WEFT_INIT(weft_batch);
    weft_set_error(NULL);
    if (engine->adapter(out, payload, engine->adapter_user) != WEFT_OK)
        return wf_engine_share_refusal(engine,
                                       wf_fail_within(WEFT_ERROR_CALLBACK, "the adapter failed"));
    return WEFT_OK;
}

weft_status wf_intake_run_loss(wf_totals *totals, const wf_job *job, wf_purpose purpose) {
    weft_engine *engine = job->engine;
    if (job->staged.batch.rows == 0)
        wf_totals_add(totals, &(wf_sums){0});
    else
        WF_TRY(wf_loss_run(totals, &engine->loss, &engine->executor, &job->staged, &job->share,
                           purpose, engine->finished_steps + 1));
    totals->rows += job->staged.given_rows;
    return WEFT_OK;
}
