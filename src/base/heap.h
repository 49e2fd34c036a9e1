/* A priority queue that gives the least key first, and among equal keys the least item. */
#ifndef WF_BASE_HEAP_H
#define WF_BASE_HEAP_H

#include "base/memory.h"

typedef struct wf_heap_entry {
    int64_t key;
    int32_t item;
} wf_heap_entry;

/* Zeroed, it is empty; wf_free `entries`. */
typedef struct wf_heap {
    wf_heap_entry *entries;
    size_t count;
    size_t capacity;
} wf_heap;

static inline bool wf_heap_precedes(wf_heap_entry a, wf_heap_entry b) {
    return a.key < b.key || (a.key == b.key && a.item < b.item);
}

static inline weft_status wf_heap_push(wf_heap *heap, int64_t key, int32_t item) {
    if (heap->count == heap->capacity)
        WF_TRY(WF_RESERVE(heap->entries, heap->capacity, heap->count + 1));
    wf_heap_entry entry = {key, item};
    size_t at = heap->count++;
    for (; at > 0 && wf_heap_precedes(entry, heap->entries[(at - 1) / 2]); at = (at - 1) / 2)
        heap->entries[at] = heap->entries[(at - 1) / 2];
    heap->entries[at] = entry;
    return WEFT_OK;
}

/* The heap must not be empty. */
static inline wf_heap_entry wf_heap_pop(wf_heap *heap) {
    wf_heap_entry *entries = heap->entries, least = entries[0], last = entries[--heap->count];
    size_t at = 0;
    for (size_t child = 1; child < heap->count; at = child, child = 2 * at + 1) {
        child += child + 1 < heap->count && wf_heap_precedes(entries[child + 1], entries[child]);
        if (!wf_heap_precedes(entries[child], last))
            break;
        entries[at] = entries[child];
    }
    entries[at] = last;
    return least;
}

#endif
