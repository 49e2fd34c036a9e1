#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

static void report_exhaustion(size_t count, size_t size) {
    wf_error_set("out of memory: cannot allocate %zu items of %zu bytes", count, size);
}

static bool is_addressable(size_t count, size_t size) {
    return size == 0 || count <= (size_t)PTRDIFF_MAX / size;
}

void *wf_alloc(size_t count, size_t size) {
    void *memory = is_addressable(count, size) ? calloc(count ? count : 1, size ? size : 1) : NULL;
    if (!memory)
        report_exhaustion(count, size);
    return memory;
}

void wf_free(void *memory) {
    free(memory);
}

void weft_free(void *memory) {
    wf_free(memory);
}

weft_status wf_reserve(void *pointer_address, size_t *capacity, size_t needed, size_t size) {
    if (needed <= *capacity)
        return WEFT_OK;
    size_t count = *capacity * 2 > needed ? *capacity * 2 : needed;
    void *memory;
    memcpy(&memory, pointer_address, sizeof memory);
    memory = is_addressable(count, size) ? realloc(memory, count * size) : NULL;
    if (!memory) {
        report_exhaustion(count, size);
        return WEFT_ERROR_MEMORY;
    }
    memcpy(pointer_address, &memory, sizeof memory);
    *capacity = count;
    return WEFT_OK;
}

int64_t wf_size_add(int64_t a, int64_t b) {
    int64_t sum;
    return __builtin_add_overflow(a, b, &sum) ? INT64_MAX : sum;
}

int64_t wf_size_multiply(int64_t a, int64_t b) {
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}
