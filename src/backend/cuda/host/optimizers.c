#include "backend/cuda/host/entries.h"

#include "backend/cuda/kernels/optimizers.h"
#include "backend/cuda/kernels/quantize.h"

void wf_cuda_adamw(wf_device *device, const wf_adamw_args *args) {
    wf_adamw_parameters p = {*args, wf_adamw_factors_of(args)};
    WF_CUDA_LAUNCH(wf_cuda_of(device), wf_adamw_kernel, WF_DTYPE_F32, p,
                   wf_blocks_of_groups(1, args->count));
}

void wf_cuda_adam_direction(wf_device *device, const wf_adam_direction_args *args) {
    wf_adamw_args step = wf_adamw_for_direction(args);
    wf_cuda_adamw(device, &step);
}

void wf_cuda_sgd(wf_device *device, const wf_sgd_args *args) {
    WF_CUDA_LAUNCH(wf_cuda_of(device), wf_sgd_kernel, WF_DTYPE_F32, *args,
                   wf_blocks_of_groups(1, args->count));
}

void wf_cuda_quantize(wf_device *device, const wf_quantize_args *args) {
    WF_CUDA_LAUNCH(wf_cuda_of(device), wf_quantize_kernel, WF_DTYPE_F32, *args,
                   wf_blocks_of_groups(1, args->count));
}

void wf_cuda_dequantize(wf_device *device, const wf_dequantize_args *args) {
    WF_CUDA_LAUNCH(wf_cuda_of(device), wf_dequantize_kernel, WF_DTYPE_F32, *args,
                   wf_blocks_of_groups(1, args->count));
}
