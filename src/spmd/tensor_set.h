/* Tensors of one kind, such as all the weights, in a single allocation. */
#ifndef WF_SPMD_TENSOR_SET_H
#define WF_SPMD_TENSOR_SET_H

#include "spmd/tensor.h"

enum {
    WF_SHARD_ALIGNMENT = 16 /* elements: in fp32, each shard starts a cache line */
};

/* Zeroed, it is empty. */
typedef struct wf_tensor_set {
    wf_tensor *tensors;
    size_t count;
    wf_device *device;
    void *data;
    int64_t bytes;
} wf_tensor_set;

/* What a set of these layouts takes on this rank. */
int64_t wf_tensor_set_bytes(const wf_layout *layouts, size_t count);

/* The tensors start as zeros. On failure the set is empty. */
weft_status wf_tensor_set_allocate(wf_tensor_set *out, wf_device *device, const wf_layout *layouts,
                                   size_t count);
void wf_tensor_set_release(wf_tensor_set *set);

/* A tensor may have been pointed at host memory that is only lent, and cannot be written. This
 * points each at its own again, which with `keeps_values` gets a copy. */
void wf_tensor_set_end_loans(wf_tensor_set *set, bool keeps_values);

#endif
