/* Microkernels that pass once or twice over arrays. */
#ifndef WF_BACKEND_CPU_ISA_ARRAYS_H
#define WF_BACKEND_CPU_ISA_ARRAYS_H

#include "backend/cpu/isa/vector.h"

static bool all_finite(const float *x, int64_t stride, int64_t rows, int64_t columns) {
    vec_bits seen = {0};
    for (int64_t row = 0; row < rows; row++, x += stride)
        for (int64_t i = 0; i < columns; i += LANES)
            seen |= (vec_bits)(vec_load_some(x + i, columns - i) * 0.0F); /* a zero or a NaN */
    return vec_sum((vec)seen) == 0;
}

static void fill(float *out, float value, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        vec_store_some(out + i, vec_splat(value), count - i);
}

static void add(float *out, const float *a, const float *b, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        int64_t left = count - i;
        vec_store_some(out + i, vec_load_some(a + i, left) + vec_load_some(b + i, left), left);
    }
}

static void scale(float *out, const float *x, float factor, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        vec_store_some(out + i, vec_load_some(x + i, count - i) * factor, count - i);
}

static void mix(float *out, const float *a, float a_factor, const float *b, float b_factor,
                int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        int64_t left = count - i;
        vec term = vec_load_some(b + i, left) * b_factor;
        vec_store_some(out + i, vec_fma(vec_load_some(a + i, left), vec_splat(a_factor), term),
                       left);
    }
}

static void divide(float *out, const float *x, float divisor, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        vec_store_some(out + i, vec_load_some(x + i, count - i) / divisor, count - i);
}

static void subtract(float *out, const float *x, float amount, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        vec_store_some(out + i, vec_load_some(x + i, count - i) - amount, count - i);
}

static void add_rows(float *out, const float *x, int64_t stride, int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < columns; i += LANES) {
        int64_t left = columns - i;
        vec sum = vec_splat(0);
        for (int64_t row = 0; row < rows; row++)
            sum += vec_load_some(x + row * stride + i, left);
        vec_store_some(out + i, vec_load_some(out + i, left) + sum, left);
    }
}

static void combine(const wf_combine_args *args, int64_t first, int64_t count) {
    const wf_combine_args a = *args;
    for (int64_t t = first; t < first + count; t++) {
        for (int64_t i = 0; i < a.width; i += LANES) {
            int64_t left = a.width - i;
            vec sum = vec_splat(0);
            for (int64_t j = t * a.top_k; j < (t + 1) * a.top_k; j++)
                sum = vec_fma(vec_splat(a.weights ? a.weights[j] : 1),
                              vec_load_some(a.x + a.places[j] * a.width + i, left), sum);
            if (a.addend)
                sum += vec_load_some(a.addend + t * a.width + i, left);
            vec_store_some(a.out + t * a.width + i, sum, left);
        }
    }
}

static double sum_values(const float *x, int64_t count) {
    double total = 0;
    for (int64_t start = 0; start < count; start += SUM_BLOCK) {
        vec sum = vec_splat(0);
        for (int64_t i = start; i < wf_min(start + SUM_BLOCK, count); i += LANES)
            sum += vec_load_some(x + i, count - i);
        total += vec_sum(sum);
    }
    return total;
}

static double dot(const float *a, const float *b, int64_t count) {
    double total = 0;
    for (int64_t start = 0; start < count; start += SUM_BLOCK) {
        vec sum = vec_splat(0);
        for (int64_t i = start; i < wf_min(start + SUM_BLOCK, count); i += LANES)
            sum = vec_fma(vec_load_some(a + i, count - i), vec_load_some(b + i, count - i), sum);
        total += vec_sum(sum);
    }
    return total;
}

static void normalize(float *out, const float *x, const float *weight, float weight_offset,
                      float inverse_rms, int64_t width) {
    for (int64_t i = 0; i < width; i += LANES) {
        int64_t left = width - i;
        vec normal = vec_load_some(x + i, left) * inverse_rms;
        vec_store_some(out + i, normal * (vec_load_some(weight + i, left) + weight_offset), left);
    }
}

/* With n = x * inverse_rms and g = d_out * weight: d_x = inverse_rms * (g - n * mean(g * n)). */
static void normalize_backward(const wf_norm_row *row, int64_t width) {
    const wf_norm_row r = *row;
    vec sum = vec_splat(0);
    for (int64_t i = 0; i < width; i += LANES) {
        int64_t left = width - i;
        vec change = vec_load_some(r.d_out + i, left) * vec_load_some(r.x + i, left);
        sum = vec_fma(change, vec_load_some(r.weight + i, left) + r.weight_offset, sum);
        vec d_weight = vec_load_some(r.d_weight + i, left);
        vec_store_some(r.d_weight + i, vec_fma(change, vec_splat(r.inverse_rms), d_weight), left);
    }
    vec pull = vec_splat(-vec_sum(sum) * r.inverse_rms / (float)width * r.inverse_rms);
    for (int64_t i = 0; i < width; i += LANES) {
        int64_t left = width - i;
        vec g = vec_load_some(r.d_out + i, left) *
                (vec_load_some(r.weight + i, left) + r.weight_offset);
        vec d_x = vec_fma(vec_load_some(r.x + i, left), pull, g) * r.inverse_rms;
        if (r.addend)
            d_x += vec_load_some(r.addend + i, left);
        vec_store_some(r.d_x + i, d_x, left);
    }
}

