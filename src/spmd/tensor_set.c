#include "spmd/tensor_set.h"

#include "base/memory.h"

static int64_t padded_elements(const wf_layout *layout) {
    return wf_round_up(wf_layout_local_elements(layout), WF_SHARD_ALIGNMENT);
}

int64_t wf_tensor_set_bytes(const wf_layout *layouts, size_t count) {
    int64_t elements = 0;
    for (size_t i = 0; i < count; i++)
        elements = wf_size_add(elements, padded_elements(&layouts[i]));
    return wf_size_multiply(elements, sizeof(float));
}

weft_status wf_tensor_set_allocate(wf_tensor_set *out, wf_device *device, const wf_layout *layouts,
                                   size_t count) {
    *out = (wf_tensor_set){.device = device};
    WF_TRY(WF_NEW(out->tensors, count));
    void *memory;
    weft_status status =
        device->methods->allocate(&memory, device, wf_tensor_set_bytes(layouts, count));
    if (status != WEFT_OK) {
        wf_tensor_set_release(out);
        return status;
    }
    out->data = memory;
    out->count = count;
    for (size_t i = 0; i < count; i++) {
        out->tensors[i] = (wf_tensor){layouts[i], device, out->data + out->elements};
        out->elements += padded_elements(&layouts[i]);
    }
    return WEFT_OK;
}

void wf_tensor_set_release(wf_tensor_set *set) {
    if (set->data)
        set->device->methods->release(set->device, set->data,
                                      set->elements * (int64_t)sizeof(float));
    wf_free(set->tensors);
    *set = (wf_tensor_set){0};
}

void wf_tensor_set_end_loans(wf_tensor_set *set, bool keeps_values) {
    float *own = set->data;
    for (wf_tensor *t = set->tensors; t && t < set->tensors + set->count; t++) {
        const float *lent = t->data;
        t->data = own;
        if (keeps_values && lent != own)
            wf_tensor_write_local(t, lent, 0, wf_layout_local_elements(&t->layout));
        own += padded_elements(&t->layout);
    }
}
