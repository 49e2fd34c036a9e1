#include "serve/dispatcher.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"

#include <inttypes.h>

struct wf_dispatcher {
    const weft_settings *settings;
    wf_served served; /* the thread's, once that runs */
    pthread_t thread;
    bool has_thread;

    pthread_mutex_t lock; /* guards the rest, and the dispatcher's part of each ticket */
    pthread_cond_t has_work, reported;
    weft_receiver *receiver;
    wf_ticket *tickets; /* in the order of arrival, so the admitted ones come first */
    wf_dispatcher_report report;
    wf_failure swap_failure, fatal_failure;
};

static weft_status fail_as_stopping(void) {
    return wf_fail(WEFT_ERROR_BUSY, "the server is stopping");
}

static weft_status copy_failure(const wf_failure *failure) {
    wf_failure copy = *failure;
    return wf_failure_take(&copy);
}

/* Removes the ticket that `link` points to. */
static void finish(wf_dispatcher *d, wf_ticket **link, weft_status status) {
    wf_ticket *ticket = *link;
    wf_failure_keep(&ticket->failure, status);
    if (ticket->is_admitted && ticket->completion->unfinished > 0)
        wf_scheduler_cancel(d->served.scheduler, ticket->completion);
    *link = ticket->next;
    d->report.requests--;
    ticket->is_done = ticket->has_news = true;
    pthread_cond_signal(&ticket->changed);
}

static weft_status admit(wf_dispatcher *d, wf_ticket *ticket) {
    ticket->label = d->served.label;
    if (ticket->label.version < ticket->least_version)
        return wf_fail(WEFT_ERROR_BUSY, "the source has started afresh, at version %" PRId64,
                       ticket->label.version);
    WF_TRY(wf_scheduler_add(d->served.scheduler, ticket->completion));
    ticket->is_admitted = true;
    return WEFT_OK;
}

/* No more than a pass can take, so that a swap never waits for a backlog. */
static void admit_a_batch(wf_dispatcher *d) {
    for (wf_ticket **link = &d->tickets;
         *link &&
         wf_scheduler_inspect(d->served.scheduler).sequences < WF_MOST_SEQUENCES_PER_PASS;) {
        weft_status status = (*link)->is_admitted ? WEFT_OK : admit(d, *link);
        if (status == WEFT_OK)
            link = &(*link)->next;
        else
            finish(d, link, status);
    }
}

static void drop_withdrawn(wf_dispatcher *d) {
    for (wf_ticket **link = &d->tickets; *link;) {
        if ((*link)->is_withdrawn)
            finish(d, link, WEFT_OK);
        else
            link = &(*link)->next;
    }
}

static bool is_running(const wf_dispatcher *d) {
    return d->tickets && d->tickets->is_admitted;
}

/* A server that can answer nothing more must not go on looking healthy. */
static void give_up(wf_dispatcher *d, weft_status status) {
    wf_failure_keep(&d->fatal_failure, status);
    d->report.is_stopping = true;
    pthread_cond_broadcast(&d->reported);
}

static void run_pass(wf_dispatcher *d) {
    pthread_mutex_unlock(&d->lock);
    weft_status status = wf_served_step(&d->served);
    bool is_fatal = status != WEFT_OK && wf_served_is_broken(&d->served);
    if (status != WEFT_OK && !is_fatal)
        wf_log_warning("%s", weft_last_error());
    pthread_mutex_lock(&d->lock);
    if (is_fatal)
        give_up(d, status);
    for (wf_ticket **link = &d->tickets; *link && (*link)->is_admitted;) {
        wf_ticket *ticket = *link;
        if (status != WEFT_OK || ticket->completion->unfinished == 0) {
            finish(d, link,
                   status != WEFT_OK ? status : wf_failure_take(&ticket->completion->failure));
            continue;
        }
        ticket->has_started = true;
        ticket->has_news = ticket->wants_every_pass;
        if (ticket->has_news)
            pthread_cond_signal(&ticket->changed);
        link = &ticket->next;
    }
}

static void announce_weights(wf_dispatcher *d) {
    d->report.served = &d->served;
    d->report.label = d->served.label;
    pthread_cond_broadcast(&d->reported);
}

