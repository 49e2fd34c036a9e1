#include "serve/kv_cache.h"

#include "base/memory.h"

#include <string.h>

static int64_t table_elements(const wf_kv_cache *cache, int64_t documents) {
    return cache->most_documents + documents * cache->table_width;
}

static int64_t page_elements(const wf_executor *executor) {
    const weft_model *model = executor->model;
    int64_t kv_heads = model->config.kv_heads / model->mesh.axes[WF_AXIS_TENSOR].size;
    return executor->device->kernels->kv_page_elements(executor->device, kv_heads,
                                                       model->config.head_size);
}

int64_t wf_kv_page_bytes(const wf_executor *executor) {
    return page_elements(executor) * executor->model->config.layers *
           wf_dtype_size(executor->options.types.compute);
}

/* Counting on through the layers. */
static void *page_at(const wf_kv_cache *cache, int64_t page) {
    return (char *)cache->pages.data + page * cache->page_elements * wf_dtype_size(cache->type);
}

weft_status wf_kv_cache_open(wf_kv_cache *out, const wf_executor *executor, int64_t pages,
                             int64_t most_documents, int64_t longest) {
    wf_device *device = executor->device;
    *out = (wf_kv_cache){.device = device,
                         .type = executor->options.types.compute,
                         .layer_count = executor->model->config.layers,
                         .page_count = pages,
                         .page_elements = page_elements(executor),
                         .most_documents = most_documents,
                         .table_width = wf_divide_up(longest, WF_KV_PAGE_TOKENS)};
    int64_t bytes = wf_size_multiply(pages, wf_kv_page_bytes(executor));
    int64_t available = device->methods->available_memory(device);
    if (bytes > available)
        return wf_fail(WEFT_ERROR_MEMORY,
                       "not enough memory: the KV cache needs %s, and %s is available; ask for "
                       "fewer tokens",
                       wf_label_bytes(bytes).text, wf_label_bytes(available).text);
    int64_t elements = table_elements(out, most_documents);
    WF_TRY(wf_device_buffer_reserve(&out->pages, device, bytes));
    WF_TRY(wf_device_buffer_reserve(&out->tables, device, elements * (int64_t)sizeof(int32_t)));
    WF_TRY(WF_NEW(out->host_tables, elements));
    WF_TRY(WF_NEW(out->holders, pages));
    WF_TRY(WF_NEW(out->free_pages, pages));
    WF_TRY(WF_NEW(out->layers, out->layer_count));
    for (; out->free_count < pages; out->free_count++)
        out->free_pages[out->free_count] = (int32_t)(pages - 1 - out->free_count);
    const int32_t *tables = out->tables.data;
    for (int64_t layer = 0; layer < out->layer_count; layer++)
        out->layers[layer] = (wf_kv_pages){.pages = page_at(out, layer * pages),
                                           .past = tables,
                                           .table = tables + most_documents,
                                           .table_width = out->table_width};
    return WEFT_OK;
}

void wf_kv_cache_close(wf_kv_cache *cache) {
    wf_device_buffer_release(&cache->pages, cache->device);
    wf_device_buffer_release(&cache->tables, cache->device);
    wf_free(cache->host_tables);
    wf_free(cache->holders);
    wf_free(cache->free_pages);
    wf_free(cache->layers);
    *cache = (wf_kv_cache){0};
}

static bool must_copy(const wf_kv_cache *cache, const wf_page_list *list, int64_t position) {
    size_t index = (size_t)(position / WF_KV_PAGE_TOKENS);
    return index < list->count && cache->holders[list->pages[index]] > 1;
}

int64_t wf_kv_cache_cost(const wf_kv_cache *cache, const wf_page_list *list, int64_t first,
                         int64_t end) {
    return wf_max(wf_divide_up(end, WF_KV_PAGE_TOKENS) - (int64_t)list->count, 0) +
           must_copy(cache, list, first);
}

static int32_t take_page(wf_kv_cache *cache) {
    int32_t page = cache->free_pages[--cache->free_count];
    cache->holders[page] = 1;
    return page;
}

static int32_t copy_page(wf_kv_cache *cache, int32_t shared) {
    int32_t own = take_page(cache);
    cache->holders[shared]--;
    int64_t layer_stride = cache->page_count * cache->page_elements;
    cache->device->kernels->copy(cache->device, &(wf_copy_args){.to = page_at(cache, own),
                                                                .from = page_at(cache, shared),
                                                                .rows = cache->layer_count,
                                                                .width = cache->page_elements,
                                                                .to_stride = layer_stride,
                                                                .from_stride = layer_stride,
                                                                .to_type = cache->type,
                                                                .from_type = cache->type});
    return own;
}

weft_status wf_kv_cache_extend(wf_kv_cache *cache, wf_page_list *list, int64_t first, int64_t end) {
    size_t needed = (size_t)wf_divide_up(end, WF_KV_PAGE_TOKENS);
    WF_TRY(WF_RESERVE(list->pages, list->capacity, needed));
    if (must_copy(cache, list, first)) {
        int32_t *page = &list->pages[first / WF_KV_PAGE_TOKENS];
        *page = copy_page(cache, *page);
    }
    while (list->count < needed)
        list->pages[list->count++] = take_page(cache);
    return WEFT_OK;
}

weft_status wf_kv_cache_share(wf_kv_cache *cache, wf_page_list *to, const wf_page_list *from) {
    WF_TRY(WF_RESERVE(to->pages, to->capacity, from->count));
    for (; to->count < from->count; to->count++) {
        to->pages[to->count] = from->pages[to->count];
        cache->holders[from->pages[to->count]]++;
    }
    return WEFT_OK;
}

void wf_kv_cache_give_back(wf_kv_cache *cache, wf_page_list *list) {
    for (size_t i = list->count; i-- > 0;)
        if (--cache->holders[list->pages[i]] == 0)
            cache->free_pages[cache->free_count++] = list->pages[i];
    wf_free(list->pages);
    *list = (wf_page_list){0};
}

void wf_kv_cache_assign(wf_kv_cache *cache, int64_t document, int64_t past,
                        const wf_page_list *list) {
    cache->host_tables[document] = (int32_t)past;
    memcpy(cache->host_tables + table_elements(cache, document), list->pages,
           list->count * sizeof *list->pages);
}

void wf_kv_cache_upload(wf_kv_cache *cache, int64_t documents) {
    cache->device->methods->upload(cache->device, cache->tables.data, cache->host_tables,
                                   table_elements(cache, documents) * (int64_t)sizeof(int32_t));
}
