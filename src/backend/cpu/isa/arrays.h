/* Microkernels that pass once or twice over arrays. */
#ifndef WF_BACKEND_CPU_ISA_ARRAYS_H
#define WF_BACKEND_CPU_ISA_ARRAYS_H

#include "backend/cpu/isa/vector.h"

WF_SPECIALISED void widen_as(wf_dtype type, float *out, const void *x, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        vec_store_some(out + i, vec_load_as(type, x, i, count - i), count - i);
}

static void widen(float *out, const void *x, wf_dtype type, int64_t count) {
    WITH_TYPE(widen_as, type, out, x, count);
}

WF_SPECIALISED void narrow_as(wf_dtype type, void *out, const float *x, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        vec_store_as(type, out, i, vec_load_some(x + i, count - i), count - i);
}

static void narrow(void *out, wf_dtype type, const float *x, int64_t count) {
    WITH_TYPE(narrow_as, type, out, x, count);
}

static void fill(float *out, float value, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        vec_store_some(out + i, vec_splat(value), count - i);
}

WF_SPECIALISED void add_as(wf_dtype type, wf_dtype b_type, void *out, const void *a, const void *b,
                           int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        int64_t left = count - i;
        vec sum = vec_load_as(type, a, i, left) + vec_load_as(b_type, b, i, left);
        vec_store_as(type, out, i, sum, left);
    }
}

static void add(wf_dtype type, void *out, const void *a, const void *b, wf_dtype b_type,
                int64_t count) {
    if (b_type == WF_DTYPE_F32)
        WITH_TYPE(add_as, type, WF_DTYPE_F32, out, a, b, count);
    else
        WITH_TYPE(add_as, type, WF_DTYPE_BF16, out, a, b, count);
}

WF_SPECIALISED void scale_as(wf_dtype type, void *out, const void *x, float factor, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        vec_store_as(type, out, i, vec_load_as(type, x, i, count - i) * factor, count - i);
}

static void scale(wf_dtype type, void *out, const void *x, float factor, int64_t count) {
    WITH_TYPE(scale_as, type, out, x, factor, count);
}

WF_SPECIALISED void mix_as(wf_dtype type, wf_mix_args a, int64_t first, int64_t end) {
    for (int64_t i = first; i < end; i += LANES) {
        int64_t left = end - i;
        vec term = vec_load_as(type, a.b, i, left) * a.b_factor;
        vec sum = vec_fma(vec_load_as(type, a.a, i, left), vec_splat(a.a_factor), term);
        vec_store_as(type, a.out, i, sum, left);
    }
}

static void mix(const wf_mix_args *args, int64_t first, int64_t count) {
    WITH_TYPE(mix_as, args->type, *args, first, first + count);
}

static void divide(float *out, const float *x, float divisor, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        vec_store_some(out + i, vec_load_some(x + i, count - i) / divisor, count - i);
}

WF_SPECIALISED void subtract_as(wf_dtype type, void *out, const void *x, float amount,
                                int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        vec_store_as(type, out, i, vec_load_as(type, x, i, count - i) - amount, count - i);
}

static void subtract(wf_dtype type, void *out, const void *x, float amount, int64_t count) {
    WITH_TYPE(subtract_as, type, out, x, amount, count);
}

WF_SPECIALISED void add_rows_as(wf_dtype type, float *out, const void *x, int64_t stride,
                                int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < columns; i += LANES) {
        int64_t left = columns - i;
        vec sum = vec_splat(0);
        for (int64_t row = 0; row < rows; row++)
            sum += vec_load_as(type, x, row * stride + i, left);
        vec_store_some(out + i, vec_load_some(out + i, left) + sum, left);
    }
}

static void add_rows(wf_dtype type, float *out, const void *x, int64_t stride, int64_t rows,
                     int64_t columns) {
    WITH_TYPE(add_rows_as, type, out, x, stride, rows, columns);
}

