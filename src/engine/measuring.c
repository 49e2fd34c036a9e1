/* The calls that measure the model and leave it as it is: evaluating, amending and scoring. */
#include "engine/intake.h"

#include "base/abi.h"
#include "base/memory.h"
#include "engine/metric_names.h"

#include <inttypes.h>

static weft_status run_eval_step(void *context) {
    const wf_job *job = context;
    weft_engine *engine = job->engine;
    wf_profile_name_job("evaluate");
    WF_TRY(wf_islands_use_merged(engine));
    weft_status status = wf_intake_run_loss(&engine->eval_totals, job, WF_PURPOSE_SCORE);
    if (status != WEFT_OK)
        return wf_fail_within(status, "evaluating after step %" PRId64 ", batch %" PRId64,
                              engine->finished_steps, engine->eval_totals.batches + 1);
    engine->eval_totals.checksum += job->staged.checksum;
    return WEFT_OK;
}

weft_status weft_engine_eval_step(weft_engine *engine, const weft_batch *batch) {
    return wf_intake_queue(engine, batch, WF_PURPOSE_SCORE, run_eval_step);
}

weft_status weft_engine_eval_step_payload(weft_engine *engine, const void *payload) {
    weft_batch batch;
    WF_TRY(wf_intake_adapt(&batch, engine, payload));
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
    if (!prefix || !prefix[0])
        WF_TRY(wf_engine_share_refusal(engine, wf_check_metric_names(metrics, engine->model)));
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
    WF_TRY(wf_intake_stage(&job, engine, batch, WF_PURPOSE_SCORE));
    request.job = job;
    return wf_engine_call_merged(engine, run_score, &request);
}
