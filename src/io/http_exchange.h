/* What http_server.c and http_reply.c share: one request and its reply. */
#ifndef WF_IO_HTTP_EXCHANGE_H
#define WF_IO_HTTP_EXCHANGE_H

#include "io/http_server.h"

#include <microhttpd.h>

typedef struct wf_http_exchange {
    wf_http_request request; /* first, so that a handler's pointer leads back here */
    struct MHD_Connection *connection;
    unsigned idle_seconds;
    bool has_replied;

    wf_buffer body;
    size_t received; /* also counts what a refused request's body has had thrown away */
    int refusal_code;
    char refusal[160];

    wf_http_stream stream;
    wf_buffer piece; /* of the stream, of which `sent` bytes have gone */
    size_t sent;
    bool is_last_piece;
} wf_http_exchange;

/* Time in which the server keeps the client waiting does not count against the client. */
void wf_http_pause_clock(const wf_http_exchange *exchange);
void wf_http_restart_clock(const wf_http_exchange *exchange);

#endif
