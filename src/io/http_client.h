/* Requests to one HTTP server, on libcurl. A client keeps its connection between requests, and one
 * thread uses it at a time. Redirects are not followed, so a token goes nowhere else. */
#ifndef WF_IO_HTTP_CLIENT_H
#define WF_IO_HTTP_CLIENT_H

#include "base/text.h"

typedef struct wf_http_client wf_http_client;

/* Whether the text begins as an http or https address does. */
bool wf_http_is_address(const char *text);

/* Refuses, as WEFT_ERROR_SETTINGS, anything but http[s]://host[:port][/path]. A password there
 * would end up in files and messages, so it is refused too, without being repeated. */
weft_status wf_http_check_address(const char *address);

/* Connects to nothing yet. The bearer token is the value of the environment's `token_variable`, if
 * that is not NULL and is set. */
weft_status wf_http_client_open(wf_http_client **out, const char *address,
                                const char *token_variable);
void wf_http_client_close(wf_http_client *client);

/* Without a slash at its end. */
const char *wf_http_client_address(const wf_http_client *client);

/* Takes part of a successful body, which starts `offset` bytes into the whole. */
typedef weft_status (*wf_http_sink)(const char *bytes, size_t size, int64_t offset, void *user);

typedef struct wf_http_call {
    const char *route; /* what follows the address, from its slash, already escaped */
    const char *json;  /* the body of a POST, which may be empty; NULL makes it a GET */
    double seconds;    /* the most that the whole exchange may take; 0 sets no limit */
    int stall_seconds; /* the longest silence; 0 sets no limit */

    /* Asks for bytes [offset, end) only; an `end` of 0 is the body's. A server may send the whole
     * all the same, which the sink sees from its offsets. */
    int64_t offset, end;
    wf_http_sink sink; /* NULL keeps the body in the answer */
    size_t limit;      /* the most that is kept so; 0 is 64 MiB */

    bool (*should_stop)(void *user); /* asked about twenty times a second; may be NULL */
    void *user;                      /* for that and for the sink */
} wf_http_call;

typedef struct wf_http_answer {
    long code;      /* 0 if the server did not answer */
    wf_buffer body; /* of a refusal, only its start; the caller's to release, even on failure */
} wf_http_answer;

/* One attempt. Anything but a whole answer with a status of 2xx is WEFT_ERROR_IO, with a message
 * that quotes the start of a refusal; a failure of the sink comes back as it is. */
weft_status wf_http_client_send(wf_http_answer *out, wf_http_client *client,
                                const wf_http_call *call);

/* Whether two messages of failure differ only in their numbers, as libcurl's timings make them. */
bool wf_http_is_same_failure(const char *a, const char *b);

/* Appends `text` as one part of a route. */
weft_status wf_http_escape(wf_buffer *route, const char *text);

#endif
