/* Requests to the hub, on libcurl. */
#ifndef WF_IO_HUB_CLIENT_H
#define WF_IO_HUB_CLIENT_H

#include "io/http_client.h"

typedef struct wf_hub_client wf_hub_client;

/* Reads the endpoint and the certificates from the environment. `token` may be NULL, and goes only
 * to the endpoint's own scheme, host and port. */
weft_status wf_hub_client_open(wf_hub_client **out, const char *token);
void wf_hub_client_close(wf_hub_client *client);

typedef struct wf_hub_request {
    const char *route; /* what follows the endpoint, already escaped */
    wf_http_sink sink; /* NULL asks only for the headers */
    void *user;
    int64_t offset; /* bytes that the sink already has; a server may start from 0 all the same */
    int attempts;   /* in a row that bring nothing new */
} wf_hub_request;

typedef struct wf_hub_reply {
    long code;      /* 0 if the server did not answer */
    char error[64]; /* the hub's own name for a refusal, or empty */
    char etag[128]; /* without its quotes, and not to be trusted */
    int64_t size;   /* of the file, or -1 */
} wf_hub_reply;

/* Follows redirects, and after a passing failure waits and goes on from where it stopped. Any
 * answer but success is WEFT_ERROR_IO, which `out` tells more about. */
weft_status wf_hub_send(wf_hub_reply *out, wf_hub_client *client, const wf_hub_request *request);

/* A variable of the environment; NULL if it is not set or is empty. */
const char *wf_hub_variable(const char *name);

#endif
