/* How far the host runs ahead of the GPU, from the harness's trace. The harness runs nothing until
 * the host waits for it. Under mpirun, the argument names a mesh. */
#include "cuda/on_device.h"
#include "support/small_engine.h"

#include "engine/engine.h"

#include <math.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

static weft_world *world;
static const char *mesh = "";

static weft_engine *open_on_gpu(int limit, const char *more) {
    need_harness();
    char text[256];
    snprintf(text, sizeof text,
             "run.device=cuda model.precision=fp32 train.max_inflight_computations=%d %s %s", limit,
             mesh, more);
    weft_settings *settings = small_settings(text);
    weft_engine *engine;
    assert_ok(weft_engine_open_on(&engine, settings, world));
    weft_settings_free(settings);
    return engine;
}

static void update(weft_engine *engine) {
    assert_ok(weft_engine_update(
        engine, &(weft_update_options){sizeof(weft_update_options), &(double){0.01}}));
}

static void take_step(weft_engine *engine, uint64_t seed) {
    small_fwd_bwd(engine, "5 3|7", seed);
    small_fwd_bwd(engine, "4|6", seed);
    update(engine);
}

/* Holds the engine's thread, so that it never runs out of jobs and waits for that reason. */
static sem_t gate;

static weft_status wait_at_gate(void *job) {
    (void)job;
    sem_wait(&gate);
    return WEFT_OK;
}

static void close_gate(weft_engine *engine) {
    wf_job *job;
    assert_ok(weft_engine_wait(engine));
    assert_ok(wf_engine_reserve(&job, engine));
    assert_ok(wf_engine_submit(engine, wait_at_gate, job));
}

typedef struct history {
    int waits_before_last_kernel, waits;
    int computations, most_unrun; /* passes and updates */
} history;

static history read_trace(void) {
    unsetenv("HARNESS_TRACE");
    FILE *file = fopen("trace", "r");
    assert_non_null(file);
    history h = {0};
    char line[256];
    for (int unrun = 0; fgets(line, sizeof line, file);) {
        bool is_queued = strstr(line, "queue ") == line;
        h.waits += strstr(line, "wait ") == line;
        h.waits_before_last_kernel = is_queued ? h.waits : h.waits_before_last_kernel;
        if (!strstr(line, "embedding_gradient") && !strstr(line, "judge"))
            continue;
        h.computations += is_queued;
        unrun += is_queued ? 1 : -1;
        h.most_unrun = unrun > h.most_unrun ? unrun : h.most_unrun;
    }
    fclose(file);
    assert_int_equal(remove("trace"), 0);
    return h;
}

static void dense_steps_are_queued_without_a_wait(void **state) {
    (void)state;
    /* More would fill the ring that copies go through. */
    const int steps = weft_world_size(world) > 1 ? 2 : 3;
    weft_engine *gpu = open_on_gpu(1 + 3 * steps, "train.spike_factor=9 train.spike_window=2");
    weft_engine *cpu = small_engine("run.device=cpu");
    take_step(gpu, 0);
    take_step(cpu, 0);
    close_gate(gpu);
    setenv("HARNESS_TRACE", "trace", 1);
    for (int step = 1; step <= steps; step++) {
        take_step(gpu, (uint64_t)step);
        take_step(cpu, (uint64_t)step);
    }
    sem_post(&gate);
    assert_ok(weft_engine_wait(gpu));
    history h = read_trace();
    assert_int_equal(h.waits_before_last_kernel, 0);
    assert_int_equal(h.computations, 3 * steps);
    assert_in_range(h.waits, 1, 1 + 3 * steps);
    const char *const names[] = {"step", "loss", "grad_norm"};
    for (size_t i = 0; i < WF_COUNT(names); i++)
        assert_near(small_metric(gpu, names[i]) / small_metric(cpu, names[i]), 1, 1e-4);
    assert_ok(weft_engine_close(gpu));
    assert_ok(weft_engine_close(cpu));
}

static void the_limit_bounds_what_the_gpu_has_yet_to_do(void **state) {
    (void)state;
    for (int limit = 1; limit <= 2; limit++) {
        weft_engine *engine = open_on_gpu(limit, "");
        setenv("HARNESS_TRACE", "trace", 1);
        take_step(engine, 1);
        take_step(engine, 2);
        /* The last row must come with no further call to push it out. */
        weft_progress progress = WEFT_INIT(weft_progress);
        for (; progress.finished_step < 2 || progress.inflight > 0; sched_yield())
            assert_ok(weft_engine_get_progress(&progress, engine));
        assert_int_equal(progress.finished_step, 2);
        history h = read_trace();
        assert_int_equal(h.computations, 6);
        assert_in_range(h.most_unrun, 1, limit);
        assert_ok(weft_engine_close(engine));
    }
}

