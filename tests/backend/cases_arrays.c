/* The cases of matmul, and of the kernels that work by row or by element. */
#include "backend/cases.h"

#include <math.h>

void case_matmul(trial *t, const kernel_case *c) {
    int64_t m = c->sizes[0], n = c->sizes[1], k = c->sizes[2];
    wf_matmul_args args = {.m = m,
                           .n = n,
                           .k = k,
                           .transpose_a = c->flags & TRANSPOSE_A,
                           .transpose_b = c->flags & TRANSPOSE_B};
    args.a = trial_input(t, m * k, 1);
    args.b = trial_input(t, k * n, 1);
    args.addend = c->flags & ADDEND ? trial_input(t, m * n, 1) : NULL;
    args.out = trial_output_over(t, &args.addend, m * n);
    t->device->kernels->matmul(t->device, &args);

    double *out = trial_expected(t, args.out);
    for (int64_t i = 0; t->reference && i < m * n; i++) {
        int64_t row = i / n, column = i % n;
        out[i] = args.addend ? floats(args.addend)[i] : 0;
        for (int64_t j = 0; j < k; j++)
            out[i] += (double)floats(args.a)[args.transpose_a ? j * m + row : row * k + j] *
                      floats(args.b)[args.transpose_b ? column * k + j : j * n + column];
    }
}

void case_gather(trial *t, const kernel_case *c) {
    int64_t count = c->sizes[0], width = c->sizes[1], rows = c->sizes[2];
    int64_t first_id = c->sizes[3], vocab = rows + 2 * first_id;
    bool accumulate = c->flags & ACCUMULATE;
    int32_t *ids = trial_integers(t, count);
    for (int64_t i = 0; i < count; i++)
        ids[i] = (int32_t)(vocab - 1 - i * i % vocab); /* some repeat, and some never come */
    const float *table = trial_input(t, rows * width, 1);
    const float *d_out = trial_input(t, count * width, 1);
    const float *before = accumulate ? trial_input(t, rows * width, 1) : NULL;
    float *out = trial_output(t, count * width);
    float *d_table = trial_output_from(t, before, rows * width);
    t->device->kernels->gather(t->device,
                               &(wf_gather_args){out, table, ids, count, width, rows, first_id});
    t->device->kernels->gather_backward(
        t->device,
        &(wf_gather_backward_args){d_table, d_out, ids, count, width, rows, accumulate, first_id});
    trial_add_objective(t, d_out, out, count * width);
    trial_add_objective(t, before, table, rows * width);
    trial_set_gradient(t, table, d_table);

    double *expected = trial_expected(t, out), *d_expected = trial_expected(t, d_table);
    for (int64_t i = 0; t->reference && i < count * width; i++) {
        int64_t row = ids[i / width] - first_id;
        if (row < 0 || row >= rows)
            continue;
        expected[i] = table[row * width + i % width];
        d_expected[row * width + i % width] += d_out[i];
    }
}

void case_copy(trial *t, const kernel_case *c) {
    wf_copy_args args = {.rows = c->sizes[0],
                         .width = c->sizes[1],
                         .to_stride = c->sizes[2],
                         .from_stride = c->sizes[3],
                         .accumulate = c->flags & ACCUMULATE};
    int64_t size = args.rows * args.to_stride;
    args.from = trial_input(t, args.rows * args.from_stride, 1);
    args.to = trial_output_from(t, trial_input(t, size, 1), size);
    t->device->kernels->copy(t->device, &args);

    double *to = trial_expected(t, args.to);
    for (int64_t i = 0; t->reference && i < args.rows * args.width; i++) {
        double *element = &to[i / args.width * args.to_stride + i % args.width];
        *element = (args.accumulate ? *element : 0) +
                   floats(args.from)[i / args.width * args.from_stride + i % args.width];
    }
}

