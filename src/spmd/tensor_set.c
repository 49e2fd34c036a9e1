#include "spmd/tensor_set.h"

#include "base/memory.h"

/* Finds a shard its place after `*end` bytes, which then include it. */
static int64_t place_shard(int64_t *end, const wf_layout *layout) {
    int64_t size = wf_dtype_size(layout->type),
            start = wf_round_up(*end, WF_SHARD_ALIGNMENT * size);
    int64_t padded = wf_round_up(wf_layout_local_elements(layout), WF_SHARD_ALIGNMENT);
    *end = wf_size_add(start, wf_size_multiply(padded, size));
    return start;
}

int64_t wf_tensor_set_bytes(const wf_layout *layouts, size_t count) {
    int64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        place_shard(&bytes, &layouts[i]);
    return bytes;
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
    for (size_t i = 0; i < count; i++)
        out->tensors[i] =
            (wf_tensor){layouts[i], device, (char *)memory + place_shard(&out->bytes, &layouts[i])};
    return WEFT_OK;
}

void wf_tensor_set_release(wf_tensor_set *set) {
    if (set->data)
        set->device->methods->release(set->device, set->data, set->bytes);
    wf_free(set->tensors);
    *set = (wf_tensor_set){0};
}

void wf_tensor_set_end_loans(wf_tensor_set *set, bool keeps_values) {
    int64_t end = 0;
    for (wf_tensor *t = set->tensors; t && t < set->tensors + set->count; t++) {
        const void *lent = t->data;
        t->data = (char *)set->data + place_shard(&end, &t->layout);
        if (keeps_values && lent != t->data)
            set->device->methods->upload(set->device, t->data, lent,
                                         wf_layout_local_elements(&t->layout) *
                                             wf_dtype_size(t->layout.type));
    }
}
