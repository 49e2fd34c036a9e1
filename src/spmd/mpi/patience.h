/* What to do between polls of an operation that is not done. The rank or thread that it waits for
 * may need this very core, so a wait spins only briefly, then yields, then sleeps. But MPI moves
 * data only while it is polled, so a wait stays awake while a large transfer is under way. */
#ifndef WF_SPMD_MPI_PATIENCE_H
#define WF_SPMD_MPI_PATIENCE_H

#include <stdbool.h>
#include <stdint.h>

/* Times are wf_system_seconds. */
typedef struct wf_patience {
    double began, awake_until, poll_began;
    bool large, just_woke;
} wf_patience;

wf_patience wf_patience_begin(int64_t bytes);

/* Call it after each poll. Returns the seconds waited before the pause. */
double wf_patience_pause(wf_patience *patience);

/* Less than a second. A signal may cut it short. */
void wf_patience_sleep(double seconds);

#endif
