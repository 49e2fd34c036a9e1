#include "backend/cuda/host/entries.h"

#include "backend/cuda/kernels/elementwise.h"

void wf_cuda_copy(wf_device *device, const wf_copy_args *args) {
    const wf_cuda_kernel *kernel =
        args->to_type == WF_DTYPE_BF16 ? &wf_copy_to_bf16_kernel : &wf_copy_to_f32_kernel;
    WF_CUDA_LAUNCH(wf_cuda_of(device), *kernel, args->from_type, *args,
                   wf_blocks_of_groups(args->rows, args->width));
}

void wf_cuda_bias(wf_device *device, const wf_bias_args *args) {
    WF_CUDA_LAUNCH(wf_cuda_of(device), wf_bias_kernel, args->type, *args,
                   wf_blocks_of_groups(args->tokens, args->width));
}

void wf_cuda_rotary(wf_device *device, const wf_rotary_args *args) {
    int64_t heads = args->tokens * args->heads, turned = args->head_size - args->unturned;
    WF_CUDA_LAUNCH(wf_cuda_of(device), wf_rotary_kernel, args->type, *args,
                   wf_blocks_of_groups(heads, turned / 2));
    if (args->out != args->x)
        wf_cuda_copy(device, &(wf_copy_args){.to = wf_cuda_at(args->out, turned, args->type),
                                             .from = wf_cuda_at(args->x, turned, args->type),
                                             .rows = heads,
                                             .width = args->unturned,
                                             .to_stride = args->head_size,
                                             .from_stride = args->head_size,
                                             .to_type = args->type,
                                             .from_type = args->type});
}

void wf_cuda_activate(wf_device *device, const wf_activate_args *args) {
    WF_CUDA_LAUNCH(wf_cuda_of(device), wf_activate_kernel, args->type, *args,
                   wf_blocks_of_groups(1, args->count));
}

void wf_cuda_activate_backward(wf_device *device, const wf_activate_backward_args *args) {
    WF_CUDA_LAUNCH(wf_cuda_of(device), wf_activate_backward_kernel, args->type, *args,
                   wf_blocks_of_groups(1, args->count));
}

void wf_cuda_mix(wf_device *device, const wf_mix_args *args) {
    WF_CUDA_LAUNCH(wf_cuda_of(device), wf_mix_kernel, args->type, *args,
                   wf_blocks_of_groups(1, args->count));
}

void wf_cuda_scale(wf_device *device, const wf_scale_args *args) {
    wf_cuda_mix(device,
                &(wf_mix_args){args->out, args->x, NULL, args->count, args->factor, 0, args->type});
}

void wf_cuda_add(wf_device *device, const wf_add_args *args) {
    wf_cuda_mix(device, &(wf_mix_args){args->out, args->a, args->b, args->count, 1, 1, args->type});
}
