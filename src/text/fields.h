/* Reading the parts of tokenizer.json, with messages that name the part at fault. */
#ifndef WF_TEXT_FIELDS_H
#define WF_TEXT_FIELDS_H

#include "io/json_fields.h"
#include "text/table.h"

wf_bytes wf_json_bytes(const json_t *string);

/* These fail when the field is absent. Outputs are borrowed from `object`. */
weft_status wf_field_bytes(wf_bytes *out, const json_t *object, const char *name);
weft_status wf_field_character(wf_bytes *out, const json_t *object, const char *name);
weft_status wf_field_array(const json_t **out, const json_t *object, const char *name);
weft_status wf_field_count(size_t *out, const json_t *object, const char *name);

/* An index into `choices`, which ends with NULL. An absent field leaves `*value` alone. */
weft_status wf_field_choice(int *value, const json_t *object, const char *name,
                            const char *const *choices);

enum {
    WF_MOST_TOKENS = 1 << 24
};

weft_status wf_json_token_id(int32_t *out, const json_t *value);

typedef struct wf_component {
    const char *type;
    weft_status (*read)(void *target, const json_t *json);
} wf_component;

/* One of the file's sections, such as the normalizer. */
typedef struct wf_section {
    const char *name;
    const char *sequence_field; /* where a Sequence lists its parts */
    const wf_component *components;
    size_t component_count;
} wf_section;

/* Reads each component of the section, if `root` has it, in order. Others are refused by name. */
weft_status wf_section_read(void *target, const wf_section *section, const json_t *root);

#endif
