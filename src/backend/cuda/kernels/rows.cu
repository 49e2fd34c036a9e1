#include "backend/cuda/kernels/rows.h"

#include "backend/cuda/kernels/common.cuh"

template <class T> WF_KERNEL(WF_BLOCK) gather(wf_gather_args a) {
    auto [row, column] = own_place(a.width);
    if (row >= a.count)
        return;
    int64_t source = a.ids[row] - a.first_id, left = a.width - column;
    Group group = {};
    if (source >= 0 && source < a.rows)
        group = load(typed<T>(a.table, source * a.width + column), left);
    store(typed<T>(a.out, row * a.width + column), group, left);
}
WF_CUDA_DEFINE_TYPED(wf_gather_kernel, gather, wf_gather_args, WF_BLOCK);

template <class T> WF_KERNEL(WF_BLOCK) scatter(wf_gather_args a) {
    auto [row, column] = own_place(a.width);
    if (row >= a.count)
        return;
    Group group = load(typed<T>(a.table, row * a.width + column), a.width - column);
    store(typed<T>(a.out, a.ids[row] * a.width + column), group, a.width - column);
}
WF_CUDA_DEFINE_TYPED(wf_scatter_kernel, scatter, wf_gather_args, WF_BLOCK);

/* The warp of an id's first occurrence adds all of them in order, so no atomic is needed. The ids
 * are read count times over, but from the cache and 32 at a time. */
template <class T> WF_KERNEL(WF_BLOCK) embedding_gradient(wf_embedding_gradient_parameters p) {
    const wf_gather_backward_args &a = p.args;
    int64_t own = own_row();
    if (own >= a.count)
        return;
    int32_t id = a.ids[own];
    int64_t row = id - a.first_id;
    if (id == p.padding_id || row < 0 || row >= a.rows)
        return;
    int64_t column = int64_t{blockIdx.y} * WF_STRIP + own_lane() * WF_GROUP;
    int64_t left = a.width - column;
    column = left > 0 ? column : 0;
    Group sum = {};
    for (int64_t first = 0; first < a.count; first += WF_WARP) {
        int64_t other = first + own_lane();
        for (uint32_t same = warp_ballot(other < a.count && a.ids[other] == id); same;
             same &= same - 1) {
            int64_t token = first + __ffs(static_cast<int>(same)) - 1;
            if (token < own)
                return;
            Group term = load(typed<T>(a.d_out, token * a.width + column), left);
            WF_EACH(i) sum[i] += term[i];
        }
    }
    deposit(a.d_table + row * a.width + column, sum, left, true);
}
WF_CUDA_DEFINE_TYPED(wf_embedding_gradient_kernel, embedding_gradient,
                     wf_embedding_gradient_parameters, WF_BLOCK);

/* The second pass over a row finds it in the cache. */
template <class T> WF_KERNEL(WF_BLOCK) rms_norm(wf_rms_norm_args a) {
    int64_t row = own_row(), start = row * a.width;
    if (row >= a.tokens)
        return;
    float squares = 0;
    WF_ALONG_ROW(column, a.width) {
        Group x = load(typed<T>(a.x, start + column), a.width - column);
        WF_EACH(i) squares = fmaf(x[i], x[i], squares);
    }
    float inverse = 1 / sqrtf(warp_reduce(squares) / static_cast<float>(a.width) + a.epsilon);
    if (own_lane() == 0)
        a.inverse_rms[row] = inverse;
    WF_ALONG_ROW(column, a.width) {
        int64_t left = a.width - column;
        Group x = load(typed<T>(a.x, start + column), left);
        Group weight = load(typed<T>(a.weight, column), left);
        WF_EACH(i) x[i] = x[i] * inverse * (weight[i] + a.weight_offset);
        store(typed<T>(a.out, start + column), x, left);
    }
}
WF_CUDA_DEFINE_TYPED(wf_rms_norm_kernel, rms_norm, wf_rms_norm_args, WF_BLOCK);

