#include "backend/device_buffer.h"

weft_status wf_device_buffer_reserve(wf_device_buffer *buffer, wf_device *device, int64_t bytes) {
    if (buffer->data && bytes <= buffer->bytes)
        return WEFT_OK;
    void *data;
    WF_TRY(device->methods->allocate(&data, device, bytes));
    wf_device_buffer_release(buffer, device);
    *buffer = (wf_device_buffer){data, bytes};
    return WEFT_OK;
}

void wf_device_buffer_release(wf_device_buffer *buffer, wf_device *device) {
    if (buffer->data)
        device->methods->release(device, buffer->data, buffer->bytes);
    *buffer = (wf_device_buffer){0};
}
