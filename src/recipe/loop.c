#include "recipe/loop.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"
#include "io/metrics_file.h"
#include "io/path.h"
#include "recipe/dpo.h"

#include <weft/sync.h>

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    CHECKPOINT_SECONDS = 180,
    MOST_BAD_STEPS = 20,
    FLAT_STEPS_TO_WARN = 10
};

/* The metadata of a checkpoint taken when a stop cut its step's validation short. */
#define VALIDATION_DUE "{\"validation_due\": true}"

/* A callback's failure stops the run in good order, and is returned once it is saved. */
typedef struct stopper {
    const wf_loop *loop;
    wf_failure failure;
    bool cannot_stage;
} stopper;

static bool should_stop(void *user) {
    const stopper *stop = user;
    const weft_train_options *options = stop->loop->options;
    return stop->failure.status != WEFT_OK || stop->loop->diverged_step > 0 ||
           (options->should_stop && options->should_stop(options->user));
}

static bool is_multiple(int64_t step, int64_t period) {
    return period > 0 && step % period == 0;
}

static weft_status open_references(wf_references **out, wf_feed *feed, weft_loader *loader,
                                   int64_t steps, const char *name, bool is_new_run) {
    char *path;
    WF_TRY(wf_path_join(&path, weft_engine_settings(feed->team->engine)->run.dir, name));
    weft_status status = wf_references_open(out, feed, loader, steps, path, is_new_run);
    wf_free(path);
    return wf_team_vote(NULL, feed->team, status);
}

weft_status wf_loop_set_objective(wf_loop *loop, const weft_tokenizer *tokenizer, bool is_new_run) {
    const weft_settings *settings = loop->settings;
    if (settings->train.objective == WF_OBJECTIVE_GRPO)
        return wf_grpo_open(&loop->grpo, &(wf_grpo_parts){settings, loop->options, &loop->team,
                                                          loop->train, loop->eval, tokenizer});
    if (settings->train.objective != WF_OBJECTIVE_DPO)
        return WEFT_OK;
    weft_loss loss = wf_dpo_loss(&settings->dpo.beta);
    WF_TRY(weft_engine_set_loss(loop->team.engine, &loss));
    stopper stop = {.loop = loop};
    wf_feed feed = {.team = &loop->team, .should_stop = should_stop, .user = &stop};
    WF_TRY(open_references(&loop->train_references, &feed, loop->train, settings->train.steps,
                           "reference-scores.train", is_new_run));
    if (loop->eval)
        WF_TRY(open_references(&loop->eval_references, &feed, loop->eval, INT64_MAX,
                               "reference-scores.eval", is_new_run));
    loop->stopped_early = feed.stopped;
    return WEFT_OK;
}

static weft_status annotate(weft_batch *batch, const weft_loader *loader, void *user) {
    const wf_loop *loop = ((const stopper *)user)->loop;
    wf_references *references =
        loader == loop->train ? loop->train_references : loop->eval_references;
    return references ? wf_references_attach(batch, references) : WEFT_OK;
}

weft_status wf_loop_restore(wf_loop *loop) {
    char *metadata;
    WF_TRY(weft_engine_restore(&metadata, loop->team.engine, NULL));
    loop->validation_due = loop->eval && metadata && strcmp(metadata, VALIDATION_DUE) == 0;
    weft_free(metadata);
    weft_progress progress = WEFT_INIT(weft_progress);
    WF_TRY(weft_engine_get_progress(&progress, loop->team.engine));
    if (progress.step > loop->settings->train.steps || progress.micro_step > 0)
        return wf_fail(WEFT_ERROR_STATE,
                       "the checkpoint of step %" PRId64 " in %s is not this run's; move it away, "
                       "or choose another run.dir",
                       progress.step, loop->settings->run.dir);
    loop->step = loop->saved_step = progress.step;
    return WEFT_OK;
}

static weft_status save(wf_loop *loop, bool direct) {
    weft_save_options options = WEFT_INIT(weft_save_options);
    options.metadata = loop->validation_due ? VALIDATION_DUE : NULL;
    options.direct = direct;
    WF_TRY(weft_engine_save(loop->team.engine, &options));
    loop->saved_step = loop->step;
    return WEFT_OK;
}

static bool is_finite(const weft_metrics *metrics, const char *name) {
    double value;
    return weft_metrics_value(&value, metrics, name) != WEFT_OK || isfinite(value);
}

