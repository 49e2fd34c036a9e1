#include "backend/cuda/kernels/routing.h"

#include "backend/cuda/kernels/common.cuh"

#define EACH_OF_LANE(i, count) for (int64_t i = own_lane(); i < (count); i += WF_WARP)

/* The softmax of one token's logits, by its warp. */
template <class T> struct Router {
    const T *logits;
    float highest = LOWEST, total = 0;

    WF_DEVICE Router(const void *all_logits, int64_t token, int64_t experts)
        : logits(typed<T>(all_logits, token * experts)) {
        EACH_OF_LANE(e, experts) highest = fmaxf(highest, get(logits + e));
        highest = warp_reduce(highest, Largest{});
        EACH_OF_LANE(e, experts) total += fast_exp(get(logits + e) - highest);
        total = warp_reduce(total);
    }

    WF_DEVICE float probability(int64_t expert) const {
        return fast_exp(get(logits + expert) - highest) / total;
    }
};

/* No two experts of a token have the same rank, and a better one has the higher. Adding 0 makes the
 * two zeros one. */
WF_DEVICE uint64_t rank_of(float logit, int64_t expert) {
    uint32_t bits = __float_as_uint(logit + 0.0F);
    return uint64_t{bits >> 31 ? ~bits : bits | 1U << 31} << 32 |
           static_cast<uint64_t>(WF_MAX_EXPERTS - expert);
}

template <class T> WF_KERNEL(WF_BLOCK) route(wf_route_args a) {
    int64_t token = own_row(), first = token * a.top_k;
    if (token >= a.tokens)
        return;
    Router<T> router(a.logits, token, a.experts);
    float chosen = 0;
    uint64_t previous = UINT64_MAX;
    for (int64_t j = 0; j < a.top_k; j++) {
        uint64_t best = 0;
        EACH_OF_LANE(e, a.experts) {
            uint64_t rank = rank_of(get(router.logits + e), e);
            best = rank < previous && rank > best ? rank : best;
        }
        previous = warp_reduce(best, Largest{});
        int32_t expert = WF_MAX_EXPERTS - static_cast<int32_t>(previous);
        chosen += router.probability(expert);
        if (own_lane() == j % WF_WARP)
            a.choices[first + j] = expert;
    }
    EACH_OF_LANE(j, a.top_k)
    a.weights[first + j] = router.probability(a.choices[first + j]) / (a.normalize ? chosen : 1);
}
WF_CUDA_DEFINE_TYPED(wf_route_kernel, route, wf_route_args, WF_BLOCK);

/* Normalised, the weights are a softmax of the chosen logits alone. */
template <class T> WF_KERNEL(WF_BLOCK) route_backward(wf_route_backward_args a) {
    int64_t token = own_row(), first = token * a.top_k;
    if (token >= a.tokens)
        return;
    Router<T> router(a.logits, token, a.experts);
    float expected = 0;
    for (int64_t j = first; j < first + a.top_k; j++)
        expected = fmaf(a.weights[j], a.d_weights[j], expected);
    EACH_OF_LANE(e, a.experts) {
        float slope = a.normalize ? 0 : -expected * router.probability(e);
        for (int64_t j = first; j < first + a.top_k; j++)
            slope = a.choices[j] == e ? a.weights[j] * (a.d_weights[j] - expected) : slope;
        put(typed<T>(a.d_logits, token * a.experts + e), slope);
    }
}
WF_CUDA_DEFINE_TYPED(wf_route_backward_kernel, route_backward, wf_route_backward_args, WF_BLOCK);

WF_KERNEL(WF_BLOCK) tally(wf_tally_choices_args a) {
    int64_t row = own_row() / a.experts, expert = own_row() % a.experts;
    if (row >= a.rows)
        return;
    auto tokens_before = [&](int64_t end_row) {
        auto row_before = [&](int token) { return a.token_rows[token - 1]; };
        return last_not_above(static_cast<int>(end_row - 1), static_cast<int>(a.tokens + 1),
                              row_before);
    };
    int64_t first = tokens_before(row) * a.top_k, end = tokens_before(row + 1) * a.top_k;
    int count = 0;
    EACH_OF_LANE(i, end - first) count += a.choices[first + i] == expert;
    count = warp_reduce(count);
    if (own_lane() == 0)
        a.tallies[own_row()] = static_cast<float>(count);
}
WF_CUDA_DEFINE(wf_tally_kernel, tally, wf_tally_choices_args, WF_BLOCK);

template <class T> WF_KERNEL(WF_BLOCK) router_loss(wf_router_loss_args a) {
    int64_t token = own_row();
    if (token >= a.tokens)
        return;
    Router<T> router(a.logits, token, a.experts);
    const float *tally = a.tallies + a.token_rows[token] * a.experts;
    float choices = 0, overlap = 0, logsumexp = router.highest + logf(router.total);
    EACH_OF_LANE(e, a.experts) {
        choices += tally[e];
        overlap = fmaf(router.probability(e), tally[e], overlap);
    }
    float unit = static_cast<float>(a.experts * a.top_k) / warp_reduce(choices);
    float balance = unit * warp_reduce(overlap);
    if (a.losses && own_lane() < 2)
        a.losses[2 * token + own_lane()] = own_lane() ? logsumexp * logsumexp : balance;
    if (!a.d_logits)
        return;
    float d_balance = a.token_weights[token] * a.balance_factor;
    float d_logsumexp = a.token_weights[token] * a.z_factor * 2 * logsumexp;
    EACH_OF_LANE(e, a.experts)
    put(typed<T>(a.d_logits, token * a.experts + e),
        router.probability(e) * (d_balance * (unit * tally[e] - balance) + d_logsumexp));
}
WF_CUDA_DEFINE_TYPED(wf_router_loss_kernel, router_loss, wf_router_loss_args, WF_BLOCK);

