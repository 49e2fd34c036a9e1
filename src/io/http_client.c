#include "io/http_client.h"

#include "base/memory.h"
#include "io/http_curl.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define UNRESERVED "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~"

enum {
    DEFAULT_LIMIT = 64 << 20,
    KEPT_OF_REFUSAL = 4096,
    QUOTED_OF_REFUSAL = 300,
    RECEIVE_BUFFER = 512 << 10,
    STOP_CHECK_MS = 50
};

struct wf_http_client {
    CURL *curl;
    CURLM *driver; /* holds the connection, and lets a wait be cut short */
    char *address, *token_variable, *token;
    wf_origin origin;
    struct curl_slist *headers;
    char reason[CURL_ERROR_SIZE];
};

typedef struct exchange {
    wf_http_client *client;
    const wf_http_call *call;
    wf_http_answer *answer;
    int64_t received;
    wf_failure failure;
} exchange;

weft_status wf_http_escape(wf_buffer *route, const char *text) {
    for (const char *at = text; *at; at++)
        WF_TRY(
            wf_buffer_format(route, strchr(UNRESERVED, *at) ? "%c" : "%%%02X", (unsigned char)*at));
    return WEFT_OK;
}

bool wf_http_is_address(const char *text) {
    return strncasecmp(text, "http://", 7) == 0 || strncasecmp(text, "https://", 8) == 0;
}

weft_status wf_http_check_address(const char *address) {
    wf_origin origin;
    if (strpbrk(address, "@?#"))
        return wf_fail(WEFT_ERROR_SETTINGS, "an address cannot hold a user, a password or a query; "
                                            "a token comes from the environment");
    if (!wf_http_is_address(address) || !wf_origin_find(&origin, address))
        return wf_fail(WEFT_ERROR_SETTINGS, "\"%s\" is not an address such as http://host:8000",
                       address);
    return WEFT_OK;
}

/* ---- What arrives ---- */

static weft_status take(exchange *e, const char *bytes, size_t size) {
    const wf_http_call *call = e->call;
    wf_buffer *body = &e->answer->body;
    long code = 0;
    curl_easy_getinfo(e->client->curl, CURLINFO_RESPONSE_CODE, &code);
    if (code / 100 != 2) {
        size_t room = KEPT_OF_REFUSAL - body->length;
        WF_TRY(wf_buffer_append(body, bytes, size < room ? size : room));
        return size <= room ? WEFT_OK : wf_fail(WEFT_ERROR_IO, "the refusal is too long");
    }
    if (call->sink)
        return call->sink(bytes, size, (code == 206 ? call->offset : 0) + e->received, call->user);
    size_t limit = call->limit ? call->limit : DEFAULT_LIMIT;
    if (size > limit - body->length)
        return wf_fail(WEFT_ERROR_IO, "%s answers with more than %s", e->client->origin.text,
                       wf_label_bytes((int64_t)limit).text);
    return wf_buffer_append(body, bytes, size);
}

static size_t take_body(char *bytes, size_t one, size_t count, void *user) {
    exchange *e = user;
    wf_failure_keep(&e->failure, take(e, bytes, one * count));
    e->received += (int64_t)(one * count);
    return e->failure.status == WEFT_OK ? one * count : 0;
}

/* A server's words reach logs and terminals, so they lose control characters, and the token if it
 * is repeated there. */
static weft_status report_refusal(const wf_http_client *client, wf_http_answer *answer) {
    char *text = answer->body.data, quoted[QUOTED_OF_REFUSAL + 1] = "";
    for (size_t i = 0; i < answer->body.length; i++)
        if (text[i] < ' ' || text[i] > '~')
            text[i] = ' ';
    for (char *at = text; at && client->token && (at = strstr(at, client->token));)
        at = (char *)memset(at, '*', strlen(client->token)) + strlen(client->token);
    snprintf(quoted, sizeof quoted, "%s", text ? text : "");
    if (client->token_variable && (answer->code == 401 || answer->code == 403))
        return wf_fail(WEFT_ERROR_IO, "%s answers with HTTP status %ld; set %s to its token",
                       client->origin.text, answer->code, client->token_variable);
    return wf_fail(WEFT_ERROR_IO, "%s answers with HTTP status %ld%s%s", client->origin.text,
                   answer->code, quoted[0] ? ": " : "", quoted);
}

/* ---- Opening ---- */

static bool is_loopback(const wf_origin *origin) {
    const char *host = strstr(origin->text, "://") + 3;
    return wf_text_starts_with(host, "localhost:") || wf_text_starts_with(host, "[::1]:") ||
           (wf_text_starts_with(host, "127.") && host[strspn(host, "0123456789.")] == ':');
}

