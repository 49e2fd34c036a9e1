#include "io/hub_client.h"

#include "base/log.h"
#include "base/memory.h"
#include "io/http_curl.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#define DEFAULT_ENDPOINT "https://huggingface.co"

enum {
    MOST_REDIRECTS = 10,
    STALL_SECONDS = 30,
    FIRST_PAUSE_MS = 500,
    LONGEST_PAUSE_MS = 60000
};

struct wf_hub_client {
    CURL *curl;
    char *endpoint;
    wf_origin home;
    struct curl_slist *authorization; /* NULL without a token */
    char reason[CURL_ERROR_SIZE];
};

/* One request, over all its redirects and attempts. */
typedef struct transfer {
    wf_hub_client *client;
    const wf_hub_request *request;
    wf_hub_reply *reply;
    wf_hub_reply linked; /* what the hub says of a file that is stored elsewhere */
    int64_t offset;      /* where the sink has got to */
    bool has_body_begun, is_passing;
    int64_t asked_pause_ms;
    wf_failure sink_failure;
} transfer;

const char *wf_hub_variable(const char *name) {
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}

/* ---- What arrives ---- */

static const char *value_of(const char *line, const char *name) {
    size_t length = strlen(name);
    if (strncasecmp(line, name, length) != 0 || line[length] != ':')
        return NULL;
    return line + length + 1 + strspn(line + length + 1, " \t");
}

static void keep_word(char *out, size_t size, const char *value) {
    value += wf_text_starts_with(value, "W/") ? 2 : 0;
    value += value[0] == '"';
    snprintf(out, size, "%.*s", (int)strcspn(value, "\"\r\n"), value);
}

static size_t take_header(char *bytes, size_t one, size_t size, void *user) {
    transfer *t = user;
    char line[256];
    snprintf(line, sizeof line, "%.*s", (int)(one * size), bytes);
    const char *value;
    if ((value = value_of(line, "x-error-code")))
        keep_word(t->reply->error, sizeof t->reply->error, value);
    else if ((value = value_of(line, "etag")))
        keep_word(t->reply->etag, sizeof t->reply->etag, value);
    else if ((value = value_of(line, "x-linked-etag")))
        keep_word(t->linked.etag, sizeof t->linked.etag, value);
    else if ((value = value_of(line, "content-length")))
        t->reply->size = strtoll(value, NULL, 10);
    else if ((value = value_of(line, "x-linked-size")))
        t->linked.size = strtoll(value, NULL, 10);
    else if ((value = value_of(line, "retry-after")))
        t->asked_pause_ms = wf_size_multiply(wf_max(strtoll(value, NULL, 10), 0), 1000);
    return one * size;
}

static size_t take_body(char *bytes, size_t one, size_t size, void *user) {
    transfer *t = user;
    long code = 0;
    curl_easy_getinfo(t->client->curl, CURLINFO_RESPONSE_CODE, &code);
    if (code != 200 && code != 206)
        return one * size;
    if (!t->has_body_begun && code == 200)
        t->offset = 0;
    t->has_body_begun = true;
    wf_failure_keep(&t->sink_failure,
                    t->request->sink(bytes, one * size, t->offset, t->request->user));
    t->offset += (int64_t)(one * size);
    return t->sink_failure.status == WEFT_OK ? one * size : 0;
}

/* ---- Opening ---- */

static bool set_options(wf_hub_client *client) {
    const char *timeout = wf_hub_variable("HF_HUB_DOWNLOAD_TIMEOUT");
    long stall = timeout ? strtol(timeout, NULL, 10) : 0;
    CURL *curl = client->curl;
    return !curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, stall > 0 ? stall : STALL_SECONDS) &&
           !curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, take_header) &&
           !curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
}

static weft_status set_token(wf_hub_client *client, const char *token) {
    if (!wf_curl_is_token(token))
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "the hub token has a space or a character that no token has; set "
                       "HF_TOKEN, or log in, again");
    return wf_curl_add_token(&client->authorization, token);
}

static weft_status set_up(wf_hub_client *client, const char *token) {
    client->curl = wf_curl_open(client->reason);
    if (!client->curl || !set_options(client))
        return wf_fail(WEFT_ERROR_IO, "cannot set up libcurl");
    const char *endpoint = wf_hub_variable("HF_ENDPOINT");
    WF_TRY(wf_text_copy(&client->endpoint, endpoint ? endpoint : DEFAULT_ENDPOINT));
    while (wf_text_ends_with(client->endpoint, "/"))
        client->endpoint[strlen(client->endpoint) - 1] = '\0';
    if (!wf_origin_find(&client->home, client->endpoint))
        return wf_fail(WEFT_ERROR_SETTINGS, "HF_ENDPOINT must be an address, as " DEFAULT_ENDPOINT);
    return token ? set_token(client, token) : WEFT_OK;
}

