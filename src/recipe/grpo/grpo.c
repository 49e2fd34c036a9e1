#include "recipe/grpo/grpo.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "recipe/grpo/loss.h"
#include "recipe/grpo/reward.h"
#include "recipe/grpo/sampling.h"
#include "recipe/grpo/workers.h"

enum {
    /* Batches in a row without a logprob_gap, after which the trainer waits for one. */
    MOST_UNCHECKED = 9
};

struct wf_grpo {
    wf_grpo_parts run;
    wf_sampling sampling;
    wf_reward reward;
    weft_engine *reference; /* the starting model, under a beta */
    int64_t rows_per_pass;

    int64_t batch; /* the number of the one that the next two hold, from 1; 0 before the first */
    wf_rollouts rollouts;
    wf_packed packed;

    wf_workers *workers;  /* on rank 0, once the first batch is ordered */
    int64_t ordered;      /* the last batch that they were asked for */
    int64_t ordered_step; /* updates that the weights had had then */
    int64_t unchecked;
};

/* Opened from the run's settings and never restored, so a resumed run has the same one. */
static weft_status open_reference(wf_grpo *grpo) {
    weft_settings *defaults;
    WF_TRY(weft_settings_new(&defaults));
    weft_settings view = *weft_engine_settings(grpo->run.team->engine);
    view.run.dir = NULL;
    view.is_for_inference = true;
    view.sync = defaults->sync;
    weft_status status = wf_team_vote(NULL, grpo->run.team, WEFT_OK);
    if (status == WEFT_OK &&
        (status = weft_engine_open_on(&grpo->reference, &view, grpo->run.team->world)) != WEFT_OK)
        wf_error_prefix("the starting model's copy for grpo.beta");
    weft_settings_free(defaults);
    return status;
}

weft_status wf_grpo_open(wf_grpo **out, const wf_grpo_parts *parts) {
    WF_TRY(WF_NEW(*out, 1));
    wf_grpo *grpo = *out;
    grpo->run = *parts;
    const weft_settings *settings = parts->settings;
    weft_engine *engine = parts->team->engine;
    weft_engine_info info = WEFT_INIT(weft_engine_info);
    WF_TRY(weft_engine_get_info(&info, engine));
    grpo->rows_per_pass = info.rows;
    WF_TRY(wf_sampling_choose(&grpo->sampling, settings, engine, parts->tokenizer));
    WF_TRY(wf_reward_open(&grpo->reward, &settings->reward, parts->options, parts->tokenizer));
    weft_loss loss = wf_grpo_loss(&settings->grpo);
    WF_TRY(weft_engine_set_loss(engine, &loss));
    WF_TRY(settings->grpo.beta > 0 ? open_reference(grpo) : WEFT_OK);
    return wf_team_vote(NULL, parts->team, WEFT_OK);
}

void wf_grpo_dismiss_workers(wf_grpo *grpo) {
    if (!grpo)
        return;
    wf_workers_close(grpo->workers);
    grpo->workers = NULL;
}

void wf_grpo_close(wf_grpo *grpo) {
    if (!grpo)
        return;
    wf_grpo_dismiss_workers(grpo);
    (void)weft_engine_close(grpo->reference); /* it has written nothing, and has nothing queued */
    wf_reward_close(&grpo->reward);
    wf_rollouts_release(&grpo->rollouts);
    wf_packed_release(&grpo->packed);
    wf_free(grpo->sampling.stop_ids);
    wf_free(grpo);
}

static int64_t batch_of(const wf_grpo *grpo, int64_t step) {
    return wf_divide_up(step, grpo->run.settings->grpo.iterations);
}

static weft_status open_batch(wf_rollouts *out, const wf_grpo *grpo, int64_t number) {
    const weft_settings *settings = grpo->run.settings;
    wf_rollouts_release(out);
    return wf_rollouts_open(out, grpo->run.train, number, settings->grpo.group_size,
                            grpo->sampling.max_tokens,
                            wf_random_key((uint64_t)settings->train.seed, "rollouts"));
}

/* Ends work that rank 0 did alone, and that may have taken any time: unless it failed or a stop
 * came, every rank gets its rollouts. */
static weft_status share(wf_rollouts *rollouts, wf_feed *feed, weft_status outcome, bool samples) {
    wf_feed_give_up(feed, outcome);
    WF_TRY(wf_team_await(feed->team, WEFT_OK));
    WF_TRY(wf_feed_await(feed, INT64_MAX));
    return feed->stopped ? WEFT_OK : wf_rollouts_share(rollouts, feed->team->world, samples);
}

/* ---- Workers ---- */

static weft_status place_orders(wf_grpo *grpo, int64_t first, int64_t last) {
    wf_rollouts rollouts = {0};
    weft_status status = WEFT_OK;
    for (int64_t number = first; number <= last; number++) {
        WF_CHECK(open_batch(&rollouts, grpo, number));
        WF_CHECK(wf_workers_order(grpo->workers, &rollouts));
    }
done:
    wf_rollouts_release(&rollouts);
    return status;
}

