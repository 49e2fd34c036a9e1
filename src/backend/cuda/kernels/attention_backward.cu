/* The queries' gradient and the keys' are separate kernels, which each work the probabilities out
 * again. That costs two more products than sharing them, but needs no atomic: runs repeat exactly.
 */
#include "backend/cuda/kernels/attention.cuh"

template <class T> WF_KERNEL(WF_BLOCK) row_terms(wf_attention_parameters p) {
    int64_t head = own_row(), heads = p.kv_heads * p.group;
    if (head >= p.tokens * heads)
        return;
    float sum = 0;
    WF_ALONG_ROW(column, p.head_size) {
        int64_t at = head * p.head_size + column, left = p.head_size - column;
        Group out = load(typed<T>(p.out, at), left), d_out = load(typed<T>(p.d_out, at), left);
        WF_EACH(i) sum = fmaf(out[i], d_out[i], sum);
    }
    sum = warp_reduce(sum);
    int64_t at = (head % heads / p.group * p.tokens + head / heads) * p.group + head % p.group;
    if (own_lane() < 2)
        p.row_terms[2 * at + own_lane()] = own_lane() ? sum : p.logsumexp[head];
}
WF_CUDA_DEFINE_TYPED(wf_row_terms_kernel, row_terms, wf_attention_parameters, WF_BLOCK);

/* With the first tiles being queries and keys, and the second d_out and values, either way round:
 * the probabilities, and the slopes of the scores before their scale. `terms_of` and `sees` take
 * (half, column). */
template <int Size, int Step, class Tiles, class TermsOf, class Sees>
WF_DEVICE void differentiate(Sums<Step> &probabilities, Sums<Step> &slopes, const Tiles &tiles,
                             int stage, float scale, bool all_see, TermsOf terms_of, Sees sees) {
    add_product<Size>(&probabilities, factor_of<false>(tiles.own[0], own_warp() * FRAGMENT),
                      factor_of<false>(tiles.streamed[stage][0]));
    add_product<Size>(&slopes, factor_of<false>(tiles.own[1], own_warp() * FRAGMENT),
                      factor_of<false>(tiles.streamed[stage][1]));
    WF_UNROLLED(n, Step / 8) WF_UNROLLED(i, 4) {
        int half = i / 2, column = n * 8 + own_lane() % 4 * 2 + i % 2;
        auto terms = terms_of(half, column);
        bool is_seen = all_see || sees(half, column);
        float probability = fast_exp(scaled(probabilities.at[n][i], scale) - terms.logsumexp);
        probabilities.at[n][i] = is_seen ? probability : 0;
        slopes.at[n][i] = is_seen ? probability * (slopes.at[n][i] - terms.mean_slope) : 0;
    }
}

template <class T, int Size> WF_ATTENTION_KERNEL(2) query_gradient(wf_attention_parameters p) {
    using Tiles = Tiling<T, Size, 2>;
    constexpr int STEP = Tiles::STEP, THREADS = Tiles::THREADS;
    RunTile tile = own_query_tile(p, Tiles::ROWS);
    Document<T> document(p, tile.run);
    if (tile.first_row >= document.rows)
        return;
    Tiles &tiles = *dynamic_shared<Tiles>();
    document.template fetch_rows<THREADS>(tiles.own[0], p.q, tile.first_row);
    document.template fetch_rows<THREADS>(tiles.own[1], p.d_out, tile.first_row);

    Sums<Size> d_q;
    int row = tile.first_row + own_warp() * FRAGMENT;
    auto span = document.template keys_seen<STEP>(tile.first_row, Tiles::ROWS);
    auto upper = document.terms_of_row(row + d_q.row(0)),
         lower = document.terms_of_row(row + d_q.row(1));
    auto fetch = [&](int step, int stage) {
        document.template fetch_keys_and_values<THREADS>(tiles.streamed[stage],
                                                         span.first + step * STEP);
    };
    stream<Tiles::STAGES>(span.steps, fetch, [&](int step, int stage) {
        int key = span.first + step * STEP;
        if (!document.any_sees(row, FRAGMENT, key, STEP))
            return;
        Sums<STEP> probabilities, slopes;
        differentiate<Size>(
            probabilities, slopes, tiles, stage, p.scale,
            document.all_see(row, FRAGMENT, key, STEP),
            [&](int half, int) { return half ? lower : upper; },
            [&](int half, int column) { return document.sees(row + d_q.row(half), key + column); });
        add_product_of_sums(d_q, slopes, factor_of<true>(tiles.streamed[stage][0]));
    });

    WF_UNROLLED(half, 2) {
        if (row + d_q.row(half) < document.rows)
            d_q.store_row(typed<T>(p.d_q, document.head_of_row(row + d_q.row(half)) * p.head_size),
                          half, p.head_size, [&](float value, int) { return value * p.scale; });
    }
}
WF_ATTENTION_DEFINE(wf_query_gradient_kernels, query_gradient, 2);

