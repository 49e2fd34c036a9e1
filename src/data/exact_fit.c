/* The search looks at sizes, not items, and each bin that it finds is repeated while they last. */
#include "data/exact_fit.h"

#include "base/memory.h"

enum {
    NONE = -1,
    MOST_STEPS = 1 << 28
};

typedef struct size_class {
    int64_t first_item; /* `items` chains the rest until they are placed */
    int64_t left;       /* not placed, nor in the bin that is being chosen */
    int64_t chosen;     /* in that bin */
} size_class;

typedef struct state {
    size_class *sizes; /* [largest + 1] */
    int64_t smallest, largest;
    int64_t steps;
    int64_t bins;
} state;

/* 0 if there is none. */
static int64_t largest_within(state *packing, int64_t room) {
    for (int64_t size = wf_min(room, packing->largest); size >= packing->smallest;
         size--, packing->steps++)
        if (packing->sizes[size].left > 0)
            return size;
    return 0;
}

/* The larger of two that fill the room, or 0. The most plentiful are taken, to keep the choice
 * wide. */
static int64_t first_of_two(state *packing, int64_t room) {
    int64_t best = 0, most = 0;
    for (int64_t size = wf_min(room - packing->smallest, packing->largest); 2 * size >= room;
         size--, packing->steps++) {
        int64_t left = packing->sizes[size].left;
        int64_t pairs =
            2 * size == room ? left / 2 : wf_min(left, packing->sizes[room - size].left);
        best = pairs > most ? size : best;
        most = wf_max(most, pairs);
    }
    return best;
}

static int64_t next_size(state *packing, int64_t room) {
    int64_t largest = largest_within(packing, room);
    if (largest == room || largest == 0)
        return largest;
    int64_t size = first_of_two(packing, room);
    if (size == 0)
        size = largest_within(packing, room - 2 * packing->smallest);
    return size > 0 ? size : largest;
}

/* Leaves the number of its bin in each item that it places. */
static void fill_bins(state *packing, int64_t *items, int64_t capacity) {
    size_class *sizes = packing->sizes;
    for (int64_t room = capacity, size = packing->largest; size > 0;
         size = next_size(packing, room)) {
        sizes[size].left--;
        sizes[size].chosen++;
        room -= size;
    }
    int64_t repeats = INT64_MAX;
    for (int64_t size = packing->smallest; size <= packing->largest; size++, packing->steps += 2)
        if (sizes[size].chosen > 0)
            repeats = wf_min(repeats, 1 + sizes[size].left / sizes[size].chosen);
    for (size_class *class = sizes + packing->smallest; class <= sizes + packing->largest;
         class ++) {
        for (int64_t i = 0; i < repeats * class->chosen; i++) {
            int64_t item = class->first_item;
            class->first_item = items[item];
            items[item] = packing->bins + i / class->chosen;
        }
        class->left -= (repeats - 1) * class->chosen;
        class->chosen = 0;
    }
    packing->bins += repeats;
}

static weft_status chain_bins(int64_t *items, int64_t count, int64_t bins) {
    int64_t *after_first; /* each bin's first item so far, plus one */
    WF_TRY(WF_NEW(after_first, bins));
    for (int64_t i = count - 1; i >= 0; i--) {
        int64_t bin = items[i];
        if (bin == NONE)
            continue;
        items[i] = after_first[bin] - 1;
        after_first[bin] = i + 1;
    }
    wf_free(after_first);
    return WEFT_OK;
}

weft_status wf_exact_fit(bool *done, int64_t *items, int64_t count, int64_t capacity) {
    state packing = {.smallest = 1};
    for (int64_t i = 0; i < count; i++)
        packing.largest = wf_max(packing.largest, items[i]);
    WF_TRY(WF_NEW(packing.sizes, packing.largest + 1));
    for (int64_t i = count - 1; i >= 0; i--) {
        size_class *class = &packing.sizes[items[i]];
        items[i] = items[i] == 0 ? NONE : class->first_item;
        class->first_item = i;
        class->left++;
    }
    while ((packing.largest = largest_within(&packing, capacity)) > 0 &&
           packing.steps < MOST_STEPS) {
        while (packing.sizes[packing.smallest].left == 0)
            packing.smallest++;
        fill_bins(&packing, items, capacity);
    }
    wf_free(packing.sizes);
    *done = packing.largest == 0;
    return *done ? chain_bins(items, count, packing.bins) : WEFT_OK;
}
