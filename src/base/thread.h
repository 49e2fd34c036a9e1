/* Threads of the library's own. Signals belong to the host program's threads, so ours block all. */
#ifndef WF_BASE_THREAD_H
#define WF_BASE_THREAD_H

#include "base/error.h"

#include <pthread.h>

/* The caller joins it. Threads that it starts in turn, such as OpenMP's, take no signals either. */
weft_status wf_thread_start(pthread_t *out, void *(*body)(void *), void *argument);

/* For a call into another library that starts threads of its own. */
weft_status wf_without_signals(weft_status (*work)(void *), void *argument);

/* A condition variable whose time limits do not follow the wall clock. */
void wf_condition_init(pthread_cond_t *out);

/* For pthread_cond_timedwait on one of those: the moment `seconds` from now. */
struct timespec wf_deadline_after(double seconds);

/* One wait of at most `seconds`, which may end for no reason. */
void wf_condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, double seconds);

#endif
