#include "sync/publisher.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"
#include "config/sync.h"
#include "io/http_server.h"
#include "sync/delta.h"
#include "sync/folder.h"
#include "sync/followers.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define ROOT "/weights/"

/* In seconds. */
static const double look_every = 0.005, longest_poll = 5, longest_farewell = 60;

enum {
    MOST_CONNECTIONS = 512,
    TRIES_AT_LATEST = 3
};

struct weft_publisher {
    char *folder;
    int threads;
    wf_http_server *server;

    wf_monitor monitor; /* guards the rest */
    bool is_closing;
    wf_sync_stamp stamp;
    weft_weights *latest; /* mapped, and not verified: that is for receivers */
    wf_followers followers;
};

/* A request's hold on its follower and on what it sends, which may outlast its handler. */
typedef struct visit {
    weft_publisher *publisher;
    wf_follower *follower;
    weft_weights *weights;
    wf_shared_delta *delta;
} visit;

static void end_visit(void *context) {
    visit *v = context;
    wf_monitor_enter(&v->publisher->monitor);
    if (v->follower)
        wf_followers_part(&v->publisher->followers, v->follower);
    wf_monitor_leave(&v->publisher->monitor);
    weft_weights_free(v->weights);
    wf_shared_delta_free(v->delta);
    wf_free(v);
}

static void hold(weft_weights **place, weft_weights *weights) {
    weft_weights *before = *place;
    *place = wf_weights_share(weights);
    weft_weights_free(before);
}

static bool has_id(const weft_weights *weights, const char *id) {
    return weights && strcmp(weights->read->id, id) == 0;
}

static const char *query(const wf_http_request *request, const char *name) {
    const char *value = wf_http_query(request, name);
    return value ? value : "";
}

/* ---- Inside the monitor ---- */

static weft_status map_latest(weft_publisher *p) {
    wf_sync_stamp stamp = wf_sync_folder_stamp(p->folder);
    if (wf_sync_stamp_equal(stamp, p->stamp) || wf_sync_stamp_equal(stamp, (wf_sync_stamp){0}))
        return WEFT_OK;
    char *folder;
    weft_weights *weights;
    WF_TRY(wf_sync_folder_latest(&folder, p->folder));
    weft_status status = wf_weights_map(&weights, folder);
    wf_free(folder);
    WF_TRY(status);
    weft_weights_free(p->latest);
    p->latest = weights;
    p->stamp = stamp;
    return WEFT_OK;
}

/* The trainer may remove a version while it is being opened. */
static weft_status refresh(weft_publisher *p) {
    weft_status status = WEFT_ERROR_NOT_FOUND;
    for (int i = 0; status == WEFT_ERROR_NOT_FOUND && i < TRIES_AT_LATEST; i++)
        status = map_latest(p);
    return status == WEFT_OK ? WEFT_OK : wf_fail_within(WEFT_ERROR_IO, "the latest version");
}

static weft_weights *find_id(const weft_publisher *p, const char *id) {
    return has_id(p->latest, id) ? p->latest : wf_followers_find_id(&p->followers, id);
}

/* Leaves `v->weights` NULL if nothing new comes in time. Only a follower waits. */
static weft_status await_news(visit *v, const wf_http_request *request) {
    weft_publisher *p = v->publisher;
    wf_follower *f = v->follower;
    const char *has = query(request, "has"), *refused = query(request, "refused");
    WF_TRY(refresh(p));
    hold(&f->has, find_id(p, has));
    hold(&f->wants, NULL);
    wf_shared_delta_free(f->delta);
    f->delta = NULL;
    double deadline = wf_system_seconds() + (f->name[0] ? longest_poll : 0);
    while (!p->latest || has_id(p->latest, has) || has_id(p->latest, refused)) {
        f->is_cut_off = wf_http_client_has_left(request);
        if (f->is_cut_off || f->has_left || p->is_closing ||
            !wf_monitor_wait(&p->monitor, fmin(deadline, wf_system_seconds() + look_every)))
            return WEFT_OK;
        WF_TRY(refresh(p));
    }
    hold(&f->wants, p->latest);
    hold(&v->weights, p->latest);
    return WEFT_OK;
}

