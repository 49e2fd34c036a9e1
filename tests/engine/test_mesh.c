/* Every mesh against one process. Under mpirun this takes all the meshes of that many ranks, and
 * each rank computes the lone reference for itself. */
#include "engine/against_one.h"
#include "support/traffic.h"

#include "base/memory.h"
#include "config/settings.h"
#include "io/json.h"
#include "spmd/group.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

typedef struct variant {
    const char *config, *settings;
    const char *shared_settings; /* for the lone reference too */
} variant;

#define FAMILY(type, ...) "\"model_type\": \"" type "\", \"num_attention_heads\": 8, " #__VA_ARGS__

/* Each half has: as many KV heads as ranks and fewer, tied and not, biases, QK norms under a tight
 * clip, LoRA, and every pass on and off. */
/* clang-format off */
static const variant variants[] = {
    {FAMILY("llama", "num_key_value_heads": 2), ""},
    {FAMILY("qwen2", "num_key_value_heads": 4, "tie_word_embeddings": false, "pad_token_id": 30),
     "model.recompute=0.5 train.micro_batch_size=4"},
    {FAMILY("qwen3", "num_key_value_heads": 1), "model.compile=false mesh.keep_gathered=true",
     "optimizer.grad_clip=0.01"},
    {FAMILY("phi3", "pad_token_id": 3, "partial_rotary_factor": 0.7, "sliding_window": 20), ""},
    {FAMILY("phi3", "num_key_value_heads": 1, "pad_token_id": 3), "model.recompute=1",
     "model.lora.rank=3 model.lora.targets=qkv_proj,o_proj,gate_up_proj,lm_head"},

    {FAMILY("llama", "num_key_value_heads": 1, "attention_bias": true, "mlp_bias": true), ""},
    {FAMILY("mistral", "num_key_value_heads": 4, "tie_word_embeddings": false, "sliding_window": 7),
     "model.compile=false mesh.keep_gathered=true"},
    {FAMILY("gemma3_text", "query_pre_attn_scalar": 5, "sliding_window": 9,
            "sliding_window_pattern": 2),
     "model.recompute=0.5 train.micro_batch_size=4", "optimizer.grad_clip=0.01"},
    {FAMILY("gpt2", "n_embd": 24, "n_inner": 27, "n_layer": 3, "n_head": 8, "n_positions": 101,
            "hidden_size": null, "num_key_value_heads": null, "head_dim": null, "attn_pdrop": 0,
            "embd_pdrop": 0, "resid_pdrop": 0), "model.recompute=0.5"},
    {FAMILY("qwen2", "num_key_value_heads": 2), "",
     "model.lora.rank=2 model.lora.train_embeddings=true"},
};
/* clang-format on */

/* Two tests that start with different halves of the variants take every one to each axis of two
 * ranks. */
static void on_every_mesh(mesh_check *check, int first_half) {
    const int half = (int)WF_COUNT(variants) / 2;
    int ranks = weft_world_size(world), count = 0;
    for (int code = 0; code < ranks * ranks * ranks; code++) {
        int data = code % ranks + 1, fsdp = code / ranks % ranks + 1;
        int sequence = code / ranks / ranks + 1, tensor = ranks / (data * fsdp * sequence);
        if (data * fsdp * sequence * tensor != ranks || 8 % (sequence * tensor) != 0)
            continue;
        /* Many ranks have many meshes, which take the variants in turn. */
        int turns = ranks > 2 ? 3 : half;
        for (int i = 0; i < (ranks > 4 ? 1 : turns); i++) {
            const variant *v = &variants[(first_half * half + count++) % (2 * half)];
            const char *shared = v->shared_settings ? v->shared_settings : "";
            char settings[256];
            snprintf(settings, sizeof settings,
                     "%s %s mesh.data=%d mesh.fsdp=%d mesh.sequence=%d mesh.tensor=%d", shared,
                     v->settings, data, fsdp, sequence, tensor);
            compare_with_one(check, v->config, shared, settings);
        }
    }
    assert_true(count > 0);
}

