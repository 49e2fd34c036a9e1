/* Reading a record's fields, which have been through spreadsheets and data frames. */
#ifndef WF_DATA_FIELDS_H
#define WF_DATA_FIELDS_H

#include "base/text.h"

#include <jansson.h>

/* Whether `key` differs from `name` at most in case and in spaces around it. */
bool wf_fields_is_variant(const char *key, const char *name);

/* The field of that name, or failing that the only one that is such a variant of it. */
const json_t *wf_fields_find(const json_t *fields, const char *name);

/* The same, but NULL for null: tables that are written as JSON give every record every column. */
const json_t *wf_fields_value(const json_t *fields, const char *name);

/* "a list", "null" and so on. */
const char *wf_fields_describe(const json_t *value);

/* Appends a string, or a number as it is written. `name` is for the message. */
weft_status wf_fields_append_text(wf_buffer *out, const json_t *value, const char *name);

/* A new reference to the list or object that a string spells in JSON, or else to `value` itself,
 * which may be NULL. */
weft_status wf_fields_unquote(json_t **out, const json_t *value);

#endif
