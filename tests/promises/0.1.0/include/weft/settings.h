/* The settings that the command takes, as a handle. docs/settings.md lists the keys. */
#ifndef WEFT_SETTINGS_H
#define WEFT_SETTINGS_H

#include <weft/common.h>

typedef struct weft_settings weft_settings;

WEFT_API weft_status weft_settings_new(weft_settings **out);
WEFT_API weft_status weft_settings_copy(weft_settings **out, const weft_settings *settings);
WEFT_API void weft_settings_free(weft_settings *settings);

/* `value` is written as on the command line. NULL restores the default, as "null" does for every
 * key but those of free text. A refused value leaves the settings as they were. */
WEFT_API weft_status weft_settings_set(weft_settings *settings, const char *key, const char *value);

/* Applies a YAML file on top of what is already set: all of it, or on failure none. */
WEFT_API weft_status weft_settings_load(weft_settings *settings, const char *path);

/* The value as weft_settings_set would take it, for the caller to weft_free; NULL when the key has
 * no value yet because its default depends on the model or the data. */
WEFT_API weft_status weft_settings_get(char **out, const weft_settings *settings, const char *key);

/* ---- The keys, for help and reference ---- */

typedef enum weft_command {
    WEFT_COMMAND_TRAIN = 1,
    WEFT_COMMAND_EVAL = 2,
    WEFT_COMMAND_GENERATE = 4,
    WEFT_COMMAND_DATA = 8,
    WEFT_COMMAND_TOKENIZE = 16,
    WEFT_COMMAND_PLAN = 32,
    WEFT_COMMAND_EXPORT = 64,
    WEFT_COMMAND_SERVE = 128,
    WEFT_COMMAND_CHECK = 256,
    WEFT_COMMAND_SUBMIT = 512,
    WEFT_COMMAND_REPORT = 1024
} weft_command;

typedef enum weft_resume_rule {
    WEFT_RESUME_FIXED = 0, /* another value makes another run */
    WEFT_RESUME_FREE = 1,
    WEFT_RESUME_UPWARD = 2
} weft_resume_rule;

/* The texts are for people, and last as long as the library. */
typedef struct weft_setting_info {
    size_t struct_size;
    const char *key;
    const char *values;        /* what it takes: "an integer from 1" */
    const char *default_value; /* "8", or how it is worked out */
    const char *help;
    unsigned commands; /* weft_command bits: those that use it */
    weft_resume_rule resume;
    const char *decides;        /* if not NULL, keys with the same text here exclude one another */
    const char *const *choices; /* the words that it takes, up to a NULL; or NULL if it has none */
} weft_setting_info;

WEFT_API size_t weft_setting_count(void);
WEFT_API weft_status weft_setting_at(weft_setting_info *out, size_t index);
WEFT_API weft_status weft_setting_find(weft_setting_info *out, const char *key);

#endif
