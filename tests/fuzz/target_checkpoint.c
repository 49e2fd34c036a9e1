/* A checkpoint's manifest, which an engine restores and trains on from. No search finds a checksum,
 * so the string "?" stands for what a real manifest has in that place, and the whole is sealed. */
#include "fuzz.h"

#include "io/json.h"
#include "support/small_engine.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#define CHECKPOINT "saves/step-00000002-micro-0001"

static weft_engine *engine;
static json_t *real;

static void save_within_a_step(void) {
    small_config("\"num_hidden_layers\": 1, \"hidden_size\": 4, \"intermediate_size\": 4");
    engine = small_engine("data.seq_len=100 train.spike_factor=9 train.micro_batch_size=1");
    small_step(engine, "3", 1);
    small_step(engine, "3", 2);
    small_fwd_bwd(engine, "3", 3);
    weft_save_options options = {sizeof options, .folder = "saves", .direct = true};
    assert_ok(weft_engine_save(engine, &options));
    assert_ok(wf_json_load(&real, CHECKPOINT "/manifest.json"));
}

static void close_engine(void) {
    json_decref(real);
    assert_ok(weft_engine_close(engine));
}

/* Returns a new reference. */
static json_t *fill_blanks(json_t *given, json_t *source) {
    if (source && json_is_string(given) && strcmp(json_string_value(given), "?") == 0)
        return json_incref(source);
    for (size_t i = 0; i < json_array_size(given); i++)
        json_array_set_new(given, i,
                           fill_blanks(json_array_get(given, i), json_array_get(source, i)));
    for (void *at = json_object_iter(given); at; at = json_object_iter_next(given, at))
        json_object_iter_set_new(given, at,
                                 fill_blanks(json_object_iter_value(at),
                                             json_object_get(source, json_object_iter_key(at))));
    return json_incref(given);
}

/* The checksum is of what follows its own line. */
static void seal(wf_buffer *text) {
    char *digits = strstr(text->data, "\"checksum\": \""), sum[17];
    const char *body = digits ? strchr(digits, '\n') : NULL;
    if (!body || body - (digits += strlen("\"checksum\": \"")) < 16)
        return;
    snprintf(sum, sizeof sum, "%016" PRIx64,
             (uint64_t)XXH3_64bits_withSeed(body + 1, strlen(body + 1), 1));
    memcpy(digits, sum, 16);
}

static void write_manifest(wf_bytes input) {
    json_t *given;
    wf_buffer text = {0};
    if (wf_json_parse(&given, input.data, input.length, "the input") == WEFT_OK) {
        json_decref(fill_blanks(given, real));
        assert_ok(wf_json_format(&text, given, JSON_INDENT(2)));
        seal(&text);
        input = (wf_bytes){text.data, text.length};
    }
    fuzz_write(CHECKPOINT "/manifest.json", input);
    wf_buffer_release(&text);
    json_decref(given);
}

static weft_status run(wf_bytes input) {
    write_manifest(input);
    WF_TRY(weft_engine_restore(NULL, engine, CHECKPOINT));
    small_batch batch;
    WF_TRY(weft_engine_fwd_bwd(engine, small_batch_fill(&batch, "2", 4)));
    WF_TRY(weft_engine_update(engine, NULL));
    weft_history *history;
    WF_TRY(weft_engine_get_metrics(&history, engine, WEFT_METRICS_WAIT));
    weft_history_free(history);
    return WEFT_OK;
}

const fuzz_target fuzz_checkpoint = {"checkpoint", run, save_within_a_step, close_engine};
