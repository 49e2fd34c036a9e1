/* The runtime's devices and launches, and what every call goes through. */
#include "cuda/harness/harness.h"
#include "cuda/harness/threads.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    SHARED_BYTES_UNASKED = 48 << 10,
    MOST_SHARED_BYTES = 99 << 10, /* the least of the cards that Weft runs on: sm_86, 89 and 120 */
    MOST_PARAMETER_BYTES = 4096,
    PAGE = 4096
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local int current_device;
static long calls;

long harness_option(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text && *text ? strtol(text, NULL, 10) : otherwise;
}

void harness_trace(const char *kind, const char *what) {
    const char *path = getenv("HARNESS_TRACE");
    if (!path)
        return;
    FILE *file = fopen(path, "a");
    HARNESS_REQUIRE(file && fprintf(file, "%s %s %ld\n", kind, what, calls) > 0 &&
                        fclose(file) == 0,
                    "the trace cannot be written");
}

void harness_break(const char *call, const char *rule) {
    fprintf(stderr, "CUDA harness: %s: %s\n", call, rule);
    abort();
}

int harness_lock(void) {
    return pthread_mutex_lock(&lock);
}

void harness_unlock(const int *held) {
    (void)held;
    pthread_mutex_unlock(&lock);
}

/* Counting starts afresh whenever the option changes. */
bool harness_call_fails(void) {
    static long counted_for;
    long first_failure = harness_option("HARNESS_FAIL_CALL", 0);
    calls = first_failure == counted_for ? calls + 1 : 1;
    counted_for = first_failure;
    return first_failure > 0 && calls >= first_failure;
}

int harness_device(void) {
    return current_device;
}

const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorMemoryAllocation ? "out of memory" : "unspecified launch failure";
}

cudaError_t cudaGetLastError(void) {
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = (int)harness_option("HARNESS_DEVICES", 1);
    return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int device) {
    HARNESS_REQUIRE(device >= 0 && device < harness_option("HARNESS_DEVICES", 1), "no such device");
    current_device = device;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device) {
    size_t free_bytes;
    *prop = (struct cudaDeviceProp){.major = (int)harness_option("HARNESS_MAJOR", 8),
                                    .multiProcessorCount = 3,
                                    .sharedMemPerBlockOptin = MOST_SHARED_BYTES};
    snprintf(prop->name, sizeof prop->name, "test harness %d", device);
    return cudaMemGetInfo(&free_bytes, &prop->totalGlobalMem);
}

cudaError_t cudaFuncSetAttribute(const void *func, enum cudaFuncAttribute attr, int value) {
    HARNESS_CALL(cudaErrorLaunchFailure);
    HARNESS_REQUIRE(attr == cudaFuncAttributeMaxDynamicSharedMemorySize, "an unknown attribute");
    HARNESS_REQUIRE(value <= MOST_SHARED_BYTES, "more shared memory than some cards have");
    ((harness_function *)func)->allowed_shared_bytes = (size_t)value;
    return cudaSuccess;
}

typedef struct launch {
    const harness_function *function;
    harness_index grid;
    unsigned threads;
    size_t shared_bytes;
    uintptr_t parameters[MOST_PARAMETER_BYTES / sizeof(uintptr_t)];
} launch;

static void run_launch(const void *context) {
    const launch *l = context;
    harness_run_grid(l->function, l->parameters, l->grid, l->threads, l->shared_bytes);
}

/* No count is as large as an address above the sanitizer's shadow, and msync tells whether anything
 * is mapped there. An empty array may lie at the very end of an allocation. */
static bool is_host_address(uintptr_t word) {
    void *address, *page;
    uintptr_t page_bits = word / PAGE * PAGE;
    memcpy(&address, &word, sizeof word);
    memcpy(&page, &page_bits, sizeof word);
    return word >> 46 && !harness_is_device_memory(address, 0) && msync(page, 1, MS_ASYNC) == 0;
}

cudaError_t cudaLaunchKernel(const void *func, dim3 grid, dim3 block, void **args, size_t sharedMem,
                             cudaStream_t stream) {
    HARNESS_CALL(cudaErrorLaunchFailure);
    launch l = {func, {grid.x, grid.y, grid.z}, block.x, sharedMem};
    const char *name = l.function->name;
    size_t allowed = l.function->allowed_shared_bytes, bytes = l.function->parameter_bytes;
    if (grid.x - 1 >= INT32_MAX || grid.y - 1 >= 65535 || grid.z - 1 >= 65535)
        harness_break(name, "its grid is empty or too large");
    if (block.x - 1 >= 1024 || block.y != 1 || block.z != 1)
        harness_break(name, "a block is one row of 1 to 1,024 threads");
    if (sharedMem > (allowed ? allowed : SHARED_BYTES_UNASKED) || bytes > MOST_PARAMETER_BYTES)
        harness_break(name, "it has too much shared memory, or too many parameters");
    l.function->copy_without_padding(l.parameters, args[0]);
    for (size_t i = 0; i < bytes / sizeof(uintptr_t); i++)
        if (is_host_address(l.parameters[i]))
            harness_break(name, "a parameter points outside this device's memory");
    harness_enqueue(stream, name, run_launch, &l, offsetof(launch, parameters) + bytes);
    return cudaSuccess;
}
