/* Dealing a model's tensors out to safetensors files of about equal size, one for each owner. */
#ifndef WF_SYNC_LAYOUT_H
#define WF_SYNC_LAYOUT_H

#include "sync/manifest.h"

/* Zeroed, it is empty. */
typedef struct wf_sync_layout {
    wf_sync_tensor *tensors; /* in the order given; the checksums are the owner's to fill */
    size_t tensor_count;
    struct wf_sync_shard {
        wf_buffer header;
        int64_t bytes;
        size_t tensor_count;
    } * shards;
    size_t shard_count; /* no more than there are tensors */
} wf_sync_layout;

/* A function of its arguments alone, so ranks need not talk. Tensors start on cache lines where
 * their sizes allow it, for an engine to compute from them in place. It borrows the names. Release
 * `out` whatever the result. */
weft_status wf_sync_layout_make(wf_sync_layout *out, const wf_tensor_entry *entries, size_t count,
                                size_t owners);
void wf_sync_layout_release(wf_sync_layout *layout);

/* One of several shards has the version in its name, so that a reader who goes through `latest`
 * while that moves finds a file missing rather than files of two versions. */
typedef struct wf_shard_name {
    char text[96];
} wf_shard_name;

wf_shard_name wf_sync_shard_name(const wf_sync_layout *layout, size_t shard, int64_t version);

/* Appends the text of model.safetensors.index.json. */
weft_status wf_sync_layout_format_index(wf_buffer *out, const wf_sync_layout *layout,
                                        int64_t version);

#endif