static weft_status set_up(wf_http_client *client, const char *address, const char *variable) {
    WF_TRY(wf_http_check_address(address));
    WF_TRY(wf_text_copy(&client->address, address));
    while (wf_text_ends_with(client->address, "/"))
        client->address[strlen(client->address) - 1] = '\0';
    const char *token = variable ? getenv(variable) : NULL;
    WF_TRY(wf_text_copy(&client->token_variable, variable));
    WF_TRY(wf_text_copy(&client->token, token && token[0] ? token : NULL));
    if (client->token && !wf_curl_is_token(client->token))
        return wf_fail(WEFT_ERROR_SETTINGS, "%s has a space or a character that no token has",
                       variable);
    if (client->token)
        WF_TRY(wf_curl_add_token(&client->headers, client->token));
    WF_TRY(wf_curl_add_header(&client->headers, "Content-Type: application/json"));
    WF_TRY(wf_curl_add_header(&client->headers, "Expect:"));
    CURL *curl = client->curl = wf_curl_open(client->reason);
    client->driver = curl_multi_init();
    if (!curl || !client->driver || !wf_origin_find(&client->origin, address) ||
        curl_easy_setopt(curl, CURLOPT_HTTPHEADER, client->headers) ||
        curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)RECEIVE_BUFFER) ||
        curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L) ||
        curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body) ||
        /* A proxy's loopback is another machine's. */
        (is_loopback(&client->origin) && curl_easy_setopt(curl, CURLOPT_NOPROXY, "*")))
        return wf_fail(WEFT_ERROR_IO, "cannot set up libcurl");
    return WEFT_OK;
}

weft_status wf_http_client_open(wf_http_client **out, const char *address,
                                const char *token_variable) {
    WF_TRY(WF_NEW(*out, 1));
    weft_status status = set_up(*out, address, token_variable);
    if (status != WEFT_OK) {
        wf_http_client_close(*out);
        *out = NULL;
    }
    return status;
}

void wf_http_client_close(wf_http_client *client) {
    if (!client)
        return;
    curl_easy_cleanup(client->curl);
    curl_multi_cleanup(client->driver);
    curl_slist_free_all(client->headers);
    wf_free(client->address);
    wf_free(client->token_variable);
    wf_free(client->token);
    wf_free(client);
}

const char *wf_http_client_address(const wf_http_client *client) {
    return client->address;
}

/* ---- Sending ---- */

static bool describe(exchange *e, const char *url) {
    const wf_http_call *call = e->call;
    CURL *curl = e->client->curl;
    char range[48];
    int length = snprintf(range, sizeof range, "%" PRId64 "-", call->offset);
    if (call->end > 0)
        snprintf(range + length, sizeof range - (size_t)length, "%" PRId64, call->end - 1);
    long milliseconds = call->seconds > 0 ? (long)(call->seconds * 1000) + 1 : 0;
    return !curl_easy_setopt(curl, CURLOPT_URL, url) &&
           !(call->json ? curl_easy_setopt(curl, CURLOPT_POSTFIELDS, call->json)
                        : curl_easy_setopt(curl, CURLOPT_HTTPGET, 1L)) &&
           !curl_easy_setopt(curl, CURLOPT_RANGE, call->offset || call->end ? range : NULL) &&
           !curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, milliseconds) &&
           !curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)call->stall_seconds) &&
           !curl_easy_setopt(curl, CURLOPT_WRITEDATA, e);
}

static CURLcode drive(const exchange *e) {
    CURLM *driver = e->client->driver;
    for (int running, left;;) {
        if (e->call->should_stop && e->call->should_stop(e->call->user))
            return CURLE_ABORTED_BY_CALLBACK;
        if (curl_multi_perform(driver, &running))
            return CURLE_OUT_OF_MEMORY;
        const CURLMsg *end = curl_multi_info_read(driver, &left);
        if (end)
            return end->data.result;
        if (curl_multi_poll(driver, NULL, 0, STOP_CHECK_MS, NULL))
            return CURLE_OUT_OF_MEMORY;
    }
}

weft_status wf_http_client_send(wf_http_answer *out, wf_http_client *client,
                                const wf_http_call *call) {
    *out = (wf_http_answer){0};
    exchange e = {client, call, out};
    char *url;
    WF_TRY(wf_text_format(&url, "%s%s", client->address, call->route));
    client->reason[0] = '\0';
    CURLcode result = CURLE_OUT_OF_MEMORY;
    if (describe(&e, url) && !curl_multi_add_handle(client->driver, client->curl)) {
        result = drive(&e);
        if (result != CURLE_ABORTED_BY_CALLBACK)
            curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &out->code);
        curl_multi_remove_handle(client->driver, client->curl);
    }
    wf_free(url);
    if (out->code >= 300)
        return report_refusal(client, out);
    WF_TRY(wf_failure_take(&e.failure));
    return result == CURLE_OK ? WEFT_OK : wf_curl_fail(result, client->reason, &client->origin);
}

bool wf_http_is_same_failure(const char *a, const char *b) {
    for (;; a++, b++) {
        a += strspn(a, "0123456789");
        b += strspn(b, "0123456789");
        if (*a != *b || !*a)
            return *a == *b;
    }
}
