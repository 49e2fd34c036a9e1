#include "backend/cuda/host/entries.h"

#include "backend/cuda/kernels/sums.h"

enum {
    MOST_TERMS = 1024
};

void wf_cuda_join_scores(wf_device *device, const wf_join_scores_args *args) {
    WF_CUDA_LAUNCH(wf_cuda_of(device), wf_join_scores_kernel, WF_DTYPE_F32, *args,
                   wf_divide_up(args->count, WF_BLOCK));
}

void wf_cuda_join_scores_backward(wf_device *device, const wf_join_scores_backward_args *args) {
    WF_CUDA_LAUNCH(wf_cuda_of(device), wf_join_scores_backward_kernel, WF_DTYPE_F32, *args,
                   wf_divide_up(args->count, WF_BLOCK));
}

void wf_cuda_sum_terms(wf_device *device, const wf_sum_terms_args *args) {
    WF_CUDA_LAUNCH(wf_cuda_of(device), wf_sum_terms_kernel, WF_DTYPE_F32, *args, 1);
}

void wf_cuda_sum(wf_device *device, const wf_sum_args *args) {
    wf_cuda *cuda = wf_cuda_of(device);
    wf_sum_parameters p = {cuda->scratch, args->a, args->b, args->count,
                           wf_min(wf_blocks_of_groups(1, args->count), MOST_TERMS)};
    WF_CUDA_LAUNCH(cuda, wf_sum_shares_kernel, WF_DTYPE_F32, p, p.term_count);
    wf_cuda_sum_terms(device,
                      &(wf_sum_terms_args){args->total, p.terms, p.term_count, args->accumulate});
}

double wf_cuda_sum_squares(wf_device *device, const float *values, int64_t count) {
    double *on_device = (double *)wf_cuda_of(device)->scratch + MOST_TERMS, total;
    wf_cuda_sum(device, &(wf_sum_args){on_device, values, .count = count});
    wf_cuda_download(device, &total, on_device, sizeof total);
    return total;
}

void wf_cuda_judge(wf_device *device, const wf_judge_args *args) {
    WF_CUDA_LAUNCH(wf_cuda_of(device), wf_judge_kernel, WF_DTYPE_F32, *args, 1);
}
