/* The thread that owns the served model: it admits requests, runs passes and swaps weights. All
 * else here is thread safe.
 *
 * New weights stop the admissions. They go in once the admitted requests have finished, when
 * nothing is cached, and a batch of waiting requests is then admitted before any further swap. So
 * one version answers each request, and neither swaps nor requests can starve the other. */
#ifndef WF_SERVE_DISPATCHER_H
#define WF_SERVE_DISPATCHER_H

#include "serve/served.h"

#include <pthread.h>

typedef struct wf_dispatcher wf_dispatcher;

/* A completion in the dispatcher's hands, from wf_dispatcher_submit until wf_dispatcher_withdraw.
 */
typedef struct wf_ticket {
    weft_completion *completion;
    int64_t least_version;
    bool wants_every_pass; /* wf_dispatcher_await then also returns after each */

    /* To be read once wf_dispatcher_await has said that it has started, or is done. */
    wf_weights_label label;
    wf_failure failure;

    /* The dispatcher's. */
    struct wf_ticket *next;
    pthread_cond_t changed;
    bool is_admitted, has_started, has_news, is_withdrawn, is_done;
} wf_ticket;

typedef enum wf_ticket_state {
    WF_TICKET_WAITS,
    WF_TICKET_STARTED,
    WF_TICKET_DONE
} wf_ticket_state;

typedef struct wf_dispatcher_report {
    const wf_served *served; /* NULL until there are weights; read only what is fixed */
    wf_weights_label label;
    wf_scheduler_load load;
    int64_t requests;
    bool has_new_weights; /* which wait for the admitted requests to finish */
    bool is_stopping;
} wf_dispatcher_report;

/* Borrows the settings. Until it is started it has no weights. */
weft_status wf_dispatcher_open(wf_dispatcher **out, const weft_settings *settings);
weft_status wf_dispatcher_start(wf_dispatcher *dispatcher);

/* Fails every ticket, now and later, and wakes whoever waits. */
void wf_dispatcher_stop(wf_dispatcher *dispatcher);
void wf_dispatcher_close(wf_dispatcher *dispatcher);

/* Waits at most `seconds` for weights of at least `version`, or for the stop. */
wf_dispatcher_report wf_dispatcher_await_version(wf_dispatcher *dispatcher, int64_t version,
                                                 double seconds);

/* Waits at most `seconds` for a failure that leaves it unable to serve, and returns that. */
weft_status wf_dispatcher_await_failure(wf_dispatcher *dispatcher, double seconds);

/* Why the source's latest version is not being served, if that is known. */
weft_status wf_dispatcher_check_source(wf_dispatcher *dispatcher);

/* WEFT_ERROR_BUSY when it is full or stopping. */
weft_status wf_dispatcher_submit(wf_dispatcher *dispatcher, wf_ticket *ticket);
wf_ticket_state wf_dispatcher_await(wf_dispatcher *dispatcher, wf_ticket *ticket, double seconds);

/* Cancels it unless it is done. The dispatcher will not touch it again. */
void wf_dispatcher_withdraw(wf_dispatcher *dispatcher, wf_ticket *ticket);

#endif