/* Frees them. */
static weft_status serve_weights(wf_dispatcher *d, weft_weights *weights) {
    weft_status status = d->served.engine ? wf_served_adopt(&d->served, weights)
                                          : wf_served_open(&d->served, d->settings, weights);
    weft_weights_free(weights);
    if (status == WEFT_OK)
        wf_log_info("Serving version %" PRId64 " of the weights, from step %" PRId64,
                    d->served.label.version, d->served.label.step);
    return status;
}

static void swap_weights(wf_dispatcher *d) {
    bool had_weights = d->report.served != NULL;
    d->report.has_new_weights = false;
    /* News of a version can follow its taking, and must not clear that version's failure. */
    weft_weights *weights;
    if (weft_receiver_take(&weights, d->receiver, 0) != WEFT_OK || !weights)
        return;
    pthread_mutex_unlock(&d->lock);
    weft_status status = serve_weights(d, weights);
    bool is_fatal = status != WEFT_OK && (!had_weights || wf_served_is_broken(&d->served));
    if (status != WEFT_OK && !is_fatal)
        wf_log_warning("%s; still serving version %" PRId64, weft_last_error(),
                       d->served.label.version);
    pthread_mutex_lock(&d->lock);
    d->swap_failure.status = WEFT_OK;
    wf_failure_keep(&d->swap_failure, status);
    if (is_fatal)
        give_up(d, status);
    else
        announce_weights(d);
}

static void *dispatch(void *argument) {
    wf_dispatcher *d = argument;
    pthread_mutex_lock(&d->lock);
    while (!d->report.is_stopping) {
        drop_withdrawn(d);
        bool swaps = d->report.has_new_weights && !is_running(d);
        if (swaps)
            swap_weights(d);
        if (swaps || !d->report.has_new_weights)
            admit_a_batch(d);
        if (is_running(d))
            run_pass(d);
        if (d->served.scheduler)
            d->report.load = wf_scheduler_inspect(d->served.scheduler);
        if (!d->tickets && !d->report.has_new_weights && !d->report.is_stopping)
            pthread_cond_wait(&d->has_work, &d->lock);
    }
    while (d->tickets)
        finish(d, &d->tickets, fail_as_stopping());
    pthread_mutex_unlock(&d->lock);
    return NULL;
}

static void on_new_weights(void *user) {
    wf_dispatcher *d = user;
    pthread_mutex_lock(&d->lock);
    d->report.has_new_weights = true;
    pthread_cond_signal(&d->has_work);
    pthread_mutex_unlock(&d->lock);
}

weft_status wf_dispatcher_open(wf_dispatcher **out, const weft_settings *settings) {
    WF_TRY(WF_NEW(*out, 1));
    (*out)->settings = settings;
    pthread_mutex_init(&(*out)->lock, NULL);
    wf_condition_init(&(*out)->has_work);
    wf_condition_init(&(*out)->reported);
    return WEFT_OK;
}

weft_status wf_dispatcher_start(wf_dispatcher *d) {
    const weft_settings *settings = d->settings;
    weft_receiver *receiver = NULL;
    if (settings->model.path)
        WF_TRY(wf_served_open(&d->served, settings, NULL));
    if (settings->sync.source) {
        weft_receiver_options options = {
            .struct_size = sizeof options,
            .threads = settings->run.threads == WF_AUTO ? 0 : settings->run.threads,
            .on_ready = on_new_weights,
            .user = d};
        WF_TRY(weft_receiver_open(&receiver, settings->sync.source, &options));
        if (!d->served.engine)
            wf_log_info("Waiting for a trainer's weights at %s", settings->sync.source);
    }
    pthread_mutex_lock(&d->lock);
    d->receiver = receiver;
    weft_status status = wf_thread_start(&d->thread, dispatch, d);
    d->has_thread = status == WEFT_OK;
    if (d->has_thread && d->served.engine)
        announce_weights(d);
    pthread_mutex_unlock(&d->lock);
    return status;
}

