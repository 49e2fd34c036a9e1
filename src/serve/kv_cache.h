/* The paged KV cache: a pool of pages, which sequences that begin alike share until they write. */
#ifndef WF_SERVE_KV_CACHE_H
#define WF_SERVE_KV_CACHE_H

#include "engine/executor.h"

/* Zeroed, it is closed. A page is WF_KV_PAGE_TOKENS positions of every layer. */
typedef struct wf_kv_cache {
    wf_device *device;
    wf_dtype type;
    wf_device_buffer pages, tables;
    wf_kv_pages *layers; /* what a pass's `caches` points to */
    int64_t layer_count, page_count, page_elements;

    int32_t *holders;    /* [page_count]: how many sequences have each */
    int32_t *free_pages; /* a stack, so that memory that is never needed is never touched */
    int64_t free_count;

    /* The host's copy of `tables`: each document's past, then each document's pages. */
    int32_t *host_tables;
    int64_t most_documents, table_width;
} wf_kv_cache;

/* One sequence's pages, in order. Zeroed, it has none. */
typedef struct wf_page_list {
    int32_t *pages;
    size_t count, capacity;
} wf_page_list;

int64_t wf_kv_page_bytes(const wf_executor *executor);

/* A pass has at most `most_documents`, of at most `longest` tokens. */
weft_status wf_kv_cache_open(wf_kv_cache *out, const wf_executor *executor, int64_t pages,
                             int64_t most_documents, int64_t longest);
void wf_kv_cache_close(wf_kv_cache *cache);

/* The free pages that it would take to write positions [first, end), which follow those written. */
int64_t wf_kv_cache_cost(const wf_kv_cache *cache, const wf_page_list *list, int64_t first,
                         int64_t end);

/* Takes those pages, which must be free, copying a shared one that is about to be written. */
weft_status wf_kv_cache_extend(wf_kv_cache *cache, wf_page_list *list, int64_t first, int64_t end);

/* `to` must be empty. */
weft_status wf_kv_cache_share(wf_kv_cache *cache, wf_page_list *to, const wf_page_list *from);
void wf_kv_cache_give_back(wf_kv_cache *cache, wf_page_list *list);

/* The pass's `document` has these pages, and `past` tokens cached in them. */
void wf_kv_cache_assign(wf_kv_cache *cache, int64_t document, int64_t past,
                        const wf_page_list *list);
void wf_kv_cache_upload(wf_kv_cache *cache, int64_t documents);

#endif
