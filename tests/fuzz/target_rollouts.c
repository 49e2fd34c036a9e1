/* A worker's reply, which a server in this process gives when it is asked for its health, and then
 * for the middle one of three groups. */
#include "fuzz.h"

#include "io/http_server.h"
#include "recipe/grpo/protocol.h"

#include <math.h>
#include <string.h>

enum {
    GROUPS = 3,
    GROUP_SIZE = 2,
    MAX_TOKENS = 3,
    GROUP_CELLS = GROUP_SIZE * MAX_TOKENS,
    VOCABULARY = 20,
    STOP_ID = 7
};

static wf_http_server *server;
static wf_http_client *client;
static wf_bytes reply;

static weft_status answer(wf_http_request *request, void *context) {
    (void)context;
    return wf_http_reply(request, 200, "application/json", reply.data, reply.length);
}

static void start_worker(void) {
    assert_ok(wf_http_server_open(
        &server, &(wf_http_server_options){.most_body_bytes = 4096, .handle = answer}));
    assert_ok(wf_http_client_open(&client, wf_http_server_url(server), WF_HTTP_TOKEN_VARIABLE));
}

static void stop_worker(void) {
    wf_http_client_close(client);
    wf_http_server_close(server);
}

static void check_completion(const wf_rollouts *r, int64_t index) {
    const wf_rollout *item = &r->items[index];
    assert_in_range(item->length, item->stopped ? 1 : MAX_TOKENS, MAX_TOKENS);
    for (int64_t i = 0, cell = index * MAX_TOKENS; i < item->length; i++, cell++) {
        assert_in_range(r->ids[cell], 0, VOCABULARY - 1);
        assert_int_equal(r->ids[cell] == STOP_ID, item->stopped && i == item->length - 1);
        assert_true(isfinite(r->logprobs[cell]) && r->logprobs[cell] < 0.01);
    }
}

static weft_status run(wf_bytes input) {
    reply = input;
    wf_rollout_group groups[GROUPS] = {[1] = {.prompt_length = 1}};
    wf_rollout items[GROUPS * GROUP_SIZE] = {0};
    int32_t ids[GROUPS * GROUP_CELLS] = {0};
    float logprobs[GROUPS * GROUP_CELLS] = {0};
    wf_rollouts r = {GROUPS, GROUP_SIZE, MAX_TOKENS, groups, &(int32_t){1}, items, ids, logprobs};
    wf_sampling sampling = {MAX_TOKENS, 1, 1, &(int32_t){STOP_ID}, 1, VOCABULARY};
    wf_claim claim;
    WF_TRY(wf_ask_health(&claim, client, (wf_http_call){0}));
    assert_true(claim.version > 0 && strlen(claim.digest) == WEFT_DIGEST_SIZE - 1);
    weft_status status = wf_ask_for_group(&claim, &r, 1, &sampling, 1, client, (wf_http_call){0});
    /* Other threads would be filling the other groups. */
    for (size_t cell = 0; cell < WF_COUNT(ids); cell++)
        assert_true(cell / GROUP_CELLS == 1 || (ids[cell] == 0 && logprobs[cell] == 0));
    for (int64_t i = 0; status == WEFT_OK && i < GROUP_SIZE; i++)
        check_completion(&r, GROUP_SIZE + i);
    return status;
}

const fuzz_target fuzz_rollouts = {"rollouts", run, start_worker, stop_worker};
