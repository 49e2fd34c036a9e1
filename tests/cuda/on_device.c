#include "cuda/on_device.h"

#include <stdlib.h>
#include <string.h>

wf_device *open_gpu_or_skip(void) {
    int count;
    weft_status status = wf_cuda_count(&count);
    if (status == WEFT_ERROR_NOT_FOUND && !getenv("WEFT_REAL_GPU")) {
        print_message("skipped: %s, and there is no harness without CUDA's headers\n",
                      weft_last_error());
        skip();
    }
    assert_ok(status);
    wf_device *gpu;
    assert_ok(wf_cuda_open(&gpu, 0, 1));
    return gpu;
}

void need_harness(void) {
    wf_device *gpu = open_gpu_or_skip();
    bool is_harness = strstr(gpu->description, "harness");
    gpu->methods->close(gpu);
    if (!is_harness) {
        print_message("skipped: a real GPU cannot be made to go wrong, or to list its work\n");
        skip();
    }
}

void *on_device_copy(on_device *d, const void *host, int64_t bytes) {
    assert_true(d->count < WF_COUNT(d->arrays));
    void *data;
    char *nans;
    assert_ok(WF_NEW(nans, bytes));
    memset(nans, 0xff, (size_t)bytes);
    assert_ok(d->device->methods->allocate(&data, d->device, bytes));
    d->device->methods->upload(d->device, data, host ? host : nans, bytes);
    wf_free(nans);
    d->arrays[d->count].bytes = bytes;
    return d->arrays[d->count++].data = data;
}

void *on_device_numbers(on_device *d, const float *values, int64_t count, wf_dtype type) {
    if (type == WF_DTYPE_F32 || !values)
        return on_device_copy(d, values, count * wf_dtype_size(type));
    uint16_t *halves;
    assert_ok(WF_NEW(halves, count));
    wf_dtype_narrow(halves, values, (size_t)count, type);
    void *data = on_device_copy(d, halves, 2 * count);
    wf_free(halves);
    return data;
}

void on_device_read(float *out, on_device *d, const void *array, int64_t count, wf_dtype type) {
    uint16_t *halves;
    assert_ok(WF_NEW(halves, count));
    d->device->methods->download(d->device, type == WF_DTYPE_F32 ? (void *)out : halves, array,
                                 count * wf_dtype_size(type));
    if (type != WF_DTYPE_F32)
        wf_dtype_widen(out, halves, (size_t)count, type);
    wf_free(halves);
}

void on_device_close(on_device *d) {
    for (size_t i = 0; i < d->count; i++)
        d->device->methods->release(d->device, d->arrays[i].data, d->arrays[i].bytes);
    assert_ok(d->device->methods->status(d->device));
    d->device->methods->close(d->device);
}
