/* One request for completions, from its body to its reply. */
#ifndef WF_SERVE_REQUEST_H
#define WF_SERVE_REQUEST_H

#include "io/http_server.h"
#include "serve/dispatcher.h"
#include "serve/prompts.h"

#define WF_SERVED_MODEL_NAME "weft"

typedef struct wf_choice {
    wf_transcript transcript;
    size_t sent_bytes, sent_tokens; /* of it, that the client has been given */
} wf_choice;

typedef struct wf_request {
    wf_http_request *http;
    wf_dispatcher *dispatcher;
    wf_request_fields fields;
    const char *error_name; /* a failure's "code", for programs; or NULL */
    wf_prompts prompts;
    wf_transcriber transcriber;
    uint64_t serial; /* random */
    int64_t created;
    wf_ticket ticket;
    bool is_submitted;

    pthread_mutex_t lock; /* the engine's thread adds to the choices while a stream reads them */
    wf_choice *choices;
    size_t choice_count;
} wf_request;

/* The handler of both routes that complete. */
weft_status wf_request_answer(wf_http_request *http, wf_route route, wf_dispatcher *dispatcher,
                              const weft_settings *settings);

#endif
