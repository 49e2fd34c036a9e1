/* Failures that show after their job has returned, on a CPU whose results arrive when it is told.
 * It runs alone and under mpirun. */
#include "engine/against_one.h"

#include "engine/engine.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>

enum {
    LOST_AS_IT_SHOULD_BE = 7
};

static wf_device_methods lagging_methods;
static atomic_long started, arrived;
static atomic_bool is_broken;

static int64_t start_download(wf_device *device, void *host, const void *from, int64_t bytes) {
    device->methods->download(device, host, from, bytes);
    return ++started;
}

static bool has_arrived(wf_device *device, int64_t ticket) {
    (void)device;
    return is_broken || ticket <= arrived;
}

static weft_status status_of(wf_device *device) {
    (void)device;
    return is_broken ? wf_fail(WEFT_ERROR_DEVICE, "the card fell off the bus") : WEFT_OK;
}

/* It has taken step 1. */
static weft_engine *open_lagging(const char *assignments) {
    weft_engine *engine;
    assert_ok(open_on_world(&engine, assignments));
    small_step(engine, "9", 1);
    assert_ok(weft_engine_wait(engine));
    wf_device *device = engine->executor.device;
    lagging_methods = *device->methods;
    lagging_methods.start_download = start_download;
    lagging_methods.has_arrived = has_arrived;
    lagging_methods.status = status_of;
    device->methods = &lagging_methods;
    started = arrived = 0;
    return engine;
}

static void queue_step(weft_engine *engine) {
    small_fwd_bwd(engine, "9", 1);
    assert_ok(weft_engine_update(engine, NULL));
}

static void await_downloads(long count) {
    while (started < count)
        sched_yield();
}

static void await_inflight(weft_engine *engine, int64_t count) {
    assert_true(wf_queue_wait(engine->queue, count, 300));
}

/* The queue frees the first job's slot only between jobs. */
static void await_returns(weft_engine *engine, long count) {
    await_downloads(count);
    arrived = 1;
    await_inflight(engine, count - 1);
}

static void set_disk_full(bool is_full) {
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &limit), 0);
    limit.rlim_cur = is_full ? 1 : limit.rlim_max;
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
}

/* Lets these downloads arrive, and waits until no more than `left` jobs are unfinished. */
static void arrive_on_a_full_disk(weft_engine *engine, long count, int64_t left) {
    set_disk_full(true);
    arrived = count;
    await_inflight(engine, left);
    set_disk_full(false);
}

static void a_call_that_reports_a_late_failure_has_done_nothing(void **state) {
    (void)state;
    weft_engine *engine = open_lagging("run.dir=run train.max_inflight_computations=4");
    queue_step(engine);
    small_fwd_bwd(engine, "9", 1);
    await_returns(engine, 3);
    arrive_on_a_full_disk(engine, 3, 0);
    int64_t rows = engine->executor.rows;
    assert_fails(weft_engine_compile(engine, 2 * (rows + 1), 0), WEFT_ERROR_IO, "step 2 is done");
    assert_int_equal(engine->executor.rows, rows);
    assert_ok(weft_engine_close(engine));
}

/* Step 2's row fails, a later job reports that, and then step 3's fails too. */
static void a_full_disk_is_reported_once(void **state) {
    (void)state;
    weft_engine *engine = open_lagging("run.dir=run train.max_inflight_computations=8");
    queue_step(engine);
    queue_step(engine);
    await_returns(engine, 4);
    arrive_on_a_full_disk(engine, 2, 2);
    small_fwd_bwd(engine, "9", 1);
    await_downloads(5);
    arrive_on_a_full_disk(engine, 5, 0);
    assert_fails(weft_engine_wait(engine), WEFT_ERROR_IO, "step 2 is done");
    assert_near(small_metric(engine, "step"), 3, 0);
    assert_ok(weft_engine_close(engine));
}

/* Its pass waits for the routers, so a row that came later would be timed a pass late. */
static void a_step_with_experts_is_timed_when_it_ends(void **state) {
    (void)state;
    small_config("\"model_type\": \"mixtral\", \"num_local_experts\": 2, "
                 "\"num_experts_per_tok\": 1");
    weft_engine *engine = open_lagging("");
    queue_step(engine);
    await_downloads(2);
    int64_t step = wf_journal_last_step(engine->journal);
    arrived = 2;
    assert_int_equal(step, 2);
    assert_ok(weft_engine_close(engine));
}

/* Rank 0 stands for one whose GPU waits in a collective: it never comes to the next agreement. */
static void lose_a_linked_device(void **state) {
    (void)state;
    static const wf_link_methods links;
    weft_engine *engine = open_lagging("mesh.timeout=300");
    small_fwd_bwd(engine, "9", 1);
    await_downloads(1);
    assert_ok(weft_world_agree(world, WEFT_OK));
    if (weft_world_rank(world) == 0)
        await_inflight(engine, 0);
    engine->executor.device->links = &links;
    is_broken = true;
    await_inflight(engine, 0);
    assert_fails(weft_world_agree(world, WEFT_OK), WEFT_ERROR_RANK_LOST, "fell off the bus");
    weft_world_abort(world, LOST_AS_IT_SHOULD_BE);
}

int main(int count, char **arguments) {
    (void)arguments;
    const struct CMUnitTest tests[] = {
        test_in_scratch(a_call_that_reports_a_late_failure_has_done_nothing),
        test_in_scratch(a_full_disk_is_reported_once),
        test_in_scratch(a_step_with_experts_is_timed_when_it_ends),
    };
    const struct CMUnitTest fatal[] = {test_in_scratch(lose_a_linked_device)};
    if (count > 1)
        return cmocka_run_group_tests(fatal, open_world, close_world);
    return cmocka_run_group_tests(tests, open_world, close_world);
}
