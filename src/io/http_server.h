/* An HTTP server, on libmicrohttpd. Each connection has a thread, so a handler may block.
 *
 * Before a handler sees a request, the server has applied the rules that all of Weft's servers
 * share: the bearer token if there is one; otherwise that the request is not a web page's, by its
 * Host and Origin; and that a body is JSON within the limit. */
#ifndef WF_IO_HTTP_SERVER_H
#define WF_IO_HTTP_SERVER_H

#include "io/json.h"

/* Holds the bearer token. It is no setting, so that it reaches neither config.yaml nor a log. */
#define WF_HTTP_TOKEN_VARIABLE "WEFT_TOKEN"

typedef struct wf_http_server wf_http_server;

/* Valid until its handler has returned and its stream, if any, has been released. */
typedef struct wf_http_request {
    const char *method;
    const char *path; /* decoded, without the query; any bytes, so never to be used as a file's */
    const char *body; /* terminated; "" if there is none */
    size_t body_size;
} wf_http_request;

/* Replies once, or fails. A failure's message is the reply: 400 for WEFT_ERROR_ARGUMENT, _FORMAT
 * and _UNSUPPORTED, 404 for _NOT_FOUND, 503 for _BUSY, and otherwise 500. */
typedef weft_status (*wf_http_handler)(wf_http_request *request, void *context);

typedef struct wf_http_server_options {
    const char *host;       /* NULL: 127.0.0.1. Anything but loopback is refused without a token */
    int64_t port;           /* 0 takes a free one */
    size_t most_body_bytes; /* 0 takes no bodies */
    int most_connections;   /* more are closed at once; 0: 256 */
    int idle_seconds;       /* that a client may keep the server waiting; 0: 60 */
    wf_http_handler handle; /* called on many threads at once */
    void *context;
} wf_http_server_options;

weft_status wf_http_server_open(wf_http_server **out, const wf_http_server_options *options);

/* Gives replies under way a moment to finish, cuts off the rest, and waits for their threads: the
 * owner must first wake any handler or stream that blocks. */
void wf_http_server_close(wf_http_server *server);

/* "http://127.0.0.1:41237", with the port that was taken. */
const char *wf_http_server_url(const wf_http_server *server);

/* ---- For handlers ---- */

/* NULL if there is none. */
const char *wf_http_header(const wf_http_request *request, const char *name);
const char *wf_http_query(const wf_http_request *request, const char *name);

bool wf_http_client_has_left(const wf_http_request *request);

/* Copies the bytes. */
weft_status wf_http_reply(wf_http_request *request, int code, const char *content_type,
                          const void *bytes, size_t size);
weft_status wf_http_reply_json(wf_http_request *request, int code, const json_t *value);

/* A message as a JSON string, although it may quote a client's bytes or have been cut off inside a
 * character. NULL on failure. */
json_t *wf_http_string_of(const char *bytes);

/* Appends an error in OpenAI's shape: {"error": {"message", "type", "param", "code"}}. `field` and
 * `name` give the last two, and may be NULL. */
weft_status wf_http_format_error(wf_buffer *out, int code, const char *field, const char *name,
                                 const char *message);
weft_status wf_http_reply_error(wf_http_request *request, int code, const char *field,
                                const char *name, const char *message);

/* The code that a handler's failure gets. */
int wf_http_code_of(weft_status status);

/* Bytes that are sent from where they are, such as a mapped file's. */
typedef struct wf_http_memory {
    const void *bytes;
    size_t size;
    void (*release)(void *context); /* called once, however the reply ends or fails to start */
    void *context;
} wf_http_memory;

/* All of them, or the part that a "Range: bytes=FIRST-[LAST]" asks for. */
weft_status wf_http_reply_memory(wf_http_request *request, wf_http_memory body);

/* A body that is made while it is sent, on the connection's thread. */
typedef struct wf_http_stream {
    /* Appends the next piece, and may block. A failure cuts the reply off. */
    weft_status (*next)(wf_buffer *out, bool *is_last, void *context);
    void (*release)(void *context); /* called once, however the reply ends or fails to start */
    void *context;
} wf_http_stream;

weft_status wf_http_reply_stream(wf_http_request *request, const char *content_type,
                                 wf_http_stream stream);

#endif
