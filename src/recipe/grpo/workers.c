#include "recipe/grpo/workers.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"
#include "base/thread.h"
#include "config/words.h"
#include "io/http_server.h"
#include "recipe/grpo/protocol.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

enum {
    MOST_LANES = 32
};

static const double POLL_SECONDS = 0.1, HEALTH_PERIOD = 1, HEALTH_TIMEOUT = 30;
static const double QUIET_SECONDS = 3; /* of a worker's start, before its failures are news */

enum group_state {
    WAITING,
    TAKEN,
    FILLED
};

typedef struct order {
    wf_rollouts rollouts;
    int64_t least_version;
    uint8_t *states; /* enum group_state for each group */
    int64_t filled;
    struct order *next;
} order;

typedef struct staged {
    weft_manifest *manifest;
    struct staged *next;
} staged;

typedef struct lane {
    struct worker *worker;
    wf_http_client *client;
    pthread_t thread;
    bool is_running;
} lane;

typedef struct worker {
    wf_workers *pool;
    const char *address;
    lane lanes[1 + MOST_LANES];  /* the first is its monitor */
    atomic_bool is_abandoned;    /* its requests under way are given up */
    bool is_admitted;            /* it may take prompts */
    bool is_proven;              /* its latest request for completions succeeded */
    bool is_reported;            /* as failing */
    double penalty, rests_until; /* after a failed request, while others can do its work */
    char failure[512];           /* the latest */
} worker;

struct wf_workers {
    const wf_grpo_settings *settings;
    const wf_sampling *sampling;
    wf_names addresses;
    worker *workers;
    double opened;
    atomic_bool is_closing;

    pthread_mutex_t lock;                      /* guards the rest, and the workers' plain fields */
    pthread_cond_t has_work, has_news, closes; /* for lanes, the trainer and monitors */
    order *orders;                             /* oldest first */
    staged *versions;                          /* newest first */
    bool is_staging;
    int64_t requests; /* under way */
};

/* ---- Any thread, with the lock ---- */

/* Finds the version that a worker claims among those that `least_version` allows. */
static weft_status verify(int64_t *step, wf_workers *pool, const wf_claim *claim,
                          int64_t least_version) {
    /* A worker can have a version before the call that stages it has returned. */
    while (pool->is_staging)
        pthread_cond_wait(&pool->has_news, &pool->lock);
    if (claim->version < least_version)
        return wf_fail(WEFT_ERROR_STATE,
                       "it has version %" PRId64 " of the weights, and %" PRId64
                       " is needed; check that its sync.source follows this run's sync.dir",
                       claim->version, least_version);
    for (const staged *at = pool->versions; at; at = at->next) {
        if (weft_manifest_version(at->manifest) != claim->version)
            continue;
        weft_manifest_info info = WEFT_INIT(weft_manifest_info);
        WF_TRY(weft_manifest_get_info(&info, at->manifest));
        *step = info.step;
        if (strcmp(info.digest, claim->digest) == 0)
            return WEFT_OK;
    }
    return wf_fail(WEFT_ERROR_STATE,
                   "its version %" PRId64 " is not of weights that this run staged; check its "
                   "sync.source",
                   claim->version);
}

static void note_failure(worker *w) {
    const wf_workers *pool = w->pool;
    snprintf(w->failure, sizeof w->failure, "%s", weft_last_error());
    bool is_news = w->is_admitted || wf_system_seconds() > pool->opened + QUIET_SECONDS;
    if (is_news && !w->is_reported && !atomic_load(&pool->is_closing)) {
        wf_log_warning("worker %s gets no prompts until it recovers: %s", w->address, w->failure);
        w->is_reported = true;
    }
    w->is_admitted = w->is_proven = false;
}

/* A worker that looks healthy and yet sits on its requests would hold up every batch, so it rests
 * for twice the time that it has cost, and longer each time. */
static void note_failed_request(worker *w, double began) {
    double now = wf_system_seconds();
    if (w->is_admitted) {
        w->penalty = 2 * fmax(fmax(w->penalty, now - began), POLL_SECONDS);
        w->rests_until = now + w->penalty;
    }
    note_failure(w);
}

