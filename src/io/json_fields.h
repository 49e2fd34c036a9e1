/* Typed fields of a JSON object. A missing or null field leaves `*out` as it is, holding its
 * default; one of the wrong type or range is an error that names it. */
#ifndef WF_IO_JSON_FIELDS_H
#define WF_IO_JSON_FIELDS_H

#include "io/json.h"

/* NULL for a null field too. */
json_t *wf_field(const json_t *object, const char *key);

weft_status wf_field_integer(int64_t *out, const json_t *object, const char *key, int64_t least,
                             int64_t most);
weft_status wf_field_positive(double *out, const json_t *object, const char *key);
weft_status wf_field_boolean(bool *out, const json_t *object, const char *key);
weft_status wf_field_text(const char **out, const json_t *object, const char *key);

/* Fails when the field is missing or null. */
weft_status wf_field_require(const json_t *object, const char *key);

#endif
