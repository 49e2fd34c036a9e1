#include "support/small_engine.h"

#include "base/random.h"
#include "io/path.h"
#include "support/byte_tokenizer.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void small_config(const char *fields) {
    char text[2048];
    /* Of two equal keys, the later one counts. */
    snprintf(text, sizeof text,
             "{\"model_type\": \"llama\", \"vocab_size\": %d, \"hidden_size\": 20, "
             "\"intermediate_size\": 27, \"num_hidden_layers\": 3, \"num_attention_heads\": 4, "
             "\"num_key_value_heads\": 2, \"head_dim\": 6, \"initializer_range\": 0.3, "
             "\"tie_word_embeddings\": true%s%s}",
             SMALL_VOCAB, fields[0] ? ", " : "", fields);
    test_write("config.json", text);
}

static void assign(weft_settings *settings, const char *assignments) {
    char text[1024], *rest;
    snprintf(text, sizeof text, "%s", assignments);
    for (char *key = strtok_r(text, " ", &rest); key; key = strtok_r(NULL, " ", &rest)) {
        char *equals = key + strcspn(key, "=");
        *equals = '\0';
        assert_ok(weft_settings_set(settings, key, equals + 1));
    }
}

weft_settings *small_settings(const char *assignments) {
    weft_settings *settings;
    assert_ok(weft_settings_new(&settings));
    assign(settings, "run.threads=1 data.seq_len=100 train.batch_size=4 optimizer.lr=0.01");
    if (!strstr(assignments, "model.path=") && !strstr(assignments, "model.preset=")) {
        if (!wf_path_exists("config.json"))
            small_config("");
        assign(settings, "model.config=config.json");
    }
    assign(settings, assignments);
    return settings;
}

weft_status small_engine_try(weft_engine **out, const char *assignments) {
    weft_settings *settings = small_settings(assignments);
    weft_status status = weft_engine_open(out, settings);
    weft_settings_free(settings);
    return status;
}

weft_engine *small_engine(const char *assignments) {
    weft_engine *engine;
    assert_ok(small_engine_try(&engine, assignments));
    return engine;
}

void small_model_folder(const char *folder) {
    weft_tokenizer *tokenizer = byte_tokenizer();
    assert_ok(weft_tokenizer_save(tokenizer, "tokenizer"));
    weft_tokenizer_close(tokenizer);
    weft_engine *engine = small_engine("tokenizer.path=tokenizer");
    assert_ok(weft_engine_export(engine, folder));
    assert_ok(weft_engine_close(engine));
}

const weft_batch *small_batch_fill(small_batch *out, const char *layout, uint64_t seed) {
    *out = (small_batch){.batch = {.struct_size = sizeof(weft_batch),
                                   .rows = 1,
                                   .row_length = SMALL_ROW_LENGTH,
                                   .input_ids = out->ids,
                                   .segment_ids = out->segments}};
    int64_t cell = 0;
    for (int32_t segment = 1; *layout; segment++) {
        char *end;
        uint64_t length = strtoul(layout, &end, 10);
        for (uint64_t i = 0; i < length; i++, cell++) {
            out->ids[cell] = (int32_t)(wf_random_bits(seed * 1000 + length, i) % SMALL_VOCAB);
            out->segments[cell] = segment;
        }
        if (*end == '|')
            cell = out->batch.rows++ * SMALL_ROW_LENGTH;
        layout = end + (*end != '\0');
    }
    return &out->batch;
}

void small_fwd_bwd(weft_engine *engine, const char *layout, uint64_t seed) {
    small_batch batch;
    assert_ok(weft_engine_fwd_bwd(engine, small_batch_fill(&batch, layout, seed)));
    memset(&batch, 0xff, sizeof batch); /* the engine must have its own copy */
}

void small_step(weft_engine *engine, const char *layout, uint64_t seed) {
    small_fwd_bwd(engine, layout, seed);
    assert_ok(weft_engine_update(engine, NULL));
}

static small_vector read_all(weft_engine *engine,
                             weft_status (*read)(float *, size_t, weft_engine *, const char *)) {
    weft_model_info model = WEFT_INIT(weft_model_info);
    assert_ok(weft_model_get_info(&model, weft_engine_model(engine)));
    small_vector all = {calloc((size_t)model.parameters, sizeof(float)), 0};
    for (size_t i = 0; i < weft_engine_parameter_count(engine); i++) {
        weft_parameter_info info = WEFT_INIT(weft_parameter_info);
        assert_ok(weft_engine_parameter_at(&info, engine, i));
        if (!info.frozen || read == weft_engine_read_parameter)
            assert_ok(read(all.values + all.count, (size_t)info.elements, engine, info.name));
        all.count += (size_t)info.elements;
    }
    return all;
}

small_vector small_weights(weft_engine *engine) {
    return read_all(engine, weft_engine_read_parameter);
}

small_vector small_gradients(weft_engine *engine) {
    return read_all(engine, weft_engine_read_gradient);
}

double small_distance(small_vector a, small_vector b) {
    assert_int_equal(a.count, b.count);
    double difference = 0, size = 0;
    for (size_t i = 0; i < a.count; i++) {
        difference += pow((double)a.values[i] - b.values[i], 2);
        size += pow(a.values[i], 2);
    }
    free(a.values);
    free(b.values);
    return sqrt(difference / size);
}

double small_metric(weft_engine *engine, const char *name) {
    weft_history *history;
    assert_ok(weft_engine_get_metrics(&history, engine, WEFT_METRICS_WAIT));
    double value;
    const weft_metrics *last = weft_history_at(history, weft_history_count(history) - 1);
    assert_non_null(last);
    if (weft_metrics_value(&value, last, name) != WEFT_OK)
        value = NAN;
    weft_history_free(history);
    return value;
}
