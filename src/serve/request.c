#include "serve/request.h"

#include "base/memory.h"
#include "base/system.h"
#include "serve/reply.h"

#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <sys/random.h>
#include <time.h>

enum {
    DEFAULT_TEXT_TOKENS = 16 /* OpenAI's */
};

/* How long a wait goes without a look at whether the client is still there. */
static const double glance_seconds = 0.05;

static weft_status check_client(const wf_request *request) {
    return wf_http_client_has_left(request->http) ? wf_fail(WEFT_ERROR_IO, "the client has left")
                                                  : WEFT_OK;
}

static weft_status draw_bits(uint64_t *out) {
    return getentropy(out, sizeof *out) == 0 ? WEFT_OK
                                             : wf_fail_system(errno, "cannot get random bytes");
}

static weft_status check_size(wf_request *request, int64_t most) {
    size_t prompts;
    WF_TRY(wf_prompts_count(&prompts, &request->fields));
    int64_t samples = wf_size_multiply((int64_t)prompts, request->fields.n);
    if (samples > most)
        return wf_refuse_field(&request->fields, request->fields.n > 1 ? "n" : "prompt",
                               "%" PRId64 " samples are more than the %" PRId64
                               " that one request may ask for (serve.max_samples)",
                               samples, most);
    return WEFT_OK;
}

/* Only a request that names a version waits for it. */
static weft_status await_weights(const wf_served **out, wf_request *request, double seconds) {
    int64_t version = request->fields.min_weight_version;
    double deadline = wf_system_seconds() + (version == WF_NOT_GIVEN ? 0 : seconds);
    wf_dispatcher_report report;
    do {
        WF_TRY(check_client(request));
        report = wf_dispatcher_await_version(request->dispatcher, version,
                                             fmin(deadline - wf_system_seconds(), glance_seconds));
        *out = report.served;
        if (report.served && report.label.version >= version)
            return WEFT_OK;
    } while (!report.is_stopping && wf_system_seconds() < deadline);
    request->error_name = "weights_not_ready";
    if (!report.served)
        return wf_fail(WEFT_ERROR_BUSY,
                       "the server has no weights yet: sync.source has given none; "
                       "/health has any error");
    return wf_fail(WEFT_ERROR_BUSY,
                   "the server has version %" PRId64 " of the weights, and not yet %" PRId64,
                   report.label.version, version);
}

static weft_status choose_max_tokens(int64_t *out, wf_request *request, int64_t max_length) {
    wf_request_fields *fields = &request->fields;
    bool is_chat = fields->route == WF_ROUTE_CHAT;
    int64_t longest = 0;
    for (size_t i = 0; i < request->prompts.count; i++)
        longest = wf_max(longest, (int64_t)request->prompts.lengths[i]);
    int64_t room = max_length - longest;
    *out = fields->max_tokens != WF_NOT_GIVEN ? fields->max_tokens
           : is_chat                          ? wf_max(room, 1)
                                              : wf_min(wf_max(room, 1), DEFAULT_TEXT_TOKENS);
    if (*out <= room)
        return WEFT_OK;
    request->error_name = "context_length_exceeded";
    const char *culprit = is_chat ? "messages" : "prompt";
    return wf_refuse_field(fields, room > 0 ? "max_tokens" : culprit,
                           "a prompt of %" PRId64 " tokens and %" PRId64
                           " new ones are more than this server's %" PRId64 " (serve.max_length)",
                           longest, *out, max_length);
}

static weft_status read_seeds(uint64_t *out, wf_request *request) {
    const json_t *given = request->fields.seed;
    bool is_list = json_is_array(given) && json_array_size(given) == request->prompts.count;
    for (size_t i = 0; i < request->prompts.count; i++) {
        const json_t *seed = is_list ? json_array_get(given, i) : given;
        out[i] = (uint64_t)json_integer_value(seed);
        if (!given)
            WF_TRY(draw_bits(&out[i]));
        else if (!json_is_integer(seed))
            return wf_refuse_field(&request->fields, "seed",
                                   "must be an integer, or an array with one for each prompt");
    }
    return WEFT_OK;
}

/* On the engine's thread. */
static bool transcribe(size_t sample, int32_t id, void *user) {
    (void)id;
    wf_request *request = user;
    weft_completion *completion = request->ticket.completion;
    wf_transcript *transcript = &request->choices[sample].transcript;
    pthread_mutex_lock(&request->lock);
    wf_failure_keep(&completion->failure, wf_transcript_extend(transcript, &request->transcriber,
                                                               &completion->sequences[sample]));
    pthread_mutex_unlock(&request->lock);
    return transcript->ending == WF_GOES_ON;
}

