/* Failing: a status for the program and a message, kept per thread, for the person. */
#ifndef WF_BASE_ERROR_H
#define WF_BASE_ERROR_H

#include <weft/common.h>

#define WF_PRINTF(format_index, first_argument)                                                    \
    __attribute__((format(printf, format_index, first_argument)))

enum {
    WF_MESSAGE_SIZE = 2048
};

void wf_error_set(const char *format, ...) WF_PRINTF(1, 2);
void wf_error_set_system(int error_number, const char *format, ...) WF_PRINTF(2, 3);
void wf_error_prefix(const char *format, ...) WF_PRINTF(1, 2);

/* These are macros so that compilers and analysers can see that the result is never WEFT_OK. */

/* return wf_fail(WEFT_ERROR_FORMAT, "%s is empty", path); */
#define wf_fail(status, ...) (wf_error_set(__VA_ARGS__), (status))

/* Adds the system's reason after the message, and the way out of a full disk. */
#define wf_fail_system(error_number, ...)                                                          \
    (wf_error_set_system(error_number, __VA_ARGS__),                                               \
     wf_error_was_missing_file() ? WEFT_ERROR_NOT_FOUND : WEFT_ERROR_IO)
bool wf_error_was_missing_file(void);

/* Puts "context: " before the message of a failure that is being passed on. */
#define wf_fail_within(status, ...) (wf_error_prefix(__VA_ARGS__), (status))

/* Returns a failure to the caller. */
#define WF_TRY(call)                                                                               \
    do {                                                                                           \
        weft_status tried = (call);                                                                \
        if (tried != WEFT_OK)                                                                      \
            return tried;                                                                          \
    } while (0)

/* For functions that clean up: keeps the result in `status`, and on failure goes to `done`. */
#define WF_CHECK(call)                                                                             \
    do {                                                                                           \
        status = (call);                                                                           \
        if (status != WEFT_OK)                                                                     \
            goto done;                                                                             \
    } while (0)

/* Refuses a null argument of a public function. */
#define WF_REQUIRE(argument)                                                                       \
    do {                                                                                           \
        if (!(argument))                                                                           \
            return wf_fail(WEFT_ERROR_ARGUMENT, "%s: `%s` is NULL", __func__, #argument);          \
    } while (0)

/* A failure on its way to another thread, or kept while cleaning up. Zeroed, it holds none. */
typedef struct wf_failure {
    weft_status status;
    char message[WF_MESSAGE_SIZE];
} wf_failure;

/* Keeps `status` and this thread's message, unless it is WEFT_OK or a failure is already held. */
void wf_failure_keep(wf_failure *failure, weft_status status);

/* Makes the held failure this thread's, forgets it, and returns its status. */
weft_status wf_failure_take(wf_failure *failure);

#endif