static weft_status choose_version(visit *v, const char *id) {
    if (!find_id(v->publisher, id))
        WF_TRY(refresh(v->publisher));
    hold(&v->weights, find_id(v->publisher, id));
    if (!v->weights)
        return wf_fail(WEFT_ERROR_NOT_FOUND, "that version is gone; ask for " ROOT "latest");
    hold(&v->follower->wants, v->weights);
    return WEFT_OK;
}

/* ---- Deltas ---- */

/* For a receiver that this publisher has not met or has forgotten. NULL if there is none. */
static weft_weights *map_by_digest(const char *folder, const char *digest) {
    wf_names versions;
    weft_weights *found = NULL;
    bool is_listed = wf_sync_folder_list(&versions, folder) == WEFT_OK;
    for (size_t i = versions.count; is_listed && !found && i-- > 0;) {
        if (wf_weights_map(&found, versions.items[i]) == WEFT_OK &&
            strcmp(found->read->digest, digest) != 0) {
            weft_weights_free(found);
            found = NULL;
        }
    }
    wf_names_release(&versions);
    return found;
}

/* Inside the monitor, which it leaves while it works. A failure leaves no delta to send. */
static void make_delta(const visit *v) {
    weft_publisher *p = v->publisher;
    wf_shared_delta *delta = v->delta;
    weft_weights *base = wf_weights_share(wf_followers_find_digest(&p->followers, delta->base));
    wf_monitor_leave(&p->monitor);
    base = base ? base : map_by_digest(p->folder, delta->base);
    if (base && wf_delta_make(&delta->bytes, v->weights, base, p->threads) != WEFT_OK)
        wf_log_warning("a worker gets the weights whole: %s", weft_last_error());
    weft_weights_free(base);
    wf_monitor_enter(&p->monitor);
    delta->is_made = true;
    wf_monitor_notify(&p->monitor);
}

/* Inside the monitor. */
static weft_status choose_delta(visit *v, const char *base) {
    weft_publisher *p = v->publisher;
    const char *target = v->weights->read->digest;
    if (strlen(base) != WEFT_DIGEST_SIZE - 1)
        return wf_fail(WEFT_ERROR_ARGUMENT, "a delta's base is named by its digest");
    wf_shared_delta *delta = wf_followers_find_delta(&p->followers, target, base);
    bool is_new = !delta;
    if (is_new) {
        WF_TRY(WF_NEW(delta, 1));
        memcpy(delta->target, target, sizeof delta->target);
        memcpy(delta->base, base, sizeof delta->base);
    }
    delta->holders += 2;
    wf_shared_delta_free(v->follower->delta);
    v->delta = v->follower->delta = delta;
    if (is_new)
        make_delta(v);
    while (!delta->is_made)
        wf_monitor_wait(&p->monitor, INFINITY);
    if (delta->bytes.length == 0)
        return wf_fail(WEFT_ERROR_NOT_FOUND, "there is no smaller delta from those weights");
    return WEFT_OK;
}

/* ---- Requests ---- */

/* Inside the monitor. `route` follows the root. Leaves `out->bytes` NULL if there is no news. */
static weft_status choose_body(wf_http_memory *out, visit *v, const wf_http_request *request,
                               const char *route) {
    WF_TRY(wf_followers_greet(&v->follower, &v->publisher->followers, query(request, "follower")));
    if (strcmp(route, "leave") == 0) {
        v->follower->has_left = true;
        return WEFT_OK;
    }
    if (strcmp(route, "latest") == 0) {
        WF_TRY(await_news(v, request));
        const wf_buffer *text = v->weights ? &v->weights->read->text : &(wf_buffer){0};
        *out = (wf_http_memory){text->data, text->length};
        return WEFT_OK;
    }
    char id[WEFT_DIGEST_SIZE];
    route += snprintf(id, sizeof id, "%.*s", (int)strcspn(route, "/"), route);
    WF_TRY(choose_version(v, id));
    if (wf_text_starts_with(route, "/delta/")) {
        WF_TRY(choose_delta(v, route + strlen("/delta/")));
        *out = (wf_http_memory){v->delta->bytes.data, v->delta->bytes.length};
        return WEFT_OK;
    }
    /* Only what the manifest lists is ever sent: no path is made from a request. */
    const wf_sync_manifest *read = v->weights->read;
    const wf_sync_file *file = wf_text_starts_with(route, "/files/")
                                   ? wf_sync_find_file(read, route + strlen("/files/"))
                                   : NULL;
    if (!file)
        return wf_fail(WEFT_ERROR_NOT_FOUND, "that version has no such file");
    *out = (wf_http_memory){v->weights->files[file - read->contents.files], (size_t)file->bytes};
    return WEFT_OK;
}

