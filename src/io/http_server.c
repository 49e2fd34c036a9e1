/* Listening, and admitting each request. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): the C library's own switch */
#include "base/memory.h"
#include "base/thread.h"
#include "io/http_exchange.h"

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <netdb.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

enum {
    DEFAULT_CONNECTIONS = 256,
    DEFAULT_IDLE_SECONDS = 60,
    CLOSING_MILLISECONDS = 2000,
    /* A refused body is read to its end, up to this far past the limit, because a client that is
     * cut off while it sends may never see the reason. */
    DISCARDED_BYTES = 16 << 20,
    LOOPBACK_NETWORK = 127
};

struct wf_http_server {
    wf_http_server_options options;
    bool has_token;
    unsigned char token_digest[SHA256_DIGEST_LENGTH];
    int listener; /* the daemon's, once that runs */
    struct MHD_Daemon *daemon;
    char *host, *url;
    atomic_int open_requests;
};

static bool is_loopback(const struct sockaddr *address) {
    const void *raw = address;
    if (address->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)raw)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)raw)->sin_addr.s_addr) >> 24 == LOOPBACK_NETWORK;
}

/* Any other name may be one that a web page's owner has pointed at this machine. */
static bool names_loopback(const char *header, const char *own_name) {
    char name[NI_MAXHOST];
    bool is_bracketed = header[0] == '[';
    const char *start = header + is_bracketed;
    snprintf(name, sizeof name, "%.*s", (int)strcspn(start, is_bracketed ? "]" : ":"), start);
    struct in_addr four;
    struct in6_addr six;
    if (inet_pton(AF_INET, name, &four) == 1)
        return ntohl(four.s_addr) >> 24 == LOOPBACK_NETWORK;
    if (inet_pton(AF_INET6, name, &six) == 1)
        return IN6_IS_ADDR_LOOPBACK(&six);
    return strcasecmp(name, "localhost") == 0 || strcasecmp(name, own_name) == 0;
}

/* Digests are compared, so that the time taken tells neither the token's bytes nor its length. */
static bool bears_token(const wf_http_server *server, const char *header) {
    static const char scheme[] = "Bearer ";
    if (!header || strncasecmp(header, scheme, strlen(scheme)) != 0)
        return false;
    const char *token = header + strlen(scheme);
    unsigned char digest[SHA256_DIGEST_LENGTH];
    return SHA256((const unsigned char *)token, strlen(token), digest) &&
           CRYPTO_memcmp(digest, server->token_digest, sizeof digest) == 0;
}

static bool is_json(const char *type) {
    static const char json[] = "application/json";
    return type && strcspn(type, "; ") == strlen(json) &&
           strncasecmp(type, json, strlen(json)) == 0;
}

static void refuse(wf_http_exchange *exchange, int code, const char *reason) {
    if (exchange->refusal_code)
        return;
    exchange->refusal_code = code;
    snprintf(exchange->refusal, sizeof exchange->refusal, "%s", reason);
}

static void refuse_size(wf_http_exchange *exchange, const wf_http_server *server) {
    char reason[sizeof exchange->refusal];
    snprintf(reason, sizeof reason, "the request's body is larger than this server's limit of %s",
             wf_label_bytes((int64_t)server->options.most_body_bytes).text);
    refuse(exchange, MHD_HTTP_CONTENT_TOO_LARGE, reason);
}

static void check_headers(wf_http_exchange *exchange, const wf_http_server *server) {
    const wf_http_request *request = &exchange->request;
    const char *host = wf_http_header(request, "Host");
    if (server->has_token) {
        if (!bears_token(server, wf_http_header(request, "Authorization")))
            refuse(exchange, MHD_HTTP_UNAUTHORIZED,
                   "this server needs `Authorization: Bearer TOKEN`, with the token that it was "
                   "given in " WF_HTTP_TOKEN_VARIABLE);
    } else if (wf_http_header(request, "Origin") || (host && !names_loopback(host, server->host))) {
        refuse(exchange, MHD_HTTP_FORBIDDEN,
               "without a token in " WF_HTTP_TOKEN_VARIABLE
               ", this server answers neither web pages nor requests for another host's name");
    }
    if (strcmp(request->method, "POST") == 0 && !is_json(wf_http_header(request, "Content-Type")))
        refuse(exchange, MHD_HTTP_UNSUPPORTED_MEDIA_TYPE,
               "the request needs `Content-Type: application/json`");
}