/* Metrics reach the ranks at different moments, so divergence only asks for a stop. */
static weft_status watch_for_divergence(wf_loop *loop, const weft_metrics *metrics) {
    bool finite = is_finite(metrics, "loss") && is_finite(metrics, "grad_norm");
    double skipped;
    loop->has_trained |= weft_metrics_value(&skipped, metrics, "skipped") != WEFT_OK;
    loop->bad_steps = finite ? 0 : loop->bad_steps + 1;
    if (loop->bad_steps < MOST_BAD_STEPS || loop->diverged_step > 0)
        return WEFT_OK;
    double step;
    WF_TRY(weft_metrics_value(&step, metrics, "step"));
    loop->diverged_step = (int64_t)step;
    return WEFT_OK;
}

/* A reward that the model never earns looks like training, and teaches nothing. */
static void watch_rewards(wf_loop *loop, const weft_metrics *metrics) {
    double flat_share, reward;
    if (!loop->grpo || weft_metrics_value(&flat_share, metrics, "no_signal_share") != WEFT_OK)
        return;
    bool is_earned = weft_metrics_value(&reward, metrics, "reward") == WEFT_OK && reward != 0;
    loop->flat_steps = flat_share < 1 || is_earned ? 0 : loop->flat_steps + 1;
    if (loop->flat_steps == wf_min(FLAT_STEPS_TO_WARN, loop->settings->train.steps))
        wf_log_warning("no completion has earned a reward for %" PRId64 " step%s, so there is "
                       "nothing to learn from; check the reward and grpo.max_tokens, or start from "
                       "a model that sometimes succeeds",
                       loop->flat_steps, loop->flat_steps == 1 ? "" : "s");
}

static weft_status check_divergence(const wf_loop *loop) {
    if (loop->diverged_step == 0)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_DIVERGED,
                   "training has diverged: the loss or gradient was not finite for %d steps in a "
                   "row, up to step %" PRId64 "; start a new run with a lower optimizer.lr or more "
                   "optimizer.warmup_steps",
                   MOST_BAD_STEPS, loop->diverged_step);
}

typedef struct step_counts {
    int64_t applied, not_finite;
} step_counts;

static weft_status count_step(int64_t step, const wf_logged_value *values, size_t count,
                              void *user) {
    (void)step;
    bool is_skipped = false, has_nan = false;
    for (size_t i = 0; i < count; i++) {
        is_skipped = is_skipped || strcmp(values[i].name, "skipped") == 0;
        has_nan = has_nan || isnan(values[i].value);
    }
    step_counts *counts = user;
    counts->applied += !is_skipped;
    counts->not_finite += has_nan;
    return WEFT_OK;
}

/* A run too short to count as diverged may still have learned nothing. Only its metrics know of the
 * steps before this start. */
static weft_status check_any_step_trained(const wf_loop *loop) {
    char *path;
    step_counts counts = {0};
    WF_TRY(wf_path_join(&path, loop->settings->run.dir, WF_METRICS_FILE));
    weft_status status =
        wf_path_exists(path) ? wf_metrics_file_read(path, count_step, &counts) : WEFT_OK;
    wf_free(path);
    if (status != WEFT_OK || counts.applied > 0 || counts.not_finite == 0)
        return status;
    return wf_fail(
        WEFT_ERROR_DIVERGED,
        "nothing was trained: every step was skipped, since its loss or gradient was not "
        "finite; check the starting model's weights, and the data");
}

static weft_status report_steps(wf_loop *loop, stopper *stop, unsigned flags) {
    const weft_train_options *options = loop->options;
    weft_history *history;
    WF_TRY(weft_engine_get_metrics(&history, loop->team.engine, flags | WEFT_METRICS_CLEAR));
    weft_status status = WEFT_OK;
    for (size_t i = 0; status == WEFT_OK && i < weft_history_count(history); i++) {
        const weft_metrics *metrics = weft_history_at(history, i);
        if (options->on_step && stop->failure.status == WEFT_OK)
            wf_failure_keep(&stop->failure, options->on_step(metrics, options->user));
        watch_rewards(loop, metrics);
        status = watch_for_divergence(loop, metrics);
    }
    weft_history_free(history);
    return status;
}

static weft_status validate_if_due(wf_loop *loop, wf_feed *feed) {
    if (!loop->validation_due)
        return WEFT_OK;
    WF_TRY(loop->grpo ? wf_grpo_evaluate(loop->grpo, feed, loop->step)
                      : wf_feed_evaluate(NULL, feed, loop->eval));
    loop->validation_due = feed->stopped;
    return WEFT_OK;
}

/* It leaves them unreported, since the last may yet be validated. */
static weft_status await_steps(weft_engine *engine) {
    weft_history *history;
    WF_TRY(weft_engine_get_metrics(&history, engine, WEFT_METRICS_WAIT));
    weft_history_free(history);
    return WEFT_OK;
}

