#include "backend/cuda/kernels/grouped_matmul.h"

#include "backend/cuda/kernels/tiles.cuh"

WF_KERNEL(WF_BLOCK) group_starts(wf_grouped_parameters p) {
    int64_t group = own_row();
    if (group > p.groups)
        return;
    int32_t sum = 0;
    for (int earlier = own_lane(); earlier < group; earlier += WF_WARP)
        sum += p.counts[earlier];
    sum = warp_reduce(sum);
    if (own_lane() == 0)
        p.starts[group] = sum;
}
WF_CUDA_DEFINE(wf_group_starts_kernel, group_starts, wf_grouped_parameters, WF_BLOCK);

/* The warps lie four by two, and each has two fragments of 64 columns. */
constexpr int TILE = WF_GROUPED_TILE, DEPTH = 32, FRAGMENTS = 2, COLUMNS = 64;

/* The block's part of one factor: `outer` by `depth`, from `corner`. */
template <class T, bool DepthFirst> struct Strip {
    using Stage = Tile<T, DepthFirst ? DEPTH : TILE, DepthFirst ? TILE : DEPTH>;
    const T *corner;
    int64_t stride;
    int outer, depth;
    bool is_aligned;

    WF_DEVICE void fetch(Stage &stage, int k) const {
        const T *from = corner + (DepthFirst ? k * stride : k);
        int rows = DepthFirst ? depth - k : outer, width = DepthFirst ? outer : depth - k;
        auto row_of = [&](int row) { return row < rows ? from + row * stride : nullptr; };
        stage.template fill<WF_BLOCK>(row_of, width, is_aligned, from);
    }
};

template <class T, bool TransposeA, bool TransposeB> struct Stages {
    typename Strip<T, TransposeA>::Stage a[2];
    typename Strip<T, !TransposeB>::Stage b[2];
};

template <class Out>
WF_DEVICE void write_row(const wf_matmul_args &all, const Sums<COLUMNS> &sums, int half, int64_t at,
                         int width) {
    sums.store_row(typed<Out>(all.out, at), half, width, [&](float sum, int column) {
        return all.addend ? sum + get(typed<Out>(all.addend, at + column)) : sum;
    });
}

template <class T, bool TransposeA, bool TransposeB>
WF_KERNEL(WF_BLOCK)
grouped_matmul(wf_grouped_parameters p) {
    const wf_matmul_args &all = p.all;
    RunTile tile = {static_cast<int>(blockIdx.z), static_cast<int>(blockIdx.x) * TILE};
    if (!TransposeA)
        tile = tile_of_run(static_cast<int>(blockIdx.x), p.starts, p.groups, 1, TILE);
    int64_t start = p.starts[tile.run], count = p.starts[tile.run + 1] - start;
    int64_t column = int64_t{blockIdx.y} * TILE;
    int rows = static_cast<int>(TransposeA ? all.m : count) - tile.first_row;
    int columns = static_cast<int>(all.n - column),
        depth = static_cast<int>(TransposeA ? count : all.k);
    if (rows <= 0)
        return;
    int64_t out_row = (TransposeA ? tile.run * all.m : start) + tile.first_row;
    int64_t b_start = (TransposeA ? start : tile.run * all.k) * all.n;
    Strip<T, TransposeA> a = {
        typed<T>(all.a, TransposeA ? start * all.m + tile.first_row : out_row * all.k),
        TransposeA ? all.m : all.k, rows, depth, p.is_a_aligned};
    Strip<T, !TransposeB> b = {typed<T>(all.b, b_start + (TransposeB ? column * all.k : column)),
                               TransposeB ? all.k : all.n, columns, depth, p.is_b_aligned};

    auto &stages = *dynamic_shared<Stages<T, TransposeA, TransposeB>>();
    int own_rows = own_warp() / 2 * FRAGMENTS * FRAGMENT, own_columns = own_warp() % 2 * COLUMNS;
    Sums<COLUMNS> sums[FRAGMENTS];
    auto fetch = [&](int step, int stage) {
        a.fetch(stages.a[stage], step * DEPTH);
        b.fetch(stages.b[stage], step * DEPTH);
    };
    stream<2>((depth + DEPTH - 1) / DEPTH, fetch, [&](int, int stage) {
        if (own_rows < rows && own_columns < columns)
            add_product<DEPTH, FRAGMENTS>(sums, factor_of<TransposeA>(stages.a[stage], own_rows),
                                          factor_of<!TransposeB>(stages.b[stage], own_columns));
    });

    WF_UNROLLED(m, FRAGMENTS) WF_UNROLLED(half, 2) {
        int row = own_rows + m * FRAGMENT + sums[m].row(half);
        int64_t at = (out_row + row) * all.n + column + own_columns;
        if (row < rows && all.out_type == WF_DTYPE_F32)
            write_row<float>(all, sums[m], half, at, columns - own_columns);
        else if (row < rows && sizeof(T) == sizeof(bf16))
            write_row<bf16>(all, sums[m], half, at, columns - own_columns);
    }
}

#define VARIANT(T, a, b)                                                                           \
    { WF_CUDA_FUNCTION(grouped_matmul<T, a, b>), WF_BLOCK, sizeof(Stages<T, a, b>) }
#define DEFINE(name, a, b)                                                                         \
    extern "C" const wf_cuda_kernel name = {"grouped_matmul",                                      \
                                            sizeof(wf_grouped_parameters),                         \
                                            {VARIANT(float, a, b), VARIANT(bf16, a, b)}}

DEFINE(wf_grouped_plain_kernel, false, false);
DEFINE(wf_grouped_transposed_a_kernel, true, false);
DEFINE(wf_grouped_transposed_b_kernel, false, true);
