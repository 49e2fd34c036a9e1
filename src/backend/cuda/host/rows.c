#include "backend/cuda/host/entries.h"

#include "backend/cuda/kernels/rows.h"

enum {
    LEAST_PART_ROWS = 32,
    MOST_PARTS = 256
};

void wf_cuda_gather(wf_device *device, const wf_gather_args *args) {
    WF_CUDA_LAUNCH(wf_cuda_of(device), wf_gather_kernel, args->type, *args,
                   wf_blocks_of_groups(args->count, args->width));
}

void wf_cuda_gather_backward(wf_device *device, const wf_gather_backward_args *args) {
    wf_cuda *cuda = wf_cuda_of(device);
    if (!args->accumulate)
        wf_cuda_zero(cuda, args->d_table, wf_cuda_bytes(args->rows * args->width, WF_DTYPE_F32));
    wf_embedding_gradient_parameters p = {*args, args->padding_id ? *args->padding_id : INT64_MIN};
    p.args.padding_id = NULL;
    WF_CUDA_LAUNCH(cuda, wf_embedding_gradient_kernel, args->type, p,
                   wf_blocks_of_rows(args->count), wf_divide_up(args->width, WF_STRIP));
}

/* In two rounds, through the scratch. The parts depend on the shape alone, not on the card. */
static void sum_columns(wf_cuda *cuda, wf_column_sums_parameters sums, wf_dtype type) {
    int64_t strips = wf_divide_up(sums.width, WF_STRIP);
    int64_t room = WF_CUDA_SCRATCH_BYTES / wf_cuda_bytes(wf_max(sums.width, 1), WF_DTYPE_F32);
    int64_t parts = wf_min(sums.rows / LEAST_PART_ROWS, wf_min(room, MOST_PARTS));
    if (parts > 1) {
        wf_column_sums_parameters first = sums;
        first.out = cuda->scratch;
        first.part_rows = wf_divide_up(sums.rows, parts);
        first.accumulate = false;
        WF_CUDA_LAUNCH(cuda, wf_column_sums_kernel, type, first, strips, parts);
        sums = (wf_column_sums_parameters){sums.out, first.out, .rows = parts, .width = sums.width,
                                           .accumulate = sums.accumulate};
        type = WF_DTYPE_F32;
    }
    sums.part_rows = sums.rows;
    WF_CUDA_LAUNCH(cuda, wf_column_sums_kernel, type, sums, strips);
}

void wf_cuda_rms_norm(wf_device *device, const wf_rms_norm_args *args) {
    WF_CUDA_LAUNCH(wf_cuda_of(device), wf_rms_norm_kernel, args->type, *args,
                   wf_blocks_of_rows(args->tokens));
}

/* The weight's gradient comes first, since d_x may take the place of d_out. */
void wf_cuda_rms_norm_backward(wf_device *device, const wf_rms_norm_backward_args *args) {
    wf_cuda *cuda = wf_cuda_of(device);
    if (args->d_weight)
        sum_columns(cuda,
                    (wf_column_sums_parameters){args->d_weight, args->d_out, args->x,
                                                args->inverse_rms, args->tokens, args->width,
                                                .accumulate = args->accumulate},
                    args->type);
    WF_CUDA_LAUNCH(cuda, wf_rms_norm_backward_kernel, args->type, *args,
                   wf_blocks_of_rows(args->tokens));
}

int64_t wf_cuda_rms_norm_backward_workspace(const wf_device *device,
                                            const wf_rms_norm_backward_args *args) {
    (void)device, (void)args;
    return 0;
}

void wf_cuda_center(wf_device *device, const wf_center_args *args) {
    WF_CUDA_LAUNCH(wf_cuda_of(device), wf_center_kernel, args->type, *args,
                   wf_blocks_of_rows(args->tokens));
}

void wf_cuda_bias_backward(wf_device *device, const wf_bias_backward_args *args) {
    sum_columns(wf_cuda_of(device),
                (wf_column_sums_parameters){args->d_bias, args->d_out, .rows = args->tokens,
                                            .width = args->width, .accumulate = args->accumulate},
                args->type);
}