/* Stages the weights, and orders on them the batches up to the bound on staleness. */
static weft_status order_ahead(wf_grpo *grpo, wf_feed *feed, int64_t step) {
    const weft_settings *settings = grpo->run.settings;
    int64_t first = wf_max(grpo->ordered + 1, grpo->batch);
    int64_t last =
        wf_min(grpo->batch + settings->grpo.max_staleness, batch_of(grpo, settings->train.steps));
    if (first > last)
        return WEFT_OK;
    if (wf_team_leads(feed->team) && !grpo->workers)
        WF_TRY(wf_workers_open(&grpo->workers, settings, &grpo->sampling));
    WF_TRY(wf_feed_await(feed, 0));
    if (feed->stopped)
        return WEFT_OK;
    weft_status status = wf_workers_stage(grpo->workers, feed->team->engine);
    if (status == WEFT_ERROR_RANK_LOST)
        return status;
    wf_feed_give_up(feed, status);
    if (feed->stopped)
        return WEFT_OK;
    const char *url = weft_engine_sync_url(feed->team->engine);
    if (url && grpo->ordered == 0)
        wf_log_info("publishing the weights at %s", url);
    grpo->ordered = last;
    grpo->ordered_step = step - 1;
    return grpo->workers ? place_orders(grpo, first, last) : WEFT_OK;
}

/* ---- Steps ---- */

static weft_status score(wf_packed *packed, wf_token_array array, weft_engine *engine,
                         const wf_grpo *grpo, wf_feed *feed) {
    for (int64_t row = 0; row < packed->rows; row += grpo->rows_per_pass) {
        WF_TRY(wf_feed_await(feed, 0));
        if (feed->stopped)
            return WEFT_OK;
        WF_TRY(wf_packed_score(packed, array, engine, row, grpo->rows_per_pass,
                               grpo->sampling.temperature));
    }
    return WEFT_OK;
}

static weft_status gather(wf_grpo *grpo, wf_feed *feed, int64_t step) {
    wf_rollouts *rollouts = &grpo->rollouts;
    bool has_workers = grpo->run.settings->grpo.workers;
    WF_TRY(open_batch(rollouts, grpo, grpo->batch));
    WF_TRY(has_workers ? order_ahead(grpo, feed, step)
                       : wf_sample_here(rollouts, feed, &grpo->sampling, step - 1));
    weft_status outcome = WEFT_OK;
    if (grpo->workers && !feed->stopped)
        outcome = wf_workers_collect(rollouts, grpo->workers, feed);
    if (outcome == WEFT_OK && !feed->stopped && wf_team_leads(feed->team))
        outcome = wf_reward_give(rollouts, &grpo->reward,
                                 &(wf_occasion){grpo->run.train, step, "train"}, feed);
    return share(rollouts, feed, outcome, has_workers);
}

static weft_status prepare_batch(wf_grpo *grpo, wf_feed *feed, int64_t step) {
    const weft_settings *settings = grpo->run.settings;
    grpo->batch = batch_of(grpo, step);
    WF_TRY(gather(grpo, feed, step));
    if (feed->stopped)
        return WEFT_OK;
    wf_rollouts_compare(&grpo->rollouts, settings->grpo.scale_advantages);
    wf_packed_release(&grpo->packed);
    WF_TRY(wf_packed_open(&grpo->packed, &grpo->rollouts, settings, step - 1));
    if (settings->grpo.iterations > 1)
        WF_TRY(score(&grpo->packed, WF_ARRAY_OLD, feed->team->engine, grpo, feed));
    return grpo->reference ? score(&grpo->packed, WF_ARRAY_REFERENCE, grpo->reference, grpo, feed)
                           : WEFT_OK;
}

static bool has_fresh_group(const wf_rollouts *rollouts, int64_t weight_step) {
    for (int64_t g = 0; g < rollouts->group_count; g++)
        if (rollouts->groups[g].weight_step == weight_step)
            return true;
    return false;
}

/* The weights that sampled a stale batch are gone, but those that the trainer has now are sampling
 * a later one. Its first group gives the gap, if it comes before the update. */
static weft_status measure_gap_ahead(weft_metrics *out, wf_grpo *grpo, wf_feed *feed,
                                     int64_t weight_step) {
    grpo->unchecked = has_fresh_group(&grpo->rollouts, weight_step) ? 0 : grpo->unchecked + 1;
    if (grpo->unchecked == 0 || grpo->ordered_step != weight_step || grpo->ordered == grpo->batch)
        return WEFT_OK;
    wf_rollouts ahead = {0};
    wf_packed packed = {0};
    weft_status status, outcome = WEFT_OK;
    WF_CHECK(open_batch(&ahead, grpo, grpo->ordered));
    ahead.group_count = 1;
    WF_CHECK(wf_feed_await(feed, 0));
    if (grpo->workers && !feed->stopped)
        outcome = wf_workers_peek(&ahead, grpo->workers, feed, grpo->unchecked > MOST_UNCHECKED);
    WF_CHECK(share(&ahead, feed, outcome, true));
    if (feed->stopped || ahead.items[0].length == 0)
        goto done;
    grpo->unchecked = 0;
    WF_CHECK(wf_packed_open(&packed, &ahead, grpo->run.settings, weight_step));
    WF_CHECK(score(&packed, WF_ARRAY_OLD, feed->team->engine, grpo, feed));
    weft_batch whole = wf_packed_slice(&packed, 0, packed.rows);
    status = wf_measure_gap(out, &whole, packed.arrays[WF_ARRAY_OLD]);
done:
    wf_packed_release(&packed);
    wf_rollouts_release(&ahead);
    return status;
}

