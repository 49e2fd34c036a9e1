/* What AdamW's arguments come to in fp32. Every back end takes them from here. */
#ifndef WF_BACKEND_ADAMW_FACTORS_H
#define WF_BACKEND_ADAMW_FACTORS_H

#include "backend/kernels.h"

typedef struct wf_adamw_factors {
    float gradient_scale, decay, step_size, epsilon;
    float beta2, one_minus_beta1, one_minus_beta2;
    float second_correction; /* 1 / sqrt(1 - beta2^updates) */
} wf_adamw_factors;

wf_adamw_factors wf_adamw_factors_of(const wf_adamw_args *args);

/* Adam's direction is AdamW's step with the gradient for a weight, at a rate of -1 and a decay that
 * leaves none of it. */
wf_adamw_args wf_adamw_for_direction(const wf_adam_direction_args *args);

#endif
