#include "sync/reload.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"
#include "config/sync.h"
#include "config/words.h"
#include "io/http_client.h"
#include "io/json.h"
#include "sync/folder.h"
#include "sync/threads.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static const double first_pause = 0.25, longest_pause = 30;

typedef struct server server;

typedef struct server_kind {
    const char *name;
    weft_status (*reload)(const server *s, const char *path);
    const char *if_not_found; /* what to do when it lacks the route */
} server_kind;

struct server {
    wf_reloader *reloader;
    const server_kind *kind;
    wf_http_client *client;
    pthread_t thread;
    bool is_started;
    int64_t loading; /* the version, or 0; guarded by the monitor */
    char reported[WF_MESSAGE_SIZE];
};

struct wf_reloader {
    char *folder;
    double timeout;
    server *servers;
    size_t count;

    wf_monitor monitor;
    int64_t newest;
    bool is_closing;
};

/* Both servers can say "success": false, and vLLM does so with status 200. */
static weft_status check_success(const wf_buffer *body, const char *route) {
    json_t *json = NULL;
    bool has_failed = body->length > 0 &&
                      wf_json_parse(&json, body->data, body->length, route) == WEFT_OK &&
                      json_is_false(json_object_get(json, "success"));
    json_decref(json);
    return has_failed ? wf_fail(WEFT_ERROR_IO, "%s answers that it did not succeed", route)
                      : WEFT_OK;
}

/* Takes `request`. */
static weft_status post(const server *s, const char *route, json_t *request) {
    wf_buffer text = {0};
    wf_http_answer answer = {0};
    weft_status status;
    if (!request)
        WF_CHECK(wf_fail(WEFT_ERROR_ARGUMENT, "sync.dir cannot be sent: it is not UTF-8"));
    WF_CHECK(wf_json_format(&text, request, JSON_COMPACT));
    wf_http_call call = {.route = route, .json = text.data, .seconds = s->reloader->timeout};
    status = wf_http_client_send(&answer, s->client, &call);
    if (answer.code == 404)
        status = wf_fail(status, "it has no %s; %s", route, s->kind->if_not_found);
    if (status == WEFT_OK)
        status = check_success(&answer.body, route);
done:
    wf_buffer_release(&answer.body);
    wf_buffer_release(&text);
    json_decref(request);
    return status;
}

static weft_status reload_sglang(const server *s, const char *path) {
    return post(s, "/update_weights_from_disk", json_pack("{ss}", "model_path", path));
}

static weft_status reload_vllm(const server *s, const char *path) {
    WF_TRY(
        post(s, "/collective_rpc",
             json_pack("{ss s{ss}}", "method", "reload_weights", "kwargs", "weights_path", path)));
    return post(s, "/reset_prefix_cache", json_object());
}

static const server_kind sglang = {"SGLang", reload_sglang, "give its address without /v1"},
                         vllm = {"vLLM", reload_vllm,
                                 "start it with VLLM_SERVER_DEV_MODE=1, and give its address "
                                 "without /v1"};

/* A failure is reported when it begins or changes, and if it is the last word. */
static bool reload(server *s, int64_t version, bool is_last) {
    const char *name = s->kind->name, *address = wf_http_client_address(s->client);
    char *path;
    weft_status status = wf_sync_version_path(&path, s->reloader->folder, version);
    if (status == WEFT_OK)
        status = s->kind->reload(s, path);
    wf_free(path);
    char problem[WF_MESSAGE_SIZE];
    snprintf(problem, sizeof problem, "%s", status == WEFT_OK ? "" : weft_last_error());
    if (status == WEFT_OK && s->reported[0])
        wf_log_info("%s at %s has caught up with version %" PRId64, name, address, version);
    if (status != WEFT_OK && (is_last || !wf_http_is_same_failure(problem, s->reported)))
        wf_log_warning("%s at %s did not load version %" PRId64 "%s: %s", name, address, version,
                       is_last ? "" : ", and will be asked again", problem);
    memcpy(s->reported, problem, sizeof problem);
    return status == WEFT_OK;
}

