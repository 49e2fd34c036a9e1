#include "data/record.h"

#include "base/memory.h"
#include "data/messages.h"
#include "data/shape.h"

#include <math.h>
#include <weft/batch.h>

/* A whole number may be written as 7.0, as data frames do. */
static weft_status read_ids(wf_ids *out, const json_t *list, const char *name, bool are_labels) {
    if (!json_is_array(list))
        return wf_fail(WEFT_ERROR_FORMAT, "\"%s\" is %s; make it a list of token ids", name,
                       wf_fields_describe(list));
    WF_TRY(WF_RESERVE(out->items, out->capacity, json_array_size(list)));
    for (out->count = 0; out->count < json_array_size(list); out->count++) {
        const json_t *item = json_array_get(list, out->count);
        double id = json_number_value(item);
        if (!json_is_number(item))
            return wf_fail(WEFT_ERROR_FORMAT, "%s[%zu] is %s, not a token id", name, out->count,
                           wf_fields_describe(item));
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
                       name, wf_fields_describe(list));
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
                           wf_fields_describe(item));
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

weft_status wf_encode_ids(wf_example *out, const wf_subject *from) {
    const json_t *labels = wf_fields_value(from->fields, "labels");
    const json_t *mask = wf_fields_value(from->fields, "attention_mask");
    WF_TRY(read_ids(&out->ids, from->lead.value, "input_ids", false));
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

typedef enum column {
    NO_COLUMN,
    TEXT,
    PROMPT,
    MESSAGES
} column;

/* A record has the first shape whose fields it has. In a preference pair, "chosen" and "rejected"
 * take the place of the answer, and pairs come last unless they are what is wanted. */
static const struct record_shape {
    const char *lead;   /* NULL for a pair whose answers hold their prompt */
    const char *answer; /* NULL when the lead holds everything */
    column renamed_by;  /* the setting that can give the lead another name */
    bool takes_pairs;
    weft_status (*encode)(wf_example *out, const wf_subject *from);
} shapes[] = {
    {"input_ids", NULL, NO_COLUMN, false, wf_encode_ids},
    {"messages", NULL, MESSAGES, true, wf_encode_messages},
    {"conversations", NULL, NO_COLUMN, true, wf_encode_messages},
    {"conversation", NULL, NO_COLUMN, true, wf_encode_messages},
    {"prompt", "completion", PROMPT, true, wf_encode_completion},
    {"prompt", "response", PROMPT, false, wf_encode_completion},
    {"instruction", "output", NO_COLUMN, true, wf_encode_instruction},
    {"instruction", "response", NO_COLUMN, false, wf_encode_instruction},
    {"question", "answer", NO_COLUMN, true, wf_encode_instruction},
    {"text", NULL, TEXT, false, wf_encode_text},
    {NULL, NULL, NO_COLUMN, true, wf_encode_completion},
};

static wf_named_field take_field(const json_t *fields, const char *given, const char *usual) {
    const char *name = given ? given : usual;
    return (wf_named_field){name, name ? wf_fields_value(fields, name) : NULL};
}

static const char *given_lead(const struct record_shape *shape, const wf_columns *columns) {
    const char *const names[] = {NULL, columns->text, columns->prompt, columns->messages};
    return names[shape->renamed_by];
}

/* Naming columns rules out the shapes that have none of them. Text files stay readable. */
static bool is_allowed(const struct record_shape *shape, const json_t *fields,
                       const wf_columns *columns, bool as_pair) {
    if (given_lead(shape, columns) || (shape->renamed_by == TEXT && json_object_size(fields) == 1))
        return true;
    if (columns->prompt || columns->messages || (columns->text && !as_pair))
        return false;
    return as_pair ||
           (columns->completion ? shape->answer != NULL : !columns->chosen && !columns->rejected);
}

static bool fits(wf_subject *out, const struct record_shape *shape, const wf_columns *columns,
                 bool as_pair) {
    const json_t *fields = out->fields;
    out->lead = take_field(fields, given_lead(shape, columns), shape->lead);
    if ((shape->lead && !out->lead.value) || !is_allowed(shape, fields, columns, as_pair))
        return false;
    out->answer = take_field(fields, columns->chosen, "chosen");
    out->rival = take_field(fields, columns->rejected, "rejected");
    bool has_pair = out->answer.value && out->rival.value;
    if (as_pair)
        return shape->takes_pairs && has_pair;
    out->answer = take_field(fields, shape->answer ? columns->completion : NULL, shape->answer);
    out->rival = (wf_named_field){0};
    size_t turns = json_array_size(out->lead.value);
    if (has_pair && shape->encode == wf_encode_messages && turns > 0)
        return wf_message_is_answer(json_array_get(out->lead.value, turns - 1));
    return shape->lead && (!shape->answer || out->answer.value);
}

/* Fills in the subject's named fields. */
static const struct record_shape *find_shape(wf_subject *out, const wf_columns *columns,
                                             bool wants_pair) {
    for (int as_pair = wants_pair; as_pair < 2; as_pair++)
        for (size_t i = 0; i < WF_COUNT(shapes); i++)
            if (fits(out, &shapes[i], columns, as_pair))
                return &shapes[i];
    return NULL;
}

static weft_status check_text(const json_t *value, const wf_columns *columns) {
    if (json_is_string(value))
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_FORMAT, "\"%s\" is %s; make it a string, or remove the record",
                   wf_columns_text(columns), wf_fields_describe(value));
}

