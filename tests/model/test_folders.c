/* Configs and weights, in and out. */
#include "support/small_engine.h"

#include "base/memory.h"
#include "io/json.h"
#include "io/path.h"
#include "io/safetensors.h"

#include <math.h>
#include <string.h>

static void a_config_that_cannot_be_honoured_is_refused_by_name(void **state) {
    (void)state;
    static const struct {
        const char *fields;
        weft_status status;
        const char *words;
    } cases[] = {
        {"\"model_type\": \"bert\"", WEFT_ERROR_UNSUPPORTED, "bert"},
        {"\"architectures\": [\"LlamaForSequenceClassification\"]", WEFT_ERROR_UNSUPPORTED, "Sequ"},
        {"\"hidden_act\": \"gelu\"", WEFT_ERROR_UNSUPPORTED, "hidden_act"},
        {"\"model_type\": \"qwen2\", \"mlp_bias\": true", WEFT_ERROR_UNSUPPORTED, "mlp_bias"},
        {"\"model_type\": \"gemma3_text\", \"final_logit_softcapping\": 30.0",
         WEFT_ERROR_UNSUPPORTED, "final_logit_softcapping"},
        {"\"model_type\": \"gemma3_text\", \"rope_parameters\": {\"rope_theta\": 5}",
         WEFT_ERROR_FORMAT, "only \"full_attention\""},
        {"\"model_type\": \"gemma3\"", WEFT_ERROR_FORMAT, "text_config"},
        {"\"model_type\": \"gpt2\"", WEFT_ERROR_FORMAT,
         "\"hidden_size\" disagrees with \"n_embd\""},
        {"\"model_type\": \"qwen3\", \"layer_types\": []", WEFT_ERROR_FORMAT, "all 3 layers"},
        {"\"model_type\": \"qwen3\", \"num_hidden_layers\": 1, \"layer_types\": "
         "[\"linear_attention\"]",
         WEFT_ERROR_UNSUPPORTED, "linear_attention"},
        {"\"model_type\": \"qwen3\", \"num_hidden_layers\": 1, \"layer_types\": "
         "[\"sliding_attention\"]",
         WEFT_ERROR_FORMAT, "sliding_window"},
        {"\"is_causal\": false", WEFT_ERROR_UNSUPPORTED, "is_causal"},
        {"\"rope_scaling\": {\"type\": \"longrope\", \"short_factor\": [1]}", WEFT_ERROR_FORMAT,
         "must list 3 positive"},
        {"\"rope_scaling\": {\"type\": \"yarn\", \"factor\": 2, \"truncate\": false}",
         WEFT_ERROR_UNSUPPORTED, "truncate"},
        {"\"sliding_window\": 4", WEFT_ERROR_UNSUPPORTED, "sliding_window"},
        {"\"partial_rotary_factor\": 0.5", WEFT_ERROR_UNSUPPORTED, "partial_rotary_factor"},
        {"\"quantization_config\": {}", WEFT_ERROR_UNSUPPORTED, "quantization_config"},
        {"\"rope_scaling\": {\"type\": \"dynamic\"}", WEFT_ERROR_UNSUPPORTED, "dynamic"},
        {"\"rope_parameters\": {\"beta_fast\": 3}", WEFT_ERROR_UNSUPPORTED, "beta_fast"},
        {"\"rope_scaling\": {\"type\": \"linear\"}", WEFT_ERROR_FORMAT, "\"factor\" is missing"},
        {"\"rope_theta\": 5, \"rope_parameters\": {\"rope_theta\": 6}", WEFT_ERROR_FORMAT, "disag"},
        {"\"hidden_size\": null", WEFT_ERROR_FORMAT, "config.json: \"hidden_size\" is missing"},
        {"\"vocab_size\": \"many\"", WEFT_ERROR_FORMAT, "vocab_size"},
        {"\"num_key_value_heads\": 3", WEFT_ERROR_FORMAT, "multiple of num_key_value_heads"},
        {"\"head_dim\": 5", WEFT_ERROR_FORMAT, "even head_dim"},
        {"\"eos_token_id\": [1, \"a\"]", WEFT_ERROR_FORMAT, "eos_token_id"},
        {"\"hidden_size\": 16000000, \"vocab_size\": 16000000", WEFT_ERROR_MEMORY, "smaller model"},
    };
    for (size_t i = 0; i < WF_COUNT(cases); i++) {
        weft_engine *engine;
        small_config(cases[i].fields);
        assert_fails(small_engine_try(&engine, ""), cases[i].status, cases[i].words);
        assert_null(engine);
    }
}

static void what_is_not_used_is_announced(void **state) {
    (void)state;
    small_config("\"attention_dropout\": 0.1, \"novelty\": 3, \"mlp_bias\": false");
    test_capture_log();
    assert_ok(weft_engine_close(small_engine("")));
    assert_true(test_logged("\"attention_dropout\", which is off") && test_logged("\"novelty\""));
    assert_false(test_logged("mlp_bias"));
}

static small_vector weights_of(const char *settings) {
    weft_engine *engine = small_engine(settings);
    small_vector weights = small_weights(engine);
    assert_ok(weft_engine_close(engine));
    return weights;
}

static void export_to(const char *folder, const char *settings) {
    weft_engine *engine = small_engine(settings);
    assert_ok(weft_engine_export(engine, folder));
    assert_ok(weft_engine_close(engine));
}