static void train_ten_steps(weft_engine *alone, weft_engine *meshed) {
    train_steps(alone, meshed, 10);
}

static void training_matches_one_process(void **state) {
    (void)state;
    on_every_mesh(train_ten_steps, 0);
}

static void the_whole_api_matches_one_process(void **state) {
    (void)state;
    on_every_mesh(use_the_rest_of_the_api, 1);
}

/* A step of two passes, in which every row is full and every token has a target. */
static void compare_traffic(weft_engine *alone, weft_engine *meshed) {
    (void)alone;
    weft_settings *settings;
    char *text;
    assert_ok(weft_settings_copy(&settings, weft_engine_settings(meshed)));
    int64_t row_ranks = settings->mesh.data * settings->mesh.fsdp;
    settings->train.batch_size = 2 * row_ranks;
    settings->train.micro_batch_size = 1;
    settings->data.seq_len = 24;
    settings->plan.format = WF_PLAN_JSON;
    assert_ok(weft_plan(&text, settings));
    assert_ok(weft_engine_open_on(&meshed, settings, world));
    weft_settings_free(settings);

    int32_t ids[SMALL_CELLS] = {0};
    weft_batch batch = {sizeof batch, .rows = row_ranks, .row_length = 24, .input_ids = ids,
                        .targets = ids};
    test_traffic before = test_traffic_read();
    for (int pass = 0; pass < 2; pass++)
        assert_ok(weft_engine_fwd_bwd(meshed, &batch));
    assert_ok(weft_engine_update(meshed, NULL));
    assert_ok(weft_engine_wait(meshed));
    test_traffic after = test_traffic_read();

    static const char *const kinds[] = {"all_reduce", "all_gather", "reduce_scatter", "all_to_all"};
    json_t *report = json_loads(text, 0, NULL), *rows = json_object_get(report, "traffic");
    assert_true(json_array_size(rows) > 0 || weft_world_size(world) == 1);
    for (int kind = 0; weft_world_rank(world) == 0 && kind < WF_COLLECTIVE_KINDS; kind++) {
        int64_t calls = 0, bytes = 0;
        for (size_t i = 0; i < json_array_size(rows); i++) {
            const json_t *row = json_array_get(rows, i);
            if (strcmp(json_string_value(json_object_get(row, "collective")), kinds[kind]) != 0)
                continue;
            calls += json_integer_value(json_object_get(row, "calls"));
            bytes += json_integer_value(json_object_get(row, "bytes_sent"));
        }
        assert_int_equal(after.collectives[kind] - before.collectives[kind], calls);
        assert_int_equal(after.bytes_sent[kind] - before.bytes_sent[kind], bytes);
    }
    json_decref(report);
    weft_free(text);
    assert_ok(weft_engine_close(meshed));
}

static void the_plan_has_the_traffic_that_a_step_sends(void **state) {
    (void)state;
    on_every_mesh(compare_traffic, 0);
}

static void each_rank_loads_its_part_of_fused_tensors(void **state) {
    (void)state;
    int ranks = weft_world_size(world), tensor = ranks % 2 == 0 ? 2 : 1;
    char settings[64];
    snprintf(settings, sizeof settings, "model.path=own mesh.tensor=%d mesh.fsdp=%d", tensor,
             ranks / tensor);
    for (size_t i = 0; i < WF_COUNT(variants); i++) {
        if (!strstr(variants[i].config, "phi3") && !strstr(variants[i].config, "gpt2"))
            continue;
        small_config(variants[i].config);
        weft_engine *alone = small_engine(""), *meshed;
        write_waves(alone);
        assert_ok(weft_engine_export(alone, "own"));
        assert_ok(open_on_world(&meshed, settings));
        assert_near(small_distance(small_weights(alone), small_weights(meshed)), 0, 0);
        assert_ok(weft_engine_close(alone));
        assert_ok(weft_engine_close(meshed));
    }
}