WF_SPECIALISED void combine_as(wf_dtype type, wf_combine_args a, int64_t first, int64_t end) {
    for (int64_t t = first; t < end; t++) {
        for (int64_t i = 0; i < a.width; i += LANES) {
            int64_t left = a.width - i;
            vec sum = vec_splat(0);
            for (int64_t j = t * a.top_k; j < (t + 1) * a.top_k; j++)
                sum = vec_fma(vec_splat(a.weights ? a.weights[j] : 1),
                              vec_load_as(type, a.x, a.places[j] * a.width + i, left), sum);
            if (a.addend)
                sum += vec_load_as(type, a.addend, t * a.width + i, left);
            vec_store_as(type, a.out, t * a.width + i, sum, left);
        }
    }
}

static void combine(const wf_combine_args *args, int64_t first, int64_t count) {
    WITH_TYPE(combine_as, args->type, *args, first, first + count);
}

WF_SPECIALISED double sum_as(wf_dtype type, const void *x, int64_t count) {
    double total = 0;
    for (int64_t start = 0; start < count; start += SUM_BLOCK) {
        vec sum = vec_splat(0);
        for (int64_t i = start; i < wf_min(start + SUM_BLOCK, count); i += LANES)
            sum += vec_load_as(type, x, i, count - i);
        total += vec_sum(sum);
    }
    return total;
}

static double sum_values(wf_dtype type, const void *x, int64_t count) {
    return WITH_TYPE(sum_as, type, x, count);
}

WF_SPECIALISED double dot_as(wf_dtype type, const void *a, const void *b, int64_t count) {
    double total = 0;
    for (int64_t start = 0; start < count; start += SUM_BLOCK) {
        vec sum = vec_splat(0);
        for (int64_t i = start; i < wf_min(start + SUM_BLOCK, count); i += LANES)
            sum = vec_fma(vec_load_as(type, a, i, count - i), vec_load_as(type, b, i, count - i),
                          sum);
        total += vec_sum(sum);
    }
    return total;
}

static double dot(wf_dtype type, const void *a, const void *b, int64_t count) {
    return WITH_TYPE(dot_as, type, a, b, count);
}

WF_SPECIALISED void normalize_as(wf_dtype type, wf_rms_norm_args a, int64_t token) {
    const float inverse_rms = a.inverse_rms[token];
    for (int64_t i = 0, at = token * a.width; i < a.width; i += LANES, at += LANES) {
        int64_t left = a.width - i;
        vec normal = vec_load_as(type, a.x, at, left) * inverse_rms;
        vec weight = vec_load_as(type, a.weight, i, left) + a.weight_offset;
        vec_store_as(type, a.out, at, normal * weight, left);
    }
}

static void normalize(const wf_rms_norm_args *args, int64_t token) {
    WITH_TYPE(normalize_as, args->type, *args, token);
}

/* With n = x * inverse_rms and g = d_out * weight: d_x = inverse_rms * (g - n * mean(g * n)). */
WF_SPECIALISED void normalize_backward_as(wf_dtype type, wf_rms_norm_backward_args a, int64_t token,
                                          float *d_weight) {
    const float inverse_rms = a.inverse_rms[token];
    vec sum = vec_splat(0);
    for (int64_t i = 0, at = token * a.width; i < a.width; i += LANES, at += LANES) {
        int64_t left = a.width - i;
        vec change = vec_load_as(type, a.d_out, at, left) * vec_load_as(type, a.x, at, left);
        sum = vec_fma(change, vec_load_as(type, a.weight, i, left) + a.weight_offset, sum);
        vec so_far = vec_load_some(d_weight + i, left);
        vec_store_some(d_weight + i, vec_fma(change, vec_splat(inverse_rms), so_far), left);
    }
    vec pull = vec_splat(-vec_sum(sum) * inverse_rms / (float)a.width * inverse_rms);
    for (int64_t i = 0, at = token * a.width; i < a.width; i += LANES, at += LANES) {
        int64_t left = a.width - i;
        vec g = vec_load_as(type, a.d_out, at, left) *
                (vec_load_as(type, a.weight, i, left) + a.weight_offset);
        vec d_x = vec_fma(vec_load_as(type, a.x, at, left), pull, g) * inverse_rms;
        if (a.addend)
            d_x += vec_load_as(type, a.addend, at, left);
        vec_store_as(type, a.d_x, at, d_x, left);
    }
}

static void normalize_backward(const wf_rms_norm_backward_args *args, int64_t token,
                               float *d_weight) {
    WITH_TYPE(normalize_backward_as, args->type, *args, token, d_weight);
}

