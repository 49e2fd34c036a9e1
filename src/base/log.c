#include "base/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

static pthread_mutex_t listener_lock = PTHREAD_MUTEX_INITIALIZER;
static weft_log_fn listener;
static void *listener_user;

void weft_log_set(weft_log_fn log, void *user) {
    pthread_mutex_lock(&listener_lock);
    listener = log;
    listener_user = user;
    pthread_mutex_unlock(&listener_lock);
}

void wf_log(weft_log_level level, const char *format, ...) {
    char message[WF_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    pthread_mutex_lock(&listener_lock);
    if (listener)
        listener(level, message, listener_user);
    pthread_mutex_unlock(&listener_lock);
}
