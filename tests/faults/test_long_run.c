/* Memory over many steps, with checkpoints, staging and validation along the way. */
#include "short_run.h"

#include "base/memory.h"
#include "support/faults.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The least that was seen in each quarter of the run, since a save under way adds to both. */
typedef struct usage {
    int64_t steps, seen;
    int64_t held[4], resident[4];
} usage;

static weft_status measure(const weft_metrics *metrics, void *user) {
    usage *u = user;
    double step;
    assert_ok(weft_metrics_value(&step, metrics, "step"));
    assert_int_equal((int64_t)step, u->seen + 1);
    int64_t quarter = u->seen++ * 4 / u->steps;
    int64_t pages = strtoll(strchr(test_read("/proc/self/statm"), ' '), NULL, 10);
    u->held[quarter] = wf_min(u->held[quarter], fault_held_bytes());
    u->resident[quarter] = wf_min(u->resident[quarter], pages * sysconf(_SC_PAGESIZE));
    return WEFT_OK;
}

static void memory_stays_flat(void **state) {
    (void)state;
    usage u = {.steps = is_soaking() ? 20000 : 800};
    for (int i = 0; i < 4; i++)
        u.held[i] = u.resident[i] = INT64_MAX;
    char steps[32];
    snprintf(steps, sizeof steps, "%" PRId64, u.steps);
    const char *const values[][2] = {{"train.steps", steps}, {"train.stop_at", NULL},
                                     {"eval.every", "10"},   {"checkpoint.every", "40"},
                                     {"sync.every", "20"},   {"checkpoint.keep", "2"}};
    for (size_t i = 0; i < WF_COUNT(values); i++)
        assert_ok(weft_settings_set(short_run_settings(), values[i][0], values[i][1]));
    weft_train_options options = {sizeof options, .on_step = measure, .user = &u};
    assert_ok(weft_train(NULL, short_run_settings(), &options));
    assert_int_equal(u.seen, u.steps);
    for (int i = 1; i < 4; i++)
        print_message("quarter %d: %" PRId64 " bytes held, %" PRId64 " resident\n", i + 1,
                      u.held[i], u.resident[i]);
    /* A sample may fall between letting go of one version's pages and taking the next's. */
    assert_true(u.held[3] - u.held[1] <= 16 << 10);
#ifndef WF_SANITIZED /* which keeps what is freed */
    assert_true(u.resident[3] - u.resident[1] <= 1 << 20);
#endif
}

int main(void) {
    const short_run_test tests[] = {with_short_run(memory_stays_flat, IN_THE_PLAIN_RUN)};
    return short_run_tests(tests, WF_COUNT(tests));
}
