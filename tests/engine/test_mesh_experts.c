/* Mixtures of experts against one process. Under mpirun this takes all the meshes of that many
 * ranks. */
#include "engine/against_one.h"

#include "base/memory.h"
#include "config/settings.h"
#include "spmd/group.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define MIXTURE(type, ...) "\"model_type\": \"" type "\", \"num_attention_heads\": 8, " #__VA_ARGS__
#define LOSSES "moe.balance_coef=0.5 moe.z_coef=0.1 "

typedef struct variant {
    const char *config, *settings;
    const char *shared_settings; /* for the lone reference too */
} variant;

/* fsdp takes whole experts of the first, and cuts each of the others'. */
/* clang-format off */
static const variant variants[] = {
    {MIXTURE("mixtral", "num_local_experts": 12, "num_hidden_layers": 1, "intermediate_size": 9),
     "", LOSSES},
    {MIXTURE("qwen3_moe", "num_experts_per_tok": 1, "moe_intermediate_size": 11,
             "mlp_only_layers": [1], "tie_word_embeddings": false),
     "model.recompute=1 train.micro_batch_size=4", LOSSES "optimizer.grad_clip=0.01"},
    {MIXTURE("mixtral", "num_hidden_layers": 2), "model.recompute=0.5",
     LOSSES "model.lora.rank=3 model.lora.targets=w1,w2,gate,v_proj"},
    {MIXTURE("qwen3_moe", "num_hidden_layers": 2, "num_experts_per_tok": 2, "norm_topk_prob": true,
             "moe_intermediate_size": 10, "num_key_value_heads": 1),
     "model.compile=false mesh.keep_gathered=true", LOSSES},
};
/* clang-format on */

static void try_mesh(mesh_check *check, const variant *v, const wf_mesh_settings *mesh) {
    char config[512], settings[512];
    int experts = mesh->expert == 1 ? 3 : mesh->expert == 2 ? 6 : (int)mesh->expert;
    snprintf(config, sizeof config, "\"num_local_experts\": %d, %s", experts, v->config);
    snprintf(settings, sizeof settings,
             "%s %s mesh.data=%d mesh.fsdp=%d mesh.sequence=%d mesh.tensor=%d mesh.expert=%d",
             v->shared_settings, v->settings, (int)mesh->data, (int)mesh->fsdp, (int)mesh->sequence,
             (int)mesh->tensor, (int)mesh->expert);
    compare_with_one(check, config, v->shared_settings, settings);
}

/* Many ranks have too many meshes, so four keep to those with an expert axis, and eight to those
 * with that and two others. */
static bool is_worth_trying(const wf_mesh_settings *mesh, int64_t ranks) {
    int others = (mesh->data > 1) + (mesh->fsdp > 1) + (mesh->sequence > 1) + (mesh->tensor > 1);
    return 8 % (mesh->sequence * mesh->tensor) == 0 && (ranks < 4 || mesh->expert > 1) &&
           (ranks < 8 || others == 2);
}

/* Each mesh takes `turns` of the variants in turn, and with many ranks fewer. */
static void on_every_mesh(mesh_check *check, const variant *list, size_t count, int64_t turns) {
    int64_t ranks = weft_world_size(world);
    size_t next = 0;
    for (int64_t code = 0; code < ranks * ranks * ranks * ranks; code++) {
        wf_mesh_settings mesh = {.data = code % ranks + 1,
                                 .fsdp = code / ranks % ranks + 1,
                                 .sequence = code / ranks / ranks % ranks + 1,
                                 .expert = code / ranks / ranks / ranks + 1};
        int64_t others = mesh.data * mesh.fsdp * mesh.sequence * mesh.expert;
        mesh.tensor = ranks / others;
        if (ranks % others != 0 || !is_worth_trying(&mesh, ranks))
            continue;
        for (int64_t i = 0; i < wf_min(turns, 8 / ranks); i++)
            try_mesh(check, &list[next++ % count], &mesh);
    }
    assert_true(next > 0);
}

static void train_three_steps(weft_engine *alone, weft_engine *meshed) {
    train_steps(alone, meshed, 3);
}

static void training_matches_one_process(void **state) {
    (void)state;
    on_every_mesh(train_three_steps, variants, WF_COUNT(variants), WF_COUNT(variants));
}

static void the_whole_api_matches_one_process(void **state) {
    (void)state;
    on_every_mesh(use_the_rest_of_the_api, variants, WF_COUNT(variants), 1);
}

/* Routers of zeros send every token to the first expert. So the others get none, and nor does any
 * rank along the expert axis but the first, which gets all that it has room for. */
static void crowd_one_expert(weft_engine *alone, weft_engine *meshed) {
    static const float zeros[6 * 20];
    weft_engine *both[] = {alone, meshed};
    weft_parameter_info router = WEFT_INIT(weft_parameter_info);
    for (int e = 0; e < 2; e++) {
        for (size_t p = 0; p < weft_engine_parameter_count(alone); p++) {
            weft_parameter_info info = WEFT_INIT(weft_parameter_info);
            assert_ok(weft_engine_parameter_at(&info, alone, p));
            if (!strstr(info.name, ".gate.weight"))
                continue;
            router = info;
            assert_ok(
                weft_engine_write_parameter(both[e], info.name, zeros, (size_t)info.elements));
        }
    }
    train_steps(alone, meshed, 1);
    assert_near(small_metric(meshed, "expert_load_max"), (double)router.shape[0], 1e-12);
    assert_near(small_metric(meshed, "expert_load_min"), 0, 0);
}

