/* Checkpoints that several ranks write and read. Under mpirun every rank has a working folder of
 * its own, and checkpoints go to rank 0's. */
#include "support/faults.h"
#include "support/small_engine.h"

#include "base/memory.h"
#include "base/text.h"
#include "io/path.h"
#include "spmd/group.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static weft_world *world;
static int rank, ranks;
static char saves[PATH_MAX];

static void meet(void) {
    assert_ok(weft_world_agree(world, WEFT_OK));
}

static void begin(void) {
    char here[PATH_MAX / 2];
    assert_non_null(getcwd(here, sizeof here));
    snprintf(saves, sizeof saves, "%s/saves", here);
    assert_ok(wf_group_broadcast(wf_world_group(world), saves, sizeof saves, 0));
    small_config("\"num_attention_heads\": 12, \"num_key_value_heads\": 1");
}

static weft_engine *open_meshed(const char *assignments) {
    weft_engine *engine;
    weft_settings *settings = small_settings(assignments);
    assert_ok(weft_engine_open_on(&engine, settings, world));
    weft_settings_free(settings);
    return engine;
}

/* Every axis alone, then two together. False after the last. */
static bool name_mesh(char out[64], int index) {
    static const char *const axes[] = {"fsdp", "data", "tensor", "sequence"};
    if (index < 4)
        snprintf(out, 64, "mesh.%s=%d", axes[index], ranks);
    else
        snprintf(out, 64, "mesh.%s=2 mesh.tensor=%d", axes[index % 2], ranks / 2);
    return index < (ranks == 4 ? 6 : 4);
}

static weft_status save(weft_engine *engine, bool direct) {
    weft_save_options options = {sizeof options, .folder = saves, .direct = direct};
    weft_status status = weft_engine_save(engine, &options);
    return status == WEFT_OK ? weft_engine_wait(engine) : status;
}

static void finish_step(weft_engine *engine, uint64_t seed) {
    small_fwd_bwd(engine, "33|5 5|7", seed);
    assert_ok(weft_engine_update(
        engine, &(weft_update_options){sizeof(weft_update_options), &(double){1e-3}}));
}

static void assert_in_step(weft_engine *expected, weft_engine *actual) {
    double loss = small_metric(expected, "loss"), norm = small_metric(expected, "grad_norm");
    assert_near(small_metric(actual, "step"), small_metric(expected, "step"), 0);
    assert_near(small_metric(actual, "tokens"), small_metric(expected, "tokens"), 0);
    assert_near(small_metric(actual, "loss"), loss, 1e-5 * loss);
    assert_near(small_metric(actual, "grad_norm"), norm, 1e-4 * norm);
    assert_near(small_distance(small_weights(expected), small_weights(actual)), 0, 1e-5);
}

/* One run passes from mesh to mesh, and at every other change by way of one process. */
static void any_mesh_resumes_any_other(void **state) {
    (void)state;
    begin();
    weft_engine *unbroken = small_engine("");
    char mesh[64];
    for (int turn = 0; name_mesh(mesh, turn / 2); turn++) {
        weft_engine *engine = open_meshed(mesh);
        if (turn > 0) {
            assert_ok(weft_engine_restore(NULL, engine, saves));
            finish_step(engine, 1);
            finish_step(unbroken, 1);
            assert_in_step(unbroken, engine);
        }
        bool within_step = turn % 3 != 0;
        if (within_step) {
            small_fwd_bwd(engine, "70 1 9|2 66|100", 2);
            small_fwd_bwd(unbroken, "70 1 9|2 66|100", 2);
        }
        assert_ok(save(engine, turn % 4 == 3));
        weft_engine *alone = small_engine("");
        assert_ok(weft_engine_restore(NULL, alone, saves));
        assert_near(small_distance(small_weights(engine), small_weights(alone)), 0, 0);
        if (within_step)
            assert_near(small_distance(small_gradients(engine), small_gradients(alone)), 0, 0);
        meet();
        if (rank == 0 && turn % 4 == 2)
            assert_ok(save(alone, false));
        meet();
        assert_ok(weft_engine_close(alone));
        assert_ok(weft_engine_close(engine));
    }
    assert_ok(weft_engine_close(unbroken));
    meet();
}

static const char *file_of(int step, int writer) {
    static char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/step-%08d/model-%05d.safetensors", saves, step, writer);
    return path;
}

static int64_t restored_step(weft_engine *engine) {
    weft_progress progress = WEFT_INIT(weft_progress);
    assert_ok(weft_engine_restore(NULL, engine, saves));
    assert_ok(weft_engine_get_progress(&progress, engine));
    return progress.step;
}

static void replicas_share_the_writing_and_the_verifying(void **state) {
    (void)state;
    begin();
    char mesh[64];
    name_mesh(mesh, 1);
    weft_engine *engine = open_meshed(mesh);
    for (uint64_t step = 1; step <= 2; step++) {
        finish_step(engine, step);
        assert_ok(save(engine, false));
    }
    small_vector weights = small_weights(engine);
    free(weights.values);
    for (int writer = 0; ranks > 1 && writer < ranks; writer++) {
        int64_t size = test_file_size(file_of(2, writer));
        assert_true(size < 4 * (int64_t)weights.count / ranks * 3 / 2 + 4096);
        /* Whichever rank comes across the damage, all go back to the same checkpoint. */
        for (int64_t expected = 1; expected <= 2; expected++) {
            meet();
            if (rank == 0)
                test_flip_bits(file_of(2, writer), size - 1, 1);
            meet();
            assert_int_equal(restored_step(engine), expected);
        }
    }
    assert_ok(weft_engine_close(engine));
    meet();
}

static void one_ranks_full_disk_is_everyones_and_loses_nothing(void **state) {
    (void)state;
    begin();
    weft_engine *engine = open_meshed("checkpoint.keep=1");
    assert_fails(weft_engine_restore(NULL, engine, saves), WEFT_ERROR_NOT_FOUND, "no checkpoint");
    finish_step(engine, 1);
    assert_ok(save(engine, false));
    for (int turn = 0; turn < 4; turn++) {
        finish_step(engine, 2);
        bool is_full = rank == (turn < 2 ? 0 : ranks - 1);
        if (is_full)
            test_fill_disk(100);
        weft_status status = save(engine, turn % 2);
        if (is_full)
            test_free_disk();
        assert_fails(status, WEFT_ERROR_IO, "make room");
        wf_names names;
        assert_ok(wf_folder_list(&names, saves));
        assert_int_equal(names.count, 1);
        wf_names_release(&names);
        assert_int_equal(restored_step(engine), 1);
    }
    finish_step(engine, 2);
    assert_ok(save(engine, false));
    assert_int_equal(restored_step(engine), 2);
    if (ranks > 1)
        assert_fails(save(engine, rank == 0), WEFT_ERROR_ARGUMENT, "request to save");
    assert_ok(weft_engine_close(engine));
    meet();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(any_mesh_resumes_any_other),
        test_in_scratch(replicas_share_the_writing_and_the_verifying),
        test_in_scratch(one_ranks_full_disk_is_everyones_and_loses_nothing),
    };
    if (weft_world_open(&world) != WEFT_OK) {
        print_error("%s\n", weft_last_error());
        return 1;
    }
    rank = weft_world_rank(world);
    ranks = weft_world_size(world);
    /* A rank that went on to the next test would leave the others waiting. */
    if (ranks > 1 && setenv("CMOCKA_TEST_ABORT", "1", 1) != 0)
        return 1;
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    weft_world_close(world);
    return failures;
}
