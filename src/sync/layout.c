#include "sync/layout.h"

#include "base/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    CACHE_LINE = 64
};

/* Whole cache lines first, and among those the largest first. */
static int compare_for_dealing(const void *left, const void *right) {
    const wf_sync_tensor *a = *(wf_sync_tensor *const *)left, *b = *(wf_sync_tensor *const *)right;
    int is_ragged = (a->bytes % CACHE_LINE != 0) - (b->bytes % CACHE_LINE != 0);
    if (is_ragged != 0)
        return is_ragged;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return (a > b) - (a < b);
}

static void deal(wf_sync_layout *layout, wf_sync_tensor *t) {
    for (size_t i = 0; i < layout->shard_count; i++)
        if (layout->shards[i].bytes < layout->shards[t->file].bytes)
            t->file = i;
    struct wf_sync_shard *shard = &layout->shards[t->file];
    t->offset = shard->bytes;
    shard->bytes += t->bytes;
    shard->tensor_count++;
}

/* Puts a header before the shard's tensors. `entries` is scratch. */
static weft_status add_header(wf_sync_layout *layout, size_t index, wf_sync_tensor *const *order,
                              wf_tensor_entry *entries) {
    struct wf_sync_shard *shard = &layout->shards[index];
    for (size_t i = 0, count = 0; i < layout->tensor_count; i++)
        if (order[i]->file == index)
            entries[count++] = order[i]->entry;
    WF_TRY(wf_safetensors_format_header(&shard->header, entries, shard->tensor_count, CACHE_LINE));
    shard->bytes += (int64_t)shard->header.length;
    for (size_t i = 0; i < layout->tensor_count; i++)
        if (order[i]->file == index)
            order[i]->offset += (int64_t)shard->header.length;
    return WEFT_OK;
}

weft_status wf_sync_layout_make(wf_sync_layout *out, const wf_tensor_entry *entries, size_t count,
                                size_t owners) {
    *out = (wf_sync_layout){.tensor_count = count};
    wf_sync_tensor **order = NULL;
    wf_tensor_entry *scratch = NULL;
    weft_status status;
    WF_CHECK(WF_NEW(out->tensors, count));
    WF_CHECK(WF_NEW(out->shards, owners));
    out->shard_count = owners < count ? owners : count;
    WF_CHECK(WF_NEW(order, count));
    WF_CHECK(WF_NEW(scratch, count));
    for (size_t i = 0; i < count; i++) {
        wf_sync_tensor *t = order[i] = &out->tensors[i];
        t->entry = entries[i];
        t->bytes = wf_shape_elements(&t->entry.shape) * wf_dtype_size(t->entry.dtype);
    }
    qsort(order, count, sizeof(wf_sync_tensor *), compare_for_dealing);
    for (size_t i = 0; i < count; i++)
        deal(out, order[i]);
    for (size_t i = 0; i < out->shard_count; i++)
        WF_CHECK(add_header(out, i, order, scratch));
done:
    wf_free(order);
    wf_free(scratch);
    return status;
}

void wf_sync_layout_release(wf_sync_layout *layout) {
    for (size_t i = 0; i < layout->shard_count; i++)
        wf_buffer_release(&layout->shards[i].header);
    wf_free(layout->shards);
    wf_free(layout->tensors);
    *layout = (wf_sync_layout){0};
}

wf_shard_name wf_sync_shard_name(const wf_sync_layout *layout, size_t shard, int64_t version) {
    wf_shard_name name = {WF_WEIGHTS_FILE};
    if (layout->shard_count > 1)
        snprintf(name.text, sizeof name.text, "model-v%" PRId64 "-%05zu-of-%05zu.safetensors",
                 version, shard + 1, layout->shard_count);
    return name;
}

weft_status wf_sync_layout_format_index(wf_buffer *out, const wf_sync_layout *layout,
                                        int64_t version) {
    json_t *index = json_object();
    json_int_t bytes = 0;
    for (size_t i = 0; i < layout->tensor_count; i++)
        bytes += layout->tensors[i].bytes;
    weft_status status;
    WF_CHECK(wf_json_set(index, "metadata", json_pack("{sI}", "total_size", bytes)));
    WF_CHECK(wf_json_set(index, "weight_map", json_object()));
    for (const wf_sync_tensor *t = layout->tensors; t < layout->tensors + layout->tensor_count; t++)
        WF_CHECK(wf_json_set(json_object_get(index, "weight_map"), t->entry.name,
                             json_string(wf_sync_shard_name(layout, t->file, version).text)));
    status = wf_json_format(out, index, JSON_INDENT(2));
done:
    json_decref(index);
    return status;
}