/* The seeds are the same at every validation, so that two differ by the weights alone. */
static weft_status evaluate(weft_metrics *out, wf_grpo *grpo, wf_feed *feed, int64_t step) {
    weft_loader *loader = grpo->run.eval;
    weft_loader_info info = WEFT_INIT(weft_loader_info);
    WF_TRY(weft_loader_get_info(&info, loader));
    uint64_t key = wf_random_key((uint64_t)grpo->run.settings->train.seed, "held-out rollouts");
    wf_rollouts rollouts = {0};
    weft_status status = WEFT_OK;
    for (int64_t number = 1; number <= info.steps_per_epoch && !feed->stopped; number++) {
        wf_rollouts_release(&rollouts);
        WF_CHECK(wf_rollouts_open(&rollouts, loader, number, 1, grpo->sampling.max_tokens, key));
        WF_CHECK(wf_sample_here(&rollouts, feed, &grpo->sampling, step));
        weft_status outcome = WEFT_OK;
        if (!feed->stopped && wf_team_leads(feed->team))
            outcome = wf_reward_give(&rollouts, &grpo->reward, &(wf_occasion){loader, step, "eval"},
                                     feed);
        WF_CHECK(share(&rollouts, feed, outcome, false));
        WF_CHECK(wf_rollouts_measure(out, &rollouts));
    }
done:
    wf_rollouts_release(&rollouts);
    return status;
}

/* What later validations are to be compared with. */
static weft_status measure_start(weft_metrics *out, wf_grpo *grpo, wf_feed *feed) {
    weft_metrics *start;
    WF_TRY(weft_metrics_new(&start));
    double reward;
    weft_status status = evaluate(start, grpo, feed, 0);
    if (status == WEFT_OK && weft_metrics_value(&reward, start, "reward") == WEFT_OK)
        status = weft_metrics_add_scalar(out, "initial_eval_reward", reward, WEFT_REDUCE_LAST);
    weft_metrics_free(start);
    return status;
}

static weft_status take_step(weft_metrics *metrics, wf_grpo *grpo, wf_feed *feed, int64_t step) {
    const weft_settings *settings = grpo->run.settings;
    weft_engine *engine = feed->team->engine;
    bool is_new_batch = batch_of(grpo, step) != grpo->batch;
    if (step == 1 && grpo->run.eval)
        WF_TRY(measure_start(metrics, grpo, feed));
    if (is_new_batch && !feed->stopped)
        WF_TRY(prepare_batch(grpo, feed, step));
    for (int64_t row = 0; !feed->stopped && row < grpo->packed.rows; row += grpo->rows_per_pass) {
        weft_batch batch = wf_packed_slice(&grpo->packed, row, grpo->rows_per_pass);
        WF_TRY(wf_feed_await(feed, settings->train.max_inflight_computations - 1));
        WF_TRY(feed->stopped ? WEFT_OK : weft_engine_fwd_bwd(engine, &batch));
    }
    if (is_new_batch && !feed->stopped)
        WF_TRY(measure_gap_ahead(metrics, grpo, feed, step - 1));
    if (feed->stopped)
        return WEFT_OK;
    WF_TRY(wf_rollouts_measure(metrics, &grpo->rollouts));
    WF_TRY(wf_rollouts_measure_groups(metrics, &grpo->rollouts, step - 1));
    WF_TRY(weft_engine_record(engine, metrics));
    feed->is_inside_batch = step % settings->grpo.iterations != 0 && step < settings->train.steps;
    return weft_engine_update(engine, NULL);
}

weft_status wf_grpo_train(wf_grpo *grpo, wf_feed *feed, int64_t step) {
    weft_metrics *metrics;
    WF_TRY(weft_metrics_new(&metrics));
    weft_status status = take_step(metrics, grpo, feed, step);
    weft_metrics_free(metrics);
    return status;
}

weft_status wf_grpo_evaluate(wf_grpo *grpo, wf_feed *feed, int64_t step) {
    weft_metrics *metrics;
    WF_TRY(weft_metrics_new(&metrics));
    weft_status status = evaluate(metrics, grpo, feed, step);
    if (status == WEFT_OK && !feed->stopped)
        status = weft_engine_amend(feed->team->engine, metrics, "eval_");
    weft_metrics_free(metrics);
    return status;
}