static void the_seed_alone_decides_the_start(void **state) {
    (void)state;
    assert_near(small_distance(weights_of(""), weights_of("run.threads=2")), 0, 0);
    assert_true(small_distance(weights_of(""), weights_of("train.seed=1")) > 0.5);
}

static void an_export_loads_back_with_both_forms_of_config(void **state) {
    (void)state;
    small_config("\"rope_parameters\": {\"rope_type\": \"linear\", \"factor\": 2, "
                 "\"rope_theta\": 500}");
    export_to("fp32", "");
    export_to("bf16", "model.export_dtype=bf16");
    assert_near(small_distance(weights_of(""), weights_of("model.path=fp32")), 0, 0);
    assert_near(small_distance(weights_of(""), weights_of("model.path=bf16")), 1.5e-3, 1e-3);
    json_t *config;
    const char *dtype, *torch_dtype;
    double theta, inner_theta, factor, inner_factor;
    assert_ok(wf_json_load(&config, "bf16/config.json"));
    assert_int_equal(json_unpack(config, "{ss ss sF s{sF} s{sF sF}}", "dtype", &dtype,
                                 "torch_dtype", &torch_dtype, "rope_theta", &theta, "rope_scaling",
                                 "factor", &factor, "rope_parameters", "factor", &inner_factor,
                                 "rope_theta", &inner_theta),
                     0);
    assert_true(strcmp(dtype, "bfloat16") == 0 && strcmp(torch_dtype, "bfloat16") == 0);
    assert_true(theta == 500 && inner_theta == 500 && factor == 2 && inner_factor == 2);
    json_decref(config);
}

static void an_export_replaces_only_an_export(void **state) {
    (void)state;
    export_to("out", "");
    export_to("out", "train.seed=1");
    assert_near(small_distance(weights_of("train.seed=1"), weights_of("model.path=out")), 0, 0);
    test_write("out/notes.txt", "mine");
    test_write("theirs/config.json", "{}");
    weft_engine *engine = small_engine("");
    assert_fails(weft_engine_export(engine, "out"), WEFT_ERROR_STATE, "notes.txt");
    assert_fails(weft_engine_export(engine, "theirs"), WEFT_ERROR_STATE, "config.json");
    assert_ok(weft_engine_close(engine));
    assert_true(wf_path_exists("out/notes.txt"));
}

static weft_status constant(float *out, size_t index, int64_t first, int64_t count, void *last) {
    (void)first;
    for (int64_t i = 0; i < count; i++)
        out[i] = index == 29 ? *(float *)last : 0.5F;
    return WEFT_OK;
}

/* The small model's tensors, the first under `first_name`, and one more filled with `value`. */
static void write_folder(const char *first_name, const char *extra_name, float value) {
    weft_engine *engine = small_engine("");
    assert_ok(weft_engine_export(engine, "m"));
    wf_tensor_entry entries[30];
    for (size_t i = 0; i < 29; i++) {
        weft_parameter_info info = WEFT_INIT(weft_parameter_info);
        assert_ok(weft_engine_parameter_at(&info, engine, i));
        entries[i] = (wf_tensor_entry){info.name, WF_DTYPE_F32, {(int)info.dimensions}};
        memcpy(entries[i].shape.dims, info.shape, info.dimensions * sizeof(int64_t));
    }
    entries[29] = entries[0];
    entries[0].name = first_name;
    entries[29].name = extra_name;
    assert_ok(wf_safetensors_write(NULL, "m/model.safetensors", entries, 30, constant, &value));
    assert_ok(weft_engine_close(engine));
}

static void stored_tensors_must_be_the_configs(void **state) {
    (void)state;
    const char *embedding = "model.embed_tokens.weight", *head = "lm_head.weight";
    const char *frequencies = "model.layers.0.self_attn.rotary_emb.inv_freq";
    weft_engine *engine;
    write_folder(embedding, head, 0.5F);
    assert_ok(weft_engine_close(small_engine("model.path=m")));
    write_folder(head, frequencies, 1);
    assert_ok(weft_engine_close(small_engine("model.path=m")));
    write_folder(embedding, head, 0.25F);
    assert_fails(small_engine_try(&engine, "model.path=m"), WEFT_ERROR_FORMAT, "the two differ");
    write_folder(frequencies, embedding, NAN);
    assert_fails(small_engine_try(&engine, "model.path=m"), WEFT_ERROR_FORMAT, "not finite");
    write_folder(embedding, "stray", 1);
    assert_fails(small_engine_try(&engine, "model.path=m"), WEFT_ERROR_FORMAT, "tensor stray");
    write_folder("renamed", frequencies, 1);
    assert_fails(small_engine_try(&engine, "model.path=m"), WEFT_ERROR_FORMAT,
                 "renamed, which config.json does not explain, and model.embed_tokens.weight is");
    assert_fails(small_engine_try(&engine, "model.path=nowhere"), WEFT_ERROR_NOT_FOUND, "nowhere");
    assert_fails(small_engine_try(&engine, "model.preset=huge"), WEFT_ERROR_SETTINGS, "tiny");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(a_config_that_cannot_be_honoured_is_refused_by_name),
        test_in_scratch(what_is_not_used_is_announced),
        test_in_scratch(the_seed_alone_decides_the_start),
        test_in_scratch(an_export_loads_back_with_both_forms_of_config),
        test_in_scratch(an_export_replaces_only_an_export),
        test_in_scratch(stored_tensors_must_be_the_configs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
