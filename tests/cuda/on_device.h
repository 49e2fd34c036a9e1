/* Arrays on a device, for tests that call its kernels themselves. */
#ifndef WF_TESTS_CUDA_ON_DEVICE_H
#define WF_TESTS_CUDA_ON_DEVICE_H

#include "backend/proxy.h"

/* The GPU, or under ctest the harness. Skips the test where there is neither. */
wf_device *open_gpu_or_skip(void);

/* Skips the test on a real GPU. */
void need_harness(void);

typedef struct on_device {
    wf_device *device;
    struct {
        void *data;
        int64_t bytes;
    } arrays[64];
    size_t count;
} on_device;

/* A copy of `host`, or NaNs if that is NULL. It lasts until on_device_close. */
void *on_device_copy(on_device *d, const void *host, int64_t bytes);

/* The same from floats, in `type`; and back. */
void *on_device_numbers(on_device *d, const float *values, int64_t count, wf_dtype type);
void on_device_read(float *out, on_device *d, const void *array, int64_t count, wf_dtype type);

/* Also closes the device, which must be sound. */
void on_device_close(on_device *d);

#endif