/* A failure to stage, which every rank hears of, stops the run in good order. Queued work is waited
 * for first, since its failure must not pass for one. */
static weft_status stage_weights(wf_loop *loop, wf_feed *feed, stopper *stop) {
    weft_engine *engine = loop->team.engine;
    if (!loop->settings->sync.dir || loop->staged_step == loop->step || stop->cannot_stage)
        return WEFT_OK;
    WF_TRY(wf_team_vote(NULL, &loop->team, await_steps(engine)));
    weft_status status = weft_engine_prepare_weight_sync(NULL, engine);
    if (status == WEFT_ERROR_RANK_LOST)
        return status;
    wf_failure_keep(&stop->failure, status);
    stop->cannot_stage = status != WEFT_OK;
    feed->stopped = feed->stopped || stop->cannot_stage;
    if (loop->staged_step < 0 && weft_engine_sync_url(engine))
        wf_log_info("publishing the weights at %s", weft_engine_sync_url(engine));
    loop->staged_step = loop->step;
    return WEFT_OK;
}

static void plan_next_save(const wf_loop *loop, wf_feed *feed) {
    feed->is_time_to_save = false;
    if (loop->settings->checkpoint.every == WF_AUTO)
        feed->save_time = wf_system_seconds() + CHECKPOINT_SECONDS;
}

static weft_status take_steps(wf_loop *loop, wf_feed *feed, stopper *stop) {
    const weft_settings *settings = loop->settings;
    /* With workers, GRPO stages a version for each batch of rollouts. */
    bool stages = !settings->grpo.workers;
    plan_next_save(loop, feed);
    loop->staged_step = -1;
    if (stages)
        WF_TRY(stage_weights(loop, feed, stop));
    WF_TRY(validate_if_due(loop, feed));
    while (!feed->stopped && loop->step < settings->train.steps) {
        WF_TRY(loop->grpo ? wf_grpo_train(loop->grpo, feed, loop->step + 1)
                          : wf_feed_train(feed, loop->train, loop->step + 1));
        if (feed->stopped)
            return WEFT_OK;
        bool is_last = ++loop->step == settings->train.steps;
        if (is_last || (stages && is_multiple(loop->step, settings->sync.every)))
            WF_TRY(stage_weights(loop, feed, stop));
        loop->validation_due =
            loop->eval && (is_last || is_multiple(loop->step, settings->eval.every));
        WF_TRY(validate_if_due(loop, feed));
        WF_TRY(report_steps(loop, stop, 0));

        bool save_due =
            feed->is_time_to_save || is_multiple(loop->step, settings->checkpoint.every);
        if (save_due && !is_last && !feed->is_inside_batch) {
            WF_TRY(save(loop, false));
            plan_next_save(loop, feed);
        }
        feed->stopped = feed->stopped || loop->step == settings->train.stop_at;
    }
    return WEFT_OK;
}

weft_status wf_loop_run(bool *finished, wf_loop *loop) {
    stopper stop = {.loop = loop};
    wf_feed feed = {.team = &loop->team,
                    .should_stop = should_stop,
                    .user = &stop,
                    .annotate = annotate,
                    .stopped = loop->stopped_early};
    WF_TRY(take_steps(loop, &feed, &stop));
    wf_failure_keep(&stop.failure, wf_failure_take(&feed.failure));
    wf_grpo_dismiss_workers(loop->grpo);
    if (feed.stopped && loop->diverged_step == 0)
        wf_log_info("stopping: saving a checkpoint");
    /* Checkpoints fall between steps, so that a resume may cut the batch up differently. */
    WF_TRY(weft_engine_discard(loop->team.engine));
    WF_TRY(report_steps(loop, &stop, WEFT_METRICS_WAIT));
    WF_TRY(check_divergence(loop));
    WF_TRY(stage_weights(loop, &feed, &stop));
    if (!feed.stopped)
        wf_log_progress("saving a checkpoint and the model");
    if (loop->saved_step != loop->step)
        WF_TRY(save(loop, true));
    WF_TRY(weft_engine_wait(loop->team.engine));
    if (!feed.stopped && !loop->has_trained)
        WF_TRY(wf_team_vote(NULL, &loop->team,
                            wf_team_leads(&loop->team) ? check_any_step_trained(loop) : WEFT_OK));
    if (loop->bad_steps > 0)
        wf_log_warning("the loss or gradient was not finite for the last %" PRId64
                       " steps, which were skipped; optimizer.lr may be too high",
                       loop->bad_steps);
    *finished = !feed.stopped;
    return wf_failure_take(&stop.failure);
}
