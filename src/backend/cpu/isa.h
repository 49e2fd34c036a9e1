/* What one instruction set provides: single-threaded routines over small blocks. The drivers in
 * this folder do the blocking and threading, and know nothing else of the processor. */
#ifndef WF_BACKEND_CPU_ISA_H
#define WF_BACKEND_CPU_ISA_H

#include "backend/adamw_factors.h"
#include "backend/cpu/attention_pair.h"
#include "backend/cpu/product.h"

#include <stdbool.h>
#include <stdint.h>

/* For code that is fast only once its constant arguments are known and its arrays are registers. */
#define WF_SPECIALISED static inline __attribute__((always_inline))

/* In all of these, an output may be an input of the same shape. `void` arrays are of `type`. */
typedef struct wf_isa {
    int64_t panel_columns; /* of a product, held in registers */
    int64_t max_depth;     /* of one pass of a matmul: whole cache lines, and at least 256 */

    void (*multiply_panels)(const wf_product *product);
    /* From [depth, columns] to a product's panels. */
    void (*pack_panels)(wf_dtype type, float *to, const void *from, int64_t stride, int64_t depth,
                        int64_t columns);
    /* From [depth, rows] to packed tiles of a. Each row of `from` has `readable` elements. */
    void (*pack_tiles)(wf_dtype type, float *to, int64_t to_stride, const void *from,
                       int64_t stride, int64_t depth, int64_t rows, int64_t readable);
    void (*copy_rows)(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                      int64_t rows, int64_t columns);
    /* From [rows, columns] to [columns, rows padded with zeros to whole vectors]. */
    void (*transpose)(wf_dtype type, float *to, int64_t to_stride, const void *from, int64_t stride,
                      int64_t rows, int64_t columns);

    wf_int8_isa int8; /* AVX-512's needs VNNI, and NEON's the dot product extension */

    /* From the tile's heads of `array` to its rows. Returns whether they are all finite. */
    bool (*load_rows)(wf_dtype type, float *rows, const wf_tile *tile, const void *array);
    void (*load_columns)(wf_dtype type, float *columns, const wf_tile *tile, const void *array,
                         float factor);
    /* `divisors` has one for each row, or is NULL. */
    void (*store_rows)(wf_dtype type, void *array, const wf_tile *tile, const float *rows,
                       const float *divisors);
    void (*attend)(const wf_tile_pair *pair, wf_running_softmax *running);
    void (*attend_backward)(const wf_tile_pair *pair, const wf_pair_gradients *gradients);

    /* From and to fp32 or bf16. Between fp32 and fp32 they copy. */
    void (*widen)(float *out, const void *x, wf_dtype type, int64_t count);
    void (*narrow)(void *out, wf_dtype type, const float *x, int64_t count);
    void (*fill)(float *out, float value, int64_t count);
    void (*add)(wf_dtype type, void *out, const void *a, const void *b, wf_dtype b_type,
                int64_t count);
    void (*scale)(wf_dtype type, void *out, const void *x, float factor, int64_t count);
    void (*divide)(float *out, const float *x, float divisor, int64_t count);
    void (*subtract)(wf_dtype type, void *out, const void *x, float amount, int64_t count);
    /* Adds the rows of `x` to `out`, their own sum being taken first. */
    void (*add_rows)(wf_dtype type, float *out, const void *x, int64_t stride, int64_t rows,
                     int64_t columns);
    double (*sum)(wf_dtype type, const void *x, int64_t count);
    double (*dot)(wf_dtype type, const void *a, const void *b, int64_t count);
    float (*maximum)(const float *x, int64_t count);

    /* The sum of e = exp(x - shift). `out` takes each e, unless it is NULL. */
    double (*exp_sum)(float *out, const float *x, float shift, int64_t count);
    /* The sum of y exp(y), where y = x - shift. */
    double (*exp_moment)(const float *x, float shift, int64_t count);
    /* x = exp(y) * (constant + slope * y), where y = x - shift. */
    void (*exp_linear)(float *x, float shift, float constant, float slope, int64_t count);

    /* The token's inverse_rms is already there. */
    void (*normalize)(const wf_rms_norm_args *args, int64_t token);
    /* The token's term is added to `d_weight`, not to args->d_weight. */
    void (*normalize_backward)(const wf_rms_norm_backward_args *args, int64_t token,
                               float *d_weight);
    void (*rotate)(const wf_rotary_args *args, int64_t token);
    /* Tokens [first, first + count). */
    void (*combine)(const wf_combine_args *args, int64_t first, int64_t count);
    /* Elements [first, first + count). */
    void (*mix)(const wf_mix_args *args, int64_t first, int64_t count);
    void (*activate)(const wf_activate_args *args, int64_t first, int64_t count);
    void (*activate_backward)(const wf_activate_backward_args *args, int64_t first, int64_t count);
    void (*adamw)(float *weights, float *first_moment, float *second_moment, const float *gradient,
                  const wf_adamw_factors *factors, int64_t count);
    void (*sgd)(float *weights, const float *gradient, float gradient_scale, float learning_rate,
                float weight_decay, int64_t count);
} wf_isa;

/* Each exists only on its own architecture, and needs a processor that has it. */
extern const wf_isa wf_isa_avx512, wf_isa_avx2, wf_isa_neon, wf_isa_portable;

#endif
