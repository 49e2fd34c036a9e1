/* A table's cells as a record's fields. */
#include "data/table.h"

#include "data/field_kind.h"
#include "io/json.h"

#include <string.h>

/* As opposed to an answer that happens to be JSON. */
static bool is_message_list(const json_t *value) {
    const json_t *first = json_array_get(value, 0);
    return (json_object_get(first, "role") &&
            (json_object_get(first, "content") || json_object_get(first, "tool_calls"))) ||
           (json_object_get(first, "from") && json_object_get(first, "value"));
}

/* In JSON, or as Python prints a list. */
static bool starts_as_messages(const char *cell) {
    const char *key = cell + strspn(cell, "[{ \n");
    return (*key == '"' || *key == '\'') && memchr(cell, '{', (size_t)(key - cell)) &&
           (wf_text_starts_with(key + 1, "role") || wf_text_starts_with(key + 1, "content"));
}

/* A cell holds JSON only where its field can be a list. `*out` is NULL when out of memory. */
static weft_status read_cell(json_t **out, const char *name, const char *cell, wf_field_kind kind) {
    const char *start = cell + strspn(cell, " \t\n");
    bool takes_list = kind != WF_FIELD_UNREAD && kind != WF_FIELD_STRING;
    *out = takes_list && kind != WF_FIELD_EITHER && !*start ? json_null() : NULL;
    if (takes_list && *start == '[') {
        json_error_t error;
        WF_TRY(wf_json_decode(out, &error, cell, strlen(cell),
                              JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES));
        if (!*out &&
            (kind == WF_FIELD_LIST || (kind == WF_FIELD_EITHER && starts_as_messages(start))))
            return wf_fail(WEFT_ERROR_FORMAT,
                           "the cell under \"%s\" is not valid JSON (%s); write a list as JSON, "
                           "with json.dumps in Python",
                           name, error.text);
        if (kind == WF_FIELD_EITHER && !is_message_list(*out)) {
            json_decref(*out);
            *out = NULL;
        }
    }
    *out = *out ? *out : json_string_nocheck(cell);
    return WEFT_OK;
}

weft_status wf_table_parse(json_t **fields, const wf_record *record, const wf_columns *columns) {
    *fields = json_object();
    for (const char *name = record->bytes, *cell; name < record->bytes + record->length;
         name = wf_table_next_cell(cell)) {
        cell = wf_table_next_cell(name);
        wf_field_kind kind = wf_field_kind_of(name, columns);
        if (kind != WF_FIELD_UNREAD && json_object_get(*fields, name))
            return wf_fail(WEFT_ERROR_FORMAT, "two columns are named \"%s\"; rename one", name);
        json_t *value;
        WF_TRY(read_cell(&value, name, cell, kind));
        WF_TRY(wf_json_set(*fields, name, value));
    }
    return WEFT_OK;
}