static enum MHD_Result answer(wf_http_exchange *exchange, const wf_http_server *server) {
    wf_http_request *request = &exchange->request;
    if (exchange->refusal_code) {
        wf_http_reply_error(request, exchange->refusal_code, NULL, NULL, exchange->refusal);
        return exchange->has_replied ? MHD_YES : MHD_NO;
    }
    request->body = exchange->body.data ? exchange->body.data : "";
    request->body_size = exchange->body.length;
    wf_http_pause_clock(exchange);
    weft_status status = server->options.handle(request, server->options.context);
    wf_http_restart_clock(exchange);
    if (status != WEFT_OK && !exchange->has_replied)
        wf_http_reply_error(request, wf_http_code_of(status), NULL, NULL, weft_last_error());
    return exchange->has_replied ? MHD_YES : MHD_NO;
}

/* Called with the headers, then with each part of the body, then once with none. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *part, size_t *part_size, void **state) {
    (void)version;
    wf_http_server *server = context;
    wf_http_exchange *exchange = *state;
    size_t limit = server->options.most_body_bytes;
    if (!exchange) {
        if (WF_NEW(exchange, 1) != WEFT_OK)
            return MHD_NO;
        *state = exchange;
        server->open_requests++;
        *exchange = (wf_http_exchange){.request = {.method = method, .path = path},
                                       .connection = connection,
                                       .idle_seconds = (unsigned)server->options.idle_seconds};
        check_headers(exchange, server);
        const char *length = wf_http_header(&exchange->request, "Content-Length");
        uint64_t declared = length ? strtoull(length, NULL, 10) : 0;
        if (declared > limit)
            refuse_size(exchange, server);
        return declared > limit + DISCARDED_BYTES ? answer(exchange, server) : MHD_YES;
    }
    if (*part_size == 0)
        return answer(exchange, server);
    exchange->received += *part_size;
    if (exchange->received > limit)
        refuse_size(exchange, server);
    if (!exchange->refusal_code && wf_buffer_append(&exchange->body, part, *part_size) != WEFT_OK)
        refuse(exchange, MHD_HTTP_INTERNAL_SERVER_ERROR, weft_last_error());
    *part_size = 0;
    return exchange->received > limit + DISCARDED_BYTES ? MHD_NO : MHD_YES;
}

static void on_completed(void *context, struct MHD_Connection *connection, void **state,
                         enum MHD_RequestTerminationCode how) {
    (void)connection;
    (void)how;
    wf_http_server *server = context;
    wf_http_exchange *exchange = *state;
    if (!exchange)
        return;
    if (exchange->stream.release)
        exchange->stream.release(exchange->stream.context);
    wf_buffer_release(&exchange->piece);
    wf_buffer_release(&exchange->body);
    wf_free(exchange);
    *state = NULL;
    server->open_requests--;
}

static weft_status read_token(wf_http_server *server) {
    const char *token = getenv(WF_HTTP_TOKEN_VARIABLE);
    server->has_token = token && *token;
    if (!server->has_token)
        return WEFT_OK;
    for (const char *at = token; *at; at++)
        if (*at <= ' ' || *at > '~')
            return wf_fail(WEFT_ERROR_SETTINGS, WF_HTTP_TOKEN_VARIABLE
                           " must be printable ASCII without spaces, to fit in an HTTP header");
    return SHA256((const unsigned char *)token, strlen(token), server->token_digest)
               ? WEFT_OK
               : wf_fail(WEFT_ERROR_INTERNAL, "OpenSSL cannot compute SHA-256");
}

static weft_status listen_at(wf_http_server *server, const struct addrinfo *address) {
    const char *host = server->host;
    if (!server->has_token && !is_loopback(address->ai_addr))
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "other machines could reach a server on %s, so it needs a bearer token; put "
                       "a long random one in the environment variable " WF_HTTP_TOKEN_VARIABLE,
                       host);
    struct sockaddr_storage bound;
    socklen_t size = sizeof bound;
    const int on = 1; /* a restarted server gets its port back at once */
    server->listener = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (server->listener < 0 ||
        setsockopt(server->listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        bind(server->listener, address->ai_addr, address->ai_addrlen) != 0 ||
        listen(server->listener, SOMAXCONN) != 0 ||
        getsockname(server->listener, (struct sockaddr *)&bound, &size) != 0)
        return wf_fail_system(errno, "cannot listen on port %" PRId64 " of %s%s",
                              server->options.port, host,
                              errno == EADDRINUSE ? " (port 0 takes a free one)" : "");
    char name[NI_MAXHOST], port[NI_MAXSERV];
    int code = getnameinfo((struct sockaddr *)&bound, size, name, sizeof name, port, sizeof port,
                           NI_NUMERICHOST | NI_NUMERICSERV);
    if (code != 0)
        return wf_fail(WEFT_ERROR_IO, "cannot name the address of %s: %s", host,
                       gai_strerror(code));
    bool is_six = address->ai_family == AF_INET6;
    return wf_text_format(&server->url, "http://%s%s%s:%s", is_six ? "[" : "", name,
                          is_six ? "]" : "", port);
}

