/* What a step's passes come to: whole scores, sums, and the verdict. */
#include "backend/cpu/cpu.h"

#include "backend/formulas.h"

void wf_cpu_join_scores(wf_device *device, const wf_join_scores_args *args) {
    (void)device;
    for (int64_t i = 0; i < args->count; i++)
        wf_join_score(args, i);
}

void wf_cpu_join_scores_backward(wf_device *device, const wf_join_scores_backward_args *args) {
    (void)device;
    for (int64_t i = 0; i < args->count; i++)
        wf_join_score_backward(args, i);
}

/* The parts depend on the count alone, and are added in order. */
enum {
    MAX_PARTS = 512,
    PART_UNIT = 1 << 13
};

typedef struct squares_job {
    double *parts;
    const float *values;
    int64_t count, part_size;
} squares_job;

static void square_part(const wf_cpu *cpu, const void *context, int64_t index, wf_worker *worker) {
    (void)worker;
    const squares_job *job = context;
    int64_t first = index * job->part_size;
    const float *values = job->values + first;
    job->parts[index] =
        cpu->isa->dot(WF_DTYPE_F32, values, values, wf_min(job->part_size, job->count - first));
}

double wf_cpu_sum_squares(wf_device *device, const float *values, int64_t count) {
    double parts[MAX_PARTS], total = 0;
    squares_job job = {parts, values, count, wf_round_up(count / MAX_PARTS + 1, PART_UNIT)};
    int64_t used = wf_divide_up(count, job.part_size);
    wf_cpu_run(wf_cpu_of(device), square_part, &job, used, count);
    for (int64_t i = 0; i < used; i++)
        total += parts[i];
    return total;
}

void wf_cpu_sum(wf_device *device, const wf_sum_args *args) {
    double sum = args->b ? 0 : wf_cpu_sum_squares(device, args->a, args->count);
    for (int64_t i = 0; args->b && i < args->count; i++)
        sum += (double)args->a[i] * args->b[i];
    *args->total = args->accumulate ? *args->total + sum : sum;
}

void wf_cpu_sum_terms(wf_device *device, const wf_sum_terms_args *args) {
    (void)device;
    double sum = 0;
    for (int64_t i = 0; i < args->count; i++)
        sum += args->terms[i];
    *args->total = args->accumulate ? *args->total + sum : sum;
}

void wf_cpu_judge(wf_device *device, const wf_judge_args *args) {
    (void)device;
    wf_judge(args);
}
