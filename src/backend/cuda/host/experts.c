#include "backend/cuda/host/entries.h"

#include "backend/cuda/kernels/grouped_matmul.h"
#include "backend/cuda/kernels/routing.h"

enum {
    MOST_BLOCKS_PER_RUN = 64
};

void wf_cuda_route(wf_device *device, const wf_route_args *args) {
    WF_CUDA_LAUNCH(wf_cuda_of(device), wf_route_kernel, args->type, *args,
                   wf_blocks_of_rows(args->tokens));
}

void wf_cuda_route_backward(wf_device *device, const wf_route_backward_args *args) {
    WF_CUDA_LAUNCH(wf_cuda_of(device), wf_route_backward_kernel, args->type, *args,
                   wf_blocks_of_rows(args->tokens));
}

void wf_cuda_tally_choices(wf_device *device, const wf_tally_choices_args *args) {
    WF_CUDA_LAUNCH(wf_cuda_of(device), wf_tally_kernel, WF_DTYPE_F32, *args,
                   wf_blocks_of_rows(args->rows * args->experts));
}

void wf_cuda_router_loss(wf_device *device, const wf_router_loss_args *args) {
    WF_CUDA_LAUNCH(wf_cuda_of(device), wf_router_loss_kernel, args->type, *args,
                   wf_blocks_of_rows(args->tokens));
}

void wf_cuda_sort_choices(wf_device *device, const wf_sort_choices_args *args) {
    WF_CUDA_LAUNCH(wf_cuda_of(device), wf_sort_kernel, WF_DTYPE_F32, *args, args->experts);
}

void wf_cuda_dispatch(wf_device *device, const wf_dispatch_args *args) {
    WF_CUDA_LAUNCH(wf_cuda_of(device), wf_dispatch_kernel, args->type, *args,
                   wf_blocks_of_rows(args->tokens * args->top_k));
}

void wf_cuda_combine(wf_device *device, const wf_combine_args *args) {
    WF_CUDA_LAUNCH(wf_cuda_of(device), wf_combine_kernel, args->type, *args,
                   wf_blocks_of_groups(args->tokens, args->width));
}

void wf_cuda_regroup(wf_device *device, const wf_regroup_args *args) {
    int64_t runs = args->sources * args->experts;
    int64_t blocks = wf_blocks_of_groups(wf_divide_up(args->rows, runs), args->width);
    WF_CUDA_LAUNCH(wf_cuda_of(device), wf_regroup_kernel, args->type, *args, runs,
                   wf_min(blocks, MOST_BLOCKS_PER_RUN));
}

static bool has_aligned_rows(const void *matrix, int64_t width, wf_dtype type) {
    return ((uintptr_t)matrix | (uintptr_t)wf_cuda_bytes(width, type)) % 16 == 0;
}

void wf_cuda_grouped_matmul(wf_device *device, const wf_grouped_matmul_args *args) {
    wf_cuda *cuda = wf_cuda_of(device);
    const wf_matmul_args *all = &args->all;
    wf_grouped_parameters p = {
        *all,
        args->counts,
        args->workspace,
        (int)args->groups,
        has_aligned_rows(all->a, all->transpose_a ? all->m : all->k, all->type),
        has_aligned_rows(all->b, all->transpose_b ? all->k : all->n, all->type)};
    int64_t columns = wf_divide_up(all->n, WF_GROUPED_TILE);
    WF_CUDA_LAUNCH(cuda, wf_group_starts_kernel, WF_DTYPE_F32, p,
                   wf_blocks_of_rows(args->groups + 1));
    if (all->transpose_a)
        WF_CUDA_LAUNCH(cuda, wf_grouped_transposed_a_kernel, all->type, p,
                       wf_divide_up(all->m, WF_GROUPED_TILE), columns, args->groups);
    else
        WF_CUDA_LAUNCH(
            cuda, *(all->transpose_b ? &wf_grouped_transposed_b_kernel : &wf_grouped_plain_kernel),
            all->type, p, all->m / WF_GROUPED_TILE + args->groups, columns);
}

int64_t wf_cuda_grouped_matmul_workspace(const wf_device *device,
                                         const wf_grouped_matmul_args *args) {
    (void)device;
    return (args->groups + 1) * (int64_t)sizeof(int32_t);
}