static weft_status open_completion(wf_request *request, const wf_served *served) {
    const wf_request_fields *fields = &request->fields;
    const wf_prompts *prompts = &request->prompts;
    uint64_t *seeds;
    WF_TRY(WF_NEW(seeds, prompts->count));
    weft_generate_options options = {.prompt_count = prompts->count,
                                     .prompts = (const int32_t *const *)prompts->ids,
                                     .prompt_lengths = prompts->lengths,
                                     .temperature = fields->temperature,
                                     /* To the engine, 0 asks for the default. */
                                     .top_p = fmax(fields->top_p, DBL_MIN),
                                     .stop_id_count = prompts->stop_id_count,
                                     .stop_ids = prompts->stop_ids,
                                     .vocab_limit = served->vocab_limit,
                                     .on_token = transcribe,
                                     .user = request,
                                     .n = (size_t)fields->n,
                                     .seeds = seeds};
    weft_status status;
    WF_CHECK(choose_max_tokens(&options.max_tokens, request, served->max_length));
    WF_CHECK(read_seeds(seeds, request));
    WF_CHECK(wf_completion_open(&request->ticket.completion, &options, served->model));
    request->ticket.completion->alternative_count =
        (int)wf_min(wf_max(fields->alternatives, 0), served->vocab_limit);
done:
    wf_free(seeds);
    return status;
}

static weft_status submit(wf_request *request, const weft_settings *settings) {
    wf_request_fields *fields = &request->fields;
    const wf_served *served;
    WF_TRY(check_size(request, settings->serve.max_samples));
    WF_TRY(await_weights(&served, request, settings->serve.version_timeout));
    WF_TRY(wf_prompts_read(&request->prompts, fields, served));
    WF_TRY(open_completion(request, served));
    WF_TRY(WF_NEW(request->choices, request->ticket.completion->count));
    request->choice_count = request->ticket.completion->count;
    WF_TRY(draw_bits(&request->serial));
    request->created = time(NULL);
    request->transcriber =
        (wf_transcriber){served->tokenizer, fields->stops, fields->route == WF_ROUTE_TEXT};
    request->ticket.least_version = fields->min_weight_version;
    request->ticket.wants_every_pass = fields->stream;
    WF_TRY(wf_dispatcher_submit(request->dispatcher, &request->ticket));
    request->is_submitted = true;
    return WEFT_OK;
}

/* A stream's headers wait for its first pass, so that a failure before then gets its own code. */
static weft_status await_answer(wf_request *request) {
    wf_ticket_state wanted = request->fields.stream ? WF_TICKET_STARTED : WF_TICKET_DONE, state;
    do {
        WF_TRY(check_client(request));
        state = wf_dispatcher_await(request->dispatcher, &request->ticket, glance_seconds);
    } while (state < wanted);
    return state == WF_TICKET_DONE ? wf_failure_take(&request->ticket.failure) : WEFT_OK;
}

static weft_status next_events(wf_buffer *out, bool *is_last, void *context) {
    wf_request *request = context;
    WF_TRY(check_client(request));
    *is_last = wf_dispatcher_await(request->dispatcher, &request->ticket, glance_seconds) ==
               WF_TICKET_DONE;
    pthread_mutex_lock(&request->lock);
    weft_status status = wf_reply_add_events(out, request);
    pthread_mutex_unlock(&request->lock);
    return status == WEFT_OK && *is_last ? wf_reply_end_events(out, request) : status;
}

static void release(void *context) {
    wf_request *request = context;
    if (request->is_submitted)
        wf_dispatcher_withdraw(request->dispatcher, &request->ticket);
    for (size_t i = 0; i < request->choice_count; i++)
        wf_transcript_release(&request->choices[i].transcript);
    wf_free(request->choices);
    weft_completion_free(request->ticket.completion);
    wf_prompts_release(&request->prompts);
    json_decref(request->fields.body);
    pthread_mutex_destroy(&request->lock);
    wf_free(request);
}

weft_status wf_request_answer(wf_http_request *http, wf_route route, wf_dispatcher *dispatcher,
                              const weft_settings *settings) {
    wf_request *request;
    WF_TRY(WF_NEW(request, 1));
    request->http = http;
    request->dispatcher = dispatcher;
    pthread_mutex_init(&request->lock, NULL);
    weft_status status;
    WF_CHECK(wf_request_fields_read(&request->fields, route, http->body, http->body_size));
    WF_CHECK(submit(request, settings));
    WF_CHECK(await_answer(request));
    if (request->fields.stream)
        return wf_http_reply_stream(http, "text/event-stream",
                                    (wf_http_stream){next_events, release, request});
    status = wf_reply_whole(request);
done:
    if (status != WEFT_OK)
        status = wf_http_reply_error(http, wf_http_code_of(status), request->fields.culprit,
                                     request->error_name, weft_last_error());
    release(request);
    return status;
}