template <class T> WF_KERNEL(WF_BLOCK) rms_norm_backward(wf_rms_norm_backward_args a) {
    int64_t row = own_row(), start = row * a.width;
    if (row >= a.tokens)
        return;
    auto weighted_slope = [&](int64_t column) {
        Group slope = load(typed<T>(a.d_out, start + column), a.width - column);
        Group weight = load(typed<T>(a.weight, column), a.width - column);
        WF_EACH(i) slope[i] *= weight[i] + a.weight_offset;
        return slope;
    };
    float along = 0, inverse = a.inverse_rms[row];
    WF_ALONG_ROW(column, a.width) {
        Group slope = weighted_slope(column);
        Group x = load(typed<T>(a.x, start + column), a.width - column);
        WF_EACH(i) along = fmaf(slope[i], x[i], along);
    }
    along = warp_reduce(along) * inverse * inverse / static_cast<float>(a.width);
    WF_ALONG_ROW(column, a.width) {
        int64_t at = start + column, left = a.width - column;
        Group slope = weighted_slope(column), x = load(typed<T>(a.x, at), left);
        Group d_x = a.addend ? load(typed<T>(a.addend, at), left) : Group{};
        WF_EACH(i) d_x[i] = fmaf(slope[i] - x[i] * along, inverse, d_x[i]);
        store(typed<T>(a.d_x, at), d_x, left);
    }
}
WF_CUDA_DEFINE_TYPED(wf_rms_norm_backward_kernel, rms_norm_backward, wf_rms_norm_backward_args,
                     WF_BLOCK);

template <class T> WF_KERNEL(WF_BLOCK) center(wf_center_args a) {
    int64_t row = own_row(), start = row * a.width;
    if (row >= a.tokens)
        return;
    float sum = 0;
    WF_ALONG_ROW(column, a.width) {
        Group x = load(typed<T>(a.x, start + column), a.width - column);
        WF_EACH(i) sum += x[i];
    }
    float mean = warp_reduce(sum) / static_cast<float>(a.width);
    WF_ALONG_ROW(column, a.width) {
        Group x = load(typed<T>(a.x, start + column), a.width - column);
        WF_EACH(i) x[i] -= mean;
        store(typed<T>(a.out, start + column), x, a.width - column);
    }
}
WF_CUDA_DEFINE_TYPED(wf_center_kernel, center, wf_center_args, WF_BLOCK);

/* The warps take the part's rows in turn, and then a thread adds up each column. */
template <class T> WF_KERNEL(WF_BLOCK) column_sums(wf_column_sums_parameters p) {
    static_assert(int{WF_STRIP} == int{WF_BLOCK});
    __shared__ Words of_warps[WF_BLOCK_WARPS][WF_STRIP / 4];
    int64_t strip = int64_t{blockIdx.x} * WF_STRIP, column = strip + own_lane() * WF_GROUP;
    int64_t first = blockIdx.y * p.part_rows, left = p.width - column;
    int64_t end = first + p.part_rows < p.rows ? first + p.part_rows : p.rows;
    Group sum = {};
    for (int64_t row = first + own_warp(); left > 0 && row < end; row += WF_BLOCK_WARPS) {
        Group term = load(typed<T>(p.values, row * p.width + column), left);
        if (p.factors) {
            Group factor = load(typed<T>(p.factors, row * p.width + column), left);
            WF_EACH(i) term[i] *= factor[i] * p.row_factors[row];
        }
        WF_EACH(i) sum[i] += term[i];
    }
    store_whole(typed<float>(of_warps[own_warp()], own_lane() * WF_GROUP), sum);
    __syncthreads();
    if (strip + threadIdx.x >= p.width)
        return;
    float *out = p.out + blockIdx.y * p.width + strip + threadIdx.x;
    float total = 0;
    for (int warp = 0; warp < WF_BLOCK_WARPS; warp++)
        total += __uint_as_float(of_warps[warp][threadIdx.x / 4].word[threadIdx.x % 4]);
    *out = p.accumulate ? *out + total : total;
}
WF_CUDA_DEFINE_TYPED(wf_column_sums_kernel, column_sums, wf_column_sums_parameters, WF_BLOCK);
