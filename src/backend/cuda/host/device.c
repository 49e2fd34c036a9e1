/* Opening a GPU, and its memory. */
#include "backend/cuda/host/cuda.h"

#include "backend/cuda/module.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    LEAST_ARCHITECTURE = 8, /* Ampere, the first with bf16 */
    /* Left for what CUDA's libraries take later: kernels that load on first use, NCCL's buffers. */
    RESERVED_BYTES = 512 << 20
};

/* ---- The message of a failure is libweft's, and this module has no copy of it. ---- */

static _Atomic(void (*)(const char *)) set_error;

static void connect_errors(void (*setter)(const char *message)) {
    set_error = setter;
}

void wf_error_set(const char *format, ...) {
    char message[WF_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    set_error(message);
}

static weft_status status_of(wf_device *device) {
    const wf_failure *failure = &wf_cuda_of(device)->failure;
    return failure->status == WEFT_OK ? WEFT_OK : wf_fail(failure->status, "%s", failure->message);
}

/* ---- Memory ---- */

static int64_t available_memory(const wf_device *device) {
    wf_cuda *cuda = wf_cuda_of((wf_device *)device);
    size_t free_bytes, total_bytes;
    if (!WF_CUDA(cuda, cudaMemGetInfo(&free_bytes, &total_bytes)))
        return INT64_MAX; /* so that the failure is reported, and not a lack of memory */
    return wf_max((int64_t)free_bytes - RESERVED_BYTES, 0);
}

static weft_status allocate(void **out, wf_device *device, int64_t bytes) {
    wf_cuda *cuda = wf_cuda_of(device);
    *out = NULL;
    if (!wf_cuda_enter(cuda))
        return status_of(device);
    cudaError_t result = cudaMalloc(out, (size_t)wf_max(bytes, 1));
    if (result == cudaErrorMemoryAllocation) {
        (void)cudaGetLastError(); /* it leaves the device sound */
        return wf_fail(WEFT_ERROR_MEMORY,
                       "GPU %d has no room for %lld MiB more; lower train.micro_batch_size or "
                       "data.seq_len, set model.recompute=1, or stop what else uses it",
                       cuda->index, (long long)wf_divide_up(bytes, 1 << 20));
    }
    if (!wf_cuda_check(cuda, result, "cudaMalloc"))
        return status_of(device);
    wf_cuda_zero(cuda, *out, bytes);
    return WEFT_OK;
}

/* cudaFree waits for all that is queued, with no time limit. So collectives are waited for first,
 * and after a failure they are called off. */
static void release(wf_device *device, void *memory, int64_t bytes) {
    (void)bytes;
    wf_cuda *cuda = wf_cuda_of(device);
    wf_cuda_check(cuda, cudaSetDevice(cuda->index), "cudaSetDevice");
    wf_cuda_links_finish(cuda);
    if (cuda->failure.status != WEFT_OK)
        wf_cuda_links_close(cuda);
    wf_cuda_check(cuda, cudaFree(memory), "cudaFree");
}

/* ---- Opening ---- */

static void wait_for_kernels(wf_device *device) {
    wf_cuda *cuda = wf_cuda_of(device);
    if (WF_CUDA(cuda, cudaEventRecord(cuda->reached, cuda->stream)))
        wf_cuda_await(cuda, cuda->reached);
}

static void close_device(wf_device *device) {
    wf_cuda *cuda = wf_cuda_of(device);
    if (cuda->stream) {
        wait_for_kernels(device);
        release(device, cuda->scratch, WF_CUDA_SCRATCH_BYTES);
        wf_cuda_links_close(cuda);
        wf_cuda_blas_close(cuda);
        wf_cuda_staging_close(cuda);
        wf_cuda_free_event(cuda, cuda->reached);
        wf_cuda_free_stream(cuda, cuda->stream);
    }
    wf_free(cuda);
}

static const wf_device_methods methods = {
    .allocate = allocate,
    .release = release,
    .available_memory = available_memory,
    .upload = wf_cuda_upload,
    .download = wf_cuda_download,
    .start_download = wf_cuda_start_download,
    .has_arrived = wf_cuda_has_arrived,
    .wait = wait_for_kernels,
    .status = status_of,
    .close = close_device,
};

static weft_status count_devices(int *out) {
    *out = 0;
    cudaError_t result = cudaGetDeviceCount(out);
    if (result == cudaErrorNoDevice || (result == cudaSuccess && *out == 0))
        return wf_fail(WEFT_ERROR_NOT_FOUND,
                       "the NVIDIA driver sees no GPU (CUDA_VISIBLE_DEVICES may hide them)");
    if (result == cudaErrorInsufficientDriver)
        return wf_fail(
            WEFT_ERROR_UNSUPPORTED,
            "the NVIDIA driver is too old for CUDA %d, which Weft was built with; update "
            "it, or build Weft with an older CUDA",
            CUDART_VERSION / 1000);
    if (result != cudaSuccess)
        return wf_fail(WEFT_ERROR_DEVICE, "CUDA cannot start: %s", cudaGetErrorString(result));
    return WEFT_OK;
}

static void read_properties(wf_cuda *cuda) {
    struct cudaDeviceProp card;
    if (!WF_CUDA(cuda, cudaGetDeviceProperties(&card, cuda->index)))
        return;
    if (card.major < LEAST_ARCHITECTURE)
        wf_cuda_fail(cuda, WEFT_ERROR_UNSUPPORTED,
                     "GPU %d (%s) has compute capability %d.%d, and Weft needs %d.0 or later",
                     cuda->index, card.name, card.major, card.minor, LEAST_ARCHITECTURE);
    cuda->total_memory = (int64_t)card.totalGlobalMem;
    snprintf(cuda->device.description, sizeof cuda->device.description, "cuda (%.50s)", card.name);
}

static weft_status open_device(wf_device **out, int index, int threads) {
    wf_cuda *cuda;
    WF_TRY(WF_NEW(cuda, 1));
    cuda->device = (wf_device){.methods = &methods,
                               .kernels = &wf_cuda_kernels,
                               .links = wf_cuda_link_methods,
                               .kind = "cuda",
                               .multiplies_by_tiles = true,
                               .threads = threads};
    cuda->index = index;
    read_properties(cuda);
    if (WF_CUDA(cuda, cudaStreamCreateWithFlags(&cuda->stream, cudaStreamNonBlocking)) &&
        wf_cuda_make_event(&cuda->reached, cuda) &&
        WF_CUDA(cuda, cudaMalloc(&cuda->scratch, WF_CUDA_SCRATCH_BYTES))) {
        wf_cuda_staging_open(cuda);
        wf_cuda_blas_open(cuda);
    }
    weft_status status = status_of(&cuda->device);
    if (status == WEFT_OK)
        *out = &cuda->device;
    else
        close_device(&cuda->device);
    return status;
}

__attribute__((visibility("default"))) const wf_cuda_module weft_cuda_module = {
    .version = WF_VERSION,
    .kernels_size = sizeof(wf_kernels),
    .methods_size = sizeof(wf_device_methods),
    .connect = connect_errors,
    .count_devices = count_devices,
    .open = open_device,
};
