/* The entries of the kernel table, as backend/kernels.h describes them. */
#ifndef WF_BACKEND_CUDA_HOST_ENTRIES_H
#define WF_BACKEND_CUDA_HOST_ENTRIES_H

#include "backend/cuda/host/cuda.h"

void wf_cuda_gather(wf_device *device, const wf_gather_args *args);
void wf_cuda_gather_backward(wf_device *device, const wf_gather_backward_args *args);
void wf_cuda_copy(wf_device *device, const wf_copy_args *args);
void wf_cuda_rms_norm(wf_device *device, const wf_rms_norm_args *args);
void wf_cuda_rms_norm_backward(wf_device *device, const wf_rms_norm_backward_args *args);
void wf_cuda_center(wf_device *device, const wf_center_args *args);
void wf_cuda_bias(wf_device *device, const wf_bias_args *args);
void wf_cuda_bias_backward(wf_device *device, const wf_bias_backward_args *args);
void wf_cuda_matmul(wf_device *device, const wf_matmul_args *args);
void wf_cuda_gram(wf_device *device, const wf_gram_args *args);
void wf_cuda_rotary(wf_device *device, const wf_rotary_args *args);
void wf_cuda_activate(wf_device *device, const wf_activate_args *args);
void wf_cuda_activate_backward(wf_device *device, const wf_activate_backward_args *args);
void wf_cuda_scale(wf_device *device, const wf_scale_args *args);
void wf_cuda_add(wf_device *device, const wf_add_args *args);
void wf_cuda_mix(wf_device *device, const wf_mix_args *args);
void wf_cuda_head(wf_device *device, const wf_head_args *args);
void wf_cuda_log_softmax(wf_device *device, const wf_log_softmax_args *args);
void wf_cuda_join_scores(wf_device *device, const wf_join_scores_args *args);
void wf_cuda_join_scores_backward(wf_device *device, const wf_join_scores_backward_args *args);
void wf_cuda_sum(wf_device *device, const wf_sum_args *args);
void wf_cuda_sum_terms(wf_device *device, const wf_sum_terms_args *args);
void wf_cuda_judge(wf_device *device, const wf_judge_args *args);
void wf_cuda_adamw(wf_device *device, const wf_adamw_args *args);
void wf_cuda_adam_direction(wf_device *device, const wf_adam_direction_args *args);
void wf_cuda_sgd(wf_device *device, const wf_sgd_args *args);
void wf_cuda_route(wf_device *device, const wf_route_args *args);
void wf_cuda_route_backward(wf_device *device, const wf_route_backward_args *args);
void wf_cuda_tally_choices(wf_device *device, const wf_tally_choices_args *args);
void wf_cuda_router_loss(wf_device *device, const wf_router_loss_args *args);
void wf_cuda_sort_choices(wf_device *device, const wf_sort_choices_args *args);
void wf_cuda_dispatch(wf_device *device, const wf_dispatch_args *args);
void wf_cuda_combine(wf_device *device, const wf_combine_args *args);
void wf_cuda_regroup(wf_device *device, const wf_regroup_args *args);
void wf_cuda_grouped_matmul(wf_device *device, const wf_grouped_matmul_args *args);
void wf_cuda_attention(wf_device *device, const wf_attention_args *args);
void wf_cuda_attention_backward(wf_device *device, const wf_attention_backward_args *args);
void wf_cuda_sample(wf_device *device, const wf_sample_args *args);
void wf_cuda_quantize(wf_device *device, const wf_quantize_args *args);
void wf_cuda_dequantize(wf_device *device, const wf_dequantize_args *args);
double wf_cuda_sum_squares(wf_device *device, const float *values, int64_t count);

int64_t wf_cuda_rms_norm_backward_workspace(const wf_device *device,
                                            const wf_rms_norm_backward_args *args);
int64_t wf_cuda_head_workspace(const wf_device *device, const wf_head_args *args);
int64_t wf_cuda_grouped_matmul_workspace(const wf_device *device,
                                         const wf_grouped_matmul_args *args);
int64_t wf_cuda_attention_workspace(const wf_device *device, const wf_attention_args *args);
int64_t wf_cuda_attention_backward_workspace(const wf_device *device,
                                             const wf_attention_backward_args *args);
int64_t wf_cuda_sample_workspace(const wf_device *device, const wf_sample_args *args);
int64_t wf_cuda_kv_page_elements(const wf_device *device, int64_t kv_heads, int64_t head_size);

#endif
