/* Tiled attention.
 *
 * The query heads that share a KV head are laid side by side: a document has a "query row" for each
 * token and head of the group. So one tile of keys serves the whole group, also when decoding gives
 * each document a single token. A block takes a tile of one document's rows or keys (along x) for
 * one KV head (along y), and has a warp for each 16 of them. */
#ifndef WF_BACKEND_CUDA_KERNELS_ATTENTION_H
#define WF_BACKEND_CUDA_KERNELS_ATTENTION_H

#include "backend/cuda/kernels/kernel.h"

/* Kernel i of each array takes heads of up to WF_LEAST_PADDED_HEAD << i features. */
enum {
    WF_LEAST_PADDED_HEAD = 64,
    WF_HEAD_SIZES = 3,
    WF_KEY_GRADIENT_COLUMNS = 128 /* that one block has registers for; the rest are along z */
};

typedef struct wf_attention_parameters {
    void *out, *d_q, *d_k, *d_v; /* backward, `out` and `logsumexp` are only read */
    float *logsumexp;
    const void *q, *k, *v, *d_out;
    float *row_terms;  /* [kv_heads, tokens * group, 2]: logsumexp, and out . d_out */
    wf_kv_pages cache; /* a page is [2, kv_heads, WF_KV_PAGE_TOKENS, head_size]; or no pages */
    const int32_t *starts;
    int documents, tokens, group, kv_heads, head_size;
    int window; /* never 0 */
    float scale;
    bool is_aligned; /* every head of every array is a multiple of 16 bytes */
} wf_attention_parameters;

WF_CUDA_DECLARE wf_attention_kernels[WF_HEAD_SIZES];
WF_CUDA_DECLARE wf_query_gradient_kernels[WF_HEAD_SIZES], wf_key_gradient_kernels[WF_HEAD_SIZES];

/* A warp for each token's KV head, and for each token's query head. */
WF_CUDA_DECLARE wf_append_to_cache_kernel, wf_row_terms_kernel;

#endif
