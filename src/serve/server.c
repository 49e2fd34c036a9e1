/* The server's routes, and its opening and closing. */
#include <weft/server.h>

#include "base/memory.h"
#include "config/table.h"
#include "serve/reply.h"

#include <math.h>
#include <string.h>
#include <time.h>

enum {
    SPARE_CONNECTIONS = 64 /* beyond serve.max_requests: for /health, and to say that it is full */
};

struct weft_server {
    weft_settings *settings;
    wf_dispatcher *dispatcher;
    wf_http_server *http;
    int64_t started;
};

static weft_status complete_text(wf_http_request *request, weft_server *server) {
    return wf_request_answer(request, WF_ROUTE_TEXT, server->dispatcher, server->settings);
}

static weft_status complete_chat(wf_http_request *request, weft_server *server) {
    return wf_request_answer(request, WF_ROUTE_CHAT, server->dispatcher, server->settings);
}

/* Takes `reply`, which is NULL if it could not be made. */
static weft_status reply_about_weights(wf_http_request *request, int code, json_t *reply,
                                       const wf_dispatcher_report *report) {
    if (!reply)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory for a reply");
    weft_status status = wf_reply_name_weights(reply, report->served ? &report->label : NULL);
    if (status == WEFT_OK)
        status = wf_http_reply_json(request, code, reply);
    json_decref(reply);
    return status;
}

static weft_status list_models(wf_http_request *request, weft_server *server) {
    wf_dispatcher_report report = wf_dispatcher_await_version(server->dispatcher, 0, 0);
    json_t *max_length = report.served ? json_integer(report.served->max_length) : json_null();
    json_t *reply =
        json_pack("{s:s,s:[{s:s,s:s,s:I,s:s,s:o}]}", "object", "list", "data", "id",
                  WF_SERVED_MODEL_NAME, "object", "model", "created", (json_int_t)server->started,
                  "owned_by", "weft", "max_model_len", max_length);
    return reply_about_weights(request, 200, reply, &report);
}

static weft_status tell_health(wf_http_request *request, weft_server *server) {
    wf_dispatcher_report report = wf_dispatcher_await_version(server->dispatcher, 0, 0);
    const char *state = report.served ? "ok" : "waiting for weights";
    json_t *trouble = wf_dispatcher_check_source(server->dispatcher) == WEFT_OK
                          ? json_null()
                          : wf_http_string_of(weft_last_error());
    json_t *reply = json_pack(
        "{s:s,s:o,s:b,s:I,s:I,s:I,s:I,s:I}", "status", report.is_stopping ? "stopping" : state,
        "sync_error", trouble, "swap_pending", report.has_new_weights, "requests",
        (json_int_t)report.requests, "sequences", (json_int_t)report.load.sequences, "cache_pages",
        (json_int_t)report.load.pages, "computed_tokens", (json_int_t)report.load.computed_tokens,
        "sampled_tokens", (json_int_t)report.load.sampled_tokens);
    int code = report.served && !report.is_stopping ? 200 : wf_http_code_of(WEFT_ERROR_BUSY);
    return reply_about_weights(request, code, reply, &report);
}

static weft_status route(wf_http_request *request, void *server) {
    static const struct {
        const char *method, *path;
        weft_status (*answer)(wf_http_request *request, weft_server *server);
    } routes[] = {{"POST", "/v1/completions", complete_text},
                  {"POST", "/v1/chat/completions", complete_chat},
                  {"GET", "/v1/models", list_models},
                  {"GET", "/health", tell_health}};
    for (size_t i = 0; i < WF_COUNT(routes); i++)
        if (strcmp(request->path, routes[i].path) == 0 &&
            strcmp(request->method, routes[i].method) == 0)
            return routes[i].answer(request, server);
    return wf_fail(WEFT_ERROR_NOT_FOUND,
                   "there is no %.16s %.200s; the routes are POST /v1/completions, POST "
                   "/v1/chat/completions, GET /v1/models and GET /health",
                   request->method, request->path);
}

/* A run's config.yaml also has a folder, a mesh and an adapter, none of which is the server's. */
static weft_status choose_settings(weft_settings **out, const weft_settings *given) {
    WF_TRY(weft_settings_copy(out, given));
    for (size_t i = 0; i < wf_setting_table_size; i++)
        if (!(wf_setting_table[i].commands & WEFT_COMMAND_SERVE))
            WF_TRY(wf_setting_parse(&wf_setting_table[i], *out, NULL));
    WF_TRY(weft_settings_set(*out, "run.dir", NULL));
    if (!(*out)->model.path && !(*out)->sync.source)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "there is nothing to serve; set model.path to a run's folder or a Hugging "
                       "Face folder, or sync.source to where a trainer stages its weights");
    return wf_settings_check(*out);
}

/* It listens first, so that a port in use or a missing token is known before a long load. */
static weft_status start(weft_server *server, const weft_settings *given) {
    WF_TRY(choose_settings(&server->settings, given));
    const weft_settings *settings = server->settings;
    server->started = time(NULL);
    WF_TRY(wf_dispatcher_open(&server->dispatcher, settings));
    wf_http_server_options options = {.host = settings->serve.host,
                                      .port = settings->serve.port,
                                      .most_body_bytes = (size_t)settings->serve.max_body_mib << 20,
                                      .most_connections =
                                          (int)settings->serve.max_requests + SPARE_CONNECTIONS,
                                      .idle_seconds = (int)settings->serve.idle_timeout,
                                      .handle = route,
                                      .context = server};
    WF_TRY(wf_http_server_open(&server->http, &options));
    return wf_dispatcher_start(server->dispatcher);
}

weft_status weft_server_open(weft_server **out, const weft_settings *settings) {
    WF_REQUIRE(out);
    *out = NULL;
    WF_REQUIRE(settings);
    weft_server *server;
    WF_TRY(WF_NEW(server, 1));
    wf_failure failure = {0};
    wf_failure_keep(&failure, start(server, settings));
    if (failure.status == WEFT_OK)
        *out = server;
    else
        weft_server_close(server);
    return wf_failure_take(&failure);
}

void weft_server_close(weft_server *server) {
    if (!server)
        return;
    if (server->dispatcher)
        wf_dispatcher_stop(server->dispatcher);
    wf_http_server_close(server->http);
    wf_dispatcher_close(server->dispatcher);
    weft_settings_free(server->settings);
    wf_free(server);
}

const char *weft_server_url(const weft_server *server) {
    return server ? wf_http_server_url(server->http) : NULL;
}

weft_status weft_server_wait(weft_server *server, double seconds) {
    WF_REQUIRE(server);
    if (isnan(seconds) || seconds < 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the time to wait must not be negative");
    return wf_dispatcher_await_failure(server->dispatcher, seconds);
}
