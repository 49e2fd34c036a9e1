/* The end of a step, on the engine's thread: the one division, the clip, the optimizer, the row of
 * metrics. */
#include "engine/engine.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"
#include "engine/terms.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

typedef struct outcome {
    int64_t step;
    double learning_rate;
    weft_metrics *recorded; /* by the caller */
    double measures[WF_SPIKE_MEASURES];
    double gradient_norm;
    double peak_memory;
    bool is_measurable;      /* it has a weight, and is finite */
    const char *skip_reason; /* NULL when the update is applied */
    int64_t failed_decompositions;
} outcome;

/* A shard that several ranks hold counts once. */
static weft_status sum_squares(double *out, const wf_executor *executor) {
    wf_device *device = executor->device;
    *out = 0;
    for (size_t p = 0; p < executor->gradients.count; p++) {
        const wf_tensor *gradient = &executor->gradients.tensors[p];
        if (!wf_layout_is_owner(&gradient->layout))
            continue;
        int64_t count = wf_layout_local_elements(&gradient->layout);
        *out += device->kernels->sum_squares(device, gradient->data, count);
        wf_span_count(0, sizeof(float) * (double)count);
    }
    return wf_group_sum(executor->all_ranks, out, 1);
}

static weft_status judge(outcome *o, weft_engine *engine) {
    const wf_totals *totals = &engine->step_totals;
    /* The optimizer multiplies by one over the weight in fp32. */
    if (!totals->has_gradient || totals->sums.weight < FLT_MIN) {
        o->skip_reason = totals->has_gradient ? "its loss has no weight" : "it has no targets";
        return WEFT_OK;
    }
    double squares;
    wf_span span = wf_span_begin("gradient_norm");
    WF_TRY(sum_squares(&squares, &engine->executor));
    wf_span_end(span);
    o->gradient_norm = sqrt(squares) / totals->sums.weight;
    o->measures[0] = fabs(totals->sums.loss / totals->sums.weight);
    o->measures[1] = o->gradient_norm;
    /* The optimizer works in fp32, and squares each element. */
    o->is_measurable = isfinite(o->measures[0]) && o->gradient_norm < 1e18;
    if (!o->is_measurable)
        o->skip_reason = "its loss or gradient is not finite";
    else if (wf_spike_guard_trips(&engine->spikes, o->measures))
        o->skip_reason = "its loss or gradient norm is far above the recent ones";
    return WEFT_OK;
}

/* Only the loss of a rank makes it fail. */
static weft_status apply(weft_engine *engine, outcome *o) {
    const wf_optimizer_settings *settings = &engine->settings->optimizer;
    wf_executor *executor = &engine->executor;
    /* As torch.nn.utils.clip_grad_norm_. */
    double clip =
        settings->grad_clip > 0 ? fmin(settings->grad_clip / (o->gradient_norm + 1e-6), 1) : 1;
    wf_update common = {.settings = settings,
                        .updates = ++engine->applied_updates,
                        .gradient_scale = clip / engine->step_totals.sums.weight,
                        .learning_rate = o->learning_rate};
    WF_TRY(wf_preconditioner_run(&o->failed_decompositions, &executor->preconditioner,
                                 executor->gradients.tensors, &common));
    if (o->failed_decompositions > 0)
        wf_log_warning("step %" PRId64 ": the decomposition failed for %" PRId64
                       " of the optimizer's blocks, which go on with their last one, or else with "
                       "Adam's direction",
                       o->step, o->failed_decompositions);
    wf_span span = wf_span_begin("optimizer");
    for (size_t p = 0; p < executor->weights.count; p++) {
        if (executor->model->outline.parameters[p].is_frozen)
            continue;
        wf_update update = common;
        update.weight = &executor->weights.tensors[p];
        update.gradient = &executor->gradients.tensors[p];
        for (size_t i = 0; i < executor->optimizer->slot_count; i++)
            update.slots[i] = &executor->slots[i].tensors[p];
        update.weight_decay = update.weight->layout.shape.rank > 1 ? settings->weight_decay : 0;
        /* A preconditioned gradient has become a direction, which only needs following. */
        bool is_direction = wf_preconditioner_covers(&executor->preconditioner, p);
        update.gradient_scale = is_direction ? 1 : common.gradient_scale;
        (is_direction ? &wf_sgd : executor->optimizer)->apply(&update);
    }
    wf_span_end(span);
    return WEFT_OK;
}

