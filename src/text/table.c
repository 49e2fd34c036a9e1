#include "text/table.h"

#include "base/memory.h"

#include <string.h>
#include <xxhash.h>

enum {
    FIRST_CAPACITY = 64,
    MOST_ENTRIES = 1 << 30
};

/* Tables stay at most half full, which keeps a search for something absent short. */
static weft_status next_capacity(size_t *out, size_t count, size_t capacity) {
    if (count >= MOST_ENTRIES)
        return wf_fail(WEFT_ERROR_MEMORY, "a table cannot hold more than %d entries", MOST_ENTRIES);
    *out = capacity ? capacity * 2 : FIRST_CAPACITY;
    return WEFT_OK;
}

static weft_status grow_pairs(wf_pairs *pairs) {
    wf_pairs grown = {.count = pairs->count};
    WF_TRY(next_capacity(&grown.capacity, pairs->count, pairs->capacity));
    WF_TRY(WF_NEW(grown.slots, grown.capacity));
    for (size_t i = 0; i < pairs->capacity; i++) {
        struct wf_pair_slot slot = pairs->slots[i];
        if (slot.first_plus_one)
            *wf_pairs_slot(&grown, slot.first_plus_one - 1, slot.second) = slot;
    }
    wf_free(pairs->slots);
    *pairs = grown;
    return WEFT_OK;
}

weft_status wf_pairs_set(wf_pairs *pairs, int32_t first, int32_t second, int32_t value) {
    if (pairs->count * 2 >= pairs->capacity)
        WF_TRY(grow_pairs(pairs));
    struct wf_pair_slot *slot = wf_pairs_slot(pairs, first, second);
    pairs->count += !slot->first_plus_one;
    *slot = (struct wf_pair_slot){first + 1, second, value};
    return WEFT_OK;
}

void wf_pairs_release(wf_pairs *pairs) {
    wf_free(pairs->slots);
    *pairs = (wf_pairs){0};
}

static uint32_t hash_of(wf_bytes text) {
    return (uint32_t)XXH3_64bits(text.data, text.length);
}

static struct wf_string_slot *string_slot(const wf_strings *strings, wf_bytes text, uint32_t hash) {
    for (size_t at = hash;; at++) {
        struct wf_string_slot *slot = &strings->slots[at & (strings->capacity - 1)];
        if (!slot->index_plus_one)
            return slot;
        if (slot->hash != hash)
            continue;
        wf_bytes held = wf_strings_get(strings, slot->index_plus_one - 1);
        if (held.length == text.length && memcmp(held.data, text.data, text.length) == 0)
            return slot;
    }
}

static weft_status grow_strings(wf_strings *strings) {
    size_t capacity;
    struct wf_string_slot *slots;
    WF_TRY(next_capacity(&capacity, strings->count, strings->capacity));
    WF_TRY(WF_NEW(slots, capacity));
    for (size_t i = 0; i < strings->capacity; i++) {
        if (!strings->slots[i].index_plus_one)
            continue;
        size_t at = strings->slots[i].hash;
        while (slots[at & (capacity - 1)].index_plus_one)
            at++;
        slots[at & (capacity - 1)] = strings->slots[i];
    }
    wf_free(strings->slots);
    strings->slots = slots;
    strings->capacity = capacity;
    return WEFT_OK;
}

int32_t wf_strings_find(const wf_strings *strings, wf_bytes text) {
    if (strings->count == 0)
        return -1;
    return string_slot(strings, text, hash_of(text))->index_plus_one - 1;
}

weft_status wf_strings_add(int32_t *index, wf_strings *strings, wf_bytes text) {
    if (strings->count * 2 >= strings->capacity)
        WF_TRY(grow_strings(strings));
    uint32_t hash = hash_of(text);
    struct wf_string_slot *slot = string_slot(strings, text, hash);
    if (!slot->index_plus_one) {
        WF_TRY(WF_RESERVE(strings->ends, strings->end_capacity, strings->count + 1));
        WF_TRY(wf_buffer_append(&strings->bytes, text.data, text.length));
        strings->ends[strings->count++] = strings->bytes.length;
        *slot = (struct wf_string_slot){hash, (int32_t)strings->count};
    }
    *index = slot->index_plus_one - 1;
    return WEFT_OK;
}

void wf_strings_release(wf_strings *strings) {
    wf_free(strings->slots);
    wf_free(strings->ends);
    wf_buffer_release(&strings->bytes);
    *strings = (wf_strings){0};
}
