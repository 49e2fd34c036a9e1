#include "data/fields.h"

#include "io/json.h"

#include <string.h>
#include <strings.h>

#define SPACES " \t\r\n"

bool wf_fields_is_variant(const char *key, const char *name) {
    size_t length = strlen(name);
    key += strspn(key, SPACES);
    return strncasecmp(key, name, length) == 0 && !key[length + strspn(key + length, SPACES)];
}

const json_t *wf_fields_find(const json_t *fields, const char *name) {
    const json_t *found = json_object_get(fields, name), *value;
    if (found)
        return found;
    const char *key;
    json_object_foreach((json_t *)fields, key, value) {
        if (!wf_fields_is_variant(key, name))
            continue;
        if (found)
            return NULL;
        found = value;
    }
    return found;
}

const json_t *wf_fields_value(const json_t *fields, const char *name) {
    const json_t *value = wf_fields_find(fields, name);
    return json_is_null(value) ? NULL : value;
}

const char *wf_fields_describe(const json_t *value) {
    static const char *const types[] = {
        [JSON_OBJECT] = "an object", [JSON_ARRAY] = "a list",  [JSON_STRING] = "a string",
        [JSON_INTEGER] = "a number", [JSON_REAL] = "a number", [JSON_TRUE] = "true",
        [JSON_FALSE] = "false",      [JSON_NULL] = "null"};
    return value ? types[json_typeof(value)] : "missing";
}

weft_status wf_fields_append_text(wf_buffer *out, const json_t *value, const char *name) {
    if (json_is_string(value))
        return wf_buffer_append(out, json_string_value(value), json_string_length(value));
    if (json_is_integer(value))
        return wf_buffer_format(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    if (json_is_real(value))
        return wf_json_format_number(out, json_real_value(value));
    return wf_fail(WEFT_ERROR_FORMAT, "\"%s\" is %s; make it a string, or remove the record", name,
                   wf_fields_describe(value));
}

weft_status wf_fields_unquote(json_t **out, const json_t *value) {
    *out = NULL;
    json_error_t error;
    if (json_is_string(value))
        WF_TRY(wf_json_decode(out, &error, json_string_value(value), json_string_length(value),
                              JSON_ALLOW_NUL));
    if (!*out)
        *out = json_incref((json_t *)value);
    return WEFT_OK;
}