static bool is_last_rank(void) {
    return weft_world_rank(world) == weft_world_size(world) - 1;
}

static weft_status loss_that_fails_on_the_last_rank(weft_loss_output *out,
                                                    const weft_loss_input *in, void *user) {
    (void)out, (void)in, (void)user;
    return is_last_rank() ? weft_set_error("only here") : WEFT_OK;
}

static void one_ranks_failure_is_everyones(void **state) {
    (void)state;
    weft_engine *engine;
    assert_ok(open_on_world(&engine, ""));
    weft_loss loss = {sizeof loss, WEFT_LOSS_CALLBACK,
                      .callback = loss_that_fails_on_the_last_rank};
    assert_ok(weft_engine_set_loss(engine, &loss));
    small_fwd_bwd(engine, "9", 1);
    assert_fails(weft_engine_wait(engine), WEFT_ERROR_CALLBACK, "only here");
    test_write("taken/notes.txt", "");
    assert_fails(weft_engine_export(engine, "taken"), WEFT_ERROR_STATE, "notes.txt");
    assert_ok(weft_engine_set_loss(engine, NULL));
    if (weft_world_size(world) > 1) {
        weft_engine *other;
        small_fwd_bwd(engine, "9", is_last_rank());
        assert_fails(weft_engine_wait(engine), WEFT_ERROR_ARGUMENT, "differ in their batch");
        assert_fails(open_on_world(&other, is_last_rank() ? "train.seed=1" : ""),
                     WEFT_ERROR_SETTINGS, "differ in train.seed");
    }
    small_step(engine, "9", 1);
    assert_near(small_metric(engine, "step"), 1, 0);
    assert_ok(weft_engine_close(engine));
    assert_fails(open_on_world(&engine, "mesh.data=100"), WEFT_ERROR_SETTINGS,
                 "would fit: mesh.fsdp=");
}

static weft_status adapter_that_fails_on_the_last_rank(weft_batch *out, const void *payload,
                                                       void *user) {
    (void)user;
    *out = *(const weft_batch *)payload;
    return is_last_rank() ? weft_set_error("no such file") : WEFT_OK;
}

/* A rank that accepted the call hears of the failure when it waits. */
static weft_status outcome_of(weft_status call, weft_engine *engine) {
    return call == WEFT_OK ? weft_engine_wait(engine) : call;
}

static void a_call_that_one_rank_refuses_fails_on_all(void **state) {
    (void)state;
    weft_engine *engine;
    small_batch b;
    small_batch_fill(&b, "9", 1);
    assert_ok(open_on_world(&engine, "mesh.timeout=60"));
    assert_ok(weft_engine_set_payload_adapter(engine, adapter_that_fails_on_the_last_rank, NULL));
    for (int attempt = 0; attempt < 2; attempt++) { /* before the first compilation, and after */
        assert_fails(outcome_of(weft_engine_fwd_bwd_payload(engine, &b.batch), engine),
                     WEFT_ERROR_CALLBACK, "no such file");
        assert_ok(weft_engine_fwd_bwd(engine, &b.batch));
    }
    b.ids[0] = is_last_rank() ? SMALL_VOCAB : 0;
    assert_fails(outcome_of(weft_engine_fwd_bwd(engine, &b.batch), engine), WEFT_ERROR_ARGUMENT,
                 "outside the model's vocabulary");
    weft_update_options options = {sizeof options, &(double){is_last_rank() ? NAN : 0.1}};
    assert_fails(outcome_of(weft_engine_update(engine, &options), engine), WEFT_ERROR_ARGUMENT,
                 "not finite");
    assert_ok(weft_engine_update(engine, NULL));
    assert_near(small_metric(engine, "tokens"), 2 * 8, 0);
    assert_ok(weft_engine_close(engine));
}