static bool has_proven_worker(const wf_workers *pool) {
    for (size_t i = 0; i < pool->addresses.count; i++)
        if (pool->workers[i].is_proven)
            return true;
    return false;
}

/* ---- Lanes ---- */

static bool gives_up(void *user) {
    const worker *w = user;
    return atomic_load(&w->is_abandoned) || atomic_load(&w->pool->is_closing);
}

static order *take_group(int64_t *g, const wf_workers *pool) {
    for (order *o = pool->orders; o; o = o->next)
        for (*g = 0; o->filled < o->rollouts.group_count && *g < o->rollouts.group_count; ++*g)
            if (o->states[*g] == WAITING) {
                o->states[*g] = TAKEN;
                return o;
            }
    return NULL;
}

static void fetch_group(const lane *self, order *o, int64_t g) {
    worker *w = self->worker;
    wf_workers *pool = w->pool;
    wf_http_call limits = {
        .seconds = pool->settings->request_timeout, .should_stop = gives_up, .user = w};
    wf_claim claim;
    double began = wf_system_seconds();
    pool->requests++;
    pthread_mutex_unlock(&pool->lock);
    weft_status status = wf_ask_for_group(&claim, &o->rollouts, g, pool->sampling, o->least_version,
                                          self->client, limits);
    pthread_mutex_lock(&pool->lock);
    if (status == WEFT_OK)
        status = verify(&o->rollouts.groups[g].weight_step, pool, &claim, o->least_version);
    pool->requests--;
    o->states[g] = status == WEFT_OK ? FILLED : WAITING;
    if (status != WEFT_OK) {
        if (!gives_up(w))
            note_failed_request(w, began);
        pthread_cond_broadcast(&pool->has_work);
    } else if (w->is_admitted) {
        if (w->is_reported)
            wf_log_info("worker %s is sampling, at version %" PRId64, w->address, claim.version);
        w->is_proven = true;
        w->is_reported = false;
        w->penalty = 0;
    }
    o->filled += status == WEFT_OK;
    pthread_cond_broadcast(&pool->has_news);
}

