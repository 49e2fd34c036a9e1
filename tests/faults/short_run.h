/* The smallest run that does everything: it learns a tokenizer, caches, trains, validates, saves,
 * stages, stops, resumes, exports and is evaluated. It all happens in the folder `work`. */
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

/* As test_in_scratch, but in shared memory if there is any, and after the run has been done once
 * undisturbed. */
#define with_short_run(test) cmocka_unit_test_setup_teardown(test, short_run_enter, short_run_leave)
int short_run_enter(void **state);
int short_run_enter_on_disk(void **state);
int short_run_leave(void **state);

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
