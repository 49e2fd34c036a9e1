/* Finding a GPU. Without a driver, this costs one failed dlopen and loads nothing of CUDA's. */
#include "backend/cuda/module.h"

#include "base/module.h"
#include "base/thread.h"

#include <dlfcn.h>
#include <string.h>

static const wf_module cuda = {
    .name = "CUDA",
    .file_name = "libweft-cuda.so",
    .symbol = WF_CUDA_MODULE_SYMBOL,
    .variable = "WEFT_CUDA_MODULE",
    .if_absent = "put nvcc on PATH and build it again",
    .if_broken = "put CUDA's libraries on LD_LIBRARY_PATH, or build Weft again on this machine"};

static void set_error(const char *message) {
    wf_error_set("%s", message);
}

static weft_status load(const wf_cuda_module **out) {
    const char *chosen = wf_module_chosen(&cuda);
    if (!chosen && !dlopen("libcuda.so.1", RTLD_LAZY))
        return wf_fail(WEFT_ERROR_NOT_FOUND,
                       "this machine has no NVIDIA driver (libcuda.so.1 cannot be loaded)");
    const void *functions;
    WF_TRY(wf_module_load(&functions, &cuda));
    const wf_cuda_module *module = *out = functions;
    if (strcmp(module->version, weft_version()) != 0 ||
        module->kernels_size != sizeof(wf_kernels) ||
        module->methods_size != sizeof(wf_device_methods))
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "%s is from another build of Weft",
                       chosen ? chosen : cuda.file_name);
    module->connect(set_error);
    return WEFT_OK;
}

typedef struct request {
    int count, index, threads;
    wf_device **device; /* NULL only counts */
} request;

static weft_status serve(void *context) {
    request *asked = context;
    const wf_cuda_module *module;
    WF_TRY(load(&module));
    return asked->device ? module->open(asked->device, asked->index, asked->threads)
                         : module->count_devices(&asked->count);
}

weft_status wf_cuda_count(int *out) {
    request asked = {0};
    weft_status status = wf_without_signals(serve, &asked);
    *out = asked.count;
    return status;
}

weft_status wf_cuda_open(wf_device **out, int index, int threads) {
    *out = NULL;
    return wf_without_signals(serve, &(request){.index = index, .threads = threads, .device = out});
}
