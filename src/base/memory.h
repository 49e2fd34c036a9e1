/* Allocation and checked sizes. All of Weft's own heap memory comes from here. */
#ifndef WF_BASE_MEMORY_H
#define WF_BASE_MEMORY_H

#include "base/error.h"

#define WF_COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define WF_SWAP(a, b)                                                                              \
    do {                                                                                           \
        __typeof__(a) held = (a);                                                                  \
        (a) = (b);                                                                                 \
        (b) = held;                                                                                \
    } while (0)

/* Zeroed. NULL only on failure, with the message set; a count of 0 still gives a pointer. */
void *wf_alloc(size_t count, size_t size) __attribute__((malloc));
void wf_free(void *memory);

/* WF_TRY(WF_NEW(rows, count)); */
#define WF_NEW(pointer, count)                                                                     \
    (((pointer) = wf_alloc((size_t)(count), sizeof(__typeof__(*(pointer))))) ? WEFT_OK             \
                                                                             : WEFT_ERROR_MEMORY)

/* Grows an array, by doubling, until `capacity` (a size_t) is at least `needed`. New elements are
 * not zeroed. On failure the array is as it was. */
#define WF_RESERVE(pointer, capacity, needed)                                                      \
    wf_reserve(&(pointer), &(capacity), (size_t)(needed), sizeof(__typeof__(*(pointer))))
weft_status wf_reserve(void *pointer_address, size_t *capacity, size_t needed, size_t size);

/* Sizes stick at INT64_MAX instead of wrapping, which no allocation or file can satisfy. Both
 * operands must not be negative. */
int64_t wf_size_add(int64_t a, int64_t b);
int64_t wf_size_multiply(int64_t a, int64_t b);

static inline int64_t wf_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t wf_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t wf_divide_up(int64_t value, int64_t unit) {
    return value / unit + (value % unit != 0);
}

static inline int64_t wf_round_up(int64_t value, int64_t unit) {
    return wf_size_multiply(wf_divide_up(value, unit), unit);
}

#endif
