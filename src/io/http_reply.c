/* What a handler can ask of a request, and its kinds of reply. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): the C library's own switch */
#include "base/memory.h"
#include "io/http_exchange.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    STREAM_BLOCK_BYTES = 16 << 10
};

static struct MHD_Connection *connection_of(const wf_http_request *request) {
    return ((const wf_http_exchange *)request)->connection;
}

void wf_http_pause_clock(const wf_http_exchange *exchange) {
    MHD_set_connection_option(exchange->connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
}

void wf_http_restart_clock(const wf_http_exchange *exchange) {
    MHD_set_connection_option(exchange->connection, MHD_CONNECTION_OPTION_TIMEOUT,
                              exchange->idle_seconds);
}

const char *wf_http_header(const wf_http_request *request, const char *name) {
    return MHD_lookup_connection_value(connection_of(request), MHD_HEADER_KIND, name);
}

const char *wf_http_query(const wf_http_request *request, const char *name) {
    return MHD_lookup_connection_value(connection_of(request), MHD_GET_ARGUMENT_KIND, name);
}

bool wf_http_client_has_left(const wf_http_request *request) {
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(connection_of(request), MHD_CONNECTION_INFO_CONNECTION_FD);
    if (!info)
        return true;
    struct pollfd watched = {.fd = info->connect_fd, .events = POLLRDHUP};
    return poll(&watched, 1, 0) > 0;
}

/* Takes `response`, which is NULL if it could not be made. `name` is one more header, or NULL. */
static weft_status send_response(wf_http_request *request, int code, struct MHD_Response *response,
                                 const char *content_type, const char *name, const char *value) {
    wf_http_exchange *exchange = (wf_http_exchange *)request;
    if (!response)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory for a reply");
    const char *headers[][2] = {
        {"Content-Type", content_type},
        {"X-Content-Type-Options", "nosniff"},
        {"Cache-Control", "no-store"},
        {code == MHD_HTTP_UNAUTHORIZED ? "WWW-Authenticate" : NULL, "Bearer"},
        {code == MHD_HTTP_SERVICE_UNAVAILABLE ? "Retry-After" : NULL, "1"},
        {name, value}};
    bool is_ready = true;
    for (size_t i = 0; is_ready && i < WF_COUNT(headers); i++)
        is_ready = !headers[i][0] ||
                   MHD_add_response_header(response, headers[i][0], headers[i][1]) == MHD_YES;
    exchange->has_replied =
        is_ready && MHD_queue_response(exchange->connection, (unsigned)code, response) == MHD_YES;
    MHD_destroy_response(response);
    return exchange->has_replied ? WEFT_OK : wf_fail(WEFT_ERROR_IO, "cannot send a reply");
}

static struct MHD_Response *copy_of(const void *bytes, size_t size) {
    return MHD_create_response_from_buffer(size, (void *)bytes, MHD_RESPMEM_MUST_COPY);
}

weft_status wf_http_reply(wf_http_request *request, int code, const char *content_type,
                          const void *bytes, size_t size) {
    return send_response(request, code, copy_of(bytes, size), content_type, NULL, NULL);
}

/* Releases `text`, which `status` says whether it was possible to write. */
static weft_status reply_with_text(wf_http_request *request, int code, wf_buffer *text,
                                   weft_status status) {
    if (status == WEFT_OK)
        status = wf_http_reply(request, code, "application/json", text->data, text->length);
    wf_buffer_release(text);
    return status;
}

weft_status wf_http_reply_json(wf_http_request *request, int code, const json_t *value) {
    wf_buffer text = {0};
    return reply_with_text(request, code, &text, wf_json_format(&text, value, JSON_COMPACT));
}

json_t *wf_http_string_of(const char *bytes) {
    char text[WF_MESSAGE_SIZE];
    snprintf(text, sizeof text, "%s", bytes);
    if (!wf_json_is_utf8(text))
        for (char *at = text; *at; at++)
            if ((unsigned char)*at > '~')
                *at = '?';
    return json_string(text);
}

weft_status wf_http_format_error(wf_buffer *out, int code, const char *field, const char *name,
                                 const char *message) {
    const char *type =
        code < MHD_HTTP_INTERNAL_SERVER_ERROR ? "invalid_request_error" : "server_error";
    json_t *error =
        json_pack("{s:{s:o,s:s,s:o,s:s?}}", "error", "message", wf_http_string_of(message), "type",
                  type, "param", field ? wf_http_string_of(field) : json_null(), "code", name);
    if (!error)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory for a reply");
    weft_status status = wf_json_format(out, error, JSON_COMPACT);
    json_decref(error);
    return status;
}

weft_status wf_http_reply_error(wf_http_request *request, int code, const char *field,
                                const char *name, const char *message) {
    wf_buffer text = {0};
    return reply_with_text(request, code, &text,
                           wf_http_format_error(&text, code, field, name, message));
}

int wf_http_code_of(weft_status status) {
    switch (status) {
    case WEFT_ERROR_ARGUMENT:
    case WEFT_ERROR_FORMAT:
    case WEFT_ERROR_UNSUPPORTED:
        return MHD_HTTP_BAD_REQUEST;
    case WEFT_ERROR_NOT_FOUND:
        return MHD_HTTP_NOT_FOUND;
    case WEFT_ERROR_BUSY:
        return MHD_HTTP_SERVICE_UNAVAILABLE;
    default:
        return MHD_HTTP_INTERNAL_SERVER_ERROR;
    }
}

static bool read_offset(int64_t *out, const char **text) {
    if (**text < '0' || **text > '9')
        return false;
    char *end;
    *out = strtoll(*text, &end, 10); /* sticks at the largest, which is past any file's end */
    *text = end;
    return true;
}

/* False for any other form of range, which HTTP lets a server answer with the whole. */
static bool read_range(int64_t *first, int64_t *last, const char *header) {
    static const char unit[] = "bytes=";
    if (!header || !wf_text_starts_with(header, unit))
        return false;
    const char *at = header + strlen(unit);
    *last = INT64_MAX;
    return read_offset(first, &at) && *at++ == '-' && (!*at || read_offset(last, &at)) && !*at &&
           *first <= *last;
}

weft_status wf_http_reply_memory(wf_http_request *request, wf_http_memory body) {
    static const char type[] = "application/octet-stream";
    ((wf_http_exchange *)request)->stream = (wf_http_stream){NULL, body.release, body.context};
    int64_t size = (int64_t)body.size, first, last;
    char range[80];
    bool is_part = read_range(&first, &last, wf_http_header(request, "Range"));
    if (is_part && first >= size) {
        snprintf(range, sizeof range, "bytes */%" PRId64, size);
        return send_response(request, MHD_HTTP_RANGE_NOT_SATISFIABLE, copy_of("", 0), type,
                             "Content-Range", range);
    }
    first = is_part ? first : 0;
    last = is_part ? wf_min(last, size - 1) : size - 1;
    snprintf(range, sizeof range, "bytes %" PRId64 "-%" PRId64 "/%" PRId64, first, last, size);
    struct MHD_Response *response = MHD_create_response_from_buffer(
        (size_t)(last + 1 - first), (char *)body.bytes + first, MHD_RESPMEM_PERSISTENT);
    return is_part ? send_response(request, MHD_HTTP_PARTIAL_CONTENT, response, type,
                                   "Content-Range", range)
                   : send_response(request, MHD_HTTP_OK, response, type, "Accept-Ranges", "bytes");
}

static ssize_t read_stream(void *context, uint64_t position, char *out, size_t capacity) {
    (void)position;
    wf_http_exchange *exchange = context;
    while (exchange->sent == exchange->piece.length) {
        if (exchange->is_last_piece)
            return MHD_CONTENT_READER_END_OF_STREAM;
        exchange->sent = exchange->piece.length = 0;
        wf_http_pause_clock(exchange);
        weft_status status = exchange->stream.next(&exchange->piece, &exchange->is_last_piece,
                                                   exchange->stream.context);
        wf_http_restart_clock(exchange);
        if (status != WEFT_OK)
            return MHD_CONTENT_READER_END_WITH_ERROR;
    }
    int64_t count = wf_min((int64_t)capacity, (int64_t)(exchange->piece.length - exchange->sent));
    memcpy(out, exchange->piece.data + exchange->sent, (size_t)count);
    exchange->sent += (size_t)count;
    return count;
}

weft_status wf_http_reply_stream(wf_http_request *request, const char *content_type,
                                 wf_http_stream stream) {
    wf_http_exchange *exchange = (wf_http_exchange *)request;
    exchange->stream = stream;
    return send_response(request, MHD_HTTP_OK,
                         MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK_BYTES,
                                                           read_stream, exchange, NULL),
                         content_type, NULL, NULL);
}