static weft_status fill_row(weft_engine *engine, const outcome *o, double seconds) {
    const wf_sums *sums = &engine->step_totals.sums;
    const struct {
        const char *name;
        double value;
    } scalars[] = {
        {"grad_norm", o->gradient_norm},
        {"lr", o->learning_rate},
        {"tokens", sums->targets},
        {"step_seconds", seconds},
        {"tokens_per_second", sums->targets / seconds},
        {"flops_per_second", sums->flops / seconds},
        {"peak_memory_bytes", o->peak_memory},
    };
    weft_metrics *row = engine->row;
    wf_metrics_clear(row);
    WF_TRY(weft_metrics_add_scalar(row, "step", (double)o->step, WEFT_REDUCE_LAST));
    WF_TRY(weft_metrics_add_sum(row, "loss", sums->loss, sums->weight));
    for (size_t i = 0; i < WF_COUNT(scalars); i++)
        WF_TRY(weft_metrics_add_scalar(row, scalars[i].name, scalars[i].value, WEFT_REDUCE_LAST));
    /* Islands add the rest when they meet. */
    if (engine->islands)
        return wf_metrics_merge(row, o->recorded);
    if (o->skip_reason)
        WF_TRY(weft_metrics_add_scalar(row, "skipped", 1, WEFT_REDUCE_LAST));
    if (o->failed_decompositions > 0)
        WF_TRY(weft_metrics_add_scalar(row, "failed_decompositions",
                                       (double)o->failed_decompositions, WEFT_REDUCE_LAST));
    WF_TRY(wf_metrics_merge(row, engine->step_totals.extras));
    return wf_metrics_merge(row, o->recorded);
}

/* Whatever can fail does so here, while the weights are untouched: the row is only a trial. */
static weft_status prepare(outcome *o, weft_engine *engine) {
    WF_TRY(wf_journal_prepare(engine->journal));
    WF_TRY(wf_executor_check_same(&engine->executor, &o->learning_rate, sizeof o->learning_rate,
                                  "learning rate"));
    WF_TRY(wf_terms_sum(&engine->step_totals, &engine->executor));
    WF_TRY(judge(o, engine));
    return wf_executor_agree(&engine->executor, fill_row(engine, o, 1));
}

static weft_status publish_row(weft_engine *engine, const outcome *o) {
    if (!engine->islands)
        return wf_journal_add_step(engine->journal, o->step, engine->row);
    return wf_islands_end_update(
        engine, &(wf_step_report){engine->step_totals.sums, o->gradient_norm, o->peak_memory,
                                  o->skip_reason != NULL, (int32_t)o->failed_decompositions});
}

weft_status wf_engine_run_update(void *context) {
    const wf_job *job = context;
    weft_engine *engine = job->engine;
    outcome o = {.step = engine->finished_steps + 1,
                 .learning_rate = job->learning_rate,
                 .recorded = job->recorded};
    wf_profile_name_job("update");
    weft_status status = prepare(&o, engine);
    if (status != WEFT_OK)
        return wf_fail_within(status, "step %" PRId64, o.step);

    wf_islands_note(engine, &o.learning_rate, sizeof o.learning_rate);
    wf_islands_begin_update(engine);
    if (o.skip_reason)
        wf_log_warning("step %" PRId64 " is skipped%s: %s", o.step,
                       engine->islands ? " on this island" : "", o.skip_reason);
    else
        WF_TRY(apply(engine, &o));
    if (o.is_measurable)
        wf_spike_guard_add(&engine->spikes, o.measures);
    o.peak_memory = (double)wf_system_peak_memory();
    WF_TRY(wf_group_max(engine->executor.all_ranks, &o.peak_memory, 1));
    double now = wf_system_seconds();
    status = fill_row(engine, &o, fmax(now - engine->step_began, 1e-9));
    engine->step_began = now;
    engine->finished_steps = o.step;
    wf_profile_end_step(o.step);
    if (status == WEFT_OK)
        status = publish_row(engine, &o);
    wf_totals_clear(&engine->step_totals);
    wf_metrics_clear(o.recorded);
    if (status != WEFT_OK)
        return wf_fail_within(status, "step %" PRId64 " is done, but its metrics are not", o.step);
    return WEFT_OK;
}