static void so_does_a_call_that_waits_for_the_engine(void **state) {
    (void)state;
    weft_engine *engine;
    weft_metrics *metrics;
    small_batch b;
    small_batch_fill(&b, "9", 1);
    bool errs = is_last_rank();
    float logprobs[SMALL_CELLS];
    char digest[WEFT_DIGEST_SIZE];
    assert_ok(open_on_world(&engine, "mesh.timeout=60 run.profile=true"));
    small_step(engine, "9", 1);
    assert_ok(weft_engine_eval_step(engine, &b.batch));
    assert_ok(weft_metrics_new(&metrics));
    assert_ok(weft_metrics_add_scalar(metrics, errs ? "loss" : "mine", 1, WEFT_REDUCE_LAST));
    const weft_status refusal = WEFT_ERROR_ARGUMENT;
    assert_fails(weft_engine_export(engine, errs ? NULL : "model"), refusal, "folder's name");
    assert_fails(weft_engine_compile(engine, errs ? -1 : 0, 0), refusal, "negative");
    assert_fails(weft_engine_score(&(weft_scores){sizeof(weft_scores), logprobs}, engine, &b.batch,
                                   errs ? 0 : 1),
                 refusal, "temperature");
    assert_fails(weft_engine_eval_finish(NULL, engine, errs ? "" : NULL), refusal, "empty prefix");
    assert_fails(weft_engine_amend(engine, metrics, NULL), refusal, "its own metric");
    assert_fails(weft_engine_digest_weights(digest, engine, errs ? "fp8" : "fp32"), refusal, "fp8");
    assert_fails(weft_engine_write_trace(engine, errs ? NULL : "trace.json"), refusal, "a path");
    weft_metrics_free(metrics);
    assert_ok(weft_engine_eval_finish(NULL, engine, NULL));
    assert_ok(weft_engine_close(engine));
}

static void ranks_cannot_write_different_parameters(void **state) {
    (void)state;
    static const char *const names[] = {"model.layers.0.input_layernorm.weight",
                                        "model.layers.1.input_layernorm.weight"};
    static const float zeros[SMALL_CELLS];
    weft_engine *engine;
    weft_parameter_info info = WEFT_INIT(weft_parameter_info);
    assert_ok(open_on_world(&engine, ""));
    assert_ok(weft_engine_parameter_find(&info, engine, names[0]));
    small_vector before = small_weights(engine);
    if (weft_world_size(world) > 1)
        assert_fails(weft_engine_write_parameter(engine, names[is_last_rank()], zeros,
                                                 (size_t)info.elements),
                     WEFT_ERROR_ARGUMENT, "differ in their parameter");
    assert_near(small_distance(before, small_weights(engine)), 0, 0);
    assert_ok(weft_engine_close(engine));
}

static void a_call_that_only_one_rank_makes_fails_on_all(void **state) {
    (void)state;
    weft_engine *engine;
    small_batch b;
    small_batch_fill(&b, "9", 1);
    assert_ok(open_on_world(&engine, "mesh.timeout=60"));
    small_step(engine, "9", 1);
    if (weft_world_size(world) > 1)
        assert_fails(is_last_rank() ? weft_engine_export(engine, "model")
                                    : outcome_of(weft_engine_fwd_bwd(engine, &b.batch), engine),
                     WEFT_ERROR_ARGUMENT, "every rank must have the same");
    small_step(engine, "9", 1);
    assert_near(small_metric(engine, "step"), 2, 0);
    assert_ok(weft_engine_close(engine));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(training_matches_one_process),
        test_in_scratch(the_whole_api_matches_one_process),
        test_in_scratch(the_plan_has_the_traffic_that_a_step_sends),
        test_in_scratch(each_rank_loads_its_part_of_fused_tensors),
        test_in_scratch(one_ranks_failure_is_everyones),
        test_in_scratch(a_call_that_one_rank_refuses_fails_on_all),
        test_in_scratch(so_does_a_call_that_waits_for_the_engine),
        test_in_scratch(ranks_cannot_write_different_parameters),
        test_in_scratch(a_call_that_only_one_rank_makes_fails_on_all),
    };
    return cmocka_run_group_tests(tests, open_world, close_world);
}
