/* Nothing is sorted. Probabilities are summed as integers, so sums are exact in any order. */
#include "backend/cuda/kernels/sample.h"

#include "backend/cuda/kernels/common.cuh"

#define EACH_ID(id, limit)                                                                         \
    for (int id = static_cast<int>(threadIdx.x); id < (limit); id += WF_BLOCK)

/* The likeliest id has a weight of 1. Below 2^-40 a weight has no mass, and 2^24 of them fit. */
WF_DEVICE uint64_t mass_of(float weight) {
    return static_cast<uint64_t>(weight * 0x1p40F);
}

struct Candidates {
    const float *logprobs;
    int count;
    float highest;

    WF_DEVICE float weight(int id) const {
        return fast_exp(logprobs[id] - highest);
    }

    WF_DEVICE uint64_t mass_from(float least) const {
        uint64_t mass = 0;
        EACH_ID(id, count) mass += weight(id) >= least ? mass_of(weight(id)) : 0;
        return block_reduce<WF_BLOCK>(mass);
    }
};

/* The ids whose weight is above `edge`, and the first `ties` of those at it. */
struct Nucleus {
    float edge;
    uint64_t ties, mass;

    WF_DEVICE uint64_t mass_of_some(uint64_t mass_above, uint64_t at_edge) const {
        return mass_above + (at_edge < ties ? at_edge : ties) * mass_of(edge);
    }
};

/* Positive floats are in the order of their bits, so the edge is found a bit at a time. */
WF_DEVICE Nucleus nucleus_of(const Candidates &candidates, double top_p) {
    uint64_t total = candidates.mass_from(0);
    if (top_p == 1)
        return {0, 0, total};
    uint64_t wanted = static_cast<uint64_t>(ceil(top_p * static_cast<double>(total)));
    wanted = wanted < total ? wanted : total;
    uint32_t bits = 0;
    for (uint32_t bit = 1U << 29; bit; bit /= 2)
        bits |= candidates.mass_from(__uint_as_float(bits | bit)) >= wanted ? bit : 0;
    uint64_t above = candidates.mass_from(__uint_as_float(bits + 1));
    uint64_t unit = mass_of(__uint_as_float(bits)), ties = (wanted - above + unit - 1) / unit;
    return {__uint_as_float(bits), ties, above + ties * unit};
}

/* Each thread has a stretch of the ids. The one whose stretch holds `place` returns the id. */
WF_DEVICE int locate(const Candidates &candidates, const Nucleus &nucleus, uint64_t place) {
    __shared__ uint64_t masses[WF_BLOCK], edges[WF_BLOCK];
    int stretch = (candidates.count + WF_BLOCK - 1) / WF_BLOCK;
    int first = static_cast<int>(threadIdx.x) * stretch;
    int end = first + stretch < candidates.count ? first + stretch : candidates.count;
    uint64_t above = 0, at_edge = 0;
    auto pass = [&](int id) {
        above += candidates.weight(id) > nucleus.edge ? mass_of(candidates.weight(id)) : 0;
        at_edge += candidates.weight(id) == nucleus.edge;
    };
    for (int id = first; id < end; id++)
        pass(id);
    masses[threadIdx.x] = above;
    edges[threadIdx.x] = at_edge;
    __syncthreads();
    above = at_edge = 0;
    for (unsigned earlier = 0; earlier < threadIdx.x; earlier++) {
        above += masses[earlier];
        at_edge += edges[earlier];
    }
    if (place < nucleus.mass_of_some(above, at_edge) ||
        place >= nucleus.mass_of_some(above + masses[threadIdx.x], at_edge + edges[threadIdx.x]))
        return -1;
    int id = first;
    for (pass(id); nucleus.mass_of_some(above, at_edge) <= place; pass(id))
        id++;
    return id;
}

WF_KERNEL(WF_BLOCK) sample(wf_sample_args a) {
    wf_draw &draw = a.draws[blockIdx.x];
    Candidates candidates = {a.logprobs + draw.row * a.width, static_cast<int>(draw.limit),
                             -INFINITY};
    EACH_ID(id, candidates.count) {
        float logprob = candidates.logprobs[id];
        candidates.highest = fmaxf(candidates.highest, logprob == logprob ? logprob : INFINITY);
    }
    candidates.highest = block_reduce<WF_BLOCK>(candidates.highest, Largest{});
    int found = -1;
    if (fabsf(candidates.highest) == INFINITY) {
        if (threadIdx.x == 0)
            draw.id = -1, draw.logprob = NAN;
    } else if (draw.top_p == 0) {
        int from_end = 0;
        EACH_ID(id, candidates.count)
        if (from_end == 0 && candidates.logprobs[id] == candidates.highest)
            from_end = candidates.count - id;
        from_end = block_reduce<WF_BLOCK>(from_end, Largest{});
        found = threadIdx.x == 0 ? candidates.count - from_end : -1;
    } else {
        Nucleus nucleus = nucleus_of(candidates, draw.top_p);
        auto place = static_cast<uint64_t>(draw.uniform * static_cast<double>(nucleus.mass));
        found = locate(candidates, nucleus, place < nucleus.mass ? place : nucleus.mass - 1);
    }
    if (found >= 0)
        draw.id = found, draw.logprob = candidates.logprobs[found];
}
WF_CUDA_DEFINE(wf_sample_kernel, sample, wf_sample_args, WF_BLOCK);
