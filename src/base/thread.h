/* Threads of the library's own. Signals belong to the host program's threads, so ours block all. */
#ifndef WF_BASE_THREAD_H
#define WF_BASE_THREAD_H

#include "base/error.h"

#include <pthread.h>

/* The caller joins it. Threads that it starts in turn, such as OpenMP's, take no signals either. */
weft_status wf_thread_start(pthread_t *out, void *(*body)(void *), void *argument);

/* For a call into another library that starts threads of its own. */
weft_status wf_without_signals(weft_status (*work)(void *), void *argument);

#endif
