/* Getting weights that lie on many ranks as files store them. A tensor that its writer does not
 * hold that way comes to it whole, one at a time, so no rank ever holds more of the model than that
 * and its own shards. */
#ifndef WF_MODEL_EXPORTER_H
#define WF_MODEL_EXPORTER_H

#include "model/sources.h"

enum {
    WF_EXPORT_TENSORS = 3
};

typedef struct wf_export_item {
    char *name;
    const wf_stored_tensor *tensors[WF_EXPORT_TENSORS]; /* it, then a pair to merge in or NULLs */
} wf_export_item;

/* Zeroed but for the first three, it is empty. */
typedef struct wf_exporter {
    const weft_model *model;
    const wf_tensor *weights;
    const wf_sources *sources; /* to undo the rounding of frozen weights; or NULL */
    wf_export_item *items;
    size_t count, capacity, fetched;
    float *whole;
    size_t whole_capacity;
} wf_exporter;

/* Lists the model's tensors with any adapter merged in, or the trained ones under PEFT's names. */
weft_status wf_exporter_list_merged(wf_exporter *exporter);
weft_status wf_exporter_list_adapter(wf_exporter *exporter);

/* An adapted head is no longer the embedding. */
bool wf_exporter_unties_head(const weft_model *model);

/* The name is the exporter's own. */
wf_tensor_entry wf_exporter_entry(const wf_exporter *exporter, size_t index, wf_dtype dtype);

/* False if every rank holds the item as it is stored. */
bool wf_exporter_needs_gathering(const wf_exporter *exporter, size_t index);

/* Collective. Gives every rank the stored bytes of item `fetched`, in fp32 or bf16. */
weft_status wf_exporter_take(void *out, wf_exporter *exporter, wf_dtype dtype);

/* For rank 0: all the items, as one file. */
weft_status wf_exporter_write(wf_exporter *exporter, const char *path, wf_dtype dtype);

/* Collective. Takes part in the gathers that are left, since the other ranks send every tensor even
 * once rank 0 has failed, and releases the exporter. */
weft_status wf_exporter_finish(wf_exporter *exporter);

/* For an exporter that has only listed. */
void wf_exporter_release(wf_exporter *exporter);

#endif
