/* JSON files, on Jansson. */
#ifndef WF_IO_JSON_H
#define WF_IO_JSON_H

#include "base/error.h"

#include <jansson.h>

/* Reads a file that holds one JSON object, after any byte-order mark. A malformed one is named by
 * path and line. `*out` is the caller's to json_decref. */
weft_status wf_json_load(json_t **out, const char *path);

/* The same for bytes already read; `origin` names them in a message. */
weft_status wf_json_parse(json_t **out, const char *bytes, size_t size, const char *origin);

/* Writes and flushes indented JSON, in place: for use inside a draft. */
weft_status wf_json_store(const char *path, const json_t *value);

/* Takes `value`, and turns the NULL of a failed constructor into an error. */
weft_status wf_json_set(json_t *object, const char *key, json_t *value);
weft_status wf_json_append(json_t *array, json_t *value);

#endif
