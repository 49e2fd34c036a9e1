#include "engine/device_choice.h"

#include "base/log.h"
#include "engine/self_check.h"
#include "spmd/group.h"

#include <stdlib.h>

static weft_status pick_gpu(int *out, const weft_world *world) {
    int count, ranks = wf_world_local_size(world);
    WF_TRY(wf_cuda_count(&count));
    /* A scheduler that gives each task its own GPU hides the others from it. */
    bool is_given_one = count == 1 && getenv("CUDA_VISIBLE_DEVICES");
    *out = is_given_one ? 0 : wf_world_local_rank(world);
    if (count >= ranks || is_given_one)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_UNSUPPORTED,
                   "this host has %d ranks and %d GPU%s, and each rank needs its own", ranks, count,
                   count == 1 ? "" : "s");
}

static weft_status open_gpu(wf_device **out, int precision, int threads, const weft_world *world) {
    int index;
    WF_TRY(pick_gpu(&index, world));
    if (precision == WF_PRECISION_INT8)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "model.precision=int8 is for the CPU");
    WF_TRY(wf_self_check(index, precision));
    WF_TRY(wf_cuda_open(out, index, threads));
    if ((*out)->links || weft_world_size(world) == 1)
        return WEFT_OK;
    (*out)->methods->close(*out);
    *out = NULL;
    return wf_fail(WEFT_ERROR_UNSUPPORTED,
                   "several GPUs need NCCL, which this Weft was built without");
}

weft_status wf_device_choose(wf_device **out, weft_settings *settings, const weft_world *world) {
    *out = NULL;
    int *precision = &settings->model.precision, threads = (int)settings->run.threads;
    if (settings->run.device == WF_DEVICE_CUDA && *precision == WF_PRECISION_INT8)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "model.precision=int8 is for the CPU, and run.device is cuda; "
                       "choose bf16, or run.device=cpu");
    if (settings->run.device != WF_DEVICE_CPU) {
        int on_gpu = *precision == WF_AUTO ? WF_PRECISION_BF16 : *precision;
        weft_status status = open_gpu(out, on_gpu, threads, world);
        if (status == WEFT_OK) {
            *precision = on_gpu;
            return WEFT_OK;
        }
        if (settings->run.device == WF_DEVICE_CUDA)
            return wf_fail(status,
                           "run.device=cuda cannot be used: %s; run.device=cpu does without",
                           weft_last_error());
        if (status != WEFT_ERROR_NOT_FOUND)
            wf_log_warning("the CPU computes, since the GPU cannot be used: %s", weft_last_error());
    }
    if (*precision == WF_AUTO)
        *precision = WF_PRECISION_FP32;
    return wf_cpu_open(out, threads, NULL);
}
