#include "text/template/value.h"

#include "text/unicode.h"

#include <string.h>

wf_bytes wf_bytes_of(const char *text) {
    return (wf_bytes){text, strlen(text)};
}

bool wf_bytes_start_with(wf_bytes bytes, wf_bytes prefix) {
    return prefix.length <= bytes.length && memcmp(bytes.data, prefix.data, prefix.length) == 0;
}

bool wf_bytes_are(wf_bytes bytes, const char *text) {
    return bytes.length == strlen(text) && memcmp(bytes.data, text, bytes.length) == 0;
}

wf_bytes wf_bytes_part(wf_bytes bytes, size_t start, size_t end) {
    return (wf_bytes){bytes.data + start, end - start};
}

size_t wf_bytes_find(wf_bytes bytes, wf_bytes part, size_t from) {
    for (; from + part.length <= bytes.length; from++)
        if (part.length == 0 || (bytes.data[from] == part.data[0] &&
                                 memcmp(bytes.data + from, part.data, part.length) == 0))
            return from;
    return SIZE_MAX;
}

wf_value wf_undefined(wf_bytes name) {
    return (wf_value){WF_UNDEFINED, .text = name};
}

wf_value wf_boolean(bool truth) {
    return (wf_value){WF_BOOLEAN, .integer = truth};
}

wf_value wf_integer(int64_t integer) {
    return (wf_value){WF_INTEGER, .integer = integer};
}

wf_value wf_real(double real) {
    return (wf_value){WF_REAL, .real = real};
}

wf_value wf_string(wf_bytes text) {
    return (wf_value){WF_STRING, .text = text};
}

wf_value wf_list_new(wf_work *work, wf_kind kind, size_t capacity) {
    return (wf_value){kind, .list = {wf_work_alloc(work, capacity, sizeof(wf_value))}};
}

void wf_list_add(wf_work *work, wf_value *list, wf_value item) {
    if (wf_work_ok(work) && list->list.items)
        list->list.items[list->list.count++] = item;
}

wf_value wf_map_new(wf_work *work, wf_kind kind) {
    wf_map *map = wf_work_alloc(work, 1, sizeof *map);
    return map ? (wf_value){kind, .map = map} : wf_undefined(wf_bytes_of(""));
}

static bool is_same_key(wf_work *work, const wf_value *a, const wf_value *b) {
    if (a->kind != WF_STRING || b->kind != WF_STRING)
        return wf_value_equal(work, *a, *b);
    return a->text.length == b->text.length && wf_bytes_start_with(a->text, b->text);
}

const wf_value *wf_map_find(wf_work *work, const wf_map *map, wf_value key) {
    if (!wf_work_spend(work, map->count / 16))
        return NULL;
    for (size_t i = 0; i < map->count; i++)
        if (is_same_key(work, &map->entries[i].key, &key))
            return &map->entries[i].value;
    return NULL;
}

static void add_entry(wf_work *work, wf_map *map, wf_value key, wf_value value) {
    if (map->count == map->capacity) {
        wf_map_entry *entries = wf_work_alloc(work, 2 * map->count + 4, sizeof *entries);
        if (!entries)
            return;
        if (map->count > 0)
            memcpy(entries, map->entries, map->count * sizeof *entries);
        map->entries = entries;
        map->capacity = 2 * map->count + 4;
    }
    map->entries[map->count++] = (wf_map_entry){key, value};
}

void wf_map_set(wf_work *work, wf_map *map, wf_value key, wf_value value) {
    if (!wf_work_ok(work))
        return;
    wf_value *found = (wf_value *)wf_map_find(work, map, key);
    if (found)
        *found = value;
    else
        add_entry(work, map, key, value);
}

static wf_value from_container(wf_work *work, const json_t *json) {
    if (json_is_array(json)) {
        wf_value list = wf_list_new(work, WF_LIST, json_array_size(json));
        for (size_t i = 0; i < json_array_size(json); i++)
            wf_list_add(work, &list, wf_value_from_json(work, json_array_get(json, i)));
        return list;
    }
    wf_value dict = wf_map_new(work, WF_DICT);
    const char *key;
    const json_t *member;
    json_object_foreach((json_t *)json, key, member) {
        if (dict.kind == WF_DICT)
            add_entry(work, dict.map, wf_string(wf_bytes_of(key)),
                      wf_value_from_json(work, member));
    }
    return dict;
}

