/* The runtime's memory: allocations, copies and fills. */
#define _DEFAULT_SOURCE /* NOLINT: for MAP_ANONYMOUS */
#include "cuda/harness/harness.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes) ((void)(address), (void)(bytes))
#define ASAN_UNPOISON_MEMORY_REGION ASAN_POISON_MEMORY_REGION
#endif

enum {
    PAGE = 4096,
    ALIGNMENT = 256,
    PINNED = -1,
    SOILED_BYTES = 1 << 20 /* of a new allocation, which holds anything */
};

/* It ends as near to the page that faults as its alignment allows. */
typedef struct allocation {
    struct allocation *next;
    char *pages, *data;
    size_t bytes, mapped;
    int device; /* or PINNED */
    bool is_guarded;
} allocation;

static allocation *allocations;

static size_t round_up(size_t bytes, size_t unit) {
    return (bytes + unit - 1) / unit * unit;
}

void *harness_map(size_t bytes) {
    bytes = round_up(bytes, PAGE);
    char *mapping = mmap(NULL, bytes + (size_t)2 * PAGE, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    HARNESS_REQUIRE(mapping != MAP_FAILED &&
                        mprotect(mapping + PAGE, bytes, PROT_READ | PROT_WRITE) == 0,
                    "the host has no memory to stand for the device's");
    return mapping + PAGE;
}

static void expose(const allocation *a, bool exposed) {
    if (a->is_guarded)
        HARNESS_REQUIRE(
            mprotect(a->pages, a->mapped, exposed ? PROT_READ | PROT_WRITE : PROT_NONE) == 0,
            "mprotect failed");
}

void harness_expose_device_memory(bool exposed) {
    for (const allocation *a = allocations; a; a = a->next)
        expose(a, exposed);
}

static bool lies_in(int device, const void *address, size_t bytes) {
    for (const allocation *a = allocations; a; a = a->next) {
        uintptr_t offset = (uintptr_t)address - (uintptr_t)a->data;
        if (a->device == device && offset <= a->bytes && bytes <= a->bytes - offset)
            return true;
    }
    return false;
}

bool harness_is_device_memory(const void *address, size_t bytes) {
    return lies_in(harness_device(), address, bytes);
}

bool harness_is_pinned(const void *address, size_t bytes) {
    return lies_in(PINNED, address, bytes);
}

bool harness_overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
    return (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

static size_t total_bytes(void) {
    return (size_t)harness_option("HARNESS_MEMORY_MIB", 8192) << 20;
}

static size_t free_bytes(void) {
    size_t left = total_bytes();
    for (const allocation *a = allocations; a; a = a->next)
        left -= a->device == harness_device() ? a->bytes : 0;
    return left;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    HARNESS_CALL(cudaErrorLaunchFailure);
    *free = free_bytes();
    *total = total_bytes();
    return cudaSuccess;
}

static cudaError_t allocate(void **out, size_t bytes, int device) {
    HARNESS_CALL(cudaErrorLaunchFailure);
    if (device != PINNED && bytes > free_bytes())
        return cudaErrorMemoryAllocation;
    harness_trace("allocate", device == PINNED ? "pinned" : "device");
    allocation *a = malloc(sizeof *a);
    HARNESS_REQUIRE(a && bytes > 0, "an allocation is empty");
    *a = (allocation){allocations, harness_map(bytes), NULL, bytes, round_up(bytes, PAGE), device};
    *out = a->data = a->pages + a->mapped - round_up(bytes, ALIGNMENT);
    memset(a->data, 0xff, bytes < SOILED_BYTES ? bytes : SOILED_BYTES);
    ASAN_POISON_MEMORY_REGION(a->pages, (size_t)(a->data - a->pages));
    ASAN_POISON_MEMORY_REGION(a->data + bytes, round_up(bytes, ALIGNMENT) - bytes);
    a->is_guarded = device != PINNED && !harness_option("HARNESS_UNGUARDED", 0);
    expose(a, false);
    allocations = a;
    return cudaSuccess;
}

static cudaError_t release(void *address, int device) {
    HARNESS_LOCK;
    if (!address)
        return cudaSuccess;
    if (!harness_call_fails()) /* a failed device runs nothing more */
        harness_drain("cudaFree");
    allocation **link = &allocations;
    while (*link && ((*link)->data != address || (*link)->device != device))
        link = &(*link)->next;
    allocation *a = *link;
    HARNESS_REQUIRE(a, "what is freed was not allocated, or not on this device");
    *link = a->next;
    ASAN_UNPOISON_MEMORY_REGION(a->pages, a->mapped);
    munmap(a->pages - PAGE, a->mapped + (size_t)2 * PAGE);
    free(a);
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
    return allocate(devPtr, size, harness_device());
}

cudaError_t cudaMallocHost(void **ptr, size_t size) {
    return allocate(ptr, size, PINNED);
}

cudaError_t cudaFree(void *devPtr) {
    return release(devPtr, harness_device());
}

cudaError_t cudaFreeHost(void *ptr) {
    return release(ptr, PINNED);
}

typedef struct transfer {
    void *to;
    const void *from; /* NULL for a fill */
    size_t bytes;
    int value;
} transfer;

static void run_transfer(const void *context) {
    const transfer *t = context;
    if (t->from)
        memcpy(t->to, t->from, t->bytes);
    else
        memset(t->to, t->value, t->bytes);
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    HARNESS_CALL(cudaErrorLaunchFailure);
    /* With pageable memory the real call is allowed, but makes the host wait. */
    HARNESS_REQUIRE(
        lies_in(kind == cudaMemcpyHostToDevice ? PINNED : harness_device(), src, count) &&
            lies_in(kind == cudaMemcpyDeviceToHost ? PINNED : harness_device(), dst, count),
        "an end is not in the pinned or device memory that the kind says");
    HARNESS_REQUIRE(!harness_overlap(dst, count, src, count), "the ends overlap");
    harness_enqueue(stream, "copy", run_transfer, &(transfer){dst, src, count}, sizeof(transfer));
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    HARNESS_CALL(cudaErrorLaunchFailure);
    HARNESS_REQUIRE(harness_is_device_memory(devPtr, count), "it is not device memory");
    harness_enqueue(stream, "fill", run_transfer, &(transfer){devPtr, NULL, count, value},
                    sizeof(transfer));
    return cudaSuccess;
}
