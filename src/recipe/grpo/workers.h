/* Sampling on grpo.workers, from rank 0.
 *
 * Batches are ordered ahead and collected in the same order. Each worker has lanes, threads that
 * take one prompt at a time from the oldest order, and a monitor that watches its health. A prompt
 * whose request fails goes back for any lane to take, and its worker gets no more until it shows
 * weights that this trainer staged. */
#ifndef WF_RECIPE_GRPO_WORKERS_H
#define WF_RECIPE_GRPO_WORKERS_H

#include "recipe/feed.h"
#include "recipe/grpo/rollouts.h"

#include <weft/sync.h>

typedef struct wf_workers wf_workers;

/* The arguments must outlive it. Close `*out` even after a failure. */
weft_status wf_workers_open(wf_workers **out, const weft_settings *settings,
                            const wf_sampling *sampling);
void wf_workers_close(wf_workers *pool);

/* Collective: stages the engine's weights, as the least that later orders accept. `pool` is NULL
 * on the other ranks. */
weft_status wf_workers_stage(wf_workers *pool, weft_engine *engine);

/* Takes the batch, whose completions are yet to come, and zeroes the caller's. */
weft_status wf_workers_order(wf_workers *pool, wf_rollouts *rollouts);

/* The next two wait until they are done or the feed is asked to stop. They fail once every worker
 * has been failing for grpo.worker_patience. */

/* Replaces `out` with the oldest order. */
weft_status wf_workers_collect(wf_rollouts *out, wf_workers *pool, wf_feed *feed);

/* Copies the first group of the newest order to that of `out`, which has the same prompts. Without
 * `wait`, one that has not come leaves `out` as it is. */
weft_status wf_workers_peek(wf_rollouts *out, wf_workers *pool, wf_feed *feed, bool wait);

#endif
