/* Between libweft and libweft-cuda.so, which it loads only where there is a driver. */
#ifndef WF_BACKEND_CUDA_MODULE_H
#define WF_BACKEND_CUDA_MODULE_H

#include "backend/device.h"

#define WF_CUDA_MODULE_SYMBOL "weft_cuda_module"

typedef struct wf_cuda_module {
    /* The two share structs that are not public, so they must come from one build. */
    const char *version;
    size_t kernels_size, methods_size;

    /* Comes first. The module's failures set the thread's message through this. */
    void (*connect)(void (*set_error)(const char *message));

    /* WEFT_ERROR_NOT_FOUND says why there is none. */
    weft_status (*count_devices)(int *out);
    weft_status (*open)(wf_device **out, int index, int threads);
} wf_cuda_module;

#endif
