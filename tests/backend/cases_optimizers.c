/* The kernels that only the matrix optimizers use. */
#include "backend/cases.h"

#include <math.h>

void case_gram(trial *t, const kernel_case *c) {
    int64_t size = c->sizes[0], depth = c->sizes[1];
    wf_gram_args args = {.size = size, .depth = depth, .transpose = c->flags & TRANSPOSE_A};
    args.x = trial_input(t, size * depth, 1);
    const float *lower = c->flags & ADDEND ? trial_input(t, size * size, 1) : NULL;
    args.out = trial_output(t, size * size);
    args.addend = lower ? args.out : NULL;
    double *out = trial_expected(t, args.out);
    for (int64_t i = 0; lower && i < size * size; i++)
        out[i] = args.out[i] = lower[wf_max(i, i % size * size + i / size)];
    t->device->kernels->gram(t->device, &args);

    int64_t across = args.transpose ? 1 : depth, along = args.transpose ? size : 1;
    for (int64_t i = 0; t->reference && i < size * size; i++) {
        int64_t row = i / size, column = i % size;
        assert_memory_equal(&args.out[i], &args.out[column * size + row], sizeof(float));
        for (int64_t j = 0; j < depth; j++)
            out[i] +=
                (double)args.x[row * across + j * along] * args.x[column * across + j * along];
    }
}

void case_mix(trial *t, const kernel_case *c) {
    wf_mix_args args = {.count = c->sizes[0], .a_factor = 0.3F, .b_factor = -1.7F};
    const float *a = args.a = trial_input(t, args.count, 1);
    args.b = trial_input(t, args.count, 2);
    args.out = trial_output_over(t, &args.a, args.count);
    t->device->kernels->mix(t->device, &args);
    double *out = trial_expected(t, args.out);
    for (int64_t i = 0; t->reference && i < args.count; i++)
        out[i] = (double)args.a_factor * a[i] + (double)args.b_factor * floats(args.b)[i];
}

void case_adam_direction(trial *t, const kernel_case *c) {
    wf_adam_direction_args args = {
        .count = c->sizes[0], .updates = c->sizes[1], .beta1 = 0.9, .beta2 = 0.95, .epsilon = 0.01};
    args.gradient = trial_output_from(t, trial_input(t, args.count, 2), args.count);
    args.first_moment = trial_output_from(t, trial_input(t, args.count, 1), args.count);
    args.second_moment = trial_output_from(t, trial_input(t, args.count, 1), args.count);
    double *g = trial_expected(t, args.gradient), *first = trial_expected(t, args.first_moment);
    double *second = trial_expected(t, args.second_moment);
    for (int64_t i = 0; i < args.count; i++)
        second[i] = args.second_moment[i] = fabsf(args.second_moment[i]);
    t->device->kernels->adam_direction(t->device, &args);

    for (int64_t i = 0; t->reference && i < args.count; i++) {
        first[i] = args.beta1 * first[i] + (1 - args.beta1) * g[i];
        second[i] = args.beta2 * second[i] + (1 - args.beta2) * g[i] * g[i];
        double size = sqrt(second[i] / (1 - pow(args.beta2, (double)args.updates)));
        g[i] = first[i] / (1 - pow(args.beta1, (double)args.updates)) / (size + args.epsilon);
    }
}
