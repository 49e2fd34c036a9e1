#include "backend/cuda/kernels/attention.cuh"

/* Each row keeps its highest score so far, and rescales its sums when that rises. */
template <class T, int Size> WF_ATTENTION_KERNEL(1) attention(wf_attention_parameters p) {
    using Tiles = Tiling<T, Size, 1>;
    constexpr int STEP = Tiles::STEP, THREADS = Tiles::THREADS;
    RunTile tile = own_query_tile(p, Tiles::ROWS);
    Document<T> document(p, tile.run);
    if (tile.first_row >= document.rows)
        return;
    Tiles &tiles = *dynamic_shared<Tiles>();
    document.template fetch_rows<THREADS>(tiles.own[0], p.q, tile.first_row);

    int row = tile.first_row + own_warp() * FRAGMENT;
    auto span = document.template keys_seen<STEP>(tile.first_row, Tiles::ROWS);
    float highest[2] = {LOWEST, LOWEST}, total[2] = {};
    Sums<Size> out;
    auto fetch = [&](int step, int stage) {
        document.template fetch_keys_and_values<THREADS>(tiles.streamed[stage],
                                                         span.first + step * STEP);
    };
    stream<Tiles::STAGES>(span.steps, fetch, [&](int step, int stage) {
        int key = span.first + step * STEP;
        if (!document.any_sees(row, FRAGMENT, key, STEP))
            return;
        Sums<STEP> scores;
        add_product<Size>(&scores, factor_of<false>(tiles.own[0], own_warp() * FRAGMENT),
                          factor_of<false>(tiles.streamed[stage][0]));
        scores.each([&](float &score, int, int) { score = scaled(score, p.scale); });
        if (!document.all_see(row, FRAGMENT, key, STEP))
            scores.each([&](float &score, int half, int column) {
                score = document.sees(row + scores.row(half), key + column) ? score : -INFINITY;
            });
        float higher[2] = {highest[0], highest[1]}, factor[2];
        scores.each([&](float score, int half, int) { higher[half] = fmaxf(higher[half], score); });
        WF_UNROLLED(half, 2) {
            higher[half] = row_reduce(higher[half], Largest{});
            factor[half] = fast_exp(highest[half] - higher[half]);
            highest[half] = higher[half];
            total[half] *= factor[half];
        }
        scores.each([&](float &score, int half, int) {
            score = fast_exp(score - highest[half]);
            total[half] += score;
        });
        out.each([&](float &sum, int half, int) { sum *= factor[half]; });
        add_product_of_sums(out, scores, factor_of<true>(tiles.streamed[stage][1]));
    });

    WF_UNROLLED(half, 2) {
        float sum = row_reduce(total[half]), inverse = 1 / sum;
        if (row + out.row(half) >= document.rows)
            continue;
        int64_t head = document.head_of_row(row + out.row(half));
        out.store_row(typed<T>(p.out, head * p.head_size), half, p.head_size,
                      [&](float value, int) { return value * inverse; });
        if (own_lane() % 4 == 0)
            p.logsumexp[head] = highest[half] + logf(sum);
    }
}
WF_ATTENTION_DEFINE(wf_attention_kernels, attention, 1);

template <class T> WF_KERNEL(WF_BLOCK) append_to_cache(wf_attention_parameters p) {
    int64_t head = own_row();
    if (head >= int64_t{p.tokens} * p.kv_heads)
        return;
    int token = static_cast<int>(head / p.kv_heads);
    int document = last_not_above(token, p.documents, [&](int i) { return p.starts[i]; });
    int64_t to = cached_offset(p, document, static_cast<int>(head % p.kv_heads),
                               p.cache.past[document] + token - p.starts[document]);
    WF_ALONG_ROW(column, p.head_size) {
        int64_t from = head * p.head_size + column, left = p.head_size - column;
        T *key = typed<T>(p.cache.pages, to + column);
        store(key, load(typed<T>(p.k, from), left), left);
        store(key + values_offset(p), load(typed<T>(p.v, from), left), left);
    }
}
WF_CUDA_DEFINE_TYPED(wf_append_to_cache_kernel, append_to_cache, wf_attention_parameters, WF_BLOCK);
