/* The calls that take batches, and those that end a step or an evaluation. */
#include "engine/engine.h"

#include "base/abi.h"
#include "base/memory.h"
#include "base/system.h"
#include "optim/schedule.h"

#include <float.h>
#include <inttypes.h>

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

/* Enters the engine, compiles on first use, waits for room, and copies the batch there. */
static weft_status stage(wf_job **out, weft_engine *engine, const weft_batch *batch,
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

/* Stages a batch for the loss, and queues `run`. */
static weft_status queue_batch(weft_engine *engine, const weft_batch *batch, wf_purpose purpose,
                               wf_job_fn run) {
    wf_job *job;
    WF_TRY(stage(&job, engine, batch, purpose));
    WF_TRY(wf_engine_share_refusal(engine, wf_loss_check_batch(&engine->loss, &job->staged)));
    int64_t rows = purpose == WF_PURPOSE_TRAIN ? job->staged.given_rows : 0;
    WF_TRY(wf_engine_submit(engine, run, job));
    engine->accepted_rows += rows;
    return WEFT_OK;
}

static weft_status adapt(weft_batch *out, weft_engine *engine, const void *payload) {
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

static weft_status run_loss(wf_totals *totals, const wf_job *job, wf_purpose purpose) {
    weft_engine *engine = job->engine;
    if (job->staged.batch.rows == 0)
        wf_totals_add(totals, &(wf_sums){0});
    else
        WF_TRY(wf_loss_run(totals, &engine->loss, &engine->executor, &job->staged, &job->share,
                           purpose, engine->finished_steps + 1));
    totals->rows += job->staged.given_rows;
    return WEFT_OK;
}

static weft_status run_fwd_bwd(void *context) {
    const wf_job *job = context;
    weft_engine *engine = job->engine;
    int64_t step = engine->finished_steps + 1;
    wf_profile_name_job("fwd_bwd");
    wf_islands_use_own(engine, true);
    weft_status status = run_loss(&engine->step_totals, job, WF_PURPOSE_TRAIN);
    if (status != WEFT_OK)
        return wf_fail_within(status, "step %" PRId64 ", micro-batch %" PRId64, step,
                              engine->step_totals.batches + 1);
    wf_islands_note(engine, &job->staged.checksum, sizeof job->staged.checksum);
    return WEFT_OK;
}

weft_status weft_engine_fwd_bwd(weft_engine *engine, const weft_batch *batch) {
    WF_TRY(queue_batch(engine, batch, WF_PURPOSE_TRAIN, run_fwd_bwd));
    engine->accepted_batches++;
    return WEFT_OK;
}

weft_status weft_engine_fwd_bwd_payload(weft_engine *engine, const void *payload) {
    weft_batch batch;
    WF_TRY(adapt(&batch, engine, payload));
    return weft_engine_fwd_bwd(engine, &batch);
}

static weft_status check_rate(double rate) {
    if (rate >= 0 && rate <= FLT_MAX)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_ARGUMENT, "a learning rate of %g is negative or not finite in fp32",
                   rate);
}

weft_status weft_engine_update(weft_engine *engine, const weft_update_options *options) {
    WF_TRY(wf_engine_enter(engine));
    WF_TRY(wf_engine_check_whole(engine));
    weft_update_options given;
    WF_TRY(WF_STRUCT_IN(given, options));
    const weft_settings *settings = engine->settings;
    int64_t step = engine->accepted_steps + 1;
    double rate = given.learning_rate
                      ? *given.learning_rate
                      : wf_schedule_rate(&settings->optimizer, step, settings->train.steps);
    WF_TRY(wf_engine_share_refusal(engine, check_rate(rate)));
    if (engine->accepted_batches == 0)
        return wf_fail(WEFT_ERROR_STATE,
                       "step %" PRId64 " has nothing to update from: call fwd_bwd first", step);
    wf_job *job;
    WF_TRY(wf_engine_reserve(&job, engine));
    job->learning_rate = rate;
    WF_TRY(wf_engine_submit(engine, wf_engine_run_update, job));
    engine->accepted_steps = step;
    engine->accepted_batches = engine->accepted_rows = 0;
    wf_metrics_clear(engine->recorded);
    return WEFT_OK;
}

weft_status weft_engine_discard(weft_engine *engine) {
    WF_TRY(wf_engine_drain(engine));
    wf_totals_clear(&engine->step_totals);
    wf_totals_clear(&engine->eval_totals);
    wf_metrics_clear(engine->recorded);
    wf_engine_catch_up(engine);
    return WEFT_OK;
}

weft_status weft_engine_record(weft_engine *engine, const weft_metrics *metrics) {
    WF_TRY(wf_engine_enter(engine));
    WF_REQUIRE(metrics);
    WF_TRY(wf_check_metric_names(metrics));
    WF_TRY(wf_routers_check_names(metrics, engine->model));
    return wf_metrics_merge(engine->recorded, metrics);
}

static weft_status run_eval_step(void *context) {
    const wf_job *job = context;
    weft_engine *engine = job->engine;
    wf_profile_name_job("evaluate");
    WF_TRY(wf_islands_use_merged(engine));
    weft_status status = run_loss(&engine->eval_totals, job, WF_PURPOSE_SCORE);
    if (status != WEFT_OK)
        return wf_fail_within(status, "evaluating after step %" PRId64 ", batch %" PRId64,
                              engine->finished_steps, engine->eval_totals.batches + 1);
    engine->eval_totals.checksum += job->staged.checksum;
    return WEFT_OK;
}

weft_status weft_engine_eval_step(weft_engine *engine, const weft_batch *batch) {
    return queue_batch(engine, batch, WF_PURPOSE_SCORE, run_eval_step);
}

weft_status weft_engine_eval_step_payload(weft_engine *engine, const void *payload) {
    weft_batch batch;
    WF_TRY(adapt(&batch, engine, payload));
    return weft_engine_eval_step(engine, &batch);
}

typedef struct finish_request {
    weft_engine *engine;
    const char *prefix;
    weft_metrics *result;
} finish_request;

static weft_status finish_evaluation(void *context) {
    finish_request *request = context;
    weft_engine *engine = request->engine;
    wf_totals *totals = &engine->eval_totals;
    if (totals->batches == 0)
        return wf_fail(WEFT_ERROR_STATE, "there is no evaluation to finish: call eval_step first");
    WF_TRY(wf_islands_check_same(engine, &totals->checksum, sizeof totals->checksum,
                                 "evaluation's batches (discard drops them)"));
    wf_ledger_fetch_loss(totals, &engine->executor.ledger);
    WF_TRY(wf_executor_agree(&engine->executor, WEFT_OK)); /* a failed device gives zeros */
    WF_TRY(weft_metrics_new(&request->result));
    weft_metrics *result = request->result;
    WF_TRY(weft_metrics_add_sum(result, "loss", totals->sums.loss, totals->sums.weight));
    WF_TRY(weft_metrics_add_scalar(result, "tokens", totals->sums.targets, WEFT_REDUCE_SUM));
    WF_TRY(wf_metrics_merge(result, totals->extras));
    WF_TRY(wf_islands_merge_metrics(result, engine));
    WF_TRY(wf_engine_agree(engine, wf_journal_amend(engine->journal, result, request->prefix)));
    wf_totals_clear(totals);
    return WEFT_OK;
}

weft_status weft_engine_eval_finish(weft_metrics **out, weft_engine *engine, const char *prefix) {
    if (out)
        *out = NULL;
    WF_TRY(wf_engine_enter(engine));
    if (prefix && !prefix[0])
        return wf_engine_share_refusal(
            engine,
            wf_fail(WEFT_ERROR_ARGUMENT,
                    "with an empty prefix the evaluation would replace the step's own loss"));
    finish_request request = {engine, prefix ? prefix : "eval_"};
    weft_status status = wf_engine_call(engine, finish_evaluation, &request);
    if (status == WEFT_OK && out)
        *out = request.result;
    else
        weft_metrics_free(request.result);
    return status;
}

typedef struct amend_request {
    weft_engine *engine;
    const weft_metrics *metrics;
    const char *prefix;
} amend_request;

static weft_status amend(void *context) {
    const amend_request *request = context;
    return wf_journal_amend(request->engine->journal, request->metrics, request->prefix);
}

weft_status weft_engine_amend(weft_engine *engine, const weft_metrics *metrics,
                              const char *prefix) {
    WF_REQUIRE(metrics);
    WF_TRY(wf_engine_enter(engine));
    if (!prefix || !prefix[0]) {
        WF_TRY(wf_engine_share_refusal(engine, wf_check_metric_names(metrics)));
        WF_TRY(wf_engine_share_refusal(engine, wf_routers_check_names(metrics, engine->model)));
    }
    return wf_engine_call(engine, amend, &(amend_request){engine, metrics, prefix ? prefix : ""});
}

typedef struct score_request {
    const wf_job *job;
    weft_scores scores;
    double temperature;
} score_request;

static weft_status score_own_rows(const score_request *request) {
    weft_engine *engine = request->job->engine;
    wf_scoring scoring;
    WF_TRY(wf_scoring_begin(&scoring, &engine->loss.memory, &engine->executor,
                            &request->job->staged, &request->job->share, WF_PURPOSE_SCORE,
                            request->temperature));
    return wf_scoring_run(&request->scores, &scoring, WF_STAGE_TRUNK | WF_STAGE_SCORE);
}

static weft_status check_score_request(const score_request *request) {
    weft_engine *engine = request->job->engine;
    const weft_scores *scores = &request->scores;
    const uint64_t *checksum = &request->job->staged.checksum;
    double asked[] = {request->temperature, !scores->logprobs, !scores->logsumexp,
                      !scores->entropy};
    WF_TRY(wf_executor_check_same(&engine->executor, asked, sizeof asked, "request for scores"));
    WF_TRY(wf_islands_check_same(engine, asked, sizeof asked, "request for scores"));
    return wf_islands_check_same(engine, checksum, sizeof *checksum, "batch");
}

static weft_status run_score(void *context) {
    const score_request *request = context;
    const wf_staged_batch *staged = &request->job->staged;
    wf_profile_name_job("score");
    WF_TRY(check_score_request(request));
    if (staged->batch.rows > 0)
        WF_TRY(score_own_rows(request));
    float *grids[] = {request->scores.logprobs, request->scores.logsumexp, request->scores.entropy};
    for (size_t i = 0; i < WF_COUNT(grids); i++)
        if (grids[i])
            WF_TRY(wf_islands_join_rows(grids[i], request->job->engine, staged->given_rows,
                                        staged->batch.row_length));
    return WEFT_OK;
}

weft_status weft_engine_score(weft_scores *out, weft_engine *engine, const weft_batch *batch,
                              double temperature) {
    WF_REQUIRE(out);
    score_request request = {.temperature = temperature};
    WF_TRY(WF_STRUCT_IN(request.scores, out));
    WF_TRY(wf_engine_enter(engine));
    WF_TRY(wf_engine_share_refusal(engine, wf_check_temperature(temperature)));
    wf_job *job;
    WF_TRY(stage(&job, engine, batch, WF_PURPOSE_SCORE));
    request.job = job;
    return wf_engine_call_merged(engine, run_score, &request);
}
