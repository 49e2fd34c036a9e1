/* Finding a GPU. Without a driver, this costs one failed dlopen and loads nothing of CUDA's. */
#include "backend/cuda/module.h"

#include "base/memory.h"
#include "base/system.h"
#include "base/text.h"
#include "base/thread.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static weft_status find_module(char **path) {
    const char *chosen = getenv("WEFT_CUDA_MODULE");
    if (chosen && *chosen)
        return wf_text_copy(path, chosen);
    if (!dlopen("libcuda.so.1", RTLD_LAZY))
        return wf_fail(WEFT_ERROR_NOT_FOUND,
                       "this machine has no NVIDIA driver (libcuda.so.1 cannot be loaded)");
    weft_status status = wf_system_find_module(path, "libweft-cuda.so");
    if (status != WEFT_ERROR_NOT_FOUND)
        return status;
    return wf_fail(WEFT_ERROR_UNSUPPORTED,
                   "this Weft was built without CUDA; put nvcc on PATH and build it again");
}

static void set_error(const char *message) {
    wf_error_set("%s", message);
}

/* The module is never unloaded: CUDA's threads outlive its devices. */
static weft_status load(const wf_cuda_module **out) {
    char *path;
    WF_TRY(find_module(&path));
    void *library = dlopen(path, RTLD_NOW);
    const wf_cuda_module *module = library ? dlsym(library, WF_CUDA_MODULE_SYMBOL) : NULL;
    weft_status status = WEFT_OK;
    if (!module)
        status = wf_fail(WEFT_ERROR_UNSUPPORTED,
                         "cannot load Weft's CUDA module (%s); put CUDA's libraries on "
                         "LD_LIBRARY_PATH, or build Weft again on this machine",
                         dlerror());
    else if (strcmp(module->version, weft_version()) != 0 ||
             module->kernels_size != sizeof(wf_kernels) ||
             module->methods_size != sizeof(wf_device_methods))
        status = wf_fail(WEFT_ERROR_UNSUPPORTED, "%s is from another build of Weft", path);
    else
        module->connect(set_error);
    *out = module;
    wf_free(path);
    return status;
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
