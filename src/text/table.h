/* Two flat hash tables. Zeroed, each is empty. */
#ifndef WF_TEXT_TABLE_H
#define WF_TEXT_TABLE_H

#include "base/text.h"

/* From a pair of numbers, neither negative, to a third. */
typedef struct wf_pairs {
    struct wf_pair_slot {
        int32_t first_plus_one; /* 0 in a free slot */
        int32_t second;
        int32_t value;
    } * slots;
    size_t count;
    size_t capacity; /* a power of two */
} wf_pairs;

/* The pair's slot, or the free one where it belongs. The table must have some capacity. */
static inline struct wf_pair_slot *wf_pairs_slot(const wf_pairs *pairs, int32_t first,
                                                 int32_t second) {
    uint64_t key = (uint64_t)first << 32 | (uint64_t)second;
    for (size_t at = (size_t)((key * 0x9e3779b97f4a7c15U) >> 32);; at++) {
        struct wf_pair_slot *slot = &pairs->slots[at & (pairs->capacity - 1)];
        if (!slot->first_plus_one || (slot->first_plus_one == first + 1 && slot->second == second))
            return slot;
    }
}

/* -1 when absent. */
static inline int32_t wf_pairs_find(const wf_pairs *pairs, int32_t first, int32_t second) {
    if (pairs->count == 0)
        return -1;
    const struct wf_pair_slot *slot = wf_pairs_slot(pairs, first, second);
    return slot->first_plus_one ? slot->value : -1;
}

weft_status wf_pairs_set(wf_pairs *pairs, int32_t first, int32_t second, int32_t value);
void wf_pairs_release(wf_pairs *pairs);

/* Borrowed bytes, with no terminator. */
typedef struct wf_bytes {
    const char *data;
    size_t length;
} wf_bytes;

/* Distinct byte strings, numbered in the order in which they came. */
typedef struct wf_strings {
    struct wf_string_slot {
        uint32_t hash;
        int32_t index_plus_one; /* 0 in a free slot */
    } * slots;
    size_t capacity; /* a power of two */
    wf_buffer bytes;
    size_t *ends; /* [count], into `bytes` */
    size_t count;
    size_t end_capacity;
} wf_strings;

/* -1 when absent. */
int32_t wf_strings_find(const wf_strings *strings, wf_bytes text);

/* Finds `text` or adds it, in which case `*index` is the count before the call. */
weft_status wf_strings_add(int32_t *index, wf_strings *strings, wf_bytes text);

/* Valid until the next addition. */
static inline wf_bytes wf_strings_get(const wf_strings *strings, int32_t index) {
    size_t start = index > 0 ? strings->ends[index - 1] : 0;
    return (wf_bytes){strings->bytes.data + start, strings->ends[index] - start};
}

void wf_strings_release(wf_strings *strings);

#endif
