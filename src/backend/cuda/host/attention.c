#include "backend/cuda/host/entries.h"

#include "backend/cuda/kernels/attention.h"

static bool is_aligned(const void *array) {
    return (uintptr_t)array % 16 == 0;
}

/* Rows, keys and their products with the group are ints in the kernels. */
static wf_attention_parameters parameters_of(wf_cuda *cuda, const wf_attention_shape *shape,
                                             const void *q, const void *k, const void *v,
                                             wf_dtype type) {
    int64_t group = shape->heads / shape->kv_heads;
    if (shape->head_size > WF_LEAST_PADDED_HEAD << (WF_HEAD_SIZES - 1))
        wf_cuda_fail(
            cuda, WEFT_ERROR_UNSUPPORTED,
            "attention on a GPU takes heads of up to %d features, not %lld; set run.device=cpu",
            WF_LEAST_PADDED_HEAD << (WF_HEAD_SIZES - 1), (long long)shape->head_size);
    if (wf_max(shape->tokens, shape->longest) * group > INT32_MAX / 4)
        wf_cuda_fail(cuda, WEFT_ERROR_UNSUPPORTED,
                     "a pass is too long for attention on a GPU; lower train.micro_batch_size");
    int64_t window = shape->window > 0 ? wf_min(shape->window, shape->longest) : shape->longest;
    return (wf_attention_parameters){.q = q,
                                     .k = k,
                                     .v = v,
                                     .starts = shape->starts,
                                     .documents = (int)shape->documents,
                                     .tokens = (int)shape->tokens,
                                     .group = (int)group,
                                     .kv_heads = (int)shape->kv_heads,
                                     .head_size = (int)shape->head_size,
                                     .window = (int)window,
                                     .scale = shape->scale,
                                     .is_aligned =
                                         wf_cuda_bytes(shape->head_size, type) % 16 == 0 &&
                                         is_aligned(q) && is_aligned(k) && is_aligned(v)};
}

/* `rows` are those of all the documents; see tile_of_run. */
static void launch_tiles(wf_cuda *cuda, const wf_cuda_kernel kernels[WF_HEAD_SIZES], wf_dtype type,
                         const wf_attention_parameters *p, int64_t rows, int64_t parts) {
    int size = 0;
    while (size + 1 < WF_HEAD_SIZES && p->head_size > WF_LEAST_PADDED_HEAD << size)
        size++;
    int64_t tile_rows = kernels[size].by_type[type == WF_DTYPE_BF16].threads / 2;
    WF_CUDA_LAUNCH(cuda, kernels[size], type, *p, rows / tile_rows + p->documents, p->kv_heads,
                   parts);
}

void wf_cuda_attention(wf_device *device, const wf_attention_args *args) {
    wf_cuda *cuda = wf_cuda_of(device);
    wf_attention_parameters p =
        parameters_of(cuda, &args->shape, args->q, args->k, args->v, args->type);
    p.out = args->out;
    p.logsumexp = args->logsumexp;
    if (args->cache) {
        p.cache = *args->cache;
        p.is_aligned &= is_aligned(p.cache.pages);
        WF_CUDA_LAUNCH(cuda, wf_append_to_cache_kernel, args->type, p,
                       wf_blocks_of_rows(args->shape.tokens * p.kv_heads));
    }
    launch_tiles(cuda, wf_attention_kernels, args->type, &p, args->shape.tokens * p.group, 1);
}

void wf_cuda_attention_backward(wf_device *device, const wf_attention_backward_args *args) {
    wf_cuda *cuda = wf_cuda_of(device);
    const wf_attention_shape *shape = &args->shape;
    wf_attention_parameters p = parameters_of(cuda, shape, args->q, args->k, args->v, args->type);
    p.out = (void *)args->out;
    p.logsumexp = (float *)args->logsumexp;
    p.d_out = args->d_out;
    p.d_q = args->d_q;
    p.d_k = args->d_k;
    p.d_v = args->d_v;
    p.row_terms = args->workspace;
    p.is_aligned &= is_aligned(p.d_out);
    WF_CUDA_LAUNCH(cuda, wf_row_terms_kernel, args->type, p,
                   wf_blocks_of_rows(shape->tokens * shape->heads));
    launch_tiles(cuda, wf_query_gradient_kernels, args->type, &p, shape->tokens * p.group, 1);
    launch_tiles(cuda, wf_key_gradient_kernels, args->type, &p, shape->tokens,
                 wf_divide_up(shape->head_size, WF_KEY_GRADIENT_COLUMNS));
}

int64_t wf_cuda_attention_workspace(const wf_device *device, const wf_attention_args *args) {
    (void)device, (void)args;
    return 0;
}

int64_t wf_cuda_attention_backward_workspace(const wf_device *device,
                                             const wf_attention_backward_args *args) {
    (void)device;
    return wf_cuda_bytes(2 * args->shape.tokens * args->shape.heads, WF_DTYPE_F32);
}

int64_t wf_cuda_kv_page_elements(const wf_device *device, int64_t kv_heads, int64_t head_size) {
    (void)device;
    return 2 * kv_heads * WF_KV_PAGE_TOKENS * head_size;
}
