/* The CUDA device, as the files of libweft-cuda.so share it.
 *
 * Work is queued on streams, and a failure may only show later. So the first one sticks in the
 * device: from then on nothing more is queued, and `status` reports it. */
#ifndef WF_BACKEND_CUDA_HOST_CUDA_H
#define WF_BACKEND_CUDA_HOST_CUDA_H

#include "backend/cuda/kernels/kernel.h"
#include "backend/device.h"
#include "base/memory.h"

#include <cublasLt.h>
#include <cuda_runtime_api.h>

enum {
    WF_CUDA_SCRATCH_BYTES = 32 << 20, /* what cuBLASLt asks for on Hopper */
    WF_CUDA_ALIGNMENT = 256
};

typedef struct wf_cuda_staging wf_cuda_staging;
typedef struct wf_cuda_links wf_cuda_links;

typedef struct wf_cuda {
    wf_device device;
    int index;
    int64_t total_memory;
    cudaStream_t stream; /* of the kernels; copies and collectives have their own */
    cudaEvent_t reached;
    wf_cuda_staging *staging;
    wf_cuda_links *links; /* NULL until a group needs them */
    double timeout;       /* of a wait that may depend on other ranks, in seconds */
    cublasLtHandle_t blas;
    void *scratch; /* any one entry of the kernel table may use it, until it next multiplies */
    wf_failure failure;
} wf_cuda;

static inline wf_cuda *wf_cuda_of(wf_device *device) {
    return (wf_cuda *)device;
}

/* ---- Calling CUDA ---- */

/* Keeps the first failure. */
void wf_cuda_fail(wf_cuda *cuda, weft_status status, const char *format, ...) WF_PRINTF(3, 4);

/* Whether the device is still sound after a call that returned `result`. */
bool wf_cuda_check(wf_cuda *cuda, cudaError_t result, const char *what);

/* Makes it this thread's device, unless it has failed. */
bool wf_cuda_enter(wf_cuda *cuda);

/* Makes the call unless the device has failed, and says whether it is still sound. */
#define WF_CUDA(cuda, call) (wf_cuda_enter(cuda) && wf_cuda_check(cuda, call, #call))

/* What is held is released even after a failure. NULL is nothing. */
bool wf_cuda_make_event(cudaEvent_t *out, wf_cuda *cuda);
void wf_cuda_free_event(wf_cuda *cuda, cudaEvent_t event);
void wf_cuda_free_stream(wf_cuda *cuda, cudaStream_t stream);

/* Whether the event has passed or the device has failed. `*first_asked` starts at 0, and serves the
 * time-out. */
bool wf_cuda_poll(wf_cuda *cuda, cudaEvent_t event, double *first_asked);

/* The host's one way to wait. It says whether the device is still sound. */
bool wf_cuda_await(wf_cuda *cuda, cudaEvent_t event);

/* An empty grid launches nothing. Where y and z are left out they are 1. */
#define WF_CUDA_LAUNCH(cuda, kernel, type, parameters, ...)                                        \
    wf_cuda_launch(cuda, &(kernel), type, &(parameters), sizeof(parameters),                       \
                   (const int64_t[]){__VA_ARGS__, 1, 1})
void wf_cuda_launch(wf_cuda *cuda, const wf_cuda_kernel *kernel, wf_dtype type,
                    const void *parameters, size_t parameter_bytes, const int64_t grid[3]);

/* Blocks of WF_BLOCK threads: with one for each group of each row, and with a warp for each row. */
static inline int64_t wf_blocks_of_groups(int64_t rows, int64_t width) {
    return wf_divide_up(rows * wf_divide_up(width, WF_GROUP), WF_BLOCK);
}

static inline int64_t wf_blocks_of_rows(int64_t rows) {
    return wf_divide_up(rows, WF_BLOCK_WARPS);
}

static inline int64_t wf_cuda_bytes(int64_t count, wf_dtype type) {
    return wf_size_multiply(count, type == WF_DTYPE_BF16 ? 2 : 4);
}

/* Element `at` of an array. */
static inline void *wf_cuda_at(const void *array, int64_t at, wf_dtype type) {
    return (char *)array + wf_cuda_bytes(at, type);
}

void wf_cuda_zero(wf_cuda *cuda, void *memory, int64_t bytes);

/* ---- Copies to and from the host (staging.c) ---- */

void wf_cuda_staging_open(wf_cuda *cuda);
void wf_cuda_staging_close(wf_cuda *cuda);
void wf_cuda_upload(wf_device *device, void *to, const void *host, int64_t bytes);
int64_t wf_cuda_start_download(wf_device *device, void *host, const void *from, int64_t bytes);
bool wf_cuda_has_arrived(wf_device *device, int64_t ticket);
void wf_cuda_download(wf_device *device, void *host, const void *from, int64_t bytes);

/* ---- Collectives (links.c) ---- */

extern const wf_link_methods *const wf_cuda_link_methods; /* NULL in a build without NCCL */
bool wf_cuda_links_are_sound(wf_cuda *cuda);
void wf_cuda_links_finish(wf_cuda *cuda); /* waits for every collective, or fails */
void wf_cuda_links_close(wf_cuda *cuda);

/* ---- Matmuls (matmul.c) ---- */

void wf_cuda_blas_open(wf_cuda *cuda);
void wf_cuda_blas_close(wf_cuda *cuda);

/* A matmul whose `a` and `out` have rows this many elements apart; 0 is dense. */
void wf_cuda_multiply(wf_cuda *cuda, const wf_matmul_args *args, int64_t a_stride,
                      int64_t out_stride);

extern const wf_kernels wf_cuda_kernels;

#endif
