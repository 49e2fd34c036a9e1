/* Regression suites. docs/check.md describes their files. */
#ifndef WEFT_CHECK_H
#define WEFT_CHECK_H

#include <weft/settings.h>

typedef struct weft_check_options {
    size_t struct_size;
    const char *program; /* the `weft` command that runs each step; NULL looks for it on PATH */
    /* Each is "key=value", a setting that wins over the suite's in every step. NULL ends them. */
    const char *const *overrides;
    /* Asked several times a second. True ends the step that is running, and skips the rest. */
    bool (*should_stop)(void *user);
    void *user;
} weft_check_options;

typedef struct weft_check_result {
    size_t struct_size;
    char *table; /* for people, and the caller's to weft_free */
    /* Counts of cases. Those skipped are the ones that a stop left unfinished. */
    int64_t passed;
    int64_t failed;
    int64_t skipped;
} weft_check_result;

/* Does what `weft check` does: runs the suite in the file `path`, as the check.* settings say, and
 * writes its JUnit file. A case that fails is counted in `out`, and is no failure of the call. A
 * suite that is wrong is WEFT_ERROR_SETTINGS, before anything has run. `options` may be NULL. */
WEFT_API weft_status weft_check(weft_check_result *out, const weft_settings *settings,
                                const char *path, const weft_check_options *options);

#endif
