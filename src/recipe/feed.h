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
} wf_feed;

/* Queues the passes of one step's batch, and then the update. */
weft_status wf_feed_train(wf_feed *feed, weft_loader *loader, int64_t step);

typedef weft_status (*wf_pass_fn)(weft_engine *engine, const weft_batch *batch, void *context);

/* Calls `pass` on all of the first `steps` batches, showing its progress as `activity`. */
weft_status wf_feed_each(wf_feed *feed, weft_loader *loader, int64_t steps, const char *activity,
                         wf_pass_fn pass, void *context);

/* Evaluates one epoch. `out` may be NULL, and is not written after a stop. */
weft_status wf_feed_evaluate(weft_metrics **out, wf_feed *feed, weft_loader *loader);

#endif
