/* The body of an OpenAI-style request, read and checked as far as that needs no model. */
#ifndef WF_SERVE_FIELDS_H
#define WF_SERVE_FIELDS_H

#include "io/json.h"
#include "serve/transcript.h"

typedef enum wf_route {
    WF_ROUTE_TEXT = 1,
    WF_ROUTE_CHAT = 2
} wf_route;

enum {
    WF_NOT_GIVEN = -1
};

/* Pointers are into `body`, and NULL for what is not given. */
typedef struct wf_request_fields {
    wf_route route;
    json_t *body;
    const char *culprit; /* the field that a failure is about */

    json_t *prompt, *messages, *chat_template_kwargs, *seed, *stop_token_ids;
    wf_stop_strings stops;
    int64_t n;
    int64_t max_tokens, min_weight_version; /* or WF_NOT_GIVEN */
    int64_t alternatives; /* for each token's log-probability; WF_NOT_GIVEN to have none of those */
    double temperature, top_p;
    bool stream, include_usage, ignore_eos, return_token_ids;
} wf_request_fields;

/* Whatever it returns, `out->body` is the caller's to json_decref. */
weft_status wf_request_fields_read(wf_request_fields *out, wf_route route, const char *body,
                                   size_t size);

/* A failure that names the field, both in its message and as the culprit. */
#define wf_refuse_field(fields, name, ...)                                                         \
    ((fields)->culprit = (name), wf_error_set(__VA_ARGS__),                                        \
     wf_fail_within(WEFT_ERROR_ARGUMENT, "%s", (fields)->culprit))

#endif
