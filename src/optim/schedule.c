#include "optim/schedule.h"

#include "base/memory.h"

#include <math.h>

/* A twentieth of the run. Random weights that meet the full rate early stall on a plateau, so they
 * get 200 steps where the run can spare them. */
static int64_t default_warmup(int64_t total_steps, bool from_scratch) {
    int64_t least = from_scratch && total_steps >= 100 ? wf_min(total_steps / 5, 200) : 0;
    return wf_min(wf_max(total_steps / 20, least), 2000);
}

weft_status wf_schedule_resolve(wf_optimizer_settings *settings, int64_t total_steps,
                                bool from_scratch) {
    bool has_end = total_steps != WF_AUTO;
    if (settings->schedule == WF_AUTO)
        settings->schedule = has_end ? WF_SCHEDULE_COSINE : WF_SCHEDULE_CONSTANT;
    if (settings->warmup_steps == WF_AUTO)
        settings->warmup_steps = has_end ? default_warmup(total_steps, from_scratch) : 0;
    if (!has_end && settings->schedule != WF_SCHEDULE_CONSTANT)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "optimizer.schedule decays over the run, so it needs train.steps");
    return WEFT_OK;
}

/* From 1 at the start of the decay to 0 at its end. */
static double remaining(int schedule, double progress) {
    switch (schedule) {
    case WF_SCHEDULE_COSINE:
        return (1 + cos(M_PI * progress)) / 2;
    case WF_SCHEDULE_LINEAR:
        return 1 - progress;
    default: /* wsd */
        return fmin(5 * (1 - progress), 1);
    }
}

double wf_schedule_rate(const wf_optimizer_settings *settings, int64_t step, int64_t total_steps) {
    int64_t warmup = settings->warmup_steps;
    if (step <= warmup)
        return settings->lr * (double)step / (double)warmup;
    if (settings->schedule == WF_SCHEDULE_CONSTANT)
        return settings->lr;
    double progress =
        step >= total_steps ? 1 : (double)(step - warmup) / (double)(total_steps - warmup);
    double floor = settings->final_lr_ratio;
    return settings->lr * (floor + (1 - floor) * remaining(settings->schedule, progress));
}
