#include "base/thread.h"

#include <math.h>
#include <signal.h>
#include <time.h>

weft_status wf_without_signals(weft_status (*work)(void *), void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    weft_status status = work(argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status;
}

typedef struct thread_plan {
    pthread_t thread;
    void *(*body)(void *);
    void *argument;
} thread_plan;

static weft_status create(void *argument) {
    thread_plan *plan = argument;
    int error_number = pthread_create(&plan->thread, NULL, plan->body, plan->argument);
    return error_number ? wf_fail_system(error_number, "cannot start a thread") : WEFT_OK;
}

weft_status wf_thread_start(pthread_t *out, void *(*body)(void *), void *argument) {
    thread_plan plan = {.body = body, .argument = argument};
    WF_TRY(wf_without_signals(create, &plan));
    *out = plan.thread;
    return WEFT_OK;
}

void wf_condition_init(pthread_cond_t *out) {
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(out, &monotonic);
    pthread_condattr_destroy(&monotonic);
}

struct timespec wf_deadline_after(double seconds) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    double whole, fraction = modf(fmin(fmax(seconds, 0), 1e9) + (double)now.tv_nsec * 1e-9, &whole);
    return (struct timespec){now.tv_sec + (time_t)whole, (long)(fraction * 1e9)};
}

void wf_condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, double seconds) {
    struct timespec deadline = wf_deadline_after(seconds);
    pthread_cond_timedwait(condition, lock, &deadline);
}