static weft_status list_fields(wf_buffer *out, const json_t *fields) {
    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)fields, key, value) {
        if (out->length < WF_MESSAGE_SIZE / 4)
            WF_TRY(wf_buffer_format(out, "%s\"%.64s\"%s", out->length ? ", " : "", key,
                                    json_is_null(value) ? " (null)" : ""));
    }
    return out->length > 0 ? WEFT_OK : wf_buffer_format(out, "none");
}

/* The field that holds a list of records, as in {"data": [{"text": ...}]}, or NULL. */
static const char *wrapping_field(const json_t *fields, const wf_columns *columns,
                                  bool wants_pair) {
    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)fields, key, value) {
        const json_t *item = json_array_get(value, 0);
        if (json_is_object(item) && find_shape(&(wf_subject){item}, columns, wants_pair))
            return key;
    }
    return NULL;
}

static weft_status explain_shape(const json_t *fields, const char *names, const wf_columns *columns,
                                 bool wants_pair) {
    const char *const given[][2] = {{columns->text, "text"},
                                    {columns->prompt, "prompt"},
                                    {columns->completion, "completion"},
                                    {columns->messages, "messages"},
                                    {columns->chosen, "chosen"},
                                    {columns->rejected, "rejected"}};
    for (size_t i = 0; i < WF_COUNT(given); i++)
        if (given[i][0] && !wf_fields_value(fields, given[i][0]))
            return wf_fail(WEFT_ERROR_FORMAT,
                           "the record has no \"%s\" field (it has %s); correct data.columns.%s",
                           given[i][0], names, given[i][1]);
    return wf_fail(
        WEFT_ERROR_FORMAT, "the record %s (it has %s); set %s",
        wants_pair ? "is not a preference pair, which train.objective=dpo needs"
                   : "has no shape that Weft knows",
        names,
        wants_pair ? "data.columns.chosen and data.columns.rejected to the fields that hold the "
                     "two answers"
                   : "data.columns.text to the field that holds the text, data.columns.prompt and "
                     "data.columns.completion to a prompt and its answer, or data.columns.messages "
                     "to a chat");
}

static weft_status refuse_shape(const json_t *fields, const wf_columns *columns, bool wants_pair) {
    const json_t *text = wf_fields_find(fields, wf_columns_text(columns));
    if (json_is_null(text) && !wants_pair)
        return check_text(text, columns);
    const char *wrapper = wrapping_field(fields, columns, wants_pair);
    if (wrapper)
        return wf_fail(
            WEFT_ERROR_FORMAT,
            "the records are inside the field \"%.64s\", and Weft reads only those at the "
            "top of a file; take them out, as with jq -c '.[\"%.64s\"][]' FILE > records.jsonl",
            wrapper, wrapper);
    wf_buffer names = {0};
    weft_status status = list_fields(&names, fields);
    if (status == WEFT_OK)
        status = explain_shape(fields, names.data, columns, wants_pair);
    wf_buffer_release(&names);
    return status;
}

