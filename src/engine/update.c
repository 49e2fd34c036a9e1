/* The end of a step, on the engine's thread: the one division, the clip, the optimizer, the row of
 * metrics. The device decides whether the step is taken, and the host learns of it afterwards. */
#include "engine/engine.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"
#include "engine/terms.h"

#include <inttypes.h>
#include <math.h>

/* It waits for the device. */
static weft_status read_verdict(wf_job *job) {
    wf_executor *executor = &job->engine->executor;
    executor->device->methods->download(executor->device, &job->verdict, executor->ledger.verdict,
                                        sizeof job->verdict);
    return wf_executor_agree(executor, WEFT_OK);
}

/* What a matrix optimizer does depends on the verdict, and the host runs it. */
static weft_status precondition(wf_job *job, wf_update update) {
    wf_executor *executor = &job->engine->executor;
    if (executor->preconditioner.table.count == 0)
        return WEFT_OK;
    WF_TRY(read_verdict(job));
    if (job->verdict.skip != WF_NOT_SKIPPED)
        return WEFT_OK;
    update.updates = job->verdict.updates;
    update.gradient_scale = job->verdict.gradient_scale;
    WF_TRY(wf_preconditioner_run(&job->ended.failed_decompositions, &executor->preconditioner,
                                 executor->gradients.tensors, &update));
    if (job->ended.failed_decompositions > 0)
        wf_log_warning("step %" PRId64 ": the decomposition failed for %" PRId64
                       " of the optimizer's blocks, which go on with their last one, or else with "
                       "Adam's direction",
                       job->engine->finished_steps + 1, job->ended.failed_decompositions);
    return WEFT_OK;
}

/* Only the loss of a rank or a device makes it fail. */
static weft_status apply(wf_job *job) {
    weft_engine *engine = job->engine;
    const wf_optimizer_settings *settings = &engine->settings->optimizer;
    wf_executor *executor = &engine->executor;
    WF_TRY(wf_ledger_judge(&executor->ledger, &engine->step_totals, &executor->gradients,
                           engine->settings));
    wf_update common = {
        .settings = settings, .gradient_scale = 1, .learning_rate = job->learning_rate};
    WF_TRY(precondition(job, common));
    wf_span span = wf_span_begin("optimizer");
    for (size_t p = 0; p < executor->gradients.count; p++) {
        /* A preconditioned gradient has become a direction, which only needs following. */
        bool is_direction = wf_preconditioner_covers(&executor->preconditioner, p);
        if (executor->model->outline.parameters[p].is_frozen ||
            (is_direction && job->verdict.skip != WF_NOT_SKIPPED))
            continue;
        wf_update update = common;
        update.weight = &executor->weights.tensors[p];
        update.gradient = &executor->gradients.tensors[p];
        for (size_t i = 0; i < executor->optimizer->slot_count; i++)
            update.slots[i] = &executor->slots[i].tensors[p];
        update.weight_decay = update.weight->layout.shape.rank > 1 ? settings->weight_decay : 0;
        update.verdict = is_direction ? NULL : executor->ledger.verdict;
        (is_direction ? &wf_sgd : executor->optimizer)->apply(&update);
    }
    wf_span_end(span);
    return WEFT_OK;
}

static weft_status fill_row(const wf_job *job, const wf_verdict *verdict, double seconds) {
    const wf_ended_step *ended = &job->ended;
    const wf_sums *sums = &ended->sums;
    const struct {
        const char *name;
        double value;
    } scalars[] = {
        {"grad_norm", verdict->measures[WF_MEASURE_NORM]},
        {"lr", job->learning_rate},
        {"tokens", sums->targets},
        {"step_seconds", seconds},
        {"tokens_per_second", sums->targets / seconds},
        {"flops_per_second", sums->flops / seconds},
        {"peak_memory_bytes", ended->peak_memory},
    };
    weft_metrics *row = job->engine->row;
    wf_metrics_clear(row);
    WF_TRY(weft_metrics_add_scalar(row, "step", (double)ended->step, WEFT_REDUCE_LAST));
    WF_TRY(weft_metrics_add_sum(row, "loss", verdict->loss, sums->weight));
    for (size_t i = 0; i < WF_COUNT(scalars); i++)
        WF_TRY(weft_metrics_add_scalar(row, scalars[i].name, scalars[i].value, WEFT_REDUCE_LAST));
    /* Islands add the rest when they meet. */
    if (job->engine->islands)
        return wf_metrics_merge(row, job->recorded);
    if (verdict->skip != WF_NOT_SKIPPED)
        WF_TRY(weft_metrics_add_scalar(row, "skipped", 1, WEFT_REDUCE_LAST));
    if (ended->failed_decompositions > 0)
        WF_TRY(weft_metrics_add_scalar(row, "failed_decompositions",
                                       (double)ended->failed_decompositions, WEFT_REDUCE_LAST));
    WF_TRY(wf_metrics_merge(row, ended->extras));
    return wf_metrics_merge(row, job->recorded);
}