static void weighted_step(weft_engine *engine, float weight) {
    small_batch b;
    float weights[SMALL_CELLS];
    for (size_t i = 0; i < WF_COUNT(weights); i++)
        weights[i] = weight;
    small_batch_fill(&b, "9", 1);
    b.batch.array_names = (const char *[]){"weights"};
    b.batch.arrays = (const float *[]){weights};
    b.batch.array_count = 1;
    assert_ok(weft_engine_fwd_bwd(engine, &b.batch));
    update(engine);
}

/* The host has queued the later steps before it hears of the skip. */
static void a_skipped_step_leaves_no_mark_on_those_queued_behind_it(void **state) {
    (void)state;
    weft_engine *engines[] = {open_on_gpu(8, ""), open_on_gpu(8, "")};
    for (int troubled = 0; troubled < 2; troubled++) {
        weft_engine *engine = engines[troubled];
        assert_ok(
            weft_engine_set_loss(engine, &(weft_loss){sizeof(weft_loss), .weights = "weights"}));
        weighted_step(engine, 1);
        close_gate(engine);
        test_capture_log();
        if (troubled)
            weighted_step(engine, 1e30F);
        weighted_step(engine, 1);
        sem_post(&gate);
        assert_true(isnan(small_metric(engine, "skipped")));
        assert_true(test_logged("step 2 is skipped: its loss or gradient is not finite") ==
                    troubled);
    }
    assert_near(small_distance(small_weights(engines[0]), small_weights(engines[1])), 0, 0);
    assert_ok(weft_engine_close(engines[0]));
    assert_ok(weft_engine_close(engines[1]));
}

enum {
    LARGEST_FILE = 1 << 16 /* the stand-in for NCCL writes files too */
};

static void fill_the_disk_with_a_row(weft_engine *engine) {
    weft_metrics *metrics;
    assert_ok(weft_metrics_new(&metrics));
    char name[65];
    for (int i = 0; i < LARGEST_FILE / 64; i++) {
        snprintf(name, sizeof name, "m%063d", i);
        assert_ok(weft_metrics_add_scalar(metrics, name, 0, WEFT_REDUCE_LAST));
    }
    assert_ok(weft_engine_record(engine, metrics));
    weft_metrics_free(metrics);
    take_step(engine, 0);
}

/* Both steps are on the GPU before the first one's row fails, which only rank 0 sees. */
static void rows_that_cannot_be_written_are_reported_and_kept(void **state) {
    (void)state;
    weft_engine *engine = open_on_gpu(8, "run.dir=run");
    fill_the_disk_with_a_row(engine);
    close_gate(engine);
    for (uint64_t seed = 1; seed <= 2; seed++) {
        small_fwd_bwd(engine, "4|6", seed);
        update(engine);
    }
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){LARGEST_FILE, usual.rlim_max}), 0);
    sem_post(&gate);
    weft_status status = weft_engine_wait(engine);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_fails(status, WEFT_ERROR_IO, "step 2 is done, but its metrics are not");
    assert_ok(weft_engine_close(engine));
    if (weft_world_rank(world) > 0)
        return;
    FILE *file = fopen("run/metrics.jsonl", "r");
    assert_non_null(file);
    int lines = 0;
    for (int c; (c = fgetc(file)) != EOF;)
        lines += c == '\n';
    fclose(file);
    assert_int_equal(lines, 3);
}

static int open_world(void **state) {
    (void)state;
    return sem_init(&gate, 0, 0) || weft_world_open(&world) != WEFT_OK;
}

static int close_world(void **state) {
    (void)state;
    weft_world_close(world);
    return 0;
}

int main(int count, char **arguments) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(dense_steps_are_queued_without_a_wait),
        test_in_scratch(the_limit_bounds_what_the_gpu_has_yet_to_do),
        test_in_scratch(a_skipped_step_leaves_no_mark_on_those_queued_behind_it),
        test_in_scratch(rows_that_cannot_be_written_are_reported_and_kept),
    };
    if (count > 1) {
        mesh = arguments[1];
        cmocka_set_skip_filter("the_limit*"); /* the stand-in for NCCL runs work early */
    }
    setenv("HARNESS_UNGUARDED", "1", 1);
    return cmocka_run_group_tests(tests, open_world, close_world);
}