WF_SPECIALISED void rotate_as(wf_dtype type, wf_rotary_args a, int64_t token) {
    const int64_t turned = a.head_size - a.unturned, half = turned / 2;
    const float *angles = a.table + a.positions[token] * turned, direction = a.inverse ? -1 : 1;
    const int64_t start = token * a.heads * a.head_size, end = start + a.heads * a.head_size;
    for (int64_t i = 0; i < half; i += LANES) {
        int64_t left = half - i;
        vec cosine = vec_load_some(angles + i, left);
        vec sine = vec_load_some(angles + half + i, left) * direction;
        for (int64_t at = start + i; at < end; at += a.head_size) {
            vec first = vec_load_as(type, a.x, at, left);
            vec second = vec_load_as(type, a.x, at + half, left);
            vec_store_as(type, a.out, at, first * cosine - second * sine, left);
            vec_store_as(type, a.out, at + half, second * cosine + first * sine, left);
        }
    }
    for (int64_t i = turned; a.out != a.x && i < a.head_size; i += LANES) {
        int64_t left = a.head_size - i;
        for (int64_t at = start + i; at < end; at += a.head_size)
            vec_store_as(type, a.out, at, vec_load_as(type, a.x, at, left), left);
    }
}

static void rotate(const wf_rotary_args *args, int64_t token) {
    WITH_TYPE(rotate_as, args->type, *args, token);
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

enum {
    ACTIVATED_BLOCK = 16 * LANES
};

/* The exponentials in the sigmoids have a loop of their own: with the division behind it,
 * the chain is too long for the processor to overlap enough of them. */
WF_SPECIALISED void exponentiate_as(wf_dtype type, wf_activation activation, vec *out,
                                    const void *gate, int64_t first, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        *out++ = vec_exp(-logit(activation, vec_load_as(type, gate, first + i, count - i), 1));
}

WF_SPECIALISED void activate_block(wf_dtype type, wf_activate_args a, int64_t first,
                                   int64_t count) {
    vec exponentials[ACTIVATED_BLOCK / LANES], *e = exponentials;
    exponentiate_as(type, a.activation, exponentials, a.gate, first, count);
    for (int64_t j = 0; j < count; j += LANES) {
        int64_t i = first + j, left = count - j;
        vec out = vec_load_as(type, a.gate, i, left) / (*e++ + 1.0F);
        if (a.up)
            out *= vec_load_as(type, a.up, i, left);
        vec_store_as(type, a.out, i, out, left);
    }
}

static void activate(const wf_activate_args *args, int64_t first, int64_t count) {
    for (int64_t i = first, end = first + count; i < end; i += ACTIVATED_BLOCK)
        WITH_TYPE(activate_block, args->type, *args, i, wf_min(ACTIVATED_BLOCK, end - i));
}

WF_SPECIALISED void activate_block_backward(wf_dtype type, wf_activate_backward_args a,
                                            int64_t first, int64_t count) {
    vec exponentials[ACTIVATED_BLOCK / LANES], *e = exponentials;
    exponentiate_as(type, a.activation, exponentials, a.gate, first, count);
    for (int64_t j = 0; j < count; j += LANES) {
        int64_t i = first + j, left = count - j;
        vec g = vec_load_as(type, a.gate, i, left);
        vec u = a.up ? vec_load_as(type, a.up, i, left) : vec_splat(1);
        vec sigmoid = 1.0F / (*e++ + 1.0F);
        vec passed = vec_load_as(type, a.d_out, i, left) * sigmoid;
        vec slope = vec_fma(logit(a.activation, g, 3), 1.0F - sigmoid, vec_splat(1));
        vec_store_as(type, a.d_gate, i, passed * u * slope, left);
        if (a.up)
            vec_store_as(type, a.d_up, i, passed * g, left);
    }
}

static void activate_backward(const wf_activate_backward_args *args, int64_t first, int64_t count) {
    for (int64_t i = first, end = first + count; i < end; i += ACTIVATED_BLOCK)
        WITH_TYPE(activate_block_backward, args->type, *args, i, wf_min(ACTIVATED_BLOCK, end - i));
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
