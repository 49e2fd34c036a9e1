/* How the host, in C, sees a kernel. Each kernel takes one struct by value, which holds no pointer
 * into the host's memory. */
#ifndef WF_BACKEND_CUDA_KERNELS_KERNEL_H
#define WF_BACKEND_CUDA_KERNELS_KERNEL_H

#include "backend/kernels.h"

#include <stddef.h>

#ifdef __cplusplus
#define WF_CUDA_DECLARE extern "C" const wf_cuda_kernel
#else
#define WF_CUDA_DECLARE extern const wf_cuda_kernel
#endif

enum {
    WF_WARP = 32,
    WF_GROUP = 8, /* neighbouring elements that one thread takes: 16 bytes of bf16 */
    WF_BLOCK = 256,
    WF_BLOCK_WARPS = WF_BLOCK / WF_WARP
};

typedef struct wf_cuda_variant {
    const void *function; /* for cudaLaunchKernel */
    int threads;
    size_t shared_bytes; /* dynamic */
} wf_cuda_variant;

typedef struct wf_cuda_kernel {
    const char *name;
    size_t parameter_bytes;
    wf_cuda_variant by_type[2]; /* WF_DTYPE_F32 and WF_DTYPE_BF16 */
} wf_cuda_kernel;

#endif