wf_value wf_value_from_json(wf_work *work, const json_t *json) {
    if (json_is_string(json))
        return wf_string((wf_bytes){json_string_value(json), json_string_length(json)});
    if (json_is_integer(json))
        return wf_integer(json_integer_value(json));
    if (json_is_real(json))
        return wf_real(json_real_value(json));
    if (json_is_boolean(json))
        return wf_boolean(json_is_true(json));
    if (json_is_null(json) || !wf_work_enter(work))
        return (wf_value){WF_NONE};
    wf_value value = from_container(work, json);
    wf_work_leave(work);
    return value;
}

const char *wf_value_type(wf_value value) {
    static const char *const names[] = {[WF_ABSENT] = "a missing argument",
                                        [WF_UNDEFINED] = "an undefined value",
                                        [WF_NONE] = "none",
                                        [WF_BOOLEAN] = "a boolean",
                                        [WF_INTEGER] = "an integer",
                                        [WF_REAL] = "a float",
                                        [WF_STRING] = "a string",
                                        [WF_LIST] = "a list",
                                        [WF_TUPLE] = "a tuple",
                                        [WF_GENERATOR] = "a generator",
                                        [WF_DICT] = "a dict",
                                        [WF_NAMESPACE] = "a namespace",
                                        [WF_LOOP] = "a loop",
                                        [WF_MACRO] = "a macro",
                                        [WF_BUILTIN] = "a function"};
    return names[value.kind];
}

bool wf_value_is_whole(wf_value value) {
    return value.kind == WF_BOOLEAN || value.kind == WF_INTEGER;
}

bool wf_value_is_number(wf_value value) {
    return wf_value_is_whole(value) || value.kind == WF_REAL;
}

bool wf_value_is_list(wf_value value) {
    return value.kind == WF_LIST || value.kind == WF_TUPLE || value.kind == WF_GENERATOR;
}

bool wf_value_is_given(wf_value argument) {
    return argument.kind != WF_ABSENT && argument.kind != WF_NONE;
}

double wf_value_real(wf_value number) {
    return number.kind == WF_REAL ? number.real : (double)number.integer;
}

bool wf_value_is_true(wf_value value) {
    if (wf_value_is_number(value))
        return wf_value_real(value) != 0;
    if (value.kind == WF_STRING)
        return value.text.length > 0;
    if (value.kind == WF_LIST || value.kind == WF_TUPLE)
        return value.list.count > 0;
    if (value.kind == WF_DICT)
        return value.map->count > 0;
    return wf_value_is_given(value) && value.kind != WF_UNDEFINED;
}

size_t wf_character_count(wf_bytes text) {
    size_t count = 0;
    for (size_t i = 0; i < text.length; i++)
        count += !wf_utf8_is_tail(text.data[i]);
    return count;
}

wf_value wf_value_refuse(wf_work *work, const char *what, wf_value value) {
    if (value.kind == WF_UNDEFINED)
        return wf_work_fail(work, "'%.*s' is undefined", WF_BYTES(value.text));
    return wf_work_fail(work, "cannot %s %s", what, wf_value_type(value));
}

wf_bytes wf_value_text(wf_work *work, wf_value value) {
    if (value.kind == WF_STRING)
        return value.text;
    wf_value_refuse(work, "take as a string", value);
    return wf_bytes_of("");
}

int64_t wf_value_integer(wf_work *work, wf_value value) {
    if (wf_value_is_whole(value))
        return value.integer;
    wf_value_refuse(work, "take as an integer", value);
    return 0;
}

wf_values wf_value_items(wf_work *work, wf_value value) {
    wf_value list = {WF_LIST};
    if (wf_value_is_list(value)) {
        list = value;
    } else if (value.kind == WF_DICT) {
        list = wf_list_new(work, WF_LIST, value.map->count);
        for (size_t i = 0; i < value.map->count; i++)
            wf_list_add(work, &list, value.map->entries[i].key);
    } else if (value.kind == WF_STRING) {
        list = wf_list_new(work, WF_LIST, wf_character_count(value.text));
        for (size_t start = 0, end = 0; start < value.text.length; start = end) {
            wf_utf8_next(value.text.data, &end);
            wf_list_add(work, &list, wf_string(wf_bytes_part(value.text, start, end)));
        }
    } else if (value.kind != WF_UNDEFINED) {
        wf_value_refuse(work, "iterate over", value);
    }
    return wf_work_spend(work, list.list.count / 4) ? list.list : (wf_values){0};
}
