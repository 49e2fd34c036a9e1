/* The calls that make up a step of training. */
#include "engine/intake.h"

#include "base/abi.h"
#include "engine/metric_names.h"
#include "optim/schedule.h"

#include <float.h>
#include <inttypes.h>

static weft_status run_fwd_bwd(void *context) {
    const wf_job *job = context;
    weft_engine *engine = job->engine;
    int64_t step = engine->finished_steps + 1;
    wf_profile_name_job("fwd_bwd");
    wf_islands_use_own(engine, true);
    weft_status status = wf_intake_run_loss(&engine->step_totals, job, WF_PURPOSE_TRAIN);
    if (status != WEFT_OK)
        return wf_fail_within(status, "step %" PRId64 ", micro-batch %" PRId64, step,
                              engine->step_totals.batches + 1);
    wf_islands_note(engine, &job->staged.checksum, sizeof job->staged.checksum);
    return WEFT_OK;
}

weft_status weft_engine_fwd_bwd(weft_engine *engine, const weft_batch *batch) {
    WF_TRY(wf_intake_queue(engine, batch, WF_PURPOSE_TRAIN, run_fwd_bwd));
    engine->accepted_batches++;
    return WEFT_OK;
}

weft_status weft_engine_fwd_bwd_payload(weft_engine *engine, const void *payload) {
    weft_batch batch;
    WF_TRY(wf_intake_adapt(&batch, engine, payload));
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
    WF_TRY(wf_check_metric_names(metrics, engine->model));
    return wf_metrics_merge(engine->recorded, metrics);
}
