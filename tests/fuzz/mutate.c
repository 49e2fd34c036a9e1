#include "mutate.h"

#include "base/random.h"
#include "io/json.h"

#include <string.h>

enum {
    MOST_PLACES = 2048
};

/* A member of an object, or with no key an item of an array. */
typedef struct place {
    json_t *parent, *value;
    const char *key;
    size_t index;
} place;

typedef struct mutation {
    uint64_t seed, draws;
    fuzz_byte_mutator for_strings;
    place places[MOST_PLACES];
    size_t count;
} mutation;

static size_t draw(mutation *m, size_t below) {
    return wf_random_bits(m->seed, m->draws++) % below;
}

static void list_places(mutation *m, json_t *parent) {
    void *at = json_object_iter(parent);
    for (size_t i = 0; (at || i < json_array_size(parent)) && m->count < MOST_PLACES; i++) {
        json_t *value = at ? json_object_iter_value(at) : json_array_get(parent, i);
        m->places[m->count++] = (place){parent, value, json_object_iter_key(at), i};
        list_places(m, value);
        at = json_object_iter_next(parent, at);
    }
}

static json_t *awkward_value(mutation *m) {
    static const char *const texts[] = {
        "null", "true", "false",  "\"\"", "\"\\u0000\"", "\"a\\u0000b\"", "\"é中\"", "\" \"", "[]",
        "[[]]", "{}",   "[null]", "-0.0", "0.5",         "1e308",         "-1e308",  "1e-320"};
    return json_loads(texts[draw(m, WF_COUNT(texts))], JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
}

/* Beside the old one, beside a power of two, or small. */
static json_t *other_integer(mutation *m, const json_t *old) {
    static const int powers[] = {8, 10, 16, 24, 31, 32, 53, 62, 63};
    const uint64_t near[] = {(uint64_t)json_integer_value(old),
                             UINT64_C(1) << powers[draw(m, WF_COUNT(powers))], draw(m, 4)};
    return json_integer((json_int_t)(near[draw(m, WF_COUNT(near))] + draw(m, 3) - 1));
}

/* NULL if it is no longer UTF-8. */
static json_t *other_string(mutation *m, const json_t *old) {
    char text[1024];
    size_t length = json_string_length(old);
    if (length > sizeof text)
        return NULL;
    memcpy(text, json_string_value(old), length);
    if (m->for_strings && length > 0)
        return json_stringn(text, m->for_strings((uint8_t *)text, length, sizeof text));
    return json_stringn(text, draw(m, length + 1));
}

static json_t *other_value(mutation *m, const json_t *old) {
    size_t choice = draw(m, 4);
    if (choice == 0)
        return awkward_value(m);
    if (choice == 1)
        return json_deep_copy(m->places[draw(m, m->count)].value);
    return json_is_string(old) ? other_string(m, old) : other_integer(m, old);
}

/* Removes a value, adds a copy of another beside it, or replaces it. */
static void change(mutation *m) {
    place at = m->places[draw(m, m->count)], other = m->places[draw(m, m->count)];
    size_t choice = draw(m, 8);
    if (choice == 0 && at.key)
        json_object_del(at.parent, at.key);
    else if (choice == 0)
        json_array_remove(at.parent, at.index);
    else if (choice == 1 && at.key)
        json_object_set_new(at.parent, other.key, json_deep_copy(other.value));
    else if (choice == 1)
        json_array_insert_new(at.parent, draw(m, at.index + 1), json_deep_copy(at.value));
    else if (at.key)
        json_object_set_new(at.parent, at.key, other_value(m, at.value));
    else
        json_array_set_new(at.parent, at.index, other_value(m, at.value));
}

/* Narrows `*text` to the part or the line around a byte, whichever is JSON. */
static json_t *parse_around(wf_bytes *text, const char *byte) {
    wf_bytes rest = *text;
    do
        *text = fuzz_take_part(&rest);
    while (rest.data && rest.data <= byte);
    json_t *root = json_loadb(text->data, text->length, JSON_ALLOW_NUL, NULL);
    const char *start = byte, *end = byte, *limit = text->data + text->length;
    if (root || byte >= limit)
        return root;
    while (start > text->data && start[-1] != '\n')
        start--;
    while (end < limit && *end != '\n')
        end++;
    *text = (wf_bytes){start, (size_t)(end - start)};
    return json_loadb(text->data, text->length, JSON_ALLOW_NUL, NULL);
}

size_t fuzz_mutate_json(char *data, size_t size, size_t capacity, uint64_t seed,
                        fuzz_byte_mutator for_strings) {
    static mutation m;
    m.seed = seed;
    m.draws = m.count = 0;
    m.for_strings = for_strings;
    wf_bytes old = {data, size};
    json_t *root = size > 0 ? parse_around(&old, data + draw(&m, size)) : NULL;
    wf_buffer text = {0};
    list_places(&m, root);
    if (m.count > 0) {
        change(&m);
        assert_ok(wf_json_format(&text, root, 0));
    }
    size_t start = (size_t)(old.data - data), new_size = size - old.length + text.length;
    bool fits = text.length > 0 && new_size <= capacity;
    if (fits) {
        memmove(data + start + text.length, old.data + old.length, size - start - old.length);
        memcpy(data + start, text.data, text.length);
    }
    wf_buffer_release(&text);
    json_decref(root);
    return fits ? new_size : 0;
}
