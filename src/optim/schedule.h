/* The learning rate as a function of the step. */
#ifndef WF_OPTIM_SCHEDULE_H
#define WF_OPTIM_SCHEDULE_H

#include "config/settings.h"

/* Works out the schedule and the warm-up where they are WF_AUTO. `total_steps` may be WF_AUTO,
 * which only the constant schedule allows. */
weft_status wf_schedule_resolve(wf_optimizer_settings *settings, int64_t total_steps,
                                bool from_scratch);

/* `step` counts from 1. Beyond `total_steps` the rate stays at its last value. */
double wf_schedule_rate(const wf_optimizer_settings *settings, int64_t step, int64_t total_steps);

#endif
