/* The queue: its bound, and how failures come back. */
#include "support/small_engine.h"

#include "base/memory.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>

/* A loss that holds the engine's thread until it is let through, and fails at one step. */
typedef struct gate {
    sem_t passes;
    atomic_int calls;
    int64_t failing_step;
    weft_engine *engine;
    weft_status reentry;
} gate;

static weft_status gated_loss(weft_loss_output *out, const weft_loss_input *in, void *user) {
    gate *g = user;
    sem_wait(&g->passes);
    g->calls++;
    g->reentry = weft_engine_wait(g->engine);
    if (in->step == g->failing_step)
        return weft_set_error("no reward");
    out->sum = -in->logprobs[0];
    out->weight = 1;
    out->d_logprobs[0] = -1;
    return WEFT_OK;
}

static void open_gated(gate *g, int limit, unsigned passes) {
    char settings[64];
    snprintf(settings, sizeof settings, "train.max_inflight_computations=%d", limit);
    *g = (gate){.engine = small_engine(settings)};
    sem_init(&g->passes, 0, passes);
    weft_loss loss = {sizeof loss, WEFT_LOSS_CALLBACK, .callback = gated_loss, .user = g};
    assert_ok(weft_engine_set_loss(g->engine, &loss));
}

static weft_progress progress_of(weft_engine *engine) {
    weft_progress progress = WEFT_INIT(weft_progress);
    assert_ok(weft_engine_get_progress(&progress, engine));
    return progress;
}

/* Returns the gate if the call came back only after an earlier computation had run. */
static void *submit_one_more(void *user) {
    gate *g = user;
    small_batch b;
    weft_status status = weft_engine_fwd_bwd(g->engine, small_batch_fill(&b, "9", 1));
    return status == WEFT_OK && g->calls > 0 ? g : NULL;
}

static void the_limit_is_reached_and_never_passed(void **state) {
    (void)state;
    for (int limit = 1; limit <= 8; limit *= 2) {
        gate g;
        open_gated(&g, limit, 0);
        for (int i = 0; i < limit; i++)
            small_fwd_bwd(g.engine, "9", 1);
        assert_int_equal(progress_of(g.engine).inflight, limit);
        pthread_t caller;
        void *waited;
        bool has_room;
        assert_ok(weft_engine_poll(&has_room, g.engine, limit - 1, 0.01));
        assert_false(has_room);
        assert_int_equal(pthread_create(&caller, NULL, submit_one_more, &g), 0);
        nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL); /* its chance to overtake */
        for (int i = 0; i <= limit; i++)
            sem_post(&g.passes);
        pthread_join(caller, &waited);
        assert_non_null(waited);
        assert_ok(weft_engine_wait(g.engine));
        assert_int_equal(progress_of(g.engine).peak_inflight, limit);
        assert_int_equal(progress_of(g.engine).micro_step, limit + 1);
        assert_int_equal(g.reentry, WEFT_ERROR_STATE);
        assert_ok(weft_engine_close(g.engine));
    }
}

static void record(weft_engine *engine, double value) {
    weft_metrics *metrics;
    assert_ok(weft_metrics_new(&metrics));
    assert_ok(weft_metrics_add_scalar(metrics, "mine", value, WEFT_REDUCE_SUM));
    assert_ok(weft_engine_record(engine, metrics));
    weft_metrics_free(metrics);
}

static void a_failure_names_its_step_and_undoes_what_followed(void **state) {
    (void)state;
    gate plain, failing;
    open_gated(&plain, 1, 100);
    open_gated(&failing, 8, 0);
    failing.failing_step = 2;
    for (uint64_t step = 1; step <= 3; step++) {
        small_step(plain.engine, "9", step);
        record(failing.engine, (double)step);
        small_step(failing.engine, "9", step);
    }
    assert_int_equal(progress_of(failing.engine).step, 3);
    for (int i = 0; i < 100; i++)
        sem_post(&failing.passes);
    assert_fails(weft_engine_wait(failing.engine), WEFT_ERROR_CALLBACK,
                 "step 2, micro-batch 1: the loss failed: no reward");
    weft_progress progress = progress_of(failing.engine);
    assert_true(progress.step == 1 && progress.finished_step == 1 && progress.micro_step == 0);

    failing.failing_step = 0;
    small_step(failing.engine, "9", 2);
    assert_near(small_metric(failing.engine, "mine"), 2, 0);
    record(failing.engine, 10);
    small_step(failing.engine, "9", 3);
    assert_near(small_metric(failing.engine, "mine"), 10, 0);
    assert_near(small_distance(small_weights(plain.engine), small_weights(failing.engine)), 0, 0);
    assert_ok(weft_engine_close(plain.engine));

    failing.failing_step = 4;
    small_fwd_bwd(failing.engine, "9", 4);
    assert_fails(weft_engine_close(failing.engine), WEFT_ERROR_CALLBACK, "step 4");
}

