/* The body of a request, for the chat route if it mentions messages. One whose fields pass goes on
 * to a server in this process, which must answer it or blame the client. */
#include "fuzz.h"

#include "io/http_client.h"
#include "serve/fields.h"
#include "support/small_engine.h"

#include <string.h>

static weft_server *server;
static wf_http_client *client;

static void start_server(void) {
    small_config("\"num_hidden_layers\": 1, \"hidden_size\": 4, \"vocab_size\": 260");
    small_model_folder("model");
    weft_settings *settings = small_settings("model.path=model serve.port=0 serve.max_length=80 "
                                             "serve.max_samples=3 serve.version_timeout=0");
    assert_ok(weft_server_open(&server, settings));
    weft_settings_free(settings);
    assert_ok(wf_http_client_open(&client, weft_server_url(server), "WEFT_TOKEN"));
}

static void stop_server(void) {
    wf_http_client_close(client);
    weft_server_close(server);
}

static weft_status post(const char *route, const char *text, const wf_request_fields *fields) {
    wf_http_answer answer = {0};
    weft_status status = wf_http_client_send(&answer, client, &(wf_http_call){route, text});
    bool is_early = answer.code == 503 && fields->min_weight_version > 0;
    if (answer.code != 400 && !is_early)
        assert_ok(status);
    if (status == WEFT_OK && fields->stream) {
        assert_true(wf_text_ends_with(answer.body.data, "data: [DONE]\n\n"));
    } else if (status == WEFT_OK) {
        json_t *reply;
        assert_ok(wf_json_parse(&reply, answer.body.data, answer.body.length, "the reply"));
        assert_in_range(json_array_size(json_object_get(reply, "choices")), 1, 3);
        json_decref(reply);
    }
    wf_buffer_release(&answer.body);
    return status;
}

static weft_status run(wf_bytes input) {
    char *text = fuzz_text_of(input);
    bool is_chat = strstr(text, "messages") != NULL;
    wf_request_fields fields;
    weft_status status = wf_request_fields_read(&fields, is_chat ? WF_ROUTE_CHAT : WF_ROUTE_TEXT,
                                                text, strlen(text));
    if (status == WEFT_OK)
        status = post(is_chat ? "/v1/chat/completions" : "/v1/completions", text, &fields);
    json_decref(fields.body);
    wf_free(text);
    return status;
}

const fuzz_target fuzz_request = {"request", run, start_server, stop_server};