/* Rows past the document's end have zeros for d_out and for their terms, so they add nothing. */
template <class T, int Size> WF_ATTENTION_KERNEL(2) key_gradient(wf_attention_parameters p) {
    using Tiles = Tiling<T, Size, 2>;
    constexpr int STEP = Tiles::STEP, THREADS = Tiles::THREADS;
    constexpr int COLUMNS = Size < WF_KEY_GRADIENT_COLUMNS ? Size : WF_KEY_GRADIENT_COLUMNS;
    RunTile tile = tile_of_run(static_cast<int>(blockIdx.x), p.starts, p.documents, 1, Tiles::ROWS);
    Document<T> document(p, tile.run);
    if (tile.first_row >= document.keys)
        return;
    Tiles &tiles = *dynamic_shared<Tiles>();
    document.template fetch_keys_and_values<THREADS>(tiles.own, tile.first_row);

    Sums<COLUMNS> d_k, d_v;
    int key = tile.first_row + own_warp() * FRAGMENT;
    int first_column = static_cast<int>(blockIdx.z) * COLUMNS;
    int first = document.first_row_seeing(tile.first_row);
    int end = document.end_row_seeing(tile.first_row + Tiles::ROWS - 1);
    int steps = ((end < document.rows ? end : document.rows) - first + STEP - 1) / STEP;
    auto fetch = [&](int step, int stage) {
        document.template fetch_rows<THREADS>(tiles.streamed[stage][0], p.q, first + step * STEP);
        document.template fetch_rows<THREADS>(tiles.streamed[stage][1], p.d_out,
                                              first + step * STEP);
    };
    stream<Tiles::STAGES>(steps, fetch, [&](int step, int stage) {
        int row = first + step * STEP;
        if (!document.any_sees(row, STEP, key, FRAGMENT))
            return;
        Sums<STEP> probabilities, slopes;
        differentiate<Size>(
            probabilities, slopes, tiles, stage, p.scale,
            document.all_see(row, STEP, key, FRAGMENT),
            [&](int, int column) { return document.terms_of_row(row + column); },
            [&](int half, int column) { return document.sees(row + column, key + d_k.row(half)); });
        add_product_of_sums(d_v, probabilities,
                            factor_of<true>(tiles.streamed[stage][1], first_column));
        add_product_of_sums(d_k, slopes, factor_of<true>(tiles.streamed[stage][0], first_column));
    });

    WF_UNROLLED(half, 2) {
        if (key + d_k.row(half) >= document.keys)
            continue;
        int64_t at = document.offset_of_key(key + d_k.row(half)) + first_column;
        int width = p.head_size - first_column;
        d_k.store_row(typed<T>(p.d_k, at), half, width,
                      [&](float value, int) { return value * p.scale; });
        d_v.store_row(typed<T>(p.d_v, at), half, width, [](float value, int) { return value; });
    }
}
WF_ATTENTION_DEFINE(wf_key_gradient_kernels, key_gradient, 2);