static void rotate(float *out, const float *x, const float *angles, float direction, int64_t heads,
                   int64_t head_size, int64_t turned) {
    int64_t half = turned / 2;
    for (int64_t head = 0; head < heads; head++, out += head_size, x += head_size) {
        for (int64_t i = 0; i < half; i += LANES) {
            int64_t left = half - i;
            vec cosine = vec_load_some(angles + i, left);
            vec sine = vec_load_some(angles + half + i, left) * direction;
            vec first = vec_load_some(x + i, left), second = vec_load_some(x + half + i, left);
            vec_store_some(out + i, first * cosine - second * sine, left);
            vec_store_some(out + half + i, second * cosine + first * sine, left);
        }
    }
}

/* Each activation is x * sigmoid(x * (a + b x^2)): SiLU has a = 1 and b = 0. GELU has these, since
 * 1 + tanh(y) = 2 sigmoid(2 y). */
static const float gelu_a = 1.5957691216F, gelu_b = 1.5957691216F * 0.044715F;

/* x * (a + b x^2) and, with a `weight` of 3, x times the derivative of that. */
WF_SPECIALISED vec logit(wf_activation activation, vec x, float weight) {
    if (activation == WF_ACTIVATION_SILU)
        return x;
    return x * vec_fma(x * x, vec_splat(weight * gelu_b), vec_splat(gelu_a));
}

static void activate(const wf_activate_args *args, int64_t first, int64_t count) {
    const wf_activate_args a = *args;
    for (int64_t i = first; i < first + count; i += LANES) {
        int64_t left = first + count - i;
        vec g = vec_load_some(a.gate + i, left);
        vec out = g / (vec_exp(-logit(a.activation, g, 1)) + 1.0F);
        if (a.up)
            out *= vec_load_some(a.up + i, left);
        vec_store_some(a.out + i, out, left);
    }
}

static void activate_backward(const wf_activate_backward_args *args, int64_t first, int64_t count) {
    const wf_activate_backward_args a = *args;
    for (int64_t i = first; i < first + count; i += LANES) {
        int64_t left = first + count - i;
        vec g = vec_load_some(a.gate + i, left);
        vec u = a.up ? vec_load_some(a.up + i, left) : vec_splat(1);
        vec sigmoid = 1.0F / (vec_exp(-logit(a.activation, g, 1)) + 1.0F);
        vec passed = vec_load_some(a.d_out + i, left) * sigmoid;
        vec slope = vec_fma(logit(a.activation, g, 3), 1.0F - sigmoid, vec_splat(1));
        vec_store_some(a.d_gate + i, passed * u * slope, left);
        if (a.up)
            vec_store_some(a.d_up + i, passed * g, left);
    }
}

static void adamw(float *weights, float *first_moment, float *second_moment, const float *gradient,
                  const wf_adamw_factors *factors, int64_t count) {
    const wf_adamw_factors f = *factors;
    for (int64_t i = 0; i < count; i += LANES) {
        int64_t left = count - i;
        vec g = vec_load_some(gradient + i, left) * f.gradient_scale;
        vec first = vec_load_some(first_moment + i, left);
        first = vec_fma(g - first, vec_splat(f.one_minus_beta1), first);
        vec second = vec_load_some(second_moment + i, left) * f.beta2;
        second = vec_fma(g * f.one_minus_beta2, g, second);
        vec size = vec_fma(vec_sqrt(second), vec_splat(f.second_correction), vec_splat(f.epsilon));
        vec decayed = vec_load_some(weights + i, left) * f.decay;
        vec_store_some(weights + i, vec_fma(first / size, vec_splat(-f.step_size), decayed), left);
        vec_store_some(first_moment + i, first, left);
        vec_store_some(second_moment + i, second, left);
    }
}

static void sgd(float *weights, const float *gradient, float gradient_scale, float learning_rate,
                float weight_decay, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        int64_t left = count - i;
        vec w = vec_load_some(weights + i, left);
        vec g = vec_load_some(gradient + i, left) * gradient_scale;
        vec slope = vec_fma(w, vec_splat(weight_decay), g);
        vec_store_some(weights + i, vec_fma(slope, vec_splat(-learning_rate), w), left);
    }
}

#endif
