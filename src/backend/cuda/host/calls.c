/* Every call into the CUDA runtime is checked here. */
#include "backend/cuda/host/cuda.h"

#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum {
    SHARED_BYTES_UNASKED = 48 << 10,
    MOST_BLOCKS_BESIDE_X = 65535
};

void wf_cuda_fail(wf_cuda *cuda, weft_status status, const char *format, ...) {
    if (cuda->failure.status != WEFT_OK)
        return;
    cuda->failure.status = status;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cuda->failure.message, sizeof cuda->failure.message, format, arguments);
    va_end(arguments);
}

bool wf_cuda_check(wf_cuda *cuda, cudaError_t result, const char *what) {
    if (result != cudaSuccess)
        wf_cuda_fail(cuda,
                     result == cudaErrorMemoryAllocation ? WEFT_ERROR_MEMORY : WEFT_ERROR_DEVICE,
                     "GPU %d failed at or before %.*s: %s", cuda->index, (int)strcspn(what, "("),
                     what, cudaGetErrorString(result));
    return cuda->failure.status == WEFT_OK;
}

bool wf_cuda_enter(wf_cuda *cuda) {
    return cuda->failure.status == WEFT_OK &&
           wf_cuda_check(cuda, cudaSetDevice(cuda->index), "cudaSetDevice");
}

bool wf_cuda_make_event(cudaEvent_t *out, wf_cuda *cuda) {
    return WF_CUDA(cuda, cudaEventCreateWithFlags(out, cudaEventDisableTiming));
}

void wf_cuda_free_event(wf_cuda *cuda, cudaEvent_t event) {
    if (event)
        wf_cuda_check(cuda, cudaEventDestroy(event), "cudaEventDestroy");
}

void wf_cuda_free_stream(wf_cuda *cuda, cudaStream_t stream) {
    if (stream)
        wf_cuda_check(cuda, cudaStreamDestroy(stream), "cudaStreamDestroy");
}

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

bool wf_cuda_poll(wf_cuda *cuda, cudaEvent_t event, double *first_asked) {
    cudaError_t state = wf_cuda_enter(cuda) ? cudaEventQuery(event) : cudaSuccess;
    if (state != cudaErrorNotReady) {
        wf_cuda_check(cuda, state, "cudaEventQuery");
        return true;
    }
    if (*first_asked == 0)
        *first_asked = seconds_now();
    if (cuda->links && wf_cuda_links_are_sound(cuda) &&
        seconds_now() - *first_asked > cuda->timeout)
        wf_cuda_fail(cuda, WEFT_ERROR_RANK_LOST,
                     "GPU %d has waited %g s for the other ranks' GPUs; see mesh.timeout",
                     cuda->index, cuda->timeout);
    return cuda->failure.status != WEFT_OK;
}

/* A collective whose peer is gone never ends, so with links it polls. */
bool wf_cuda_await(wf_cuda *cuda, cudaEvent_t event) {
    for (double first_asked = 0; !wf_cuda_poll(cuda, event, &first_asked); sched_yield())
        if (!cuda->links)
            return WF_CUDA(cuda, cudaEventSynchronize(event));
    return cuda->failure.status == WEFT_OK;
}

void wf_cuda_launch(wf_cuda *cuda, const wf_cuda_kernel *kernel, wf_dtype type,
                    const void *parameters, size_t parameter_bytes, const int64_t grid[3]) {
    const wf_cuda_variant *variant = &kernel->by_type[type == WF_DTYPE_BF16];
    if (grid[0] == 0 || grid[1] == 0 || grid[2] == 0)
        return;
    if (!variant->function || parameter_bytes != kernel->parameter_bytes)
        wf_cuda_fail(cuda, WEFT_ERROR_INTERNAL, "the kernel %s was given what it does not take",
                     kernel->name);
    if (grid[0] > INT32_MAX || wf_max(grid[1], grid[2]) > MOST_BLOCKS_BESIDE_X)
        wf_cuda_fail(cuda, WEFT_ERROR_UNSUPPORTED,
                     "the kernel %s needs more blocks than a GPU can start; lower "
                     "train.micro_batch_size or data.seq_len",
                     kernel->name);
    if (variant->shared_bytes > SHARED_BYTES_UNASKED &&
        !WF_CUDA(cuda, cudaFuncSetAttribute(variant->function,
                                            cudaFuncAttributeMaxDynamicSharedMemorySize,
                                            (int)variant->shared_bytes)))
        return;
    dim3 blocks = {(unsigned)grid[0], (unsigned)grid[1], (unsigned)grid[2]};
    dim3 threads = {(unsigned)variant->threads, 1, 1};
    void *arguments[] = {(void *)parameters};
    if (wf_cuda_enter(cuda))
        wf_cuda_check(cuda,
                      cudaLaunchKernel(variant->function, blocks, threads, arguments,
                                       variant->shared_bytes, cuda->stream),
                      kernel->name);
}

void wf_cuda_zero(wf_cuda *cuda, void *memory, int64_t bytes) {
    if (bytes > 0)
        (void)WF_CUDA(cuda, cudaMemsetAsync(memory, 0, (size_t)bytes, cuda->stream));
}
