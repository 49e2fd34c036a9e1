#include "recipe/feed.h"

#include "base/log.h"
#include "base/system.h"
#include "config/settings.h"

static const double POLL_SECONDS = 0.1, PROGRESS_SECONDS = 1;

bool wf_feed_wants_stop(wf_feed *feed) {
    if (!feed->stopped && !feed->is_inside_batch && feed->should_stop)
        feed->stopped = feed->should_stop(feed->user);
    return feed->stopped;
}

void wf_feed_give_up(wf_feed *feed, weft_status status) {
    wf_failure_keep(&feed->failure, status);
    feed->stopped = feed->stopped || status != WEFT_OK;
}

weft_status wf_feed_await(wf_feed *feed, int64_t inflight) {
    wf_wishes wishes = {.stop = feed->stopped};
    for (bool has_room = false; !has_room && !wishes.stop;) {
        WF_TRY(weft_engine_poll(&has_room, feed->team->engine, inflight, POLL_SECONDS));
        wishes.stop = wf_feed_wants_stop(feed);
    }
    wishes.save = feed->save_time > 0 && wf_system_seconds() >= feed->save_time;
    WF_TRY(wf_team_vote_on_pass(&wishes, feed->team));
    feed->stopped = wishes.stop;
    feed->is_time_to_save = feed->is_time_to_save || wishes.save;
    return WEFT_OK;
}

static weft_status feed_batch(wf_feed *feed, weft_loader *loader, int64_t step, wf_pass_fn pass,
                              void *context) {
    weft_engine_info engine = WEFT_INIT(weft_engine_info);
    WF_TRY(weft_engine_get_info(&engine, feed->team->engine));
    int64_t rows = engine.rows;
    int64_t limit = weft_engine_settings(feed->team->engine)->train.max_inflight_computations;
    for (int64_t first_row = 0;; first_row += rows) {
        weft_batch batch = WEFT_INIT(weft_batch);
        WF_TRY(weft_loader_read(&batch, loader, step, first_row, rows));
        if (batch.rows == 0)
            return WEFT_OK;
        if (feed->annotate)
            WF_TRY(feed->annotate(&batch, loader, feed->user));
        WF_TRY(wf_feed_await(feed, limit - 1));
        if (feed->stopped)
            return WEFT_OK;
        WF_TRY(pass(feed->team->engine, &batch, context));
    }
}

static weft_status train_on(weft_engine *engine, const weft_batch *batch, void *context) {
    (void)context;
    return weft_engine_fwd_bwd(engine, batch);
}

weft_status wf_feed_train(wf_feed *feed, weft_loader *loader, int64_t step) {
    WF_TRY(feed_batch(feed, loader, step, train_on, NULL));
    return feed->stopped ? WEFT_OK : weft_engine_update(feed->team->engine, NULL);
}

weft_status wf_feed_each(wf_feed *feed, weft_loader *loader, int64_t steps, const char *activity,
                         wf_pass_fn pass, void *context) {
    double next_report = wf_system_seconds() + PROGRESS_SECONDS;
    for (int64_t step = 1; step <= steps && !feed->stopped; step++) {
        WF_TRY(feed_batch(feed, loader, step, pass, context));
        if (wf_system_seconds() >= next_report) {
            wf_log_progress("%s: %.0f%%", activity, 100 * (double)step / (double)steps);
            next_report = wf_system_seconds() + PROGRESS_SECONDS;
        }
    }
    return WEFT_OK;
}

static weft_status evaluate_on(weft_engine *engine, const weft_batch *batch, void *context) {
    (void)context;
    return weft_engine_eval_step(engine, batch);
}

weft_status wf_feed_evaluate(weft_metrics **out, wf_feed *feed, weft_loader *loader) {
    weft_loader_info info = WEFT_INIT(weft_loader_info);
    WF_TRY(weft_loader_get_info(&info, loader));
    WF_TRY(wf_feed_each(feed, loader, info.steps_per_epoch, "evaluating", evaluate_on, NULL));
    return feed->stopped ? WEFT_OK : weft_engine_eval_finish(out, feed->team->engine, NULL);
}