static void expect_rms_norm(trial *t, const wf_rms_norm_args *forward,
                            const wf_rms_norm_backward_args *args) {
    double *out = trial_expected(t, forward->out), *d_x = trial_expected(t, args->d_x);
    double *d_weight = trial_expected(t, args->d_weight);
    double offset = args->weight_offset;
    int64_t width = args->width;
    for (int64_t token = 0; token < args->tokens; token++) {
        double squares = 0, along = 0;
        for (int64_t j = 0, i = token * width; j < width; j++, i++) {
            squares += (double)floats(args->x)[i] * floats(args->x)[i];
            along += (double)floats(args->d_out)[i] * (floats(args->weight)[j] + offset) *
                     floats(args->x)[i];
        }
        double r = 1 / sqrt(squares / (double)width + forward->epsilon);
        trial_expected(t, args->inverse_rms)[token] = r;
        for (int64_t j = 0, i = token * width; j < width; j++, i++) {
            out[i] = r * floats(args->x)[i] * (floats(args->weight)[j] + offset);
            d_weight[j] += r * floats(args->x)[i] * floats(args->d_out)[i];
            d_x[i] = r * floats(args->d_out)[i] * (floats(args->weight)[j] + offset) -
                     r * r * r * floats(args->x)[i] * along / (double)width +
                     (args->addend ? floats(args->addend)[i] : 0);
        }
    }
}

void case_rms_norm(trial *t, const kernel_case *c) {
    const wf_kernels *kernels = t->device->kernels;
    int64_t tokens = c->sizes[0], width = c->sizes[1], count = tokens * width;
    wf_rms_norm_args forward = {.tokens = tokens, .width = width, .epsilon = 0.01F};
    forward.weight_offset = c->flags & WEIGHT_OFFSET ? 1.0F : 0.0F;
    forward.x = trial_input(t, count, 2);
    forward.weight = trial_input(t, width, 1);
    forward.out = trial_output(t, count);
    forward.inverse_rms = trial_output(t, tokens);
    kernels->rms_norm(t->device, &forward);

    wf_rms_norm_backward_args args = {.x = forward.x,
                                      .weight = forward.weight,
                                      .inverse_rms = forward.inverse_rms,
                                      .tokens = tokens,
                                      .width = width,
                                      .accumulate = c->flags & ACCUMULATE,
                                      .weight_offset = forward.weight_offset};
    args.d_out = trial_input(t, count, 1);
    args.addend = c->flags & ADDEND ? trial_input(t, count, 1) : NULL;
    const float *before = args.accumulate ? trial_input(t, width, 1) : NULL;
    args.d_x = trial_output_over(t, args.addend ? &args.addend : &args.d_out, count);
    args.d_weight = trial_output_from(t, before, width);
    args.workspace = trial_workspace(t, kernels->rms_norm_backward_workspace(t->device, &args));
    kernels->rms_norm_backward(t->device, &args);

    trial_add_objective(t, args.d_out, forward.out, count);
    trial_add_objective(t, args.addend, args.x, count);
    trial_add_objective(t, before, args.weight, width);
    trial_set_gradient(t, args.x, args.d_x);
    trial_set_gradient(t, args.weight, args.d_weight);
    if (t->reference)
        expect_rms_norm(t, &forward, &args);
}

static float *center(trial *t, const float *x, int64_t tokens, int64_t width) {
    const void *input = x;
    float *out = trial_output_over(t, &input, tokens * width);
    t->device->kernels->center(t->device, &(wf_center_args){out, input, tokens, width});
    double *expected = trial_expected(t, out);
    for (int64_t first = 0; t->reference && first < tokens * width; first += width) {
        double sum = 0;
        for (int64_t i = first; i < first + width; i++)
            sum += x[i];
        for (int64_t i = first; i < first + width; i++)
            expected[i] = x[i] - sum / (double)width;
    }
    return out;
}

void case_center(trial *t, const kernel_case *c) {
    int64_t tokens = c->sizes[0], width = c->sizes[1];
    const float *x = trial_input(t, tokens * width, 2), *d_out = trial_input(t, tokens * width, 1);
    trial_add_objective(t, d_out, center(t, x, tokens, width), tokens * width);
    trial_set_gradient(t, x, center(t, d_out, tokens, width));
}

void case_bias(trial *t, const kernel_case *c) {
    int64_t tokens = c->sizes[0], width = c->sizes[1], count = tokens * width;
    wf_bias_args forward = {.tokens = tokens, .width = width};
    forward.x = trial_input(t, count, 1);
    forward.bias = trial_input(t, width, 1);
    forward.out = trial_output_over(t, &forward.x, count);
    t->device->kernels->bias(t->device, &forward);
    wf_bias_backward_args args = {
        .tokens = tokens, .width = width, .accumulate = c->flags & ACCUMULATE};
    args.d_out = trial_input(t, count, 1);
    const float *before = args.accumulate ? trial_input(t, width, 1) : NULL;
    args.d_bias = trial_output_from(t, before, width);
    t->device->kernels->bias_backward(t->device, &args);
    trial_add_objective(t, args.d_out, forward.out, count);
    trial_add_objective(t, before, forward.bias, width);
    trial_set_gradient(t, forward.bias, args.d_bias);

    double *out = trial_expected(t, forward.out), *d_bias = trial_expected(t, args.d_bias);
    for (int64_t i = 0; t->reference && i < count; i++) {
        out[i] = (double)floats(forward.x)[i] + floats(forward.bias)[i % width];
        d_bias[i % width] += floats(args.d_out)[i];
    }
}

