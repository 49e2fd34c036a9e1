/* The smallest run that does everything: it caches, trains, validates, saves, stages, stops,
 * resumes, exports and is evaluated, in each way that scenarios.c lists. It all happens in the
 * folder `work`. */
#ifndef WF_TESTS_FAULTS_SHORT_RUN_H
#define WF_TESTS_FAULTS_SHORT_RUN_H

#include "support/injection.h"
#include "support/test.h"

#include <weft/weft.h>

#define SHORT_RUN_CACHE "token-cache"
#define SHORT_RUN_CHECKPOINTS "run/checkpoints"
#define SHORT_RUN_STAGED "staged-weights"

/* `make test-soak` asks for every case, and the full lengths. */
bool is_soaking(void);

typedef struct short_run_test {
    const char *name;
    void (*body)(void **state);
    enum {
        IN_THE_PLAIN_RUN,
        IN_TRAINING,
        IN_EVERY_SCENARIO
    } reach;
    bool is_mostly_soaked; /* outside a soak, only the plain run has it */
    bool is_on_disk;       /* otherwise in shared memory, if there is any */
} short_run_test;

#define with_short_run(test, ...)                                                                  \
    { #test, test, __VA_ARGS__ }

/* Runs each as "SCENARIO/NAME", in a scratch folder where the scenario has been done once
 * undisturbed. Returns how many failed. */
int short_run_tests(const short_run_test *tests, size_t count);

bool short_run_is_plain(void);

/* How far apart the cases lie among `calls`. That is 1 in a soak; otherwise it gives the plain run
 * `quick_cases`, and each other scenario fewer. */
int64_t short_run_stride(int64_t calls, int64_t quick_cases);

/* The settings of its training, which last until it is left. */
weft_settings *short_run_settings(void);

void short_run_clear(void);

/* Does whatever is left of it under a fault, and returns the first failure. `calls` gets how many
 * were of the fault's kind. */
weft_status short_run_go(int64_t *calls, fault planned);

/* Returns the wait status of a child that exits with what `work` returns. One that hangs is ended
 * by SIGALRM. */
int short_run_fork(int (*work)(fault planned), fault planned);

/* Each returns a failure that says what is wrong. Every checkpoint and staged version must be
 * whole, and none that was ever in place, even in a forked process, may be newer than the newest.
 */
weft_status short_run_check_nothing_lost(void);

/* Finishes it, and compares its weights, curve and score with the undisturbed run's. */
weft_status short_run_check_finish(void);

#endif
