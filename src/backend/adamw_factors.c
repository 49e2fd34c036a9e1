#include "backend/adamw_factors.h"

#include <math.h>

wf_adamw_factors wf_adamw_factors_of(const wf_adamw_args *args) {
    double updates = (double)args->updates;
    return (wf_adamw_factors){
        .gradient_scale = (float)args->gradient_scale,
        .decay = (float)(1 - args->learning_rate * args->weight_decay),
        .step_size = (float)(args->learning_rate / (1 - pow(args->beta1, updates))),
        .epsilon = (float)args->epsilon,
        .beta2 = (float)args->beta2,
        .one_minus_beta1 = (float)(1 - args->beta1),
        .one_minus_beta2 = (float)(1 - args->beta2),
        .second_correction = (float)(1 / sqrt(1 - pow(args->beta2, updates)))};
}

wf_adamw_args wf_adamw_for_direction(const wf_adam_direction_args *args) {
    return (wf_adamw_args){.weights = args->gradient,
                           .first_moment = args->first_moment,
                           .second_moment = args->second_moment,
                           .gradient = args->gradient,
                           .count = args->count,
                           .updates = args->updates,
                           .gradient_scale = 1,
                           .learning_rate = -1,
                           .beta1 = args->beta1,
                           .beta2 = args->beta2,
                           .epsilon = args->epsilon,
                           .weight_decay = -1};
}