static void rotate(trial *t, const wf_rotary_args *args) {
    t->device->kernels->rotary(t->device, args);
    double *out = trial_expected(t, args->out);
    int64_t size = args->head_size, turned = size - args->unturned, half = turned / 2;
    for (int64_t head = 0; t->reference && head < args->tokens * args->heads; head++) {
        const float *angles = args->table + args->positions[head / args->heads] * turned;
        for (int64_t i = head * size + turned; i < (head + 1) * size; i++)
            out[i] = floats(args->x)[i];
        for (int64_t j = 0, i = head * size; j < half; j++, i++) {
            double cosine = angles[j], sine = args->inverse ? -angles[half + j] : angles[half + j];
            out[i] = floats(args->x)[i] * cosine - floats(args->x)[i + half] * sine;
            out[i + half] = floats(args->x)[i + half] * cosine + floats(args->x)[i] * sine;
        }
    }
}

void case_rotary(trial *t, const kernel_case *c) {
    const int64_t longest = 5;
    wf_rotary_args forward = {.tokens = c->sizes[0],
                              .heads = c->sizes[1],
                              .head_size = c->sizes[2],
                              .unturned = c->sizes[3]};
    int64_t count = forward.tokens * forward.heads * forward.head_size;
    int32_t *positions = trial_integers(t, forward.tokens);
    for (int64_t i = 0; i < forward.tokens; i++)
        positions[i] = (int32_t)((i + 3) % longest);
    forward.positions = positions;
    forward.table = trial_input(t, longest * (forward.head_size - forward.unturned), 1);
    forward.x = trial_input(t, count, 1);
    forward.out = trial_output_over(t, &forward.x, count);
    rotate(t, &forward);

    wf_rotary_args backward = forward;
    backward.inverse = true;
    backward.x = trial_input(t, count, 1);
    backward.out = trial_output_over(t, &backward.x, count);
    rotate(t, &backward);
    trial_add_objective(t, backward.x, forward.out, count);
    trial_set_gradient(t, forward.x, backward.out);
}

/* The activation at x, and its slope there. */
static double activation_at(double *slope, wf_activation activation, double x) {
    if (activation == WF_ACTIVATION_SILU) {
        double sigmoid = 1 / (1 + exp(-x));
        *slope = sigmoid + x * sigmoid * (1 - sigmoid);
        return x * sigmoid;
    }
    double root = sqrt(2 / M_PI), y = tanh(root * (x + 0.044715 * x * x * x));
    *slope = (1 + y) / 2 + x / 2 * (1 - y * y) * root * (1 + 3 * 0.044715 * x * x);
    return x / 2 * (1 + y);
}

void case_activate(trial *t, const kernel_case *c) {
    int64_t count = c->sizes[0];
    wf_activation activation = c->flags & GELU ? WF_ACTIVATION_GELU_TANH : WF_ACTIVATION_SILU;
    const float *gate = trial_input(t, count, c->flags & EXTREME ? 200 : 6);
    const float *up = c->flags & UNGATED ? NULL : trial_input(t, count, 1);
    const float *d_out = trial_input(t, count, 1);
    wf_activate_args forward = {NULL, gate, up, count, activation};
    forward.out = trial_output_over(t, &forward.gate, count);
    t->device->kernels->activate(t->device, &forward);
    wf_activate_backward_args args = {NULL, NULL, d_out, gate, up, count, activation};
    args.d_gate = trial_output_over(t, &args.gate, count);
    args.d_up = up ? trial_output_over(t, &args.up, count) : NULL;
    t->device->kernels->activate_backward(t->device, &args);
    trial_add_objective(t, d_out, forward.out, count);
    trial_set_gradient(t, gate, args.d_gate);
    if (up)
        trial_set_gradient(t, up, args.d_up);

    double *out = trial_expected(t, forward.out), *d_gate = trial_expected(t, args.d_gate);
    double *d_up = up ? trial_expected(t, args.d_up) : NULL;
    for (int64_t i = 0; t->reference && i < count; i++) {
        double slope, value = activation_at(&slope, activation, gate[i]), factor = up ? up[i] : 1;
        out[i] = value * factor;
        d_gate[i] = slope * factor * d_out[i];
        if (up)
            d_up[i] = value * d_out[i];
    }
}

