#include "text/fields.h"

#include "text/unicode.h"

#include <string.h>

enum {
    DEEPEST_SEQUENCE = 8
};

#define wrong_field(name, wanted) wf_fail(WEFT_ERROR_FORMAT, "\"%s\" must be %s", name, wanted)

wf_bytes wf_json_bytes(const json_t *string) {
    return (wf_bytes){json_string_value(string), json_string_length(string)};
}

weft_status wf_field_bytes(wf_bytes *out, const json_t *object, const char *name) {
    *out = wf_json_bytes(wf_field(object, name));
    return out->data ? WEFT_OK : wrong_field(name, "a string");
}

weft_status wf_field_character(wf_bytes *out, const json_t *object, const char *name) {
    WF_TRY(wf_field_bytes(out, object, name));
    return wf_utf8_only_character(*out) >= 0 ? WEFT_OK : wrong_field(name, "one character");
}

weft_status wf_field_array(const json_t **out, const json_t *object, const char *name) {
    *out = wf_field(object, name);
    return json_is_array(*out) ? WEFT_OK : wrong_field(name, "an array");
}

weft_status wf_field_count(size_t *out, const json_t *object, const char *name) {
    const json_t *value = wf_field(object, name);
    if (!json_is_integer(value) || json_integer_value(value) < 0)
        return wrong_field(name, "a whole number, 0 or more");
    *out = (size_t)json_integer_value(value);
    return WEFT_OK;
}

weft_status wf_field_choice(int *value, const json_t *object, const char *name,
                            const char *const *choices) {
    if (!wf_field(object, name))
        return WEFT_OK;
    wf_bytes text;
    WF_TRY(wf_field_bytes(&text, object, name));
    for (*value = 0; choices[*value]; ++*value)
        if (strcmp(choices[*value], text.data) == 0)
            return WEFT_OK;
    return wf_fail(WEFT_ERROR_UNSUPPORTED, "the %s \"%s\" is not supported", name, text.data);
}

weft_status wf_json_token_id(int32_t *out, const json_t *value) {
    json_int_t id = json_integer_value(value);
    if (!json_is_integer(value) || id < 0 || id >= WF_MOST_TOKENS)
        return wf_fail(WEFT_ERROR_FORMAT, "an id must be a whole number from 0 to %d",
                       WF_MOST_TOKENS - 1);
    *out = (int32_t)id;
    return WEFT_OK;
}

static weft_status refuse_component(const wf_section *section, const char *type) {
    wf_buffer known = {0};
    weft_status status = WEFT_OK;
    for (size_t i = 0; i < section->component_count; i++)
        WF_CHECK(wf_buffer_format(&known, "%s, ", section->components[i].type));
    status = wf_fail(WEFT_ERROR_UNSUPPORTED,
                     "\"%s\" is not supported (Weft has %sSequence); tokenize the data "
                     "beforehand and give it as input_ids",
                     type, known.data ? known.data : "");
done:
    wf_buffer_release(&known);
    return status;
}

static weft_status read_component(void *target, const wf_section *section, const json_t *json,
                                  int depth) {
    wf_bytes type;
    WF_TRY(wf_field_bytes(&type, json, "type"));
    for (size_t i = 0; i < section->component_count; i++) {
        if (strcmp(section->components[i].type, type.data) != 0)
            continue;
        weft_status status = section->components[i].read(target, json);
        return status == WEFT_OK ? WEFT_OK : wf_fail_within(status, "%s", type.data);
    }
    if (strcmp(type.data, "Sequence") != 0)
        return refuse_component(section, type.data);
    if (depth == DEEPEST_SEQUENCE)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "a Sequence may be nested at most %d deep", depth);
    const json_t *parts;
    WF_TRY(wf_field_array(&parts, json, section->sequence_field));
    for (size_t i = 0; i < json_array_size(parts); i++)
        WF_TRY(read_component(target, section, json_array_get(parts, i), depth + 1));
    return WEFT_OK;
}

weft_status wf_section_read(void *target, const wf_section *section, const json_t *root) {
    const json_t *json = wf_field(root, section->name);
    weft_status status = json ? read_component(target, section, json, 0) : WEFT_OK;
    return status == WEFT_OK ? WEFT_OK : wf_fail_within(status, "%s", section->name);
}