void wf_columns_digest(wf_hasher *hasher, const wf_columns *columns) {
    const char *const names[] = {columns->text,     columns->prompt, columns->completion,
                                 columns->messages, columns->chosen, columns->rejected};
    for (size_t i = 0; i < WF_COUNT(names); i++)
        wf_hasher_add_text(hasher, names[i] ? names[i] : "");
}

static weft_status encode_side(wf_example *out, const struct record_shape *shape,
                               const wf_subject *from) {
    size_t first = out->ids.count;
    WF_TRY(shape->encode(out, from));
    for (size_t i = first + 1; i < out->labels.count; i++)
        if (out->labels.items[i] != WEFT_NO_TARGET)
            return WEFT_OK;
    return wf_fail(WEFT_ERROR_FORMAT, "\"%s\" has no answer from the assistant", from->answer.name);
}

static weft_status encode_pair(wf_example *out, const struct record_shape *shape, wf_subject from) {
    WF_TRY(encode_side(out, shape, &from));
    out->chosen_length = (int64_t)out->ids.count;
    wf_named_field chosen = from.answer;
    from.answer = from.rival;
    from.rival = chosen;
    return encode_side(out, shape, &from);
}

weft_status wf_record_encode(wf_example *out, const json_t *fields, const wf_record *record,
                             const wf_record_rules *rules, wf_encoder *encoder) {
    *out = (wf_example){.ids = out->ids, .labels = out->labels};
    out->ids.count = out->labels.count = 0;
    wf_subject from = {fields, .record = record, .rules = rules, .encoder = encoder};
    const struct record_shape *shape = find_shape(&from, &rules->columns, rules->wants_pairs);
    if (!shape)
        return refuse_shape(fields, &rules->columns, rules->wants_pairs);
    if (shape->encode == wf_encode_ids)
        return wf_encode_ids(out, &from);
    if (shape->renamed_by == TEXT)
        WF_TRY(check_text(from.lead.value, &rules->columns));
    if (!encoder)
        return wf_fail(WEFT_ERROR_SETTINGS, "text needs a tokenizer; set tokenizer.path");
    out->largest_possible_id = wf_max(rules->tokenizer_size - 1, rules->end_id);
    if (rules->wants_pairs)
        return encode_pair(out, shape, from);
    out->remarks = from.rival.value ? 1U << WF_REMARK_PAIR : 0;
    return shape->encode(out, &from);
}

weft_status wf_record_is_text(bool *out, const json_t *fields, const wf_columns *columns) {
    const struct record_shape *shape = find_shape(&(wf_subject){fields}, columns, false);
    *out = shape ? shape->encode != wf_encode_ids : wf_record_has_text_prompt(fields, columns);
    return shape || *out ? WEFT_OK : refuse_shape(fields, columns, false);
}

weft_status wf_record_text(const json_t **out, const json_t *fields, const wf_columns *columns) {
    *out = wf_fields_value(fields, wf_columns_text(columns));
    if (*out)
        return check_text(*out, columns);
    bool is_text;
    return wf_record_is_text(&is_text, fields, columns);
}

static weft_status append_strings(wf_buffer *out, const json_t *value) {
    const char *key;
    const json_t *member;
    json_object_foreach((json_t *)value, key, member) {
        WF_TRY(append_strings(out, member));
    }
    for (size_t i = 0; i < json_array_size(value); i++)
        WF_TRY(append_strings(out, json_array_get(value, i)));
    if (!json_is_string(value))
        return WEFT_OK;
    WF_TRY(wf_buffer_append(out, json_string_value(value), json_string_length(value)));
    return wf_buffer_append(out, "\n", 1);
}

weft_status wf_record_words(json_t **out, const json_t *fields, const wf_columns *columns) {
    const json_t *text;
    bool has_words = false;
    *out = NULL;
    WF_TRY(wf_record_text(&text, fields, columns));
    if (!text)
        WF_TRY(wf_record_is_text(&has_words, fields, columns));
    if (!has_words) {
        *out = json_incref((json_t *)text);
        return WEFT_OK;
    }
    wf_buffer words = {0};
    weft_status status = append_strings(&words, fields);
    if (status == WEFT_OK &&
        !(*out = json_stringn_nocheck(words.data ? words.data : "", words.length)))
        status = wf_fail(WEFT_ERROR_MEMORY, "out of memory");
    wf_buffer_release(&words);
    return status;
}
