#include "backend/cuda/host/entries.h"

#include "backend/cuda/kernels/sample.h"

void wf_cuda_sample(wf_device *device, const wf_sample_args *args) {
    wf_cuda *cuda = wf_cuda_of(device);
    const int64_t room = WF_CUDA_SCRATCH_BYTES / sizeof(wf_draw);
    for (int64_t first = 0; first < args->count; first += room) {
        wf_sample_args some = {cuda->scratch, args->logprobs, wf_min(room, args->count - first),
                               args->width};
        int64_t bytes = some.count * (int64_t)sizeof(wf_draw);
        wf_cuda_upload(device, some.draws, args->draws + first, bytes);
        WF_CUDA_LAUNCH(cuda, wf_sample_kernel, WF_DTYPE_F32, some, some.count);
        wf_cuda_download(device, args->draws + first, some.draws, bytes);
    }
}

int64_t wf_cuda_sample_workspace(const wf_device *device, const wf_sample_args *args) {
    (void)device, (void)args;
    return 0;
}
