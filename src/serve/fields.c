#include "serve/fields.h"

#include "base/memory.h"
#include "io/json_fields.h"

#include <inttypes.h>
#include <string.h>

enum {
    BOTH = WF_ROUTE_TEXT | WF_ROUTE_CHAT
};

/* Every field that a request may have. One that is not implemented has the JSON of the values that
 * ask for nothing, which clients often send. */
static const struct {
    const char *name;
    unsigned routes;
    const char *neutral[2];
} known_fields[] = {
    {"prompt", WF_ROUTE_TEXT},
    {"messages", WF_ROUTE_CHAT},
    {"chat_template_kwargs", WF_ROUTE_CHAT},
    {"max_completion_tokens", WF_ROUTE_CHAT},
    {"top_logprobs", WF_ROUTE_CHAT},
    {"max_tokens", BOTH},
    {"temperature", BOTH},
    {"top_p", BOTH},
    {"n", BOTH},
    {"seed", BOTH},
    {"stop", BOTH},
    {"stop_token_ids", BOTH},
    {"ignore_eos", BOTH},
    {"logprobs", BOTH},
    {"return_token_ids", BOTH},
    {"min_weight_version", BOTH},
    {"stream", BOTH},
    {"stream_options", BOTH},
    {"model", BOTH}, /* there is one, whatever a client calls it */
    {"user", BOTH},  /* a label, which asks for nothing */
    {"best_of", WF_ROUTE_TEXT, {"1"}},
    {"suffix", WF_ROUTE_TEXT, {"\"\""}},
    {"echo", BOTH, {"false"}},
    {"frequency_penalty", BOTH, {"0"}},
    {"presence_penalty", BOTH, {"0"}},
    {"repetition_penalty", BOTH, {"1"}},
    {"logit_bias", BOTH, {"{}"}},
    {"top_k", BOTH, {"-1", "0"}},
    {"min_p", BOTH, {"0"}},
    {"min_tokens", BOTH, {"0"}},
    {"skip_special_tokens", BOTH, {"true"}},
    {"include_stop_str_in_output", BOTH, {"false"}},
    {"response_format", BOTH, {"{\"type\":\"text\"}"}},
    {"add_generation_prompt", WF_ROUTE_CHAT, {"true"}},
    {"tools", WF_ROUTE_CHAT, {"[]"}},
    {"tool_choice", WF_ROUTE_CHAT, {"\"none\"", "\"auto\""}},
    {"parallel_tool_calls", WF_ROUTE_CHAT, {"true", "false"}},
    {"modalities", WF_ROUTE_CHAT, {"[\"text\"]"}},
    {"store", WF_ROUTE_CHAT, {"false"}},
};

static weft_status check_neutral(wf_request_fields *f, const char *name, const json_t *value,
                                 const char *const neutral[2]) {
    wf_buffer text = {0};
    weft_status status = json_is_number(value)
                             ? wf_json_format_number(&text, json_number_value(value))
                             : wf_json_format(&text, value, JSON_COMPACT | JSON_ENCODE_ANY);
    if (status == WEFT_OK && strcmp(text.data, neutral[0]) != 0 &&
        !(neutral[1] && strcmp(text.data, neutral[1]) == 0))
        status = wf_refuse_field(f, name, "not implemented; leave it out, or give %s", neutral[0]);
    wf_buffer_release(&text);
    return status;
}

static weft_status check_known(wf_request_fields *f, const char *name, const json_t *value) {
    for (size_t i = 0; i < WF_COUNT(known_fields); i++)
        if (strcmp(name, known_fields[i].name) == 0 && known_fields[i].routes & f->route)
            return known_fields[i].neutral[0]
                       ? check_neutral(f, name, value, known_fields[i].neutral)
                       : WEFT_OK;
    return wf_refuse_field(f, name, "not a field that this route implements; leave it out");
}

static weft_status read_integer(int64_t *out, wf_request_fields *f, const char *name, int64_t least,
                                int64_t most) {
    const json_t *value = wf_field(f->body, name);
    if (!value)
        return WEFT_OK;
    *out = json_integer_value(value);
    if (json_is_integer(value) && *out >= least && *out <= most)
        return WEFT_OK;
    return wf_refuse_field(f, name, "must be an integer from %" PRId64 " to %" PRId64, least, most);
}

static weft_status read_number(double *out, wf_request_fields *f, const char *name, double most) {
    static const double least = 1e-6;
    const json_t *value = wf_field(f->body, name);
    if (!value)
        return WEFT_OK;
    *out = json_number_value(value);
    if (json_is_number(value) && (*out == 0 || (*out >= least && *out <= most)))
        return WEFT_OK;
    return wf_refuse_field(f, name, "must be 0, or a number from %g to %g", least, most);
}

