#include "spmd/mpi/patience.h"

#include "base/system.h"

#include <math.h>
#include <sched.h>
#include <time.h>

/* In seconds. A wait stays awake for longer than ranks usually drift apart within a step: a core
 * that goes idle is slow to come back, above all in a virtual machine. */
static const double spin = 20e-6;
static const double first_awake = 30e-3, first_awake_per_byte = 1e-9;
static const double longest_sleep = 1e-3;
static const double look = 10e-6, look_for_large = 50e-6; /* awake after a sleep */
static const double working_poll = 2e-6;                  /* one that moved nothing is quicker */
static const double linger = 200e-6;                      /* awake after a poll that moved data */

enum {
    LARGE_BYTES = 64 << 10
};

wf_patience wf_patience_begin(int64_t bytes) {
    double now = wf_system_seconds();
    return (wf_patience){.began = now,
                         .awake_until = now + first_awake + first_awake_per_byte * (double)bytes,
                         .poll_began = now,
                         .large = bytes >= LARGE_BYTES};
}

double wf_patience_pause(wf_patience *patience) {
    double now = wf_system_seconds(), waited = now - patience->began;
    /* The first poll after a sleep is slow from cold caches alone. */
    if (patience->just_woke)
        patience->awake_until = now + (patience->large ? look_for_large : look);
    else if (patience->large && now - patience->poll_began > working_poll)
        patience->awake_until = fmax(patience->awake_until, now + linger);
    patience->just_woke = now > patience->awake_until;
    if (patience->just_woke)
        wf_patience_sleep(fmin(waited / 32, longest_sleep));
    else if (waited > spin)
        sched_yield();
    patience->poll_began = wf_system_seconds();
    return waited;
}

void wf_patience_sleep(double seconds) {
    nanosleep(&(struct timespec){.tv_nsec = (long)(seconds * 1e9)}, NULL);
}
