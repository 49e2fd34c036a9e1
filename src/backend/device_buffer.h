/* Device memory that only grows. */
#ifndef WF_BACKEND_DEVICE_BUFFER_H
#define WF_BACKEND_DEVICE_BUFFER_H

#include "backend/device.h"

/* Zeroed, it is empty. */
typedef struct wf_device_buffer {
    void *data;
    int64_t bytes;
} wf_device_buffer;

/* Growing loses the contents. On failure the buffer is as it was. */
weft_status wf_device_buffer_reserve(wf_device_buffer *buffer, wf_device *device, int64_t bytes);
void wf_device_buffer_release(wf_device_buffer *buffer, wf_device *device);

#endif