static void the_worst_routing_matches_one_process(void **state) {
    (void)state;
    on_every_mesh(crowd_one_expert, &variants[1], 1, 1);
}

/* Every rank has a working folder of its own, so checkpoints go to the first one's. */
static void save_together(char folder[PATH_MAX], weft_engine *engine) {
    assert_non_null(getcwd(folder, PATH_MAX - sizeof "/saves"));
    memcpy(folder + strlen(folder), "/saves", sizeof "/saves");
    assert_ok(wf_group_broadcast(wf_world_group(world), folder, PATH_MAX, 0));
    assert_ok(weft_engine_save(engine,
                               &(weft_save_options){sizeof(weft_save_options), .folder = folder}));
    assert_ok(weft_engine_wait(engine));
}

/* The batch has one row, so the ranks that it does not go to see nothing wrong. */
static void overflow_a_router(weft_engine *alone, weft_engine *meshed) {
    static const char router[] = "model.layers.0.block_sparse_moe.gate.weight";
    float sound[12 * 20], huge[WF_COUNT(sound)];
    char folder[PATH_MAX];
    for (size_t i = 0; i < WF_COUNT(huge); i++)
        huge[i] = i % 3 ? 3e38F : -3e38F;
    assert_ok(weft_engine_read_parameter(sound, WF_COUNT(sound), meshed, router));
    assert_ok(weft_engine_write_parameter(meshed, router, huge, WF_COUNT(huge)));
    small_fwd_bwd(meshed, "30", 1);
    save_together(folder, meshed);
    assert_ok(weft_engine_restore(NULL, meshed, folder));
    assert_ok(weft_engine_update(meshed, NULL));
    assert_near(small_metric(meshed, "skipped"), 1, 0);
    assert_true(isnan(small_metric(meshed, "balance_loss")));
    assert_ok(weft_engine_write_parameter(meshed, router, sound, WF_COUNT(sound)));
    train_steps(alone, meshed, 1);
}

static void one_ranks_nan_costs_everyone_only_that_step(void **state) {
    (void)state;
    int64_t ranks = weft_world_size(world), expert = 12 % ranks == 0 ? ranks : 4;
    wf_mesh_settings mesh = {
        .data = 1, .fsdp = ranks / expert, .sequence = 1, .tensor = 1, .expert = expert};
    try_mesh(overflow_a_router, &variants[0], &mesh);
}

/* Within a step the ranks along mesh.expert each hold a term of a dense gradient, but the whole of
 * an expert's. */
static void half_a_step_passes_from_mesh_to_mesh(void **state) {
    (void)state;
    static const char *const axes[] = {"expert", "expert", "data", "expert", "fsdp"};
    static const char *const measures[] = {"grad_norm", "balance_loss", "expert_load_max"};
    small_config(MIXTURE("mixtral", "num_local_experts" : 24, "num_hidden_layers" : 1));
    weft_engine *unbroken = small_engine(LOSSES), *both[] = {unbroken, NULL};
    char settings[128], folder[PATH_MAX];
    for (size_t turn = 0; turn < WF_COUNT(axes); turn++) {
        snprintf(settings, sizeof settings, LOSSES "mesh.%s=%d", axes[turn],
                 weft_world_size(world));
        assert_ok(open_on_world(&both[1], settings));
        if (turn > 0) {
            assert_ok(weft_engine_restore(NULL, both[1], folder));
            for (int e = 0; e < 2; e++)
                small_fwd_bwd(both[e], "33|5 5", turn);
            assert_same_gradients(unbroken, both[1]);
            for (int e = 0; e < 2; e++)
                assert_ok(weft_engine_update(
                    both[e], &(weft_update_options){sizeof(weft_update_options), &(double){0}}));
        }
        for (size_t i = 0; turn > 0 && i < WF_COUNT(measures); i++) {
            double expected = small_metric(unbroken, measures[i]);
            assert_near(small_metric(both[1], measures[i]), expected, 1e-5 * expected);
        }
        for (int e = 0; e < 2; e++)
            small_fwd_bwd(both[e], "20 9|41", turn);
        save_together(folder, both[1]);
        assert_ok(weft_engine_close(both[1]));
    }
    assert_ok(weft_engine_close(unbroken));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(training_matches_one_process),
        test_in_scratch(the_whole_api_matches_one_process),
        test_in_scratch(the_worst_routing_matches_one_process),
        test_in_scratch(one_ranks_nan_costs_everyone_only_that_step),
        test_in_scratch(half_a_step_passes_from_mesh_to_mesh),
    };
    return cmocka_run_group_tests(tests, open_world, close_world);
}