static weft_status open_listener(wf_http_server *server) {
    char port[24];
    if (server->options.port < 0 || server->options.port > UINT16_MAX)
        return wf_fail(WEFT_ERROR_SETTINGS, "a port must be from 0 to %d", UINT16_MAX);
    snprintf(port, sizeof port, "%" PRId64, server->options.port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *found;
    int code = getaddrinfo(server->host, port, &hints, &found);
    if (code != 0)
        return wf_fail(WEFT_ERROR_SETTINGS, "cannot listen on `%s`: %s", server->host,
                       gai_strerror(code));
    weft_status status = listen_at(server, found);
    freeaddrinfo(found);
    return status;
}

static weft_status start_daemon(void *context) {
    wf_http_server *server = context;
    server->daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL,
        on_request, server, MHD_OPTION_LISTEN_SOCKET, server->listener, MHD_OPTION_CONNECTION_LIMIT,
        (unsigned)server->options.most_connections, MHD_OPTION_CONNECTION_TIMEOUT,
        (unsigned)server->options.idle_seconds, MHD_OPTION_NOTIFY_COMPLETED, on_completed, server,
        MHD_OPTION_END);
    server->listener = -1;
    return server->daemon ? WEFT_OK
                          : wf_fail(WEFT_ERROR_IO, "cannot start the server at %s", server->url);
}

static weft_status start(wf_http_server *server) {
    wf_http_server_options *options = &server->options;
    WF_TRY(wf_text_copy(&server->host, options->host ? options->host : "127.0.0.1"));
    if (options->most_connections == 0)
        options->most_connections = DEFAULT_CONNECTIONS;
    if (options->idle_seconds == 0)
        options->idle_seconds = DEFAULT_IDLE_SECONDS;
    WF_TRY(read_token(server));
    WF_TRY(open_listener(server));
    return wf_without_signals(start_daemon, server);
}

weft_status wf_http_server_open(wf_http_server **out, const wf_http_server_options *options) {
    *out = NULL;
    wf_http_server *server;
    WF_TRY(WF_NEW(server, 1));
    server->options = *options;
    server->listener = -1;
    weft_status status = start(server);
    if (status == WEFT_OK)
        *out = server;
    else
        wf_http_server_close(server);
    return status;
}

void wf_http_server_close(wf_http_server *server) {
    if (!server)
        return;
    for (int waited = 0; server->open_requests > 0 && waited < CLOSING_MILLISECONDS; waited++)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    if (server->daemon)
        MHD_stop_daemon(server->daemon);
    if (server->listener >= 0)
        close(server->listener);
    wf_free(server->host);
    wf_free(server->url);
    wf_free(server);
}

const char *wf_http_server_url(const wf_http_server *server) {
    return server->url;
}
