#include "io/json_fields.h"

#include <inttypes.h>

json_t *wf_field(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

weft_status wf_field_integer(int64_t *out, const json_t *object, const char *key, int64_t least,
                             int64_t most) {
    const json_t *value = wf_field(object, key);
    if (!value)
        return WEFT_OK;
    if (!json_is_integer(value) || json_integer_value(value) < least ||
        json_integer_value(value) > most)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "\"%s\" must be a whole number from %" PRId64 " to %" PRId64, key, least,
                       most);
    *out = json_integer_value(value);
    return WEFT_OK;
}

weft_status wf_field_positive(double *out, const json_t *object, const char *key) {
    const json_t *value = wf_field(object, key);
    if (!value)
        return WEFT_OK;
    if (json_number_value(value) <= 0)
        return wf_fail(WEFT_ERROR_FORMAT, "\"%s\" must be a positive number", key);
    *out = json_number_value(value);
    return WEFT_OK;
}

weft_status wf_field_boolean(bool *out, const json_t *object, const char *key) {
    const json_t *value = wf_field(object, key);
    if (!value)
        return WEFT_OK;
    if (!json_is_boolean(value))
        return wf_fail(WEFT_ERROR_FORMAT, "\"%s\" must be true or false", key);
    *out = json_is_true(value);
    return WEFT_OK;
}

weft_status wf_field_text(const char **out, const json_t *object, const char *key) {
    const json_t *value = wf_field(object, key);
    if (!value)
        return WEFT_OK;
    if (!json_is_string(value))
        return wf_fail(WEFT_ERROR_FORMAT, "\"%s\" must be a string", key);
    *out = json_string_value(value);
    return WEFT_OK;
}

weft_status wf_field_require(const json_t *object, const char *key) {
    return wf_field(object, key) ? WEFT_OK : wf_fail(WEFT_ERROR_FORMAT, "\"%s\" is missing", key);
}