static void *follow(void *argument) {
    server *s = argument;
    wf_reloader *r = s->reloader;
    int64_t loaded = 0;
    double pause = first_pause, next_try = 0;
    wf_monitor_enter(&r->monitor);
    for (bool is_last = false; !is_last;) {
        while (!r->is_closing &&
               wf_monitor_wait(&r->monitor, loaded == r->newest ? INFINITY : next_try))
            continue;
        is_last = r->is_closing;
        if (loaded == r->newest)
            continue;
        int64_t version = s->loading = r->newest;
        wf_monitor_leave(&r->monitor);
        bool succeeded = reload(s, version, is_last);
        loaded = succeeded ? version : loaded;
        next_try = succeeded ? 0 : wf_system_seconds() + pause;
        pause = succeeded ? first_pause : fmin(2 * pause, longest_pause);
        wf_monitor_enter(&r->monitor);
        s->loading = 0;
    }
    wf_monitor_leave(&r->monitor);
    return NULL;
}

static weft_status start_server(wf_reloader *r, const server_kind *kind, const char *address) {
    server *s = &r->servers[r->count++];
    s->reloader = r;
    s->kind = kind;
    WF_TRY(wf_http_client_open(&s->client, address, WF_RELOAD_TOKEN_VARIABLE));
    WF_TRY(wf_thread_start(&s->thread, follow, s));
    s->is_started = true;
    return WEFT_OK;
}

static weft_status start(wf_reloader *r, const wf_sync_settings *settings, const char *folder) {
    wf_names sglangs = {0}, vllms = {0};
    weft_status status;
    r->timeout = settings->reload_timeout;
    WF_CHECK(wf_monitor_open(&r->monitor));
    WF_CHECK(wf_text_copy(&r->folder, folder));
    WF_CHECK(settings->sglang ? wf_words_parse(&sglangs, settings->sglang) : WEFT_OK);
    WF_CHECK(settings->vllm ? wf_words_parse(&vllms, settings->vllm) : WEFT_OK);
    WF_CHECK(WF_NEW(r->servers, sglangs.count + vllms.count));
    for (size_t i = 0; i < sglangs.count; i++)
        WF_CHECK(start_server(r, &sglang, sglangs.items[i]));
    for (size_t i = 0; i < vllms.count; i++)
        WF_CHECK(start_server(r, &vllm, vllms.items[i]));
done:
    wf_names_release(&sglangs);
    wf_names_release(&vllms);
    return status;
}

weft_status wf_reloader_open(wf_reloader **out, const wf_sync_settings *settings,
                             const char *folder) {
    WF_TRY(WF_NEW(*out, 1));
    weft_status status = start(*out, settings, folder);
    if (status != WEFT_OK) {
        wf_reloader_close(*out);
        *out = NULL;
    }
    return status;
}

void wf_reloader_close(wf_reloader *r) {
    if (!r)
        return;
    if (r->count > 0) {
        wf_monitor_enter(&r->monitor);
        r->is_closing = true;
        wf_monitor_notify(&r->monitor);
        wf_monitor_leave(&r->monitor);
    }
    for (server *s = r->servers; s && s < r->servers + r->count; s++) {
        if (s->is_started)
            pthread_join(s->thread, NULL);
        wf_http_client_close(s->client);
    }
    wf_monitor_close(&r->monitor);
    wf_free(r->servers);
    wf_free(r->folder);
    wf_free(r);
}

void wf_reloader_announce(wf_reloader *r, int64_t version) {
    wf_monitor_enter(&r->monitor);
    r->newest = version;
    wf_monitor_notify(&r->monitor);
    wf_monitor_leave(&r->monitor);
}

bool wf_reloader_is_using(int64_t version, void *reloader) {
    wf_reloader *r = reloader;
    bool is_used = false;
    wf_monitor_enter(&r->monitor);
    for (size_t i = 0; i < r->count; i++)
        is_used = is_used || r->servers[i].loading == version;
    wf_monitor_leave(&r->monitor);
    return is_used;
}
