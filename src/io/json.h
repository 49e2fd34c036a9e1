/* JSON files, on Jansson. */
#ifndef WF_IO_JSON_H
#define WF_IO_JSON_H

#include "base/shape.h"
#include "base/text.h"

#include <jansson.h>

/* Reads a file that holds one JSON object, after any byte-order mark. A malformed one is named by
 * path and line. `*out` is the caller's to json_decref. */
weft_status wf_json_load(json_t **out, const char *path);

/* The same for bytes already read; `origin` names them in a message. */
weft_status wf_json_parse(json_t **out, const char *bytes, size_t size, const char *origin);

/* The same, but every number is a real, so that none is too large: transformers writes 1e30 in
 * full. */
weft_status wf_json_parse_reals(json_t **out, const char *bytes, size_t size, const char *origin);

/* As wf_json_parse, but a key that is repeated or a NUL in a string is an error too. */
weft_status wf_json_parse_strict(json_t **out, const char *bytes, size_t size, const char *origin);

/* As json_loadb, for callers with their own words for bad syntax. That only leaves `*out` NULL: the
 * one failure here is a lack of memory. */
weft_status wf_json_decode(json_t **out, json_error_t *error, const char *bytes, size_t size,
                           size_t flags);

/* Appends JSON text, the same in any locale and with any version of Jansson. `flags` are those of
 * json_dumps. A real has few digits yet reads back exactly, and as a real. */
weft_status wf_json_format(wf_buffer *out, const json_t *value, size_t flags);

/* A number has those digits, no fraction if it is whole, and is null if it is not finite. */
weft_status wf_json_format_number(wf_buffer *out, double number);
weft_status wf_json_format_string(wf_buffer *out, const char *text);

/* Whether a JSON string can hold the text. */
bool wf_json_is_utf8(const char *text);

/* Writes and flushes indented JSON, in place: for use inside a draft. */
weft_status wf_json_store(const char *path, const json_t *value);

/* Takes `value`, and turns the NULL of a failed constructor into an error. */
weft_status wf_json_set(json_t *object, const char *key, json_t *value);
weft_status wf_json_append(json_t *array, json_t *value);

/* What JSON has no type for: 64 bits as 16 hexadecimal digits, and a shape as an array of sizes.
 * The constructors give NULL on failure, and the readers false for anything else, or for NULL. */
json_t *wf_json_bits(uint64_t bits);
json_t *wf_json_sizes(const int64_t *sizes, int count);
json_t *wf_json_ids(const int32_t *ids, int64_t count);
bool wf_json_read_bits(uint64_t *out, const json_t *value);
bool wf_json_read_shape(wf_shape *out, const json_t *value);

#endif