void case_scale(trial *t, const kernel_case *c) {
    wf_scale_args args = {.count = c->sizes[0], .factor = 1.7F};
    args.x = trial_input(t, args.count, 1);
    args.out = trial_output_over(t, &args.x, args.count);
    t->device->kernels->scale(t->device, &args);
    double *out = trial_expected(t, args.out);
    for (int64_t i = 0; t->reference && i < args.count; i++)
        out[i] = (double)floats(args.x)[i] * args.factor;
}

void case_add(trial *t, const kernel_case *c) {
    wf_add_args args = {.count = c->sizes[0]};
    args.a = trial_input(t, args.count, 1);
    args.b = trial_input(t, args.count, 1);
    args.out = trial_output_over(t, t->shifted ? &args.a : &args.b, args.count);
    t->device->kernels->add(t->device, &args);
    double *out = trial_expected(t, args.out);
    for (int64_t i = 0; t->reference && i < args.count; i++)
        out[i] = (double)floats(args.a)[i] + floats(args.b)[i];
}

void case_adamw(trial *t, const kernel_case *c) {
    wf_adamw_args args = {.count = c->sizes[0],
                          .updates = c->sizes[1],
                          .gradient_scale = 0.7,
                          .learning_rate = 0.3,
                          .beta1 = 0.9,
                          .beta2 = 0.95,
                          .epsilon = 0.01,
                          .weight_decay = 0.1};
    args.gradient = trial_input(t, args.count, 2);
    args.weights = trial_output_from(t, trial_input(t, args.count, 1), args.count);
    args.first_moment = trial_output_from(t, trial_input(t, args.count, 1), args.count);
    args.second_moment = trial_output_from(t, trial_input(t, args.count, 1), args.count);
    double *weights = trial_expected(t, args.weights);
    double *first = trial_expected(t, args.first_moment);
    double *second = trial_expected(t, args.second_moment);
    for (int64_t i = 0; i < args.count; i++)
        second[i] = args.second_moment[i] = fabsf(args.second_moment[i]);
    t->device->kernels->adamw(t->device, &args);

    for (int64_t i = 0; t->reference && i < args.count; i++) {
        double g = args.gradient[i] * args.gradient_scale;
        first[i] = args.beta1 * first[i] + (1 - args.beta1) * g;
        second[i] = args.beta2 * second[i] + (1 - args.beta2) * g * g;
        double mean = first[i] / (1 - pow(args.beta1, (double)args.updates));
        double size = sqrt(second[i] / (1 - pow(args.beta2, (double)args.updates)));
        weights[i] -=
            args.learning_rate * (args.weight_decay * weights[i] + mean / (size + args.epsilon));
    }
}

void case_sgd(trial *t, const kernel_case *c) {
    wf_sgd_args args = {
        .count = c->sizes[0], .gradient_scale = 0.7, .learning_rate = 0.3, .weight_decay = 0.1};
    args.gradient = trial_input(t, args.count, 2);
    args.weights = trial_output_from(t, trial_input(t, args.count, 1), args.count);
    t->device->kernels->sgd(t->device, &args);
    double *weights = trial_expected(t, args.weights);
    for (int64_t i = 0; t->reference && i < args.count; i++)
        weights[i] -= args.learning_rate *
                      (args.gradient[i] * args.gradient_scale + args.weight_decay * weights[i]);
}

void case_sum_squares(trial *t, const kernel_case *c) {
    const float *values = trial_input(t, c->sizes[0], 3);
    double sum = t->device->kernels->sum_squares(t->device, values, c->sizes[0]);
    float *out = trial_output(t, 2);
    out[0] = (float)sum;
    out[1] = (float)((sum - out[0]) / (1 + sum)); /* so that the lowest bits are compared too */
    double *expected = trial_expected(t, out);
    for (int64_t i = 0; t->reference && i < c->sizes[0]; i++)
        expected[0] += (double)values[i] * values[i];
    expected[1] = 0 * expected[0];
}
