/* Sizes only fall, so the bins that can take the current size form a stack, tightest on top: a bin
 * waits until the size has fallen to its room, and is then tighter than any other. */
#include "data/best_fit.h"

#include "base/memory.h"

enum {
    NONE = -1
};

typedef struct bin {
    int64_t room;
    int64_t link; /* the bin below it in its stack; at the end, its first item */
} bin;

typedef struct size_class {
    int64_t first_item; /* of this size; `items` chains the rest until they are placed */
    int64_t waiting;    /* the stack of bins with this much room */
} size_class;

typedef struct state {
    size_class *sizes; /* [largest + 1] */
    bin *bins;
    size_t bin_count, bin_capacity;
    int64_t ready; /* the stack of bins that the current size fits */
} state;

static void move_top(state *packing, int64_t *from, int64_t *to) {
    int64_t top = *from;
    *from = packing->bins[top].link;
    packing->bins[top].link = *to;
    *to = top;
}

/* Leaves the number of its bin in each item of this size. */
static weft_status place_size(state *packing, int64_t *items, int64_t size, int64_t capacity) {
    size_class *sizes = packing->sizes;
    while (sizes[size].waiting != NONE)
        move_top(packing, &sizes[size].waiting, &packing->ready);
    for (int64_t item = sizes[size].first_item, next; item != NONE; item = next) {
        if (packing->ready == NONE) {
            WF_TRY(WF_RESERVE(packing->bins, packing->bin_capacity, packing->bin_count + 1));
            packing->bins[packing->bin_count] = (bin){.room = capacity, .link = NONE};
            packing->ready = (int64_t)packing->bin_count++;
        }
        next = items[item];
        items[item] = packing->ready;
        int64_t room = packing->bins[packing->ready].room -= size;
        if (room < size)
            move_top(packing, &packing->ready, &sizes[room].waiting);
    }
    return WEFT_OK;
}

/* Puts item `i` at the front of a chain. */
static void chain(int64_t *first, int64_t *items, int64_t i) {
    items[i] = *first;
    *first = i;
}

weft_status wf_best_fit(int64_t *items, int64_t count, int64_t capacity) {
    int64_t largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = wf_max(largest, items[i]);
    state packing = {.ready = NONE};
    weft_status status;
    WF_CHECK(WF_NEW(packing.sizes, largest + 1));
    WF_CHECK(WF_RESERVE(packing.bins, packing.bin_capacity, 1));
    for (int64_t size = 0; size <= largest; size++)
        packing.sizes[size] = (size_class){NONE, NONE};
    for (int64_t i = count - 1; i >= 0; i--) {
        if (items[i] == 0)
            items[i] = NONE;
        else
            chain(&packing.sizes[items[i]].first_item, items, i);
    }
    for (int64_t size = largest; size > 0; size--)
        WF_CHECK(place_size(&packing, items, size, capacity));
    for (size_t i = 0; i < packing.bin_count; i++)
        packing.bins[i].link = NONE;
    for (int64_t i = count - 1; i >= 0; i--)
        if (items[i] != NONE)
            chain(&packing.bins[items[i]].link, items, i);
done:
    wf_free(packing.sizes);
    wf_free(packing.bins);
    return status;
}
