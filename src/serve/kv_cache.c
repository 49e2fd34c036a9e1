#include "serve/kv_cache.h"

#include "base/memory.h"

static int64_t table_elements(const wf_kv_cache *cache) {
    return cache->most_documents * (1 + cache->table_width);
}

weft_status wf_kv_cache_open(wf_kv_cache *out, const wf_executor *executor, int64_t pages,
                             int64_t most_documents, int64_t longest) {
    wf_device *device = executor->device;
    const wf_model_config *config = &executor->model->config;
    *out = (wf_kv_cache){.device = device,
                         .most_documents = most_documents,
                         .table_width = wf_divide_up(longest, WF_KV_PAGE_TOKENS)};
    int64_t kv_heads = config->kv_heads / executor->model->mesh.axes[WF_AXIS_TENSOR].size;
    int64_t layer_elements = wf_size_multiply(
        pages, device->kernels->kv_page_elements(device, kv_heads, config->head_size));
    int64_t bytes = wf_size_multiply(layer_elements, config->layers * (int64_t)sizeof(float));
    int64_t available = device->methods->available_memory(device);
    if (bytes > available)
        return wf_fail(WEFT_ERROR_MEMORY,
                       "not enough memory: the KV cache needs %s, and %s is available; ask for "
                       "fewer tokens, or for fewer prompts at a time",
                       wf_label_bytes(bytes).text, wf_label_bytes(available).text);
    WF_TRY(wf_device_buffer_reserve(&out->pages, device, bytes));
    WF_TRY(wf_device_buffer_reserve(&out->tables, device,
                                    table_elements(out) * (int64_t)sizeof(int32_t)));
    WF_TRY(WF_NEW(out->host_tables, table_elements(out)));
    WF_TRY(WF_NEW(out->layers, config->layers));
    const int32_t *tables = out->tables.data;
    for (int64_t layer = 0; layer < config->layers; layer++)
        out->layers[layer] =
            (wf_kv_pages){.pages = (float *)out->pages.data + layer * layer_elements,
                          .past = tables,
                          .table = tables + most_documents,
                          .table_width = out->table_width};
    return WEFT_OK;
}

void wf_kv_cache_close(wf_kv_cache *cache) {
    wf_device_buffer_release(&cache->pages, cache->device);
    wf_device_buffer_release(&cache->tables, cache->device);
    wf_free(cache->host_tables);
    wf_free(cache->layers);
    *cache = (wf_kv_cache){0};
}

void wf_kv_cache_assign(wf_kv_cache *cache, int64_t document, int64_t past, int64_t first_page) {
    int32_t *table = cache->host_tables + cache->most_documents + document * cache->table_width;
    cache->host_tables[document] = (int32_t)past;
    for (int64_t page = 0; page < cache->table_width; page++)
        table[page] = (int32_t)(first_page + page);
}

void wf_kv_cache_upload(wf_kv_cache *cache) {
    cache->device->methods->upload(cache->device, cache->tables.data, cache->host_tables,
                                   table_elements(cache) * (int64_t)sizeof(int32_t));
}
