/* The engine's thread and the bounded queue that feeds it. Jobs run one at a time, in order, and
 * everything but wf_queue_is_own_thread is for the one thread that submits them.
 *
 * A job that has returned may have left work on a device. It is unfinished, and keeps its place in
 * the queue, until that is done too; meanwhile the next ones run.
 *
 * Once a job fails, the jobs behind it are abandoned and nothing more is accepted until the failure
 * has been taken. */
#ifndef WF_ENGINE_QUEUE_H
#define WF_ENGINE_QUEUE_H

#include "base/error.h"

typedef struct wf_queue wf_queue;
typedef weft_status (*wf_job_fn)(void *context);

/* Says, without waiting, how many of the latest jobs to have returned are unfinished. The queue's
 * thread asks after each job, and often while any is. */
typedef int64_t (*wf_lag_fn)(void *user);

weft_status wf_queue_open(wf_queue **out, int64_t limit, wf_lag_fn count_lagging, void *user);

/* Finishes the jobs first. */
void wf_queue_close(wf_queue *queue);

/* Waits, at most `seconds` unless that is negative, until no more than `outstanding` jobs are
 * unfinished. */
bool wf_queue_wait(wf_queue *queue, int64_t outstanding, double seconds);

/* Waits for room, and returns the slot, below the limit, that the next job will have. Whatever the
 * caller keeps by slot is then free to be filled. */
size_t wf_queue_reserve(wf_queue *queue);

/* Needs the room that wf_queue_reserve waited for. False when a failure is waiting to be taken. */
bool wf_queue_submit(wf_queue *queue, wf_job_fn run, void *context);

/* The waiting failure, if any. After one, the queue is empty. */
weft_status wf_queue_take_failure(wf_queue *queue);

typedef struct wf_queue_state {
    int64_t outstanding;
    int64_t peak;
    bool has_failed;
} wf_queue_state;

wf_queue_state wf_queue_inspect(wf_queue *queue);
bool wf_queue_is_own_thread(const wf_queue *queue);

#endif
