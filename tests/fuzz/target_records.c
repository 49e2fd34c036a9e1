/* A file's extension, then its contents: text, JSON, CSV or TSV, in any encoding or compression. */
#include "fuzz.h"

#include "data/reader.h"
#include "data/record.h"
#include "support/byte_tokenizer.h"

#include <stdio.h>
#include <string.h>

static weft_settings *settings;
static weft_tokenizer *tokenizer;
static wf_chat *chat;
static wf_encoder *encoder;

static void open_rules(void) {
    assert_ok(weft_settings_new(&settings));
    assert_ok(weft_settings_set(settings, "data.bad_records", "skip"));
    tokenizer = byte_tokenizer();
    assert_ok(wf_chat_open(&chat, tokenizer, BYTE_TOKENS - 1));
    assert_ok(wf_encoder_open(&encoder, tokenizer));
}

static void close_rules(void) {
    wf_encoder_close(encoder);
    wf_chat_close(chat);
    weft_tokenizer_close(tokenizer);
    weft_settings_free(settings);
}

/* As each objective and the tokenizer's learner would. A record need only suit the first. */
static weft_status use_fields(json_t *fields, const wf_record *record) {
    wf_record_rules rules = {.columns = settings->data.columns,
                             .wants_pairs = json_object_get(fields, "rejected") != NULL,
                             .tokenizer = tokenizer,
                             .chat = chat,
                             .tokenizer_size = BYTE_TOKENS,
                             .end_id = BYTE_TOKENS - 1};
    wf_example example = {0};
    json_t *words = NULL, *posed = json_object();
    weft_status status;
    WF_CHECK(wf_record_encode(&example, fields, record, &rules, encoder));
    assert_true(example.labels.count == 0 || example.labels.count == example.ids.count);
    assert_in_range(example.chosen_length, 0, example.ids.count);
    for (size_t i = 0; i < example.ids.count; i++)
        assert_in_range(example.ids.items[i], 0, example.largest_possible_id);
    (void)wf_record_words(&words, fields, &rules.columns);
    (void)wf_record_pose(&example, posed, fields, &rules, encoder);
done:
    json_decref(words);
    json_decref(posed);
    wf_free(example.ids.items);
    wf_free(example.labels.items);
    return status;
}

static weft_status read_records(wf_reader *reader) {
    for (;;) {
        WF_TRY(wf_reader_next(reader));
        if (!reader->record.bytes)
            return WEFT_OK;
        json_t *fields;
        weft_status status =
            wf_record_parse(&fields, &reader->record, reader->sources, reader->columns);
        if (status == WEFT_OK)
            status = use_fields(fields, &reader->record);
        json_decref(fields);
        WF_TRY(wf_record_settle(status, &reader->remarks, &reader->record, reader->sources));
    }
}

static weft_status run(wf_bytes input) {
    wf_bytes extension = fuzz_take_part(&input);
    char path[16] = "data.";
    for (size_t i = 0; i < extension.length && i < 8; i++)
        path[5 + i] = (char)(extension.data[i] >= 'a' ? extension.data[i] : '.');
    if (input.length >= 4 && memcmp(input.data, "PAR1", 4) == 0)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "Parquet is DuckDB's to parse");
    fuzz_write(path, input);
    wf_sources sources;
    wf_reader reader = {.sources = &sources, .columns = &settings->data.columns};
    weft_status status;
    WF_CHECK(wf_sources_find(&sources, path, settings));
    WF_CHECK(read_records(&reader));
    wf_remarks_report(&reader.remarks, &sources);
    status = wf_remarks_explain_nothing(&reader.remarks, &sources); /* if any was skipped */
done:
    wf_reader_close(&reader);
    wf_sources_release(&sources);
    fuzz_write(path, (wf_bytes){0});
    return status;
}

const fuzz_target fuzz_records = {"records", run, open_rules, close_rules};
