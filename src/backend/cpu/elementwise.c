/* Kernels over flat arrays: activations, additions and the optimizers. */
#include "backend/cpu/cpu.h"

#include "backend/formulas.h"

static void activate_range(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    isa->activate(job, first, count);
}

void wf_cpu_activate(wf_device *device, const wf_activate_args *args) {
    wf_cpu_run_ranges(wf_cpu_of(device), activate_range, args, args->count, 3);
}

static void activate_backward_range(const wf_isa *isa, const void *job, int64_t first,
                                    int64_t count) {
    isa->activate_backward(job, first, count);
}

void wf_cpu_activate_backward(wf_device *device, const wf_activate_backward_args *args) {
    wf_cpu_run_ranges(wf_cpu_of(device), activate_backward_range, args, args->count, 4);
}

static void scale_range(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    const wf_scale_args *args = job;
    wf_dtype type = args->type;
    isa->scale(type, wf_dtype_at(type, args->out, first), wf_dtype_at(type, args->x, first),
               args->factor, count);
}

void wf_cpu_scale(wf_device *device, const wf_scale_args *args) {
    wf_cpu_run_ranges(wf_cpu_of(device), scale_range, args, args->count, 2);
}

static void add_range(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    const wf_add_args *args = job;
    wf_dtype type = args->type;
    isa->add(type, wf_dtype_at(type, args->out, first), wf_dtype_at(type, args->a, first),
             wf_dtype_at(type, args->b, first), type, count);
}

void wf_cpu_add(wf_device *device, const wf_add_args *args) {
    wf_cpu_run_ranges(wf_cpu_of(device), add_range, args, args->count, 2);
}

static void mix_range(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    isa->mix(job, first, count);
}

void wf_cpu_mix(wf_device *device, const wf_mix_args *args) {
    wf_cpu_run_ranges(wf_cpu_of(device), mix_range, args, args->count, 2);
}

static void adamw_range(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    const wf_adamw_args *args = job;
    wf_adamw_factors factors = wf_adamw_follow(wf_adamw_factors_of(args), args);
    isa->adamw(args->weights + first, args->first_moment + first, args->second_moment + first,
               args->gradient + first, &factors, count);
}

void wf_cpu_adamw(wf_device *device, const wf_adamw_args *args) {
    if (!wf_verdict_skips(args->verdict))
        wf_cpu_run_ranges(wf_cpu_of(device), adamw_range, args, args->count, 2);
}

void wf_cpu_adam_direction(wf_device *device, const wf_adam_direction_args *args) {
    wf_adamw_args step = wf_adamw_for_direction(args);
    wf_cpu_adamw(device, &step);
}

static void sgd_range(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    const wf_sgd_args *args = job;
    isa->sgd(args->weights + first, args->gradient + first, wf_sgd_gradient_scale(args),
             (float)args->learning_rate, (float)args->weight_decay, count);
}

void wf_cpu_sgd(wf_device *device, const wf_sgd_args *args) {
    if (!wf_verdict_skips(args->verdict))
        wf_cpu_run_ranges(wf_cpu_of(device), sgd_range, args, args->count, 2);
}