static weft_status read_flag(bool *out, wf_request_fields *f, const json_t *object,
                             const char *name) {
    const json_t *value = wf_field(object, name);
    *out = json_is_true(value);
    return !value || json_is_boolean(value) ? WEFT_OK
                                            : wf_refuse_field(f, name, "must be true or false");
}

static weft_status read_stops(wf_request_fields *f) {
    const json_t *stop = wf_field(f->body, "stop");
    f->stops.count = json_is_array(stop) ? json_array_size(stop) : stop != NULL;
    for (size_t i = 0; i < f->stops.count; i++) {
        const json_t *each = json_is_array(stop) ? json_array_get(stop, i) : stop;
        size_t length = json_string_length(each);
        if (i == WF_MOST_STOP_STRINGS || length == 0 || length > WF_LONGEST_STOP_STRING ||
            strlen(json_string_value(each)) != length)
            return wf_refuse_field(f, "stop",
                                   "must be a string of 1 to %d bytes without a NUL, or an array "
                                   "of at most %d of those",
                                   WF_LONGEST_STOP_STRING, WF_MOST_STOP_STRINGS);
        f->stops.texts[i] = json_string_value(each);
    }
    return WEFT_OK;
}

static weft_status read_logprobs(wf_request_fields *f) {
    if (f->route == WF_ROUTE_TEXT)
        return read_integer(&f->alternatives, f, "logprobs", 0, WF_MOST_ALTERNATIVES);
    bool is_wanted;
    int64_t count = 0;
    WF_TRY(read_flag(&is_wanted, f, f->body, "logprobs"));
    WF_TRY(read_integer(&count, f, "top_logprobs", 0, WF_MOST_ALTERNATIVES));
    if (count > 0 && !is_wanted)
        return wf_refuse_field(f, "top_logprobs", "needs logprobs to be true");
    f->alternatives = is_wanted ? count : WF_NOT_GIVEN;
    return WEFT_OK;
}

static weft_status read_streaming(wf_request_fields *f) {
    WF_TRY(read_flag(&f->stream, f, f->body, "stream"));
    const json_t *options = wf_field(f->body, "stream_options");
    if (!options)
        return WEFT_OK;
    if (!f->stream || !json_is_object(options) ||
        json_object_size(options) > (json_object_get(options, "include_usage") != NULL))
        return wf_refuse_field(f, "stream_options",
                               "needs stream to be true, and takes include_usage alone");
    return read_flag(&f->include_usage, f, options, "include_usage");
}

static weft_status read_sampling(wf_request_fields *f) {
    if (wf_field(f->body, "max_tokens") && wf_field(f->body, "max_completion_tokens"))
        return wf_refuse_field(f, "max_tokens", "give this or max_completion_tokens, not both");
    WF_TRY(read_integer(&f->max_tokens, f, "max_tokens", 1, WF_LONGEST_SEQUENCE));
    WF_TRY(read_integer(&f->max_tokens, f, "max_completion_tokens", 1, WF_LONGEST_SEQUENCE));
    WF_TRY(read_integer(&f->n, f, "n", 1, WF_LONGEST_SEQUENCE));
    WF_TRY(read_number(&f->temperature, f, "temperature", 1e6));
    WF_TRY(read_number(&f->top_p, f, "top_p", 1));
    WF_TRY(read_flag(&f->ignore_eos, f, f->body, "ignore_eos"));
    return read_stops(f);
}

weft_status wf_request_fields_read(wf_request_fields *out, wf_route route, const char *body,
                                   size_t size) {
    *out = (wf_request_fields){.route = route,
                               .n = 1,
                               .max_tokens = WF_NOT_GIVEN,
                               .min_weight_version = WF_NOT_GIVEN,
                               .alternatives = WF_NOT_GIVEN,
                               .temperature = 1,
                               .top_p = 1};
    WF_TRY(wf_json_parse(&out->body, body, size, "the request's body"));
    const char *name;
    const json_t *value;
    json_object_foreach(out->body, name, value) {
        if (!json_is_null(value))
            WF_TRY(check_known(out, name, value));
    }
    out->prompt = wf_field(out->body, "prompt");
    out->messages = wf_field(out->body, "messages");
    out->chat_template_kwargs = wf_field(out->body, "chat_template_kwargs");
    out->seed = wf_field(out->body, "seed");
    out->stop_token_ids = wf_field(out->body, "stop_token_ids");
    WF_TRY(read_sampling(out));
    WF_TRY(read_logprobs(out));
    WF_TRY(read_streaming(out));
    WF_TRY(read_integer(&out->min_weight_version, out, "min_weight_version", 0, INT64_MAX));
    return read_flag(&out->return_token_ids, out, out->body, "return_token_ids");
}