/* So a loop that repeats the failed calls counts nothing twice, however far ahead it was. */
static void what_was_recorded_behind_a_failure_is_undone(void **state) {
    (void)state;
    gate g;
    open_gated(&g, 4, 0);
    g.failing_step = 1;
    record(g.engine, 1);
    small_fwd_bwd(g.engine, "9", 1);
    record(g.engine, 10);
    assert_ok(weft_engine_update(g.engine, NULL));
    record(g.engine, 100);
    sem_post(&g.passes);
    assert_fails(weft_engine_wait(g.engine), WEFT_ERROR_CALLBACK, "no reward");

    g.failing_step = 0;
    sem_post(&g.passes);
    small_fwd_bwd(g.engine, "9", 1);
    record(g.engine, 10);
    assert_ok(weft_engine_update(g.engine, NULL));
    assert_near(small_metric(g.engine, "mine"), 11, 0);
    assert_ok(weft_engine_close(g.engine));
}

static void every_step_is_handed_over_once(void **state) {
    (void)state;
    weft_engine *engine = small_engine("train.max_inflight_computations=3 run.dir=run");
    int seen = 0;
    for (int step = 1; step <= 40; step++) {
        record(engine, step);
        small_step(engine, "9", 1);
        weft_history *history;
        assert_ok(weft_engine_get_metrics(
            &history, engine, WEFT_METRICS_CLEAR | (step == 40 ? WEFT_METRICS_WAIT : 0)));
        for (size_t i = 0; i < weft_history_count(history); i++) {
            double mine;
            assert_ok(weft_metrics_value(&mine, weft_history_at(history, i), "mine"));
            assert_near(mine, ++seen, 0);
        }
        weft_history_free(history);
    }
    assert_int_equal(seen, 40);
    assert_ok(weft_engine_close(engine));
}

static void engines_with_any_limit_train_alike_side_by_side(void **state) {
    (void)state;
    weft_engine *engines[] = {small_engine("train.max_inflight_computations=1"),
                              small_engine("train.max_inflight_computations=2"),
                              small_engine("train.max_inflight_computations=8")};
    const char *const layouts[] = {"3", "40 9|17", "1", "100|2", "5 5 5"};
    for (uint64_t step = 1; step <= 4; step++) {
        weft_update_options options = {sizeof options, &(double){0.01 / (double)step}};
        for (size_t e = 0; e < WF_COUNT(engines); e++) {
            for (size_t i = 0; i < WF_COUNT(layouts); i++)
                small_fwd_bwd(engines[e], layouts[i], step);
            assert_ok(weft_engine_update(engines[e], &options));
        }
    }
    for (size_t e = 1; e < WF_COUNT(engines); e++) {
        assert_near(small_metric(engines[e], "loss"), small_metric(engines[0], "loss"), 0);
        assert_near(small_distance(small_weights(engines[0]), small_weights(engines[e])), 0, 0);
        assert_ok(weft_engine_close(engines[e]));
    }
    assert_ok(weft_engine_close(engines[0]));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(the_limit_is_reached_and_never_passed),
        test_in_scratch(a_failure_names_its_step_and_undoes_what_followed),
        test_in_scratch(what_was_recorded_behind_a_failure_is_undone),
        test_in_scratch(every_step_is_handed_over_once),
        test_in_scratch(engines_with_any_limit_train_alike_side_by_side),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
