#include "backend/cuda/kernels/sums.h"

#include "backend/cuda/kernels/common.cuh"
#include "backend/formulas.h"

WF_KERNEL(WF_BLOCK) join_scores(wf_join_scores_args a) {
    if (own_item() < a.count)
        wf_join_score(&a, own_item());
}
WF_CUDA_DEFINE(wf_join_scores_kernel, join_scores, wf_join_scores_args, WF_BLOCK);

WF_KERNEL(WF_BLOCK) join_scores_backward(wf_join_scores_backward_args a) {
    if (own_item() < a.count)
        wf_join_score_backward(&a, own_item());
}
WF_CUDA_DEFINE(wf_join_scores_backward_kernel, join_scores_backward, wf_join_scores_backward_args,
               WF_BLOCK);

WF_KERNEL(WF_BLOCK) sum_shares(wf_sum_parameters p) {
    double sum = 0;
    for (int64_t at = own_group(); at < p.count; at += p.term_count * WF_BLOCK * WF_GROUP) {
        Group a = load(p.a + at, p.count - at);
        if (p.b) {
            Group b = load(p.b + at, p.count - at);
            WF_EACH(i) sum += static_cast<double>(a[i]) * b[i];
        } else {
            float squares = 0;
            WF_EACH(i) squares = fmaf(a[i], a[i], squares);
            sum += squares;
        }
    }
    sum = block_reduce<WF_BLOCK>(sum);
    if (threadIdx.x == 0)
        p.terms[blockIdx.x] = sum;
}
WF_CUDA_DEFINE(wf_sum_shares_kernel, sum_shares, wf_sum_parameters, WF_BLOCK);

WF_KERNEL(WF_BLOCK) sum_terms(wf_sum_terms_args a) {
    double sum = 0;
    for (int64_t i = threadIdx.x; i < a.count; i += WF_BLOCK)
        sum += a.terms[i];
    sum = block_reduce<WF_BLOCK>(sum);
    if (threadIdx.x == 0)
        *a.total = a.accumulate ? *a.total + sum : sum;
}
WF_CUDA_DEFINE(wf_sum_terms_kernel, sum_terms, wf_sum_terms_args, WF_BLOCK);

WF_KERNEL(WF_WARP) judge(wf_judge_args a) {
    if (threadIdx.x == 0)
        wf_judge(&a);
}
WF_CUDA_DEFINE(wf_judge_kernel, judge, wf_judge_args, WF_WARP);
