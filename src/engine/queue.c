#include "engine/queue.h"

#include "base/memory.h"
#include "base/thread.h"

#include <pthread.h>

/* Nothing wakes the thread when a device finishes, and a wait for it would hold up a new job. */
static const double POLL_SECONDS = 1e-4;

typedef struct job {
    wf_job_fn run;
    void *context;
} job;

struct wf_queue {
    pthread_t thread;
    int64_t limit;
    job *jobs; /* [limit], a ring */
    wf_lag_fn count_lagging;
    void *user;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t submitted_one, finished_one;
    int64_t submitted, finished, peak;
    wf_failure failure;
    bool closing;
};

static void *work(void *argument) {
    wf_queue *queue = argument;
    int64_t returned = 0;
    wf_failure failure = {0}; /* it shows once the jobs before it have finished */
    pthread_mutex_lock(&queue->lock);
    while (!queue->closing || queue->finished < queue->submitted) {
        if (queue->finished == queue->submitted) {
            pthread_cond_wait(&queue->submitted_one, &queue->lock);
            continue;
        }
        job next = {0};
        if (returned < queue->submitted && failure.status == WEFT_OK)
            next = queue->jobs[returned++ % queue->limit];
        else
            wf_condition_wait(&queue->submitted_one, &queue->lock, POLL_SECONDS);
        pthread_mutex_unlock(&queue->lock);
        if (next.run)
            wf_failure_keep(&failure, next.run(next.context));
        int64_t lagging = queue->count_lagging(queue->user);
        pthread_mutex_lock(&queue->lock);
        if (failure.status != WEFT_OK && lagging > 0)
            continue;
        if (failure.status != WEFT_OK) {
            wf_failure_keep(&queue->failure, wf_failure_take(&failure));
            returned = queue->submitted;
        }
        if (queue->finished < returned - lagging)
            pthread_cond_signal(&queue->finished_one);
        queue->finished = returned - lagging;
    }
    pthread_mutex_unlock(&queue->lock);
    return NULL;
}

static void destroy(wf_queue *queue) {
    pthread_cond_destroy(&queue->submitted_one);
    pthread_cond_destroy(&queue->finished_one);
    pthread_mutex_destroy(&queue->lock);
    wf_free(queue->jobs);
    wf_free(queue);
}

weft_status wf_queue_open(wf_queue **out, int64_t limit, wf_lag_fn count_lagging, void *user) {
    *out = NULL;
    wf_queue *queue;
    WF_TRY(WF_NEW(queue, 1));
    queue->limit = limit;
    queue->count_lagging = count_lagging;
    queue->user = user;
    pthread_mutex_init(&queue->lock, NULL);
    wf_condition_init(&queue->submitted_one);
    wf_condition_init(&queue->finished_one);

    weft_status status = WF_NEW(queue->jobs, limit);
    if (status == WEFT_OK)
        status = wf_thread_start(&queue->thread, work, queue);
    if (status == WEFT_OK)
        *out = queue;
    else
        destroy(queue);
    return status;
}

void wf_queue_close(wf_queue *queue) {
    if (!queue)
        return;
    pthread_mutex_lock(&queue->lock);
    queue->closing = true;
    pthread_cond_signal(&queue->submitted_one);
    pthread_mutex_unlock(&queue->lock);
    pthread_join(queue->thread, NULL);
    destroy(queue);
}

bool wf_queue_wait(wf_queue *queue, int64_t outstanding, double seconds) {
    struct timespec deadline = wf_deadline_after(seconds);
    pthread_mutex_lock(&queue->lock);
    int timed_out = 0;
    while (!timed_out && queue->submitted - queue->finished > outstanding)
        timed_out = seconds < 0
                        ? pthread_cond_wait(&queue->finished_one, &queue->lock)
                        : pthread_cond_timedwait(&queue->finished_one, &queue->lock, &deadline);
    bool reached = queue->submitted - queue->finished <= outstanding;
    pthread_mutex_unlock(&queue->lock);
    return reached;
}

size_t wf_queue_reserve(wf_queue *queue) {
    wf_queue_wait(queue, queue->limit - 1, -1);
    return (size_t)(queue->submitted % queue->limit);
}

bool wf_queue_submit(wf_queue *queue, wf_job_fn run, void *context) {
    pthread_mutex_lock(&queue->lock);
    bool accepted = queue->failure.status == WEFT_OK;
    if (accepted) {
        queue->jobs[queue->submitted++ % queue->limit] = (job){run, context};
        queue->peak = wf_max(queue->peak, queue->submitted - queue->finished);
        pthread_cond_signal(&queue->submitted_one);
    }
    pthread_mutex_unlock(&queue->lock);
    return accepted;
}

weft_status wf_queue_take_failure(wf_queue *queue) {
    pthread_mutex_lock(&queue->lock);
    weft_status status = wf_failure_take(&queue->failure);
    pthread_mutex_unlock(&queue->lock);
    return status;
}

wf_queue_state wf_queue_inspect(wf_queue *queue) {
    pthread_mutex_lock(&queue->lock);
    wf_queue_state state = {.outstanding = queue->submitted - queue->finished,
                            .peak = queue->peak,
                            .has_failed = queue->failure.status != WEFT_OK};
    pthread_mutex_unlock(&queue->lock);
    return state;
}

bool wf_queue_is_own_thread(const wf_queue *queue) {
    return pthread_equal(pthread_self(), queue->thread);
}
