/* SIGKILL at seeded moments of a whole run. A child sends it to itself in the midst of a change to
 * the disk, so it lands where it is aimed, with the other threads wherever they happen to be. */
#include "short_run.h"

#include "base/memory.h"
#include "base/random.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/wait.h>

static int go_until_killed(fault planned) {
    int64_t calls;
    assert_ok(short_run_go(&calls, planned));
    return 0;
}

/* Whether it died. It finishes instead if it makes too few such changes. */
static bool kill_a_run(const char *within, int64_t at) {
    int status =
        short_run_fork(go_until_killed, (fault){FAULT_DISK, at, .kills = true, .within = within});
    assert_true(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    if (short_run_check_nothing_lost() != WEFT_OK)
        fail_msg("after a kill at change %" PRId64 " in %s: %s", at, within, weft_last_error());
    return status != 0;
}

static int64_t count_changes(const char *within) {
    int64_t calls;
    short_run_clear();
    assert_ok(short_run_go(&calls, (fault){FAULT_DISK, .within = within}));
    assert_true(calls > 10);
    return calls;
}

/* Several kills in a row, so that some land while the run recovers from the one before. */
static void kills_while_saving_staging_and_caching_lose_nothing(void **state) {
    (void)state;
    struct {
        const char *folder;
        int64_t changes, kills;
    } phases[] = {{SHORT_RUN_CACHE}, {SHORT_RUN_CHECKPOINTS}, {SHORT_RUN_STAGED}};
    for (size_t i = 0; i < WF_COUNT(phases); i++)
        phases[i].changes = count_changes(phases[i].folder);
    uint64_t draws = 0;
    for (int64_t fewest = 0; fewest < (is_soaking() ? 70 : 4);) {
        short_run_clear();
        for (int tries = 0; tries < 3; tries++) {
            size_t i = wf_random_bits(2, draws++) % WF_COUNT(phases);
            uint64_t at = 1 + wf_random_bits(2, draws++) % (uint64_t)phases[i].changes;
            if (!kill_a_run(phases[i].folder, (int64_t)at))
                break;
            phases[i].kills++;
        }
        assert_ok(short_run_check_finish());
        fewest = wf_min(phases[0].kills, wf_min(phases[1].kills, phases[2].kills));
    }
    for (size_t i = 0; i < WF_COUNT(phases); i++)
        print_message("%" PRId64 " kills landed in %s\n", phases[i].kills, phases[i].folder);
}

static void a_kill_at_any_change_to_the_disk_loses_nothing(void **state) {
    (void)state;
    int64_t changes = count_changes(""), tries = 0, kills = 0;
    int64_t stride = short_run_stride(changes, 14);
    for (int64_t at = 1 + stride / 2; at <= changes; at += stride, tries++) {
        short_run_clear();
        kills += kill_a_run("", at);
        if (short_run_check_finish() != WEFT_OK)
            fail_msg("after a kill at change %" PRId64 ": %s", at, weft_last_error());
    }
    print_message("%" PRId64 " kills landed, among %" PRId64 " changes\n", kills, changes);
    assert_true(kills > tries * 3 / 4);
}

int main(void) {
    const short_run_test tests[] = {
        with_short_run(kills_while_saving_staging_and_caching_lose_nothing, IN_THE_PLAIN_RUN,
                       .is_on_disk = true),
        with_short_run(a_kill_at_any_change_to_the_disk_loses_nothing, IN_TRAINING),
    };
    return short_run_tests(tests, WF_COUNT(tests));
}