void wf_dispatcher_stop(wf_dispatcher *d) {
    pthread_mutex_lock(&d->lock);
    d->report.is_stopping = true;
    pthread_cond_signal(&d->has_work);
    pthread_cond_broadcast(&d->reported);
    pthread_mutex_unlock(&d->lock);
    if (d->has_thread)
        pthread_join(d->thread, NULL);
    d->has_thread = false;
}

void wf_dispatcher_close(wf_dispatcher *d) {
    if (!d)
        return;
    wf_dispatcher_stop(d);
    weft_receiver_close(d->receiver);
    wf_served_close(&d->served);
    pthread_cond_destroy(&d->has_work);
    pthread_cond_destroy(&d->reported);
    pthread_mutex_destroy(&d->lock);
    wf_free(d);
}

wf_dispatcher_report wf_dispatcher_await_version(wf_dispatcher *d, int64_t version,
                                                 double seconds) {
    struct timespec deadline = wf_deadline_after(seconds);
    pthread_mutex_lock(&d->lock);
    while (!d->report.is_stopping && (!d->report.served || d->report.label.version < version) &&
           pthread_cond_timedwait(&d->reported, &d->lock, &deadline) == 0)
        continue;
    wf_dispatcher_report report = d->report;
    pthread_mutex_unlock(&d->lock);
    return report;
}

weft_status wf_dispatcher_await_failure(wf_dispatcher *d, double seconds) {
    struct timespec deadline = wf_deadline_after(seconds);
    pthread_mutex_lock(&d->lock);
    while (d->fatal_failure.status == WEFT_OK &&
           pthread_cond_timedwait(&d->reported, &d->lock, &deadline) == 0)
        continue;
    weft_status status = copy_failure(&d->fatal_failure);
    pthread_mutex_unlock(&d->lock);
    return status;
}

weft_status wf_dispatcher_check_source(wf_dispatcher *d) {
    pthread_mutex_lock(&d->lock);
    weft_receiver *receiver = d->receiver;
    weft_status status = copy_failure(&d->swap_failure);
    pthread_mutex_unlock(&d->lock);
    return status == WEFT_OK && receiver ? weft_receiver_check(receiver) : status;
}

static weft_status enqueue(wf_dispatcher *d, wf_ticket *ticket) {
    if (d->report.is_stopping)
        return fail_as_stopping();
    if (d->report.requests >= d->settings->serve.max_requests)
        return wf_fail(WEFT_ERROR_BUSY,
                       "the server already has its limit of %" PRId64
                       " requests (serve.max_requests); try again shortly",
                       d->report.requests);
    wf_condition_init(&ticket->changed);
    wf_ticket **link = &d->tickets;
    while (*link)
        link = &(*link)->next;
    *link = ticket;
    d->report.requests++;
    pthread_cond_signal(&d->has_work);
    return WEFT_OK;
}

weft_status wf_dispatcher_submit(wf_dispatcher *d, wf_ticket *ticket) {
    pthread_mutex_lock(&d->lock);
    weft_status status = enqueue(d, ticket);
    pthread_mutex_unlock(&d->lock);
    return status;
}

wf_ticket_state wf_dispatcher_await(wf_dispatcher *d, wf_ticket *ticket, double seconds) {
    struct timespec deadline = wf_deadline_after(seconds);
    pthread_mutex_lock(&d->lock);
    while (!ticket->has_news && pthread_cond_timedwait(&ticket->changed, &d->lock, &deadline) == 0)
        continue;
    ticket->has_news = ticket->is_done;
    wf_ticket_state state = ticket->is_done       ? WF_TICKET_DONE
                            : ticket->has_started ? WF_TICKET_STARTED
                                                  : WF_TICKET_WAITS;
    pthread_mutex_unlock(&d->lock);
    return state;
}

void wf_dispatcher_withdraw(wf_dispatcher *d, wf_ticket *ticket) {
    pthread_mutex_lock(&d->lock);
    ticket->is_withdrawn = true;
    while (!ticket->is_done)
        pthread_cond_wait(&ticket->changed, &d->lock);
    pthread_mutex_unlock(&d->lock);
    pthread_cond_destroy(&ticket->changed);
}
