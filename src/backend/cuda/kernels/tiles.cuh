/* Matrix products by a warp, from tiles in shared memory into registers.
 *
 * bf16 goes through the tensor cores. fp32 goes through plain multiply-adds into the same
 * registers, so a kernel is written once, and its fp32 form checks its tiling to full precision. */
#ifndef WF_BACKEND_CUDA_KERNELS_TILES_CUH
#define WF_BACKEND_CUDA_KERNELS_TILES_CUH

#include "backend/cuda/kernels/common.cuh"

#define WF_UNROLLED(i, count) WF_UNROLL for (int i = 0; i < (count); i++)

constexpr int FRAGMENT = 16;                   /* rows of a warp's sums */
constexpr size_t MOST_SHARED_BYTES = 99 << 10; /* that every card from sm_80 on gives a block */

/* Rows are padded by 16 bytes, so that eight of them fall into different banks. */
template <class T, int Rows, int Width> struct Tile {
    static constexpr int PIECE = 16 / sizeof(T), STRIDE = Width + PIECE;
    alignas(16) T at[Rows][STRIDE];

    /* The whole block starts to copy it in. `row_of(r)` is that row in global memory, or null for
     * zeros, and columns from `width` on are zeros too. `is_aligned` says that all rows, and
     * `width`, are multiples of 16 bytes; otherwise the copy is slow. `any` is some such address.
     */
    template <int Threads, class RowOf>
    WF_DEVICE void fill(RowOf row_of, int width, bool is_aligned, const void *any) {
        constexpr int PIECES = Width / PIECE;
        static_assert(Rows * PIECES % Threads == 0);
        if (is_aligned) {
            WF_UNROLLED(turn, Rows * PIECES / Threads) {
                int i = turn * Threads + static_cast<int>(threadIdx.x);
                int row = i / PIECES, column = i % PIECES * PIECE;
                const T *from = row_of(row);
                bool present = from && column < width;
                copy_async(&at[row][column], present ? from + column : any, present);
            }
            return;
        }
        WF_ROLLED
        for (int i = static_cast<int>(threadIdx.x); i < Rows * Width; i += Threads) {
            const T *from = row_of(i / Width);
            at[i / Width][i % Width] = from && i % Width < width ? from[i % Width] : T{};
        }
    }
};

/* Runs use(step, stage) for each step, after fetch(step, stage) has filled that stage's tiles. With
 * two stages the next fetch runs behind each use. Copies that were started before are waited for.
 */
template <int Stages, class Fetch, class Use>
WF_DEVICE void stream(int steps, Fetch fetch, Use use) {
    for (int step = 1 - Stages; step < steps; step++) {
        if (step >= 0) {
            wait_for_copies<0>();
            __syncthreads();
        }
        if (step + Stages - 1 < steps)
            fetch(step + Stages - 1, (step + Stages - 1) % Stages);
        commit_copies();
        if (Stages == 1) {
            wait_for_copies<0>();
            __syncthreads();
        }
        if (step >= 0)
            use(step, step % Stages);
    }
}

/* A warp's [16, Columns] sums. A lane has two rows, 8 apart, and two of every eight columns. */
template <int Columns> struct Sums {
    float at[Columns / 8][4] = {};

    static WF_DEVICE int row(int half) {
        return own_lane() / 4 + half * 8;
    }

    /* Calls visit(value, half, column) on the lane's own. */
    template <class Visit> WF_DEVICE void each(Visit visit) {
        WF_UNROLLED(n, Columns / 8)
        WF_UNROLLED(i, 4) visit(at[n][i], i / 2, n * 8 + own_lane() % 4 * 2 + i % 2);
    }

    /* Writes the first `width` columns of one of the lane's rows, as change(value, column) gives.
     */
    template <class T, class Change>
    WF_DEVICE void store_row(T *to, int half, int width, Change change) const {
        struct alignas(2 * sizeof(T)) Pair {
            T values[2];
        };
        bool in_pairs = width % 2 == 0 && reinterpret_cast<uintptr_t>(to) % sizeof(Pair) == 0;
        WF_UNROLLED(n, Columns / 8) {
            int column = n * 8 + own_lane() % 4 * 2;
            Pair pair;
            WF_UNROLLED(i, 2)
            put(&pair.values[i], column + i < width ? change(at[n][2 * half + i], column + i) : 0);
            if (in_pairs && column < width)
                store_aligned(to + column, pair);
            WF_UNROLLED(i, 2) if (!in_pairs && column + i < width) to[column + i] = pair.values[i];
        }
    }
};

/* Over the four lanes that share a row. */
template <class Join = Sum> WF_DEVICE float row_reduce(float value, Join join = {}) {
    value = join(value, shuffle_xor(value, 1));
    return join(value, shuffle_xor(value, 2));
}

/* A part of a tile, as a factor of a product: element (outer, k), where k runs along the sum.
 * With DepthFirst the tile's rows are k, and otherwise its columns are. */
