/* Statuses, messages and the conventions that every Weft header follows.
 *
 * - Outputs come first, and a function that can fail returns a weft_status. On failure a handle
 *   output is NULL and weft_last_error() names the cause.
 * - Arguments are borrowed for the length of the call unless their comment says otherwise.
 * - A callback that is given to a handle, and its `user`, must last until it is replaced or the
 *   handle is closed. A callback must return: no exception or longjmp may pass through Weft.
 * - A struct starts with its own size and grows only at the end. Initialise one with WEFT_INIT,
 *   also when a call is to fill it. Zero is every field's default, so a program built against an
 *   older header keeps working. A new field starts past the old size, never in the padding after
 *   a last bool. No struct lies within another, or in an array.
 * - A struct that Weft points to, such as a callback's argument, has the library's size. Before
 *   using a field that an older library may lack, check struct_size.
 * - An enum is as wide as an int, and may gain values: any status but WEFT_OK is a failure. Text is
 *   UTF-8 with a terminator, except that a path is whatever bytes the system takes.
 * - A handle may be used by one thread at a time unless its comment says otherwise, and does not
 *   survive a fork. Different handles are independent. Every _close and _free function accepts
 *   NULL, and must not overlap another call on its handle.
 * - The library never exits, aborts, prints or installs a signal handler. */
#ifndef WEFT_COMMON_H
#define WEFT_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define WEFT_API extern "C" __attribute__((visibility("default")))
#else
#define WEFT_API __attribute__((visibility("default")))
#endif

/* weft_batch batch = WEFT_INIT(weft_batch); */
#define WEFT_INIT(type)                                                                            \
    { .struct_size = sizeof(type) }

typedef enum weft_status {
    WEFT_OK = 0,
    WEFT_ERROR_ARGUMENT = 1,    /* a null handle, a malformed or oversized batch */
    WEFT_ERROR_SETTINGS = 2,    /* an unknown key, a bad value, settings that conflict */
    WEFT_ERROR_STATE = 3,       /* a call out of order */
    WEFT_ERROR_NOT_FOUND = 4,   /* no such file, checkpoint, parameter or metric */
    WEFT_ERROR_FORMAT = 5,      /* a file is empty, truncated, malformed or damaged */
    WEFT_ERROR_UNSUPPORTED = 6, /* well formed, but Weft cannot do it */
    WEFT_ERROR_MEMORY = 7,
    WEFT_ERROR_IO = 8,
    WEFT_ERROR_BUSY = 9,       /* another process or engine holds the folder */
    WEFT_ERROR_CALLBACK = 10,  /* the caller's own function reported a failure */
    WEFT_ERROR_DIVERGED = 11,  /* training can make no more progress */
    WEFT_ERROR_INTERNAL = 12,  /* a fault in Weft */
    WEFT_ERROR_RANK_LOST = 13, /* another process of the job ended or stopped answering */
    WEFT_ERROR_DEVICE = 14     /* the GPU failed, and what it held is lost */
} weft_status;

/* The message of this thread's latest failure; valid until the thread's next call into Weft. */
WEFT_API const char *weft_last_error(void);

/* Lets a callback say why it is about to fail. Returns WEFT_ERROR_CALLBACK. */
WEFT_API weft_status weft_set_error(const char *message);

/* "major.minor.patch" of the library that is loaded. */
WEFT_API const char *weft_version(void);

/* Releases memory that a function's comment says is the caller's to weft_free. */
WEFT_API void weft_free(void *memory);

typedef enum weft_log_level {
    WEFT_LOG_PROGRESS = 0, /* a passing state, which the next message replaces */
    WEFT_LOG_INFO = 1,
    WEFT_LOG_WARNING = 2
} weft_log_level;

/* Called from any of Weft's threads, one call at a time. It must not call into Weft. */
typedef void (*weft_log_fn)(weft_log_level level, const char *message, void *user);

/* Sets where the whole process's messages go: with NULL, the default, nowhere. Thread safe. Once it
 * returns, the function that it replaced is no longer running or called. */
WEFT_API void weft_log_set(weft_log_fn log, void *user);

#endif
