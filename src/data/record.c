#include "data/record.h"

#include "base/memory.h"

#include <math.h>
#include <string.h>
#include <strings.h>
#include <weft/batch.h>

/* A record on its way to becoming an example. */
typedef struct subject {
    const json_t *fields;
    const json_t *value; /* of the field that gave it its shape */
    const wf_record *record;
    const wf_record_rules *rules;
    wf_encoder *encoder;
} subject;

static const char *describe(const json_t *value) {
    static const char *const types[] = {
        [JSON_OBJECT] = "an object", [JSON_ARRAY] = "a list",  [JSON_STRING] = "a string",
        [JSON_INTEGER] = "a number", [JSON_REAL] = "a number", [JSON_TRUE] = "true",
        [JSON_FALSE] = "false",      [JSON_NULL] = "null"};
    return types[json_typeof(value)];
}

/* The field of that name, or failing that the only one that differs from it just in case. */
static const json_t *find_field(const json_t *fields, const char *name) {
    const json_t *found = json_object_get(fields, name), *value;
    if (found)
        return found;
    const char *key;
    json_object_foreach((json_t *)fields, key, value) {
        if (strcasecmp(key, name) != 0)
            continue;
        if (found)
            return NULL;
        found = value;
    }
    return found;
}

/* Tables that are written out as JSON give every record every column, with null for none. */
static const json_t *find_value(const json_t *fields, const char *name) {
    const json_t *value = find_field(fields, name);
    return json_is_null(value) ? NULL : value;
}

static weft_status check_text(const json_t *value, const wf_columns *columns) {
    if (json_is_string(value))
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_FORMAT, "\"%s\" is %s; make it a string, or remove the record",
                   wf_columns_text(columns), describe(value));
}

/* Adds the end-of-text token, unless the tokenizer's own template has just done so. */
static weft_status end_text(wf_ids *ids, const subject *from) {
    size_t count = ids->count;
    WF_TRY(wf_encoder_encode(ids, from->encoder, "", 0, WF_ENCODE_LAST | WF_ENCODE_SPECIAL));
    bool is_ended = ids->count > count && ids->items[ids->count - 1] == from->rules->end_id;
    ids->count = count;
    if (is_ended)
        return WEFT_OK;
    WF_TRY(WF_RESERVE(ids->items, ids->capacity, count + 1));
    ids->items[ids->count++] = from->rules->end_id;
    return WEFT_OK;
}

static weft_status encode_text(wf_example *out, const subject *from) {
    WF_TRY(check_text(from->value, &from->rules->columns));
    if (!from->encoder)
        return wf_fail(WEFT_ERROR_SETTINGS, "text needs a tokenizer; set tokenizer.path");
    if (from->rules->end_id < 0)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "text needs an end-of-text token; name one as eos_token in "
                       "tokenizer_config.json, or as eos_token_id in the model's config.json");
    unsigned flags = WF_ENCODE_SPECIAL | (from->record->first ? WF_ENCODE_FIRST : 0U) |
                     (from->record->last ? WF_ENCODE_LAST : 0U);
    out->largest_possible_id = wf_max(from->rules->tokenizer_size - 1, from->rules->end_id);
    WF_TRY(wf_encoder_encode(&out->ids, from->encoder, json_string_value(from->value),
                             json_string_length(from->value), flags));
    return from->record->last ? end_text(&out->ids, from) : WEFT_OK;
}

static const char *ids_field(const wf_columns *columns) {
    (void)columns;
    return "input_ids";
}

/* A whole number may be written as 7.0, as data frames do. */
static weft_status read_ids(wf_ids *out, const json_t *list, const char *name, bool are_labels) {
    if (!json_is_array(list))
        return wf_fail(WEFT_ERROR_FORMAT, "\"%s\" is %s; make it a list of token ids", name,
                       describe(list));
    WF_TRY(WF_RESERVE(out->items, out->capacity, json_array_size(list)));
    for (out->count = 0; out->count < json_array_size(list); out->count++) {
        const json_t *item = json_array_get(list, out->count);
        double id = json_number_value(item);
        if (!json_is_number(item))
            return wf_fail(WEFT_ERROR_FORMAT, "%s[%zu] is %s, not a token id", name, out->count,
                           describe(item));
        if (id != floor(id) || id >= INT32_MAX || (id < 0 && !(are_labels && id == WEFT_NO_TARGET)))
            return wf_fail(WEFT_ERROR_FORMAT,
                           "%s[%zu] is %.15g, which is outside any vocabulary: ids are whole "
                           "numbers from 0%s",
                           name, out->count, id, are_labels ? ", or -100 for no label" : "");
        out->items[out->count] = (int32_t)id;
    }
    return WEFT_OK;
}

static weft_status check_length(const json_t *list, const char *name, size_t count) {
    if (!json_is_array(list))
        return wf_fail(WEFT_ERROR_FORMAT, "\"%s\" is %s; make it a list as long as \"input_ids\"",
                       name, describe(list));
    if (json_array_size(list) != count)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "\"%s\" has %zu items and \"input_ids\" has %zu; give one for each token",
                       name, json_array_size(list), count);
    return WEFT_OK;
}