template <class T, int Stride, bool DepthFirst> struct Factor {
    const T *corner;

    WF_DEVICE const T *address(int outer, int k) const {
        return corner + (DepthFirst ? k * Stride + outer : outer * Stride + k);
    }

    /* The [16, 16] from (outer, k) as four matrices. Those of a left factor go along `outer` first,
     * and those of a right one along k, which is the order that multiply_fragments takes. */
    template <bool IsLeft> WF_DEVICE void fragments(uint32_t (&out)[4], int outer, int k) const {
        int row = own_lane() % 8, first = own_lane() / 8 % 2 * 8, second = own_lane() / 16 * 8;
        outer += IsLeft ? first : second;
        k += IsLeft ? second : first;
        if constexpr (DepthFirst)
            load_matrices_transposed(out, address(outer, k + row));
        else
            load_matrices(out, address(outer + row, k));
    }
};

template <bool DepthFirst, class T, int Rows, int Width>
WF_DEVICE auto factor_of(const Tile<T, Rows, Width> &tile, int first_outer = 0) {
    const T *corner = DepthFirst ? &tile.at[0][first_outer] : &tile.at[first_outer][0];
    return Factor<T, Tile<T, Rows, Width>::STRIDE, DepthFirst>{corner};
}

/* sums += left right^T over 16 values of k, for Count fragments of the left factor. */
template <int Count, int Columns, class Right>
WF_DEVICE void add_fragments(Sums<Columns> *sums, const uint32_t (&left)[Count][4], Right right,
                             int k) {
    WF_UNROLLED(n, Columns / 16) {
        uint32_t b[4];
        right.template fragments<false>(b, n * 16, k);
        WF_UNROLLED(m, Count) {
            multiply_fragments(sums[m].at[2 * n], left[m], b[0], b[1]);
            multiply_fragments(sums[m].at[2 * n + 1], left[m], b[2], b[3]);
        }
    }
}

/* The same for one value of k in fp32, given the left factor in the lane's two rows. */
template <int Columns, class Right>
WF_DEVICE void add_term(Sums<Columns> &sums, float upper, float lower, Right right, int k) {
    sums.each([&](float &sum, int half, int column) {
        sum = fmaf(half ? lower : upper, get(right.address(column, k)), sum);
    });
}

/* sums[m] += left's rows from 16 m on, times right^T. */
template <int Depth, int Count = 1, int Columns, class Left, class Right>
WF_DEVICE void add_product(Sums<Columns> *sums, Left left, Right right) {
    if constexpr (sizeof *left.corner == sizeof(bf16)) {
        WF_UNROLL_BY_4 /* any more, and the loads that move ahead take too many registers */
            for (int step = 0; step < Depth / 16; step++) {
            uint32_t a[Count][4];
            WF_UNROLLED(m, Count) left.template fragments<true>(a[m], m * FRAGMENT, step * 16);
            add_fragments(sums, a, right, step * 16);
        }
    } else {
        WF_ROLLED
        for (int k = 0; k < Depth; k++)
            WF_UNROLLED(m, Count)
        add_term(sums[m], *left.address(m * FRAGMENT + sums->row(0), k),
                 *left.address(m * FRAGMENT + sums->row(1), k), right, k);
    }
}

/* The same with earlier sums as the left factor, which stay in registers. */
template <int Columns, int Depth, class Right>
WF_DEVICE void add_product_of_sums(Sums<Columns> &sums, const Sums<Depth> &left, Right right) {
    if constexpr (sizeof *right.corner == sizeof(bf16)) {
        WF_UNROLLED(step, Depth / 16) {
            uint32_t a[1][4];
            WF_UNROLLED(i, 4) {
                const float(&values)[4] = left.at[2 * step + i / 2];
                a[0][i] = pack_bf16(values[i % 2 * 2], values[i % 2 * 2 + 1]);
            }
            add_fragments(&sums, a, right, step * 16);
        }
    } else {
        WF_UNROLLED(n, Depth / 8) {
            WF_ROLLED
            for (int k = 0; k < 8; k++) {
                int holder = own_lane() / 4 * 4 + k / 2;
                float upper = shuffle(k % 2 ? left.at[n][1] : left.at[n][0], holder);
                float lower = shuffle(k % 2 ? left.at[n][3] : left.at[n][2], holder);
                add_term(sums, upper, lower, right, n * 8 + k);
            }
        }
    }
}

/* Runs of rows, each cut into tiles, with no table of the tiles: run i, which begins at row
 * starts[i] * scale, has the blocks from that / tile_rows + i on. That leaves some blocks idle, and
 * takes total rows / tile_rows + runs of them. */
struct RunTile {
    int run, first_row; /* within the run, and perhaps past its end */
};

WF_DEVICE RunTile tile_of_run(int block, const int32_t *starts, int runs, int scale,
                              int tile_rows) {
    auto first_block = [&](int run) { return starts[run] * scale / tile_rows + run; };
    int run = last_not_above(block, runs, first_block);
    return {run, (block - first_block(run)) * tile_rows};
}

#endif
