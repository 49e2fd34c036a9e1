/* What the attention kernels share: their tiling, and the way around one document. */
#ifndef WF_BACKEND_CUDA_KERNELS_ATTENTION_CUH
#define WF_BACKEND_CUDA_KERNELS_ATTENTION_CUH

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/tiles.cuh"

/* A block keeps Kept tiles of its own rows, and streams pairs of tiles past them. */
template <class T, int Size, int Kept> struct Tiling {
    static constexpr int BYTES = Size * sizeof(T);
    static constexpr int ROWS = BYTES <= 512 ? 64 : 32, THREADS = ROWS / FRAGMENT * WF_WARP;
    static constexpr int STEP = BYTES <= 128 ? 64 : BYTES <= 256 ? 32 : 16;
    using Own = Tile<T, ROWS, Size>;
    using Streamed = Tile<T, STEP, Size>;
    static constexpr int STAGES =
        Kept * sizeof(Own) + 4 * sizeof(Streamed) <= MOST_SHARED_BYTES ? 2 : 1;

    Own own[Kept];
    Streamed streamed[STAGES][2];
};

/* Left to choose, the compiler would spill a few registers to fit one more block. */
#define WF_ATTENTION_KERNEL(kept)                                                                  \
    static __global__ void __launch_bounds__((Tiling<T, Size, kept>::THREADS), 1)

#define WF_ATTENTION_VARIANT(kernel, T, size, kept)                                                \
    {                                                                                              \
        WF_CUDA_FUNCTION(kernel<T, size>), Tiling<T, size, kept>::THREADS,                         \
            sizeof(Tiling<T, size, kept>)                                                          \
    }
#define WF_ATTENTION_SIZE(kernel, size, kept)                                                      \
    {                                                                                              \
#kernel, sizeof(wf_attention_parameters), {                                                \
            WF_ATTENTION_VARIANT(kernel, float, size, kept),                                       \
                WF_ATTENTION_VARIANT(kernel, bf16, size, kept)                                     \
        }                                                                                          \
    }
#define WF_ATTENTION_DEFINE(name, kernel, kept)                                                    \
    extern "C" const wf_cuda_kernel name[WF_HEAD_SIZES] = {WF_ATTENTION_SIZE(kernel, 64, kept),    \
                                                           WF_ATTENTION_SIZE(kernel, 128, kept),   \
                                                           WF_ATTENTION_SIZE(kernel, 256, kept)}

/* Rounded, and never fused with what follows: backward must meet the very score that forward took
 * into its logsumexp. */
WF_DEVICE float scaled(float score, float scale) {
    return __fmul_rn(score, scale);
}

/* Where a document's key lies in the cache's pages. Its value is `values_offset` further on. */
WF_DEVICE int64_t cached_offset(const wf_attention_parameters &p, int document, int kv_head,
                                int key) {
    int64_t page = p.cache.table[document * p.cache.table_width + key / WF_KV_PAGE_TOKENS];
    return ((page * 2 * p.kv_heads + kv_head) * WF_KV_PAGE_TOKENS + key % WF_KV_PAGE_TOKENS) *
           p.head_size;
}

WF_DEVICE int values_offset(const wf_attention_parameters &p) {
    return p.kv_heads * WF_KV_PAGE_TOKENS * p.head_size;
}

/* This block's document and KV head. Keys count from the document's start, cached ones included,
 * and query rows from its first new token. */
template <class T> struct Document {
    const wf_attention_parameters &p;
    int index, kv_head, start, past, keys, rows;

    WF_DEVICE Document(const wf_attention_parameters &parameters, int document)
        : p(parameters), index(document), kv_head(static_cast<int>(blockIdx.y)),
          start(p.starts[document]), past(p.cache.pages ? p.cache.past[document] : 0),
          keys(past + p.starts[document + 1] - start), rows((keys - past) * p.group) {
    }

    /* ---- Who sees whom ---- */

    WF_DEVICE int first_row_seeing(int key) const {
        return (key - past) * p.group;
    }
    WF_DEVICE int end_row_seeing(int key) const {
        return first_row_seeing(key + p.window);
    }
    WF_DEVICE bool sees(int row, int key) const {
        return row >= first_row_seeing(key) && row < end_row_seeing(key);
    }
    WF_DEVICE bool all_see(int row, int row_count, int key, int key_count) const {
        return sees(row, key + key_count - 1) && sees(row + row_count - 1, key);
    }
    WF_DEVICE bool any_sees(int row, int row_count, int key, int key_count) const {
        return row < rows && key < keys && row + row_count > first_row_seeing(key) &&
               row < end_row_seeing(key + key_count - 1);
    }

    /* The tiles of Step keys that some rows see, counted from the document's start so that a
     * token's result does not depend on which others come with it. */
    struct Span {
        int first, steps;
    };
    template <int Step> WF_DEVICE Span keys_seen(int row, int row_count) const {
        int earliest = past + row / p.group - p.window + 1;
        int latest = past + ((row + row_count < rows ? row + row_count : rows) - 1) / p.group;
        int first = earliest > 0 ? earliest / Step * Step : 0;
        return {first, (latest - first) / Step + 1};
    }

    /* ---- Where things are ---- */

    WF_DEVICE int64_t head_of_row(int row) const {
        return (int64_t{start + row / p.group} * p.kv_heads + kv_head) * p.group + row % p.group;
    }
    WF_DEVICE int64_t offset_of_key(int key) const {
        return (int64_t{start + key} * p.kv_heads + kv_head) * p.head_size;
    }

    struct alignas(8) Terms {
        float logsumexp, mean_slope;
    };
    WF_DEVICE Terms terms_of_row(int row) const {
        int64_t at = (int64_t{kv_head} * p.tokens + start) * p.group + row;
        return row < rows ? load_aligned<Terms>(p.row_terms + 2 * at) : Terms{};
    }

    /* ---- Filling tiles, with zeros past the document's end ---- */

    template <int Threads, class Tile>
    WF_DEVICE void fetch_rows(Tile &tile, const void *array, int first) const {
        auto row_of = [&](int r) {
            return first + r < rows ? typed<T>(array, head_of_row(first + r) * p.head_size)
                                    : nullptr;
        };
        tile.template fill<Threads>(row_of, p.head_size, p.is_aligned, array);
    }

    /* A tile never spans two pages. */
    template <int Threads, class Tile>
    WF_DEVICE void fetch_keys_and_values(Tile (&tiles)[2], int first) const {
        const T *k = typed<T>(p.k, offset_of_key(first)), *v = typed<T>(p.v, offset_of_key(first));
        int stride = p.kv_heads * p.head_size;
        if (p.cache.pages) {
            k = typed<T>(p.cache.pages, cached_offset(p, index, kv_head, first));
            v = k + values_offset(p);
            stride = p.head_size;
        }
        WF_UNROLLED(i, 2) {
            const T *corner = i ? v : k;
            auto row_of = [&](int r) { return first + r < keys ? corner + r * stride : nullptr; };
            tiles[i].template fill<Threads>(row_of, p.head_size, p.is_aligned, corner);
        }
    }
};

/* Later rows see more keys, so their blocks start first. */
WF_DEVICE RunTile own_query_tile(const wf_attention_parameters &p, int tile_rows) {
    return tile_of_run(static_cast<int>(gridDim.x - 1 - blockIdx.x), p.starts, p.documents, p.group,
                       tile_rows);
}

#endif
