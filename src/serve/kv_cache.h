/* The paged KV cache of a set of sequences, and its page tables for one pass. */
#ifndef WF_SERVE_KV_CACHE_H
#define WF_SERVE_KV_CACHE_H

#include "engine/executor.h"

/* Zeroed, it is closed. */
typedef struct wf_kv_cache {
    wf_device *device;
    wf_device_buffer pages, tables;
    wf_kv_pages *layers; /* what a pass's `caches` points to */

    /* The host's copy of `tables`: each document's past, then each document's pages. */
    int32_t *host_tables;
    int64_t most_documents, table_width;
} wf_kv_cache;

/* `pages` is for each layer. A pass has at most `most_documents`, of at most `longest` tokens. */
weft_status wf_kv_cache_open(wf_kv_cache *out, const wf_executor *executor, int64_t pages,
                             int64_t most_documents, int64_t longest);
void wf_kv_cache_close(wf_kv_cache *cache);

/* The pass's `document` has `past` tokens cached, in consecutive pages from `first_page`. */
void wf_kv_cache_assign(wf_kv_cache *cache, int64_t document, int64_t past, int64_t first_page);
void wf_kv_cache_upload(wf_kv_cache *cache);

#endif