static void *run_lane(void *user) {
    const lane *self = user;
    wf_workers *pool = self->worker->pool;
    pthread_mutex_lock(&pool->lock);
    while (!atomic_load(&pool->is_closing)) {
        int64_t g;
        order *o = self->worker->is_admitted ? take_group(&g, pool) : NULL;
        if (o)
            fetch_group(self, o, g);
        else
            pthread_cond_wait(&pool->has_work, &pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

/* ---- Monitors ---- */

static bool is_closing(void *pool) {
    return atomic_load(&((wf_workers *)pool)->is_closing);
}

/* A worker that has stalled keeps its connections open, and only this notices before the requests
 * time out. */
static void check_health(const lane *self) {
    worker *w = self->worker;
    wf_workers *pool = w->pool;
    wf_http_call limits = {.seconds = fmin(pool->settings->request_timeout, HEALTH_TIMEOUT),
                           .should_stop = is_closing,
                           .user = pool};
    wf_claim claim;
    pthread_mutex_unlock(&pool->lock);
    weft_status status = wf_ask_health(&claim, self->client, limits);
    pthread_mutex_lock(&pool->lock);
    atomic_store(&w->is_abandoned, status != WEFT_OK);
    if (status == WEFT_OK && !w->is_admitted)
        status =
            verify(&(int64_t){0}, pool, &claim, pool->orders ? pool->orders->least_version : 0);
    if (status != WEFT_OK) {
        note_failure(w);
    } else if (!w->is_admitted &&
               (wf_system_seconds() >= w->rests_until || !has_proven_worker(pool))) {
        w->is_admitted = true;
        pthread_cond_broadcast(&pool->has_work);
    }
}

static void *run_monitor(void *user) {
    const lane *self = user;
    const worker *w = self->worker;
    wf_workers *pool = w->pool;
    pthread_mutex_lock(&pool->lock);
    while (!is_closing(pool)) {
        check_health(self);
        if (!is_closing(pool))
            wf_condition_wait(&pool->closes, &pool->lock,
                              w->is_admitted ? HEALTH_PERIOD : POLL_SECONDS);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

/* ---- The trainer's thread ---- */

static weft_status start_worker(worker *w, int64_t lanes) {
    for (lane *at = w->lanes; at <= w->lanes + lanes; at++) {
        at->worker = w;
        WF_TRY(wf_http_client_open(&at->client, w->address, WF_HTTP_TOKEN_VARIABLE));
        WF_TRY(wf_thread_start(&at->thread, at == w->lanes ? run_monitor : run_lane, at));
        at->is_running = true;
    }
    return WEFT_OK;
}

weft_status wf_workers_open(wf_workers **out, const weft_settings *settings,
                            const wf_sampling *sampling) {
    WF_TRY(WF_NEW(*out, 1));
    wf_workers *pool = *out;
    pool->settings = &settings->grpo;
    pool->sampling = sampling;
    pool->opened = wf_system_seconds();
    pthread_mutex_init(&pool->lock, NULL);
    wf_condition_init(&pool->has_work);
    wf_condition_init(&pool->has_news);
    wf_condition_init(&pool->closes);
    WF_TRY(wf_words_parse(&pool->addresses, settings->grpo.workers));
    int64_t count = (int64_t)pool->addresses.count;
    WF_TRY(WF_NEW(pool->workers, count));
    for (int64_t i = 0; i < count; i++) {
        worker *w = &pool->workers[i];
        w->pool = pool;
        w->address = pool->addresses.items[i];
        WF_TRY(
            start_worker(w, wf_min(wf_divide_up(settings->train.batch_size, count), MOST_LANES)));
    }
    return WEFT_OK;
}

static void drop_oldest_order(wf_workers *pool) {
    order *o = pool->orders;
    pool->orders = o->next;
    wf_rollouts_release(&o->rollouts);
    wf_free(o->states);
    wf_free(o);
}

static void drop_versions(staged **link) {
    while (*link) {
        staged *dropped = *link;
        *link = dropped->next;
        weft_manifest_free(dropped->manifest);
        wf_free(dropped);
    }
}

void wf_workers_close(wf_workers *pool) {
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    atomic_store(&pool->is_closing, true);
    pthread_cond_broadcast(&pool->has_work);
    pthread_cond_broadcast(&pool->closes);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 0; pool->workers && i < pool->addresses.count; i++)
        for (lane *at = pool->workers[i].lanes; at <= pool->workers[i].lanes + MOST_LANES; at++) {
            if (at->is_running)
                pthread_join(at->thread, NULL);
            wf_http_client_close(at->client);
        }
    while (pool->orders)
        drop_oldest_order(pool);
    drop_versions(&pool->versions);
    pthread_cond_destroy(&pool->has_work);
    pthread_cond_destroy(&pool->has_news);
    pthread_cond_destroy(&pool->closes);
    pthread_mutex_destroy(&pool->lock);
    wf_names_release(&pool->addresses);
    wf_free(pool->workers);
    wf_free(pool);
}

/* Adds a version, and forgets those that no order would accept. */
static void add_version(wf_workers *pool, staged *version) {
    version->next = pool->versions;
    pool->versions = version;
    staged **link = &version->next;
    while (*link && pool->orders &&
           weft_manifest_version((*link)->manifest) >= pool->orders->least_version)
        link = &(*link)->next;
    drop_versions(link);
}

weft_status wf_workers_stage(wf_workers *pool, weft_engine *engine) {
    if (!pool)
        return weft_engine_prepare_weight_sync(NULL, engine);
    pthread_mutex_lock(&pool->lock);
    pool->is_staging = true;
    pthread_mutex_unlock(&pool->lock);
    weft_manifest *manifest = NULL;
    staged *version = NULL;
    weft_status status = weft_engine_prepare_weight_sync(&manifest, engine);
    if (status == WEFT_OK)
        status = WF_NEW(version, 1);
    pthread_mutex_lock(&pool->lock);
    if (status == WEFT_OK) {
        version->manifest = manifest;
        add_version(pool, version);
    } else {
        weft_manifest_free(manifest);
    }
    pool->is_staging = false;
    pthread_cond_broadcast(&pool->has_news);
    pthread_mutex_unlock(&pool->lock);
    return status;
}

weft_status wf_workers_order(wf_workers *pool, wf_rollouts *rollouts) {
    order *o;
    WF_TRY(WF_NEW(o, 1));
    if (WF_NEW(o->states, rollouts->group_count) != WEFT_OK) {
        wf_free(o);
        return WEFT_ERROR_MEMORY;
    }
    WF_SWAP(o->rollouts, *rollouts);
    pthread_mutex_lock(&pool->lock);
    o->least_version = weft_manifest_version(pool->versions->manifest);
    order **link = &pool->orders;
    while (*link)
        link = &(*link)->next;
    *link = o;
    pthread_cond_broadcast(&pool->has_work);
    pthread_mutex_unlock(&pool->lock);
    return WEFT_OK;
}

static weft_status refuse_to_wait(const wf_workers *pool) {
    const worker *w = &pool->workers[0];
    return wf_fail(WEFT_ERROR_IO,
                   "no worker has given completions for %g s (grpo.worker_patience); start the "
                   "workers and resume the run. The last failure of %s: %s",
                   pool->settings->worker_patience, w->address,
                   w->failure[0] ? w->failure : "it has not answered");
}

/* With the lock. Waits for the order's first group, or for all of them. */
static weft_status await_groups(wf_workers *pool, const order *o, bool all, wf_feed *feed) {
    const wf_grpo_settings *settings = pool->settings;
    double hopeful = wf_system_seconds(); /* when a worker last looked well */
    bool has_said_so = false;
    while (all ? o->filled < o->rollouts.group_count : o->states[0] != FILLED) {
        wf_condition_wait(&pool->has_news, &pool->lock, POLL_SECONDS);
        hopeful = has_proven_worker(pool) ? wf_system_seconds() : hopeful;
        double waited = wf_system_seconds() - hopeful;
        /* A first request under way may only be slow. */
        if (waited > settings->worker_patience + (pool->requests > 0) * settings->request_timeout)
            return refuse_to_wait(pool);
        bool says_so = !has_said_so && pool->requests == 0 &&
                       waited > fmin(QUIET_SECONDS, settings->worker_patience / 2);
        pthread_mutex_unlock(&pool->lock);
        if (says_so)
            wf_log_warning("no worker is sampling; waiting up to %g s for one",
                           settings->worker_patience);
        has_said_so = has_said_so || says_so;
        bool stops = wf_feed_wants_stop(feed);
        pthread_mutex_lock(&pool->lock);
        if (stops)
            break;
    }
    return WEFT_OK;
}

weft_status wf_workers_collect(wf_rollouts *out, wf_workers *pool, wf_feed *feed) {
    pthread_mutex_lock(&pool->lock);
    weft_status status = await_groups(pool, pool->orders, true, feed);
    if (status == WEFT_OK && !feed->stopped) {
        WF_SWAP(*out, pool->orders->rollouts);
        drop_oldest_order(pool);
    }
    pthread_mutex_unlock(&pool->lock);
    return status;
}

weft_status wf_workers_peek(wf_rollouts *out, wf_workers *pool, wf_feed *feed, bool wait) {
    pthread_mutex_lock(&pool->lock);
    const order *o = pool->orders;
    while (o->next)
        o = o->next;
    weft_status status = wait ? await_groups(pool, o, false, feed) : WEFT_OK;
    if (o->states[0] == FILLED) {
        const wf_rollouts *r = &o->rollouts;
        size_t cells = (size_t)(r->group_size * r->max_tokens);
        out->groups[0] = r->groups[0];
        memcpy(out->items, r->items, (size_t)r->group_size * sizeof *r->items);
        memcpy(out->ids, r->ids, cells * sizeof *r->ids);
        memcpy(out->logprobs, r->logprobs, cells * sizeof *r->logprobs);
    }
    pthread_mutex_unlock(&pool->lock);
    return status;
}