/* Whatever can fail does so here, while the weights are untouched: the row is only a trial. */
static weft_status prepare(wf_job *job) {
    weft_engine *engine = job->engine;
    wf_totals *totals = &engine->step_totals;
    job->ended = (wf_ended_step){
        .sums = totals->sums, .has_gradient = totals->has_gradient, .extras = job->ended.extras};
    wf_metrics_clear(job->ended.extras);
    WF_TRY(wf_metrics_merge(job->ended.extras, totals->extras));
    WF_TRY(fill_row(job, &(wf_verdict){0}, 1));
    WF_TRY(wf_journal_prepare(engine->journal));
    WF_TRY(wf_executor_check_same(&engine->executor, &job->learning_rate, sizeof job->learning_rate,
                                  "learning rate"));
    return wf_terms_sum(totals, &engine->executor);
}

static const char *skip_reason(const wf_job *job) {
    if (job->verdict.skip == WF_SKIP_NO_WEIGHT)
        return job->ended.has_gradient ? "its loss has no weight" : "it has no targets";
    return job->verdict.skip == WF_SKIP_SPIKE
               ? "its loss or gradient norm is far above the recent ones"
               : "its loss or gradient is not finite";
}

static weft_status publish_row(const wf_job *job) {
    weft_engine *engine = job->engine;
    double now = wf_system_seconds(), seconds = fmax(now - engine->step_began, 1e-9);
    engine->step_began = now;
    WF_TRY(fill_row(job, &job->verdict, seconds));
    if (!engine->islands)
        return wf_journal_add_step(engine->journal, job->ended.step, engine->row);
    wf_step_report report = {job->ended.sums, job->verdict.measures[WF_MEASURE_NORM],
                             job->ended.peak_memory, job->verdict.skip != WF_NOT_SKIPPED,
                             (int32_t)job->ended.failed_decompositions};
    report.sums.loss = job->verdict.loss;
    return wf_islands_end_update(engine, &report);
}

weft_status wf_engine_conclude_step(wf_job *job) {
    weft_engine *engine = job->engine;
    const wf_verdict *verdict = &job->verdict;
    int64_t step = job->ended.step;
    engine->applied_updates = verdict->updates;
    if (verdict->skip == WF_NOT_SKIPPED || verdict->skip == WF_SKIP_SPIKE)
        wf_spike_window_add(&engine->spikes, verdict->measures);
    if (verdict->skip != WF_NOT_SKIPPED)
        wf_log_warning("step %" PRId64 " is skipped%s: %s", step,
                       engine->islands ? " on this island" : "", skip_reason(job));
    weft_status status = publish_row(job);
    job->ended.step = 0;
    wf_metrics_clear(job->recorded);
    if (status != WEFT_OK)
        return wf_fail_within(status, "step %" PRId64 " is done, but its metrics are not", step);
    return WEFT_OK;
}

/* Islands may meet over a step's results. In the other cases the host is going to wait inside a
 * later job, and would hear of this step, and so time it, only after that. */
static bool concludes_at_once(const weft_engine *engine) {
    return engine->islands || engine->loss.definition.callback ||
           engine->model->config.experts.layers > 0 ||
           engine->executor.preconditioner.table.count > 0;
}

weft_status wf_engine_run_update(void *context) {
    wf_job *job = context;
    weft_engine *engine = job->engine;
    int64_t step = engine->finished_steps + 1;
    wf_profile_name_job("update");
    weft_status status = prepare(job);
    if (status != WEFT_OK)
        return wf_fail_within(status, "step %" PRId64, step);

    wf_islands_note(engine, &job->learning_rate, sizeof job->learning_rate);
    wf_islands_begin_update(engine);
    WF_TRY(apply(job));
    job->ended.peak_memory = (double)wf_system_peak_memory();
    WF_TRY(wf_group_max(engine->executor.all_ranks, &job->ended.peak_memory, 1));
    engine->finished_steps = job->ended.step = step;
    wf_profile_end_step(step);
    if (concludes_at_once(engine) && (status = read_verdict(job)) == WEFT_OK)
        status = wf_engine_conclude_step(job);
    wf_totals_clear(&engine->step_totals);
    return status;
}