/* Each warp has a stretch of the choices. It counts the block's expert there, and then places it.
 */
WF_KERNEL(WF_BLOCK) sort(wf_sort_choices_args a) {
    __shared__ int of_warps[WF_BLOCK_WARPS];
    int expert = static_cast<int>(blockIdx.x), lower = 0, own = 0;
    int64_t stretch = (a.count + WF_BLOCK - 1) / WF_BLOCK * WF_WARP, first = own_warp() * stretch;
    auto choice_at = [&](int64_t i) {
        return first + i < a.count ? a.choices[first + i] : INT32_MAX;
    };
    EACH_OF_LANE(i, stretch) {
        lower += choice_at(i) < expert;
        own += choice_at(i) == expert;
    }
    own = warp_reduce(own);
    if (own_lane() == 0)
        of_warps[own_warp()] = own;
    int next = block_reduce<WF_BLOCK>(lower), earlier = 0; /* its barriers publish of_warps too */
    for (int warp = 0; warp < own_warp(); warp++)
        earlier += of_warps[warp];
    if (threadIdx.x == WF_BLOCK - 1)
        a.counts[expert] = earlier + own;
    next += earlier;
    EACH_OF_LANE(i, stretch) {
        uint32_t same = warp_ballot(choice_at(i) == expert);
        if (same >> own_lane() & 1)
            a.places[first + i] = next + __popc(same & ((1U << own_lane()) - 1));
        next += __popc(same);
    }
}
WF_CUDA_DEFINE(wf_sort_kernel, sort, wf_sort_choices_args, WF_BLOCK);

template <class T> WF_KERNEL(WF_BLOCK) dispatch(wf_dispatch_args a) {
    int64_t choice = own_row();
    if (choice >= a.tokens * a.top_k)
        return;
    int64_t from = choice / a.top_k * a.width, to = a.places[choice] * a.width;
    float product = 0, weight = a.weights ? a.weights[choice] : 1;
    WF_ALONG_ROW(column, a.width) {
        int64_t left = a.width - column;
        Group x = load(typed<T>(a.x, from + column), left);
        if (a.products) {
            Group partner = load(typed<T>(a.partners, to + column), left);
            WF_EACH(i) product = fmaf(x[i], partner[i], product);
        }
        WF_EACH(i) x[i] *= weight;
        store(typed<T>(a.out, to + column), x, left);
    }
    product = warp_reduce(product);
    if (a.products && own_lane() == 0)
        a.products[choice] = product;
}
WF_CUDA_DEFINE_TYPED(wf_dispatch_kernel, dispatch, wf_dispatch_args, WF_BLOCK);

template <class T> WF_KERNEL(WF_BLOCK) combine(wf_combine_args a) {
    auto [token, column] = own_place(a.width);
    if (token >= a.tokens)
        return;
    int64_t at = token * a.width + column, left = a.width - column;
    Group sum = {};
    for (int64_t j = token * a.top_k; j < (token + 1) * a.top_k; j++) {
        Group term = load(typed<T>(a.x, a.places[j] * a.width + column), left);
        float weight = a.weights ? a.weights[j] : 1;
        WF_EACH(i) sum[i] = fmaf(weight, term[i], sum[i]);
    }
    if (a.addend) {
        Group addend = load(typed<T>(a.addend, at), left);
        WF_EACH(i) sum[i] += addend[i];
    }
    store(typed<T>(a.out, at), sum, left);
}
WF_CUDA_DEFINE_TYPED(wf_combine_kernel, combine, wf_combine_args, WF_BLOCK);

template <class T> WF_KERNEL(WF_BLOCK) regroup(wf_regroup_args a) {
    int64_t run = blockIdx.x, own_expert = run % a.experts, by_source = 0, by_expert = 0;
    for (int64_t i = threadIdx.x; i < a.sources * a.experts; i += WF_BLOCK) {
        int64_t expert = i % a.experts;
        by_source += i < run ? a.counts[i] : 0;
        by_expert += expert < own_expert || (expert == own_expert && i < run) ? a.counts[i] : 0;
    }
    by_source = block_reduce<WF_BLOCK>(by_source) * a.width;
    by_expert = block_reduce<WF_BLOCK>(by_expert) * a.width;
    const T *from = typed<T>(a.x, a.inverse ? by_expert : by_source);
    T *to = typed<T>(a.out, a.inverse ? by_source : by_expert);
    int64_t count = a.counts[run] * a.width, stride = int64_t{gridDim.y} * WF_BLOCK * WF_GROUP;
    for (int64_t at = (blockIdx.y * WF_BLOCK + threadIdx.x) * WF_GROUP; at < count; at += stride)
        store(to + at, load(from + at, count - at), count - at);
}
WF_CUDA_DEFINE_TYPED(wf_regroup_kernel, regroup, wf_regroup_args, WF_BLOCK);