/* Nothing attends to a position whose mask is 0, so it is no part of the document. */
static weft_status remove_padding(wf_example *out, const json_t *mask) {
    WF_TRY(check_length(mask, "attention_mask", out->ids.count));
    size_t kept = 0;
    for (size_t i = 0; i < out->ids.count; i++) {
        const json_t *item = json_array_get(mask, i);
        if (!json_is_number(item) && !json_is_boolean(item))
            return wf_fail(WEFT_ERROR_FORMAT, "attention_mask[%zu] is %s, not 0 or 1", i,
                           describe(item));
        if (!json_is_true(item) && json_number_value(item) == 0)
            continue;
        if (out->labels.count > 0)
            out->labels.items[kept] = out->labels.items[i];
        out->ids.items[kept++] = out->ids.items[i];
    }
    out->padding = (int64_t)(out->ids.count - kept);
    out->ids.count = kept;
    out->labels.count = out->labels.count > 0 ? kept : 0;
    return WEFT_OK;
}

static weft_status encode_ids(wf_example *out, const subject *from) {
    const json_t *labels = find_value(from->fields, "labels");
    const json_t *mask = find_value(from->fields, "attention_mask");
    WF_TRY(read_ids(&out->ids, from->value, "input_ids", false));
    if (labels) {
        WF_TRY(check_length(labels, "labels", out->ids.count));
        WF_TRY(read_ids(&out->labels, labels, "labels", true));
    }
    if (mask)
        WF_TRY(remove_padding(out, mask));
    for (size_t i = 0; i < out->ids.count; i++)
        out->largest_possible_id = wf_max(
            out->largest_possible_id, wf_max(out->ids.items[i], labels ? out->labels.items[i] : 0));
    return WEFT_OK;
}

/* A record has the first shape whose field it has, unless data.columns names another's. */
static const struct record_shape {
    const char *(*field)(const wf_columns *columns);
    weft_status (*encode)(wf_example *out, const subject *from);
    bool is_text;
} shapes[] = {
    {ids_field, encode_ids, false},
    {wf_columns_text, encode_text, true},
};

static bool has_own_names(const wf_columns *columns) {
    return strcmp(wf_columns_text(columns), "text") != 0;
}

static weft_status refuse_shape(const json_t *fields, const wf_columns *columns) {
    const json_t *value = find_field(fields, wf_columns_text(columns));
    if (value)
        return check_text(value, columns);
    wf_buffer names = {0};
    weft_status status = WEFT_OK;
    const char *key;
    json_object_foreach((json_t *)fields, key, value) {
        if (names.length < WF_MESSAGE_SIZE / 4)
            WF_CHECK(wf_buffer_format(&names, "%s\"%.64s\"", names.length ? ", " : "", key));
    }
    status = wf_fail(WEFT_ERROR_FORMAT,
                     "the record has no \"%s\"%s field (it has %s); set data.columns.text to the "
                     "field that holds the text",
                     wf_columns_text(columns), has_own_names(columns) ? "" : " or \"input_ids\"",
                     names.length ? names.data : "none");
done:
    wf_buffer_release(&names);
    return status;
}

static const struct record_shape *find_shape(const json_t *fields, const wf_columns *columns) {
    for (size_t i = 0; i < WF_COUNT(shapes); i++)
        if ((shapes[i].is_text || !has_own_names(columns)) &&
            find_value(fields, shapes[i].field(columns)))
            return &shapes[i];
    return NULL;
}

void wf_columns_digest(wf_hasher *hasher, const wf_columns *columns) {
    const char *const names[] = {columns->text,     columns->prompt, columns->completion,
                                 columns->messages, columns->chosen, columns->rejected};
    for (size_t i = 0; i < WF_COUNT(names); i++)
        wf_hasher_add_text(hasher, names[i] ? names[i] : "");
}

weft_status wf_record_encode(wf_example *out, const json_t *fields, const wf_record *record,
                             const wf_record_rules *rules, wf_encoder *encoder) {
    out->ids.count = out->labels.count = 0;
    out->largest_possible_id = out->padding = out->chosen_length = 0;
    const struct record_shape *shape = find_shape(fields, &rules->columns);
    if (!shape)
        return refuse_shape(fields, &rules->columns);
    subject from = {fields, find_value(fields, shape->field(&rules->columns)), record, rules,
                    encoder};
    return shape->encode(out, &from);
}

weft_status wf_record_is_text(bool *out, const json_t *fields, const wf_columns *columns) {
    const struct record_shape *shape = find_shape(fields, columns);
    *out = shape && shape->is_text;
    return shape ? WEFT_OK : refuse_shape(fields, columns);
}

weft_status wf_record_text(const json_t **out, const json_t *fields, const wf_columns *columns) {
    *out = find_value(fields, wf_columns_text(columns));
    if (*out)
        return check_text(*out, columns);
    return find_shape(fields, columns) ? WEFT_OK : refuse_shape(fields, columns);
}
