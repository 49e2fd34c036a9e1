/* Each allocation and each change to the disk fails in turn, through a whole run. Outside a soak,
 * a seeded few of them do. Arguments narrow it to the tests of a pattern, as in 'grpo/an_*', and to
 * one call or a range. */
#include "short_run.h"

#include "base/memory.h"
#include "base/random.h"
#include "io/path.h"

#include <execinfo.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <xxhash.h>

enum {
    QUICK_CASES = 8,
    MOST_CALLS = 1 << 17,
    CALLER_DEPTH = 13
};

/* How a child exits when all is well. */
enum {
    STOPPED = 10,
    GOT_OVER
};

/* The calls that the arguments name, or zeros. */
static int64_t first_named, last_named;

static size_t count_open_files(void) {
    wf_names names;
    assert_ok(wf_folder_list(&names, "/proc/self/fd"));
    size_t count = names.count;
    wf_names_release(&names);
    return count;
}

/* The run may get over a failure, as when it only cannot tidy up or write its report. */
static weft_status check_failure(bool *has_stopped, fault planned) {
    short_run_clear();
    test_capture_log();
    size_t files = count_open_files();
    int64_t calls, held = fault_held_bytes();
    weft_status status = short_run_go(&calls, planned);
    *has_stopped = status != WEFT_OK;
    bool is_disk = planned.kind == FAULT_DISK;
    if (*has_stopped && (status != (is_disk ? WEFT_ERROR_IO : WEFT_ERROR_MEMORY) ||
                         !strstr(weft_last_error(), is_disk ? "No space left" : "memory")))
        return wf_fail_within(status, "the wrong cause is given, with status %d", status);
    if (fault_held_bytes() != held || count_open_files() != files)
        return wf_fail_within(WEFT_ERROR_STATE, "%" PRId64 " bytes and %zu files leak after",
                              fault_held_bytes() - held, count_open_files() - files);
    WF_TRY(short_run_check_nothing_lost());
    WF_TRY(short_run_check_finish());
    return test_logged("damaged") ? wf_fail(WEFT_ERROR_STATE, "something passes for damaged")
                                  : WEFT_OK;
}

static int try_failure(fault planned) {
    bool has_stopped;
    if (check_failure(&has_stopped, planned) == WEFT_OK)
        return has_stopped ? STOPPED : GOT_OVER;
    print_error("%s\n", weft_last_error());
    return EXIT_FAILURE;
}

/* ---- Which calls to fail ---- */

/* Of each call in the undisturbed run: a hash of its innermost callers. */
static uint64_t callers[MOST_CALLS];

static void note_callers(int64_t number) {
    void *frames[CALLER_DEPTH];
    int depth = backtrace(frames, CALLER_DEPTH);
    callers[number % MOST_CALLS] = XXH3_64bits(frames, (size_t)depth * sizeof *frames);
}

/* Whether this fault has yet to be tried with those callers, in any scenario. From now on it has.
 */
static bool has_new_callers(fault planned) {
    static uint64_t tried[MOST_CALLS];
    static size_t count;
    uint64_t key = callers[planned.at] + 2 * (uint64_t)planned.kind + planned.lasts;
    for (size_t i = 0; i < count; i++)
        if (tried[i] == key)
            return false;
    assert_in_range(count, 0, MOST_CALLS - 1);
    tried[count++] = key;
    return true;
}

/* In the plain run. The other scenarios repeat most of its calls, so they always take the second.
 */
typedef enum choice {
    EVERY_CALL,
    FIRST_FROM_EACH_CALLER
} choice;

static void sweep(fault planned, choice which) {
    int64_t calls, cases = 0, stops = 0, wrong = 0;
    bool notes_callers = is_soaking() && !first_named;
    bool skips_repeats = which == FIRST_FROM_EACH_CALLER || !short_run_is_plain();
    assert_ok(short_run_go(&calls,
                           (fault){planned.kind, .on_call = notes_callers ? note_callers : NULL}));
    assert_in_range(calls, 100, MOST_CALLS - 1);
    int64_t stride = first_named ? 1 : short_run_stride(calls, QUICK_CASES);
    int64_t last = first_named ? last_named : calls - stride + 1;
    for (int64_t first = wf_max(first_named, 1); first <= last; first += stride) {
        planned.at = first + (int64_t)(wf_random_bits(1, (uint64_t)first) % (uint64_t)stride);
        if (notes_callers && !has_new_callers(planned) && skips_repeats)
            continue;
        int status = short_run_fork(try_failure, planned);
        int outcome = WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
        cases++;
        stops += outcome == STOPPED;
        if (outcome != STOPPED && outcome != GOT_OVER) {
            print_error("that was with call %" PRId64 " failing; signal %d\n", planned.at,
                        WIFSIGNALED(status) ? WTERMSIG(status) : 0);
            wrong++;
        }
    }
    print_message("%" PRId64 " of %" PRId64 " calls were failed, and %" PRId64 " stopped the run\n",
                  cases, calls, stops);
    assert_int_equal(wrong, 0);
    assert_true(stops >= cases / 2);
}

static void an_allocation_fails(void **state) {
    (void)state;
    sweep((fault){FAULT_ALLOCATION}, EVERY_CALL);
}

static void memory_runs_out_for_good(void **state) {
    (void)state;
    sweep((fault){FAULT_ALLOCATION, .lasts = true}, FIRST_FROM_EACH_CALLER);
}

/* Jansson makes the same few calls for each value of a manifest or a vocabulary. */
static void an_allocation_of_json_fails(void **state) {
    (void)state;
    sweep((fault){FAULT_JSON_ALLOCATION}, FIRST_FROM_EACH_CALLER);
}

static void a_change_to_the_disk_fails(void **state) {
    (void)state;
    sweep((fault){FAULT_DISK}, EVERY_CALL);
}

static void the_disk_fills_for_good(void **state) {
    (void)state;
    sweep((fault){FAULT_DISK, .lasts = true}, EVERY_CALL);
}

int main(int count, char **arguments) {
    const short_run_test tests[] = {
        with_short_run(an_allocation_fails, IN_EVERY_SCENARIO),
        with_short_run(memory_runs_out_for_good, IN_THE_PLAIN_RUN),
        with_short_run(an_allocation_of_json_fails, IN_EVERY_SCENARIO, .is_mostly_soaked = true),
        with_short_run(a_change_to_the_disk_fails, IN_TRAINING),
        /* Weights are staged in another way there. */
        with_short_run(the_disk_fills_for_good, IN_THE_PLAIN_RUN, .is_on_disk = true),
    };
    cmocka_set_test_filter(count > 1 ? arguments[1] : NULL);
    first_named = count > 2 ? strtoll(arguments[2], NULL, 10) : 0;
    last_named = count > 3 ? strtoll(arguments[3], NULL, 10) : first_named;
    return short_run_tests(tests, WF_COUNT(tests));
}
