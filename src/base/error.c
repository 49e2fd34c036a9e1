#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char current_message[WF_MESSAGE_SIZE];
static _Thread_local int current_error_number;

/* Formats aside first, because an argument may be the current message itself. */
static void compose(const char *format, va_list arguments, const char *reason, const char *advice)
    WF_PRINTF(1, 0);
static void compose(const char *format, va_list arguments, const char *reason, const char *advice) {
    char text[WF_MESSAGE_SIZE];
    vsnprintf(text, sizeof text, format, arguments);
    size_t length = strlen(text);
    if (reason)
        snprintf(text + length, sizeof text - length, ": %s%s", reason, advice);
    memcpy(current_message, text, strlen(text) + 1);
}

void wf_error_set(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    compose(format, arguments, NULL, "");
    va_end(arguments);
}

void wf_error_set_system(int error_number, const char *format, ...) {
    char reason[256];
    if (strerror_r(error_number, reason, sizeof reason) != 0)
        snprintf(reason, sizeof reason, "system error %d", error_number);
    bool full = error_number == ENOSPC || error_number == EDQUOT || error_number == EFBIG;
    va_list arguments;
    va_start(arguments, format);
    compose(format, arguments, reason, full ? "; make room there, then try again" : "");
    va_end(arguments);
    current_error_number = error_number;
}

bool wf_error_was_missing_file(void) {
    return current_error_number == ENOENT;
}

void wf_error_prefix(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    compose(format, arguments, current_message, "");
    va_end(arguments);
}

void wf_failure_keep(wf_failure *failure, weft_status status) {
    if (status == WEFT_OK || failure->status != WEFT_OK)
        return;
    failure->status = status;
    memcpy(failure->message, current_message, sizeof failure->message);
}

weft_status wf_failure_take(wf_failure *failure) {
    weft_status status = failure->status;
    if (status != WEFT_OK)
        memcpy(current_message, failure->message, sizeof current_message);
    failure->status = WEFT_OK;
    return status;
}

const char *weft_last_error(void) {
    return current_message;
}

weft_status weft_set_error(const char *message) {
    return wf_fail(WEFT_ERROR_CALLBACK, "%s", message ? message : "no reason given");
}