static weft_status handle(wf_http_request *request, void *context) {
    weft_publisher *p = context;
    if (strcmp(request->method, "GET") != 0 || !wf_text_starts_with(request->path, ROOT))
        return wf_fail(WEFT_ERROR_NOT_FOUND, "this server has only GET " ROOT "latest and below");
    visit *v;
    WF_TRY(WF_NEW(v, 1));
    v->publisher = p;
    wf_http_memory body = {0};
    wf_monitor_enter(&p->monitor);
    weft_status status = choose_body(&body, v, request, request->path + strlen(ROOT));
    wf_monitor_leave(&p->monitor);
    if (status != WEFT_OK || !body.bytes) {
        end_visit(v);
        return status == WEFT_OK ? wf_http_reply(request, 204, "text/plain", "", 0) : status;
    }
    body.release = end_visit;
    body.context = v;
    return wf_http_reply_memory(request, body);
}

/* ---- Opening and closing ---- */

static weft_status start(weft_publisher *p, const char *folder, const char *listen) {
    wf_listen_address address;
    WF_TRY(wf_sync_parse_listen(&address, listen));
    WF_TRY(wf_path_absolute(&p->folder, folder));
    WF_TRY(wf_monitor_open(&p->monitor));
    wf_http_server_options options = {.host = address.host[0] ? address.host : NULL,
                                      .port = address.port,
                                      .most_connections = MOST_CONNECTIONS,
                                      .handle = handle,
                                      .context = p};
    return wf_http_server_open(&p->server, &options);
}

weft_status wf_publisher_open(weft_publisher **out, const char *folder, const char *listen,
                              int threads) {
    WF_TRY(WF_NEW(*out, 1));
    (*out)->threads = threads;
    weft_status status = start(*out, folder, listen);
    if (status != WEFT_OK) {
        weft_publisher_close(*out);
        *out = NULL;
    }
    return status;
}

weft_status weft_publisher_open(weft_publisher **out, const char *folder, const char *listen) {
    WF_REQUIRE(out);
    *out = NULL;
    WF_REQUIRE(folder);
    WF_REQUIRE(listen);
    return wf_publisher_open(out, folder, listen, wf_system_threads(0));
}

const char *weft_publisher_url(const weft_publisher *publisher) {
    return publisher ? wf_http_server_url(publisher->server) : NULL;
}

static void bid_farewell(weft_publisher *p) {
    double deadline = wf_system_seconds() + longest_farewell;
    wf_monitor_enter(&p->monitor);
    while (refresh(p) == WEFT_OK && p->latest && wf_followers_lag(&p->followers, p->latest)) {
        if (!wf_monitor_wait(&p->monitor, fmin(deadline, wf_system_seconds() + look_every))) {
            wf_log_warning("a worker has not fetched the last version of the weights");
            break;
        }
    }
    p->is_closing = true;
    wf_monitor_notify(&p->monitor);
    wf_monitor_leave(&p->monitor);
}

void weft_publisher_close(weft_publisher *p) {
    if (!p)
        return;
    if (p->server) {
        bid_farewell(p);
        wf_http_server_close(p->server);
    }
    wf_followers_release(&p->followers);
    weft_weights_free(p->latest);
    wf_monitor_close(&p->monitor);
    wf_free(p->folder);
    wf_free(p);
}
