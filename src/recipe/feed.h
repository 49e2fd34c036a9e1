/* Feeding a loader's batches to an engine, a pass at a time, without going deaf to a stop. */
#ifndef WF_RECIPE_FEED_H
#define WF_RECIPE_FEED_H

#include "recipe/team.h"

typedef struct wf_feed {
    wf_team *team;                   /* with its engine */
    bool (*should_stop)(void *user); /* or NULL */
    void *user;
    /* Adds to each batch that a loader has read whatever the loss needs; or NULL. */
    weft_status (*annotate)(weft_batch *batch, const weft_loader *loader, void *user);
    double save_time; /* by wf_system_seconds; 0 is never */

    /* The same on every rank, as agreed before the latest pass. */
    bool stopped; /* once set, the functions below queue nothing more */
    bool is_time_to_save;
    bool is_inside_batch; /* the next step reuses rollouts, so a stop or a save waits for it */

    wf_failure failure; /* this rank's reason to give up, if it has one */
} wf_feed;

/* Returns when at most `inflight` computations are queued, or a stop is asked for. The ranks poll
 * at their own pace, and then vote once, while the work that is still queued goes on. */
weft_status wf_feed_await(wf_feed *feed, int64_t inflight);

/* These two stop the feed on this rank alone, so wf_feed_await must follow, on every rank. The
 * first asks should_stop. The second stops it if `status` is a failure, and keeps that for the end.
 */
bool wf_feed_wants_stop(wf_feed *feed);
void wf_feed_give_up(wf_feed *feed, weft_status status);

/* Queues the passes of one step's batch, and then the update. */
weft_status wf_feed_train(wf_feed *feed, weft_loader *loader, int64_t step);

typedef weft_status (*wf_pass_fn)(weft_engine *engine, const weft_batch *batch, void *context);

/* Calls `pass` on all of the first `steps` batches, showing its progress as `activity`. */
weft_status wf_feed_each(wf_feed *feed, weft_loader *loader, int64_t steps, const char *activity,
                         wf_pass_fn pass, void *context);

/* Evaluates one epoch. `out` may be NULL, and is not written after a stop. */
weft_status wf_feed_evaluate(weft_metrics **out, wf_feed *feed, weft_loader *loader);

#endif
