#include "base/thread.h"

#include <signal.h>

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
