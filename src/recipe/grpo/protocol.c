#include "recipe/grpo/protocol.h"

#include "base/memory.h"
#include "io/json.h"

#include <float.h>
#include <inttypes.h>
#include <string.h>

enum {
    REPLY_BYTES = 1 << 20,
    REPLY_BYTES_PER_TOKEN = 1024 /* its id, its log-probability, and its text twice */
};

/* Rounding may take a certain token's log-probability just above 0. */
static const double LARGEST_LOGPROB = 1e-3;

static weft_status read_claim(wf_claim *out, const json_t *reply) {
    const json_t *version = json_object_get(reply, "weight_version");
    const json_t *digest = json_object_get(reply, "weight_digest");
    if (json_integer_value(version) < 1 || json_string_length(digest) != WEFT_DIGEST_SIZE - 1 ||
        strspn(json_string_value(digest), "0123456789abcdef") != WEFT_DIGEST_SIZE - 1)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "it names no staged version of the weights; start it with sync.source");
    out->version = json_integer_value(version);
    memcpy(out->digest, json_string_value(digest), WEFT_DIGEST_SIZE);
    return WEFT_OK;
}

static weft_status ask(json_t **reply, wf_claim *claim, wf_http_client *client,
                       const wf_http_call *call) {
    wf_http_answer answer = {0};
    weft_status status = wf_http_client_send(&answer, client, call);
    if (status == WEFT_OK)
        status = wf_json_parse(reply, answer.body.data ? answer.body.data : "", answer.body.length,
                               "its reply");
    wf_buffer_release(&answer.body);
    return status == WEFT_OK ? read_claim(claim, *reply) : status;
}

weft_status wf_ask_health(wf_claim *out, wf_http_client *client, wf_http_call limits) {
    limits.route = "/health";
    limits.limit = REPLY_BYTES;
    json_t *reply = NULL;
    weft_status status = ask(&reply, out, client, &limits);
    json_decref(reply);
    return status;
}

static weft_status write_request(wf_buffer *out, const wf_rollouts *r,
                                 const wf_rollout_group *group, const wf_sampling *sampling,
                                 int64_t least_version) {
    json_t *request = json_pack(
        "{sIsIsIsfsfsIsisbsb}", "n", (json_int_t)r->group_size, "seed", (json_int_t)group->seed,
        "max_tokens", (json_int_t)sampling->max_tokens, "temperature", sampling->temperature,
        "top_p", sampling->top_p, "min_weight_version", (json_int_t)least_version, "logprobs", 0,
        "return_token_ids", true, "ignore_eos", true); /* so that the stop ids are ours alone */
    weft_status status;
    WF_CHECK(wf_json_set(request, "prompt",
                         wf_json_ids(r->prompt_ids + group->first_id, group->prompt_length)));
    WF_CHECK(wf_json_set(request, "stop_token_ids",
                         wf_json_ids(sampling->stop_ids, (int64_t)sampling->stop_id_count)));
    status = wf_json_format(out, request, JSON_COMPACT);
done:
    json_decref(request);
    return status;
}

static bool is_stop_id(const wf_sampling *sampling, json_int_t id) {
    for (size_t i = 0; i < sampling->stop_id_count; i++)
        if (sampling->stop_ids[i] == id)
            return true;
    return false;
}

static weft_status read_choice(wf_rollouts *r, int64_t index, const json_t *choice,
                               const wf_sampling *sampling) {
    const json_t *ids = json_object_get(choice, "token_ids");
    const json_t *logprobs = json_object_get(json_object_get(choice, "logprobs"), "token_logprobs");
    size_t length = json_array_size(ids), first = (size_t)(index * r->max_tokens);
    if (length == 0 || length > (size_t)r->max_tokens || json_array_size(logprobs) != length)
        return wf_fail(
            WEFT_ERROR_FORMAT,
            "a completion has %zu ids and %zu log-probabilities, where from 1 to %" PRId64
            " of each were asked for",
            length, json_array_size(logprobs), r->max_tokens);
    wf_rollout *item = &r->items[index];
    *item = (wf_rollout){.length = (int64_t)length};
    for (size_t i = 0; i < length; i++) {
        const json_t *token = json_array_get(ids, i), *score = json_array_get(logprobs, i);
        json_int_t id = json_integer_value(token);
        double logprob = json_number_value(score);
        if (!json_is_integer(token) || id < 0 || id >= sampling->vocab_limit)
            return wf_fail(WEFT_ERROR_FORMAT, "a token id is outside the vocabulary of %" PRId64,
                           sampling->vocab_limit);
        if (!json_is_number(score) || logprob > LARGEST_LOGPROB || logprob < -FLT_MAX)
            return wf_fail(WEFT_ERROR_FORMAT, "a log-probability is not a finite number up to 0");
        if (item->stopped)
            return wf_fail(WEFT_ERROR_FORMAT, "a completion goes on after a stop id");
        r->ids[first + i] = (int32_t)id;
        r->logprobs[first + i] = (float)logprob;
        item->stopped = is_stop_id(sampling, id);
    }
    if (!item->stopped && item->length < r->max_tokens)
        return wf_fail(WEFT_ERROR_FORMAT, "a completion ends early, with no stop id");
    return WEFT_OK;
}

weft_status wf_ask_for_group(wf_claim *out, wf_rollouts *r, int64_t g, const wf_sampling *sampling,
                             int64_t least_version, wf_http_client *client, wf_http_call limits) {
    wf_buffer request = {0};
    json_t *reply = NULL;
    weft_status status;
    WF_CHECK(write_request(&request, r, &r->groups[g], sampling, least_version));
    limits.route = "/v1/completions";
    limits.json = request.data;
    limits.limit = (size_t)(REPLY_BYTES + REPLY_BYTES_PER_TOKEN * r->group_size * r->max_tokens);
    WF_CHECK(ask(&reply, out, client, &limits));
    const json_t *choices = json_object_get(reply, "choices");
    if (json_array_size(choices) != (size_t)r->group_size)
        WF_CHECK(wf_fail(WEFT_ERROR_FORMAT, "it gave %zu completions in place of %" PRId64,
                         json_array_size(choices), r->group_size));
    for (int64_t i = 0; i < r->group_size; i++)
        WF_CHECK(
            read_choice(r, g * r->group_size + i, json_array_get(choices, (size_t)i), sampling));
done:
    json_decref(reply);
    wf_buffer_release(&request);
    return status;
}
