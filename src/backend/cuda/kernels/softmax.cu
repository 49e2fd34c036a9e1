#include "backend/cuda/kernels/softmax.h"

#include "backend/cuda/kernels/common.cuh"

/* Few rows are then under way at once, and the second pass over one finds it in the cache. */
constexpr int THREADS = 512;

#define ALONG_LOGITS(column, width)                                                                \
    for (int64_t column = threadIdx.x * WF_GROUP; column < (width); column += THREADS * WF_GROUP)

struct Softmax {
    float inverse_temperature, highest, log_sum, entropy;

    /* Rounded step by step, so that every kernel gives the same bits. */
    WF_DEVICE float logprob(float logit) const {
        return __fmul_rn(logit, inverse_temperature) - highest - log_sum;
    }
};

/* One pass: each thread rescales its sums whenever it meets a higher logit. */
template <class T> WF_DEVICE Softmax softmax_of(const T *logits, int64_t width, float temperature) {
    float inverse = 1 / temperature, highest = LOWEST, sum = 0, moment = 0;
    auto raise_to = [&](float higher) {
        float factor = fast_exp(highest - higher);
        moment = (moment + sum * (highest - higher)) * factor;
        sum = __fmul_rn(sum, factor);
        highest = higher;
    };
    ALONG_LOGITS(column, width) {
        Group z = load(logits + column, width - column);
        float higher = highest;
        WF_EACH(i) {
            z[i] = column + i < width ? __fmul_rn(z[i], inverse) : LOWEST;
            higher = fmaxf(higher, z[i]);
        }
        raise_to(higher);
        WF_EACH(i) {
            float power = fast_exp(z[i] - highest);
            sum += power;
            moment = fmaf(power, z[i] - highest, moment);
        }
    }
    raise_to(block_reduce<THREADS>(highest, Largest{}));
    sum = block_reduce<THREADS>(sum);
    moment = block_reduce<THREADS>(moment);
    return {inverse, highest, logf(sum), logf(sum) - moment / sum};
}

template <class T> WF_KERNEL(THREADS) log_softmax(wf_log_softmax_args a) {
    const T *logits = typed<T>(a.x, blockIdx.x * a.width);
    Softmax softmax = softmax_of(logits, a.width, a.temperature);
    ALONG_LOGITS(column, a.width) {
        Group group = load(logits + column, a.width - column);
        WF_EACH(i) group[i] = softmax.logprob(group[i]);
        store(a.out + blockIdx.x * a.width + column, group, a.width - column);
    }
}
WF_CUDA_DEFINE_TYPED(wf_log_softmax_kernel, log_softmax, wf_log_softmax_args, THREADS);

template <class T> WF_KERNEL(THREADS) score(wf_score_parameters p) {
    const wf_head_args &a = p.head;
    T *logits = typed<T>(p.logits, blockIdx.x * p.stride);
    int64_t row = p.first + blockIdx.x, target = a.targets[row];
    float target_logit = get(logits + target); /* before the barriers, after which it is replaced */
    Softmax softmax = softmax_of(logits, a.vocab, a.temperature);
    if (threadIdx.x == 0) {
        a.logprobs[row] = softmax.logprob(target_logit);
        a.logsumexp[row] = softmax.highest + softmax.log_sum;
        if (a.entropy)
            a.entropy[row] = softmax.entropy;
    }
    if (!a.d_x)
        return;
    float d_target = a.d_logprobs[row];
    float d_all = (a.d_logsumexp ? a.d_logsumexp[row] : 0) - d_target;
    float d_entropy = a.d_entropy ? a.d_entropy[row] : 0;
    ALONG_LOGITS(column, a.vocab) {
        Group group = load(logits + column, a.vocab - column);
        WF_EACH(i) {
            float logprob = softmax.logprob(group[i]);
            float slope = a.d_entropy ? d_all - d_entropy * (logprob + softmax.entropy) : d_all;
            group[i] = fmaf(fast_exp(logprob), slope, column + i == target ? d_target : 0) *
                       softmax.inverse_temperature;
        }
        store(logits + column, group, a.vocab - column);
    }
}
WF_CUDA_DEFINE_TYPED(wf_score_kernel, score, wf_score_parameters, THREADS);