weft_status wf_hub_client_open(wf_hub_client **out, const char *token) {
    WF_TRY(WF_NEW(*out, 1));
    weft_status status = set_up(*out, token);
    if (status != WEFT_OK) {
        wf_hub_client_close(*out);
        *out = NULL;
    }
    return status;
}

void wf_hub_client_close(wf_hub_client *client) {
    if (!client)
        return;
    curl_easy_cleanup(client->curl);
    curl_slist_free_all(client->authorization);
    wf_free(client->endpoint);
    wf_free(client);
}

/* ---- Sending ---- */

static CURLcode perform(transfer *t, const char *address, bool is_home) {
    CURL *curl = t->client->curl;
    char range[32];
    snprintf(range, sizeof range, "%" PRId64 "-", t->offset);
    *t->reply = (wf_hub_reply){.size = -1};
    t->has_body_begun = false;
    t->client->reason[0] = '\0';
    if (curl_easy_setopt(curl, CURLOPT_URL, address) ||
        curl_easy_setopt(curl, t->request->sink ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L) ||
        curl_easy_setopt(curl, CURLOPT_RANGE, t->offset > 0 ? range : NULL) ||
        curl_easy_setopt(curl, CURLOPT_HTTPHEADER, is_home ? t->client->authorization : NULL) ||
        curl_easy_setopt(curl, CURLOPT_HEADERDATA, t) ||
        curl_easy_setopt(curl, CURLOPT_WRITEDATA, t))
        return CURLE_OUT_OF_MEMORY;
    CURLcode result = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &t->reply->code);
    return result;
}

/* One exchange. `*next` is where it leads, or NULL if it is the answer. */
static weft_status hop(char **next, transfer *t, const char *address) {
    const wf_hub_client *client = t->client;
    *next = NULL;
    t->is_passing = false;
    wf_origin there;
    if (!wf_origin_find(&there, address) || (wf_text_starts_with(client->home.text, "https") &&
                                             !wf_text_starts_with(there.text, "https")))
        return wf_fail(WEFT_ERROR_IO, "%s redirects to a malformed or insecure address",
                       client->home.text);
    CURLcode result = perform(t, address, strcmp(there.text, client->home.text) == 0);
    WF_TRY(wf_failure_take(&t->sink_failure));
    if (result != CURLE_OK) {
        t->is_passing =
            !wf_curl_is_distrust(result) && (result != CURLE_COULDNT_RESOLVE_HOST || t->offset > 0);
        return wf_curl_fail(result, client->reason, &there);
    }
    long code = t->reply->code;
    bool is_described = !t->request->sink && t->linked.etag[0] && t->linked.size >= 0;
    if (code == 200 || code == 206 || (code / 100 == 3 && is_described))
        return WEFT_OK;
    char *location = NULL;
    if (code / 100 == 3 && !curl_easy_getinfo(client->curl, CURLINFO_REDIRECT_URL, &location) &&
        location)
        return wf_text_copy(next, location);
    t->is_passing = code == 408 || code == 429 || code >= 500;
    return wf_fail(WEFT_ERROR_IO, "%s answers with HTTP status %ld", there.text, code);
}

/* Redirects are followed here, not by libcurl, so that the token's way is plain to see. */
static weft_status attempt(transfer *t) {
    t->linked = (wf_hub_reply){.size = -1};
    t->asked_pause_ms = 0;
    char *address;
    weft_status status = wf_text_format(&address, "%s%s", t->client->endpoint, t->request->route);
    for (int hops = 0; status == WEFT_OK && address; hops++) {
        char *next = NULL;
        if (hops > MOST_REDIRECTS)
            status = wf_fail(WEFT_ERROR_IO, "%s redirects without end", t->client->home.text);
        else
            status = hop(&next, t, address);
        wf_free(address);
        address = next;
    }
    if (t->linked.etag[0])
        memcpy(t->reply->etag, t->linked.etag, sizeof t->linked.etag);
    if (t->linked.size >= 0)
        t->reply->size = t->linked.size;
    return status;
}

weft_status wf_hub_send(wf_hub_reply *out, wf_hub_client *client, const wf_hub_request *request) {
    *out = (wf_hub_reply){.size = -1};
    transfer t = {client, request, out, .offset = request->offset};
    int64_t furthest = t.offset;
    for (int failures = 0;;) {
        weft_status status = attempt(&t);
        failures = t.offset > furthest ? 1 : failures + 1;
        furthest = wf_max(furthest, t.offset);
        if (status == WEFT_OK || !t.is_passing || failures >= request->attempts)
            return status;
        int64_t pause = wf_min(wf_max((int64_t)FIRST_PAUSE_MS << (failures - 1), t.asked_pause_ms),
                               LONGEST_PAUSE_MS);
        wf_log_warning("%s; trying again in %" PRId64 " s", weft_last_error(),
                       wf_divide_up(pause, 1000));
        nanosleep(&(struct timespec){pause / 1000, pause % 1000 * 1000000}, NULL);
    }
}
