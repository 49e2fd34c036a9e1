/* The settings that the command takes, as a handle. docs/settings.md lists the keys. */
#ifndef WEFT_SETTINGS_H
#define WEFT_SETTINGS_H

#include <weft/common.h>

typedef struct weft_settings weft_settings;

WEFT_API weft_status weft_settings_new(weft_settings **out);
WEFT_API weft_status weft_settings_copy(weft_settings **out, const weft_settings *settings);
WEFT_API void weft_settings_free(weft_settings *settings);

/* `value` is written as on the command line. A refused value leaves the settings as they were. */
WEFT_API weft_status weft_settings_set(weft_settings *settings, const char *key, const char *value);

/* Applies a YAML file on top of what is already set. */
WEFT_API weft_status weft_settings_load(weft_settings *settings, const char *path);

/* The value as weft_settings_set would take it, for the caller to weft_free; NULL when the key has
 * no value yet because its default depends on the model or the data. */
WEFT_API weft_status weft_settings_get(char **out, const weft_settings *settings, const char *key);

#endif
