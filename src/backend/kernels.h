/* The kernel contract that every back end keeps.
 *
 * - Pointers are device memory: dense, row-major, and aligned only to their element. Counts are
 *   host values, and a count of tokens or targets may be 0.
 * - A kernel allocates nothing and cannot fail. One that needs room has a `workspace`, 64-byte
 *   aligned, of the size that its _workspace function gives for the largest counts it will see.
 *   That function reads no array, and treats a pointer only as present or absent.
 * - A struct's `type` is fp32, which is 0, or bf16. It is that of the arrays that are declared
 *   `void`. Other arrays, and all arithmetic, are fp32.
 * - Outputs overlap no input, except where a field says "may be".
 * - A parameter's gradient is added to when `accumulate` is set. Otherwise all of it is written,
 *   and what it held (a NaN, say) has no effect.
 * - No result depends on the number of threads. A token's forward result does not depend on what
 *   else is in the batch, on where its document lies, or on whether a KV cache is used.
 * - A value that is not finite reaches the outputs that depend on it, and no others.
 *
 * A device that `multiplies_by_tiles` still repeats its results exactly, but keeps less of the last
 * two. A matmul's rounding may depend on its shape and alignment, so nothing is "bit for bit as
 * matmul gives it"; and in attention, what is not finite may reach all of its own document. */
#ifndef WF_BACKEND_KERNELS_H
#define WF_BACKEND_KERNELS_H

#include "io/dtype.h"

#include <stdbool.h>
#include <stdint.h>

typedef struct wf_device wf_device;

/* out[i] = table[ids[i] - first_id], or zeros for an id that this shard of the table lacks: the
 * embedding, and any other choice of rows. */
typedef struct wf_gather_args {
    void *out;          /* [count, width] */
    const void *table;  /* [rows, width] */
    const int32_t *ids; /* [count] */
    int64_t count, width, rows, first_id;
    wf_dtype type;
} wf_gather_args;

/* d_table[ids[i] - first_id] += d_out[i], in the order of i, for the ids that the shard has. */
typedef struct wf_gather_backward_args {
    float *d_table;     /* [rows, width] */
    const void *d_out;  /* [count, width] */
    const int32_t *ids; /* [count] */
    int64_t count, width, rows;
    bool accumulate;
    int64_t first_id;
    const int32_t *padding_id; /* on the host: an id to leave out; or NULL */
    wf_dtype type;
} wf_gather_backward_args;

/* Copies, or with `accumulate` adds, a block whose rows lie a stride apart. */
typedef struct wf_copy_args {
    void *to;
    const void *from;
    int64_t rows, width, to_stride, from_stride;
    bool accumulate;
    wf_dtype to_type, from_type;
} wf_copy_args;

/* out = x * inverse_rms * (weight_offset + weight), where inverse_rms = 1 / sqrt(mean(x^2) +
 * epsilon). */
typedef struct wf_rms_norm_args {
    void *out;          /* [tokens, width] */
    float *inverse_rms; /* [tokens] */
    const void *x;      /* [tokens, width] */
    const void *weight; /* [width] */
    int64_t tokens, width;
    float epsilon, weight_offset;
    wf_dtype type;
} wf_rms_norm_args;

typedef struct wf_rms_norm_backward_args {
    void *d_x;          /* [tokens, width]; may be d_out or addend */
    float *d_weight;    /* [width] */
    const void *addend; /* [tokens, width], added to d_x; or NULL */
    const void *d_out, *x, *weight;
    const float *inverse_rms;
    int64_t tokens, width;
    bool accumulate;
    void *workspace;
    float weight_offset;
    wf_dtype type;
} wf_rms_norm_backward_args;

/* out = x - mean(x), by row. It is its own backward pass. */
typedef struct wf_center_args {
    void *out; /* [tokens, width]; may be x */
    const void *x;
    int64_t tokens, width;
    wf_dtype type;
} wf_center_args;

typedef struct wf_bias_args {
    void *out; /* [tokens, width]; may be x */
    const void *x;
    const void *bias; /* [width], added to each row */
    int64_t tokens, width;
    wf_dtype type;
} wf_bias_args;

typedef struct wf_bias_backward_args {
    float *d_bias;     /* [width] */
    const void *d_out; /* [tokens, width] */
    int64_t tokens, width;
    bool accumulate;
    wf_dtype type;
} wf_bias_backward_args;

/* out = a b + addend. A linear layer is (x, weight transposed), its input's gradient (d_out,
 * weight) and its weight's (d_out transposed, x). At most one operand is transposed. */
typedef struct wf_matmul_args {
    void *out;          /* [m, n] */
    const void *a;      /* [m, k], or [k, m] when transposed */
    const void *b;      /* [k, n], or [n, k] when transposed */
    const void *addend; /* [m, n] or NULL; may be out */
    int64_t m, n, k;
    bool transpose_a, transpose_b;
    wf_dtype type;     /* of a and b */
    wf_dtype out_type; /* of out and addend: the same, or fp32 */
    bool in_int8;      /* round a and b as cpu/product.h says; only on the CPU, and from fp32 */
} wf_matmul_args;

/* out = x x^T + addend, or x^T x + addend when transposed, at about half a matmul's cost. */
typedef struct wf_gram_args {
    float *out;          /* [size, size], exactly symmetric */
    const float *x;      /* [size, depth], or [depth, size] when transposed */
    const float *addend; /* [size, size], symmetric, or NULL; may be out */
    int64_t size, depth;
    bool transpose;
} wf_gram_args;

/* ---- Experts. How many rows each has is data: `counts` stay on the device. ---- */

enum {
    WF_MAX_EXPERTS = 2048
};

/* A token's choices are its `top_k` largest logits, largest first, and of equal ones the earliest.
 * Whatever the logits hold, they are different experts. Their weights are their probabilities under
 * the softmax of all the logits, which `normalize` divides by their sum. */
typedef struct wf_route_args {
    float *weights;     /* [tokens, top_k] */
    int32_t *choices;   /* [tokens, top_k] */
    const void *logits; /* [tokens, experts] */
    int64_t tokens, experts, top_k;
    bool normalize;
    wf_dtype type;
} wf_route_args;

typedef struct wf_route_backward_args {
    void *d_logits;
    const float *d_weights, *weights;
    const void *logits;
    const int32_t *choices;
    int64_t tokens, experts, top_k;
    bool normalize;
    wf_dtype type;
} wf_route_backward_args;

/* How often the tokens of each row of a batch chose each expert. */
typedef struct wf_tally_choices_args {
    float *tallies;            /* [rows, experts] */
    const int32_t *choices;    /* [tokens, top_k] */
    const int32_t *token_rows; /* [tokens], rising */
    int64_t tokens, rows, experts, top_k;
} wf_tally_choices_args;

/* With p the softmax of a token's logits and n its row's tally, its balance loss is
 * experts * top_k * (p . n) / sum(n), and its z-loss is logsumexp(logits)^2. `d_logits` is the
 * gradient of token_weight * (balance_factor * balance loss + z_factor * z-loss). */
typedef struct wf_router_loss_args {
    float *losses;  /* [tokens, 2], in that order; or NULL */
    void *d_logits; /* [tokens, experts] or NULL */
    const void *logits;
    const float *tallies;
    const int32_t *token_rows;
    const float *token_weights; /* [tokens], with d_logits */
    int64_t tokens, experts, top_k;
    float balance_factor, z_factor;
    wf_dtype type;
} wf_router_loss_args;

/* A stable sort by expert. */
typedef struct wf_sort_choices_args {
    int32_t *places;        /* [count]: where each choice comes in the sorted order */
    int32_t *counts;        /* [experts] */
    const int32_t *choices; /* [count] */
    int64_t count, experts;
} wf_sort_choices_args;

/* out[places[t, j]] = weights[t, j] * x[t], and products[t, j] = x[t] . partners[places[t, j]].
 * With both, it is the backward pass of combining. */
typedef struct wf_dispatch_args {
    void *out;             /* [tokens * top_k, width]; may be partners */
    float *products;       /* [tokens, top_k] or NULL */
    const void *x;         /* [tokens, width] */
    const int32_t *places; /* [tokens, top_k]: a permutation */
    const float *weights;  /* [tokens, top_k], or NULL for ones */
    const void *partners;  /* as `out`, with products */
    int64_t tokens, top_k, width;
    wf_dtype type;
} wf_dispatch_args;

/* out[t] = the sum of weights[t, j] * x[places[t, j]] in the order of j, and then + addend[t]. */
typedef struct wf_combine_args {
    void *out;             /* [tokens, width] */
    const void *x;         /* [tokens * top_k, width] */
    const int32_t *places; /* [tokens, top_k] */
    const float *weights;  /* [tokens, top_k], or NULL for ones */
    const void *addend;    /* [tokens, width] or NULL; may be out */
    int64_t tokens, top_k, width;
    wf_dtype type;
} wf_combine_args;

/* Rows lie in runs, one for each source and expert. This reorders the runs from source by source to
 * expert by expert, or with `inverse` back again. */
typedef struct wf_regroup_args {
    void *out; /* [rows, width] */
    const void *x;
    const int32_t *counts; /* [sources, experts], adding up to `rows` */
    int64_t rows, width, sources, experts;
    bool inverse;
    wf_dtype type;
} wf_regroup_args;

/* One matmul for each group of consecutive rows, each bit for bit as matmul gives it. The counts
 * cut m, and b is [groups, ...]. With transpose_a they cut k instead, and it is `out` and `addend`
 * that are [groups, m, n]. A count may be 0. */
typedef struct wf_grouped_matmul_args {
    wf_matmul_args all;
    const int32_t *counts; /* [groups], adding up to the size that they cut */
    int64_t groups;
    void *workspace;
} wf_grouped_matmul_args;

/* ---- Positions and attention ---- */

/* Turns each head's pairs (i, i + turned / 2) by the angles of the token's position, where turned =
 * head_size - unturned. */
typedef struct wf_rotary_args {
    void *out;                /* [tokens, heads, head_size]; may be x */
    const void *x;            /* [tokens, heads, head_size] */
    const float *table;       /* [positions, turned]: the cosines, then the sines */
    const int32_t *positions; /* [tokens] */
    int64_t tokens, heads, head_size;
    bool inverse;     /* turn the other way, which is the backward pass */
    int64_t unturned; /* features at the end of each head that pass as they are */
    wf_dtype type;
} wf_rotary_args;

enum {
    WF_KV_PAGE_TOKENS = 64
};

/* One layer's paged KV cache. Within a page the layout is the back end's own, and a page may hold
 * anything before it is first written. */
typedef struct wf_kv_pages {
    void *pages;          /* [pages, kv_page_elements(...)] */
    const int32_t *past;  /* [documents]: tokens of each document that are already cached */
    const int32_t *table; /* [documents, table_width]: its pages in order, new tokens' included */
    int64_t table_width;
} wf_kv_pages;

typedef struct wf_attention_shape {
    const int32_t *starts; /* [documents + 1]: where each begins, then `tokens`; none is empty */
    int64_t documents, tokens;
    int64_t longest;                    /* no document is longer, cached tokens included */
    int64_t heads, kv_heads, head_size; /* query head h reads KV head h / (heads / kv_heads) */
    float scale;                        /* multiplies q . k */
    int64_t window; /* a query sees this many keys, its own included; 0 for all before it */
} wf_attention_shape;

/* Causal attention within each document. */
typedef struct wf_attention_args {
    void *out;         /* [tokens, heads, head_size] */
    float *logsumexp;  /* [tokens, heads], of the scaled scores */
    const void *q;     /* [tokens, heads, head_size] */
    const void *k, *v; /* [tokens, kv_heads, head_size] */
    wf_attention_shape shape;
    const wf_kv_pages *cache; /* a host struct or NULL; k and v are appended, then attended to */
    void *workspace;
    wf_dtype type;
} wf_attention_args;

typedef struct wf_attention_backward_args {
    void *d_q, *d_k, *d_v;
    const void *d_out, *out;
    const float *logsumexp;
    const void *q, *k, *v;
    wf_attention_shape shape;
    void *workspace;
    wf_dtype type;
} wf_attention_backward_args;

/* ---- Activations, the head and the optimizers ---- */

typedef enum wf_activation {
    WF_ACTIVATION_SILU,
    WF_ACTIVATION_GELU_TANH
} wf_activation;

/* out = activation(gate) * up. */
typedef struct wf_activate_args {
    void *out; /* may be gate */
    const void *gate;
    const void *up; /* NULL for an activation by itself */
    int64_t count;
    wf_activation activation;
    wf_dtype type;
} wf_activate_args;

typedef struct wf_activate_backward_args {
    void *d_gate; /* may be gate */
    void *d_up;   /* may be up; NULL when that is */
    const void *d_out, *gate, *up;
    int64_t count;
    wf_activation activation;
    wf_dtype type;
} wf_activate_backward_args;

typedef struct wf_scale_args {
    void *out; /* may be x */
    const void *x;
    int64_t count;
    float factor;
    wf_dtype type;
} wf_scale_args;

typedef struct wf_add_args {
    void *out; /* may be a or b */
    const void *a, *b;
    int64_t count;
    wf_dtype type;
} wf_add_args;

/* out = a_factor * a + b_factor * b. */
typedef struct wf_mix_args {
    void *out; /* may be a or b */
    const void *a, *b;
    int64_t count;
    float a_factor, b_factor;
    wf_dtype type;
} wf_mix_args;

/* The output projection and its log-softmax, in chunks, over only the rows that have a target.
 * Logits are (x weight^T) / temperature, the product bit for bit as matmul gives it. With `d_x`,
 * the same pass also goes backward from the given derivatives. */
typedef struct wf_head_args {
    float *logprobs, *logsumexp; /* [count] */
    float *entropy;              /* [count] or NULL */
    const void *x;               /* [tokens, width] */
    const void *weight;          /* [vocab, width] */
    const int32_t *rows;         /* [count], rising: the rows of x that have a target */
    const int32_t *targets;      /* [count] */
    int64_t count, tokens, width, vocab;
    float temperature;

    void *d_x;                            /* [tokens, width], 0 in the other rows; or NULL */
    float *d_weight;                      /* [vocab, width], or NULL for a frozen one */
    const float *d_logprobs;              /* [count] */
    const float *d_logsumexp, *d_entropy; /* each [count] or NULL */
    bool accumulate;
    void *workspace;
    wf_dtype type; /* of the logits too */
    bool in_int8;  /* as a matmul's, going backward; the logits and targets' terms stay fp32 */
} wf_head_args;

/* out = x / temperature - logsumexp(x / temperature), by row, bit for bit as the head scores it. */
typedef struct wf_log_softmax_args {
    float *out; /* [rows, width]; may be x in fp32 */
    const void *x;
    int64_t rows, width;
    float temperature;
    wf_dtype type;
} wf_log_softmax_args;

/* The rows of what one part of a vocabulary gives: the head's scores within that part, and 1 where
 * it has the target or else 0. */
enum {
    WF_PART_LOGPROBS,
    WF_PART_LOGSUMEXP,
    WF_PART_ENTROPY,
    WF_PART_HAS_TARGET,
    WF_PART_ROWS
};

/* The scores over the whole vocabulary, from those of its parts. */
typedef struct wf_join_scores_args {
    float *logprobs, *logsumexp; /* [count] */
    float *entropy;              /* [count] or NULL */
    const float *parts;          /* [part_count, WF_PART_ROWS, count] */
    int64_t count, part_count;
} wf_join_scores_args;

/* Turns the derivatives by the whole's scores into those by one part's, in place. */
typedef struct wf_join_scores_backward_args {
    float *d_logprobs, *d_logsumexp;
    float *d_entropy; /* or NULL */
    const float *parts;
    int64_t count, part_count, own_part;
} wf_join_scores_backward_args;

/* One token, to be chosen from a row of log-probabilities. */
typedef struct wf_draw {
    int64_t row;
    int64_t limit;  /* only ids below this, which is from 1 to the width */
    double top_p;   /* only the fewest likeliest ids that hold this share; 0 takes the likeliest */
    double uniform; /* in [0, 1): a place along those ids' probabilities, in the order of the ids */
    int32_t id;     /* the result, or -1 if the row is not finite */
    float logprob;  /* the row's, at that id */
} wf_draw;

/* Of ids that are equally likely, the lower counts as the likelier. */
typedef struct wf_sample_args {
    wf_draw *draws;        /* [count], on the host, and filled in when the kernel returns */
    const float *logprobs; /* [rows, width] */
    int64_t count, width;
    void *workspace;
} wf_sample_args;

/* ---- The end of a step. Its sums and its decision stay on the device. ---- */

/* *total = the sum of a[i] * b[i], in double precision. */
typedef struct wf_sum_args {
    double *total;
    const float *a;
    const float *b; /* NULL for the squares of `a`, which are first summed in short runs in fp32 */
    int64_t count;
    bool accumulate;
} wf_sum_args;

typedef struct wf_sum_terms_args {
    double *total;
    const double *terms;
    int64_t count;
    bool accumulate; /* the terms' sum is taken first, and then added */
} wf_sum_terms_args;

typedef enum wf_skip {
    WF_NOT_SKIPPED,
    WF_SKIP_NO_WEIGHT,
    WF_SKIP_NOT_FINITE,
    WF_SKIP_SPIKE
} wf_skip;

enum {
    WF_MEASURE_LOSS, /* the magnitude of its mean */
    WF_MEASURE_NORM, /* of the mean gradient */
    WF_MEASURES
};

typedef struct wf_verdict {
    /* These two go on from step to step. */
    int64_t updates;  /* steps that were not skipped, this one included */
    int64_t measured; /* steps whose measures were finite */

    wf_skip skip;
    double loss, measures[WF_MEASURES];
    double gradient_scale;                      /* the clip, over the weight */
    double first_correction, second_correction; /* 1 - beta1^updates; 1 / sqrt(1 - beta2^updates) */
} wf_verdict;

/* Decides whether a step is taken, and clips as torch.nn.utils.clip_grad_norm_. A spike is a
 * measure more than `spike_factor` times its median over a full window. Spikes enter the window
 * too, so that a lasting change becomes the new normal and training goes on. */
typedef struct wf_judge_args {
    wf_verdict *verdict; /* the last step's, which becomes this one's */
    double *recent;      /* [window, WF_MEASURES]: a ring, next written at `measured` % window */
    const double *loss, *squares; /* sums, over the step and over its gradient */
    double weight;                /* their denominator; with 0, `squares` is not read */
    int64_t window;
    double spike_factor, clip; /* 0 turns either off */
    double beta1, beta2;
} wf_judge_args;

/* With g = gradient * gradient_scale, as torch.optim.AdamW. */
typedef struct wf_adamw_args {
    float *weights, *first_moment, *second_moment;
    const float *gradient;
    int64_t count;
    int64_t updates; /* this one included, for the bias corrections */
    double gradient_scale, learning_rate, beta1, beta2, epsilon, weight_decay;
    /* Or NULL. It stands for `updates` and `gradient_scale`, and if it skips, nothing changes. */
    const wf_verdict *verdict;
} wf_adamw_args;

/* Moves the moments as AdamW does, and replaces the gradient by what AdamW would subtract at a rate
 * of 1 without decay. */
typedef struct wf_adam_direction_args {
    float *gradient, *first_moment, *second_moment;
    int64_t count;
    int64_t updates;
    double beta1, beta2, epsilon;
} wf_adam_direction_args;

/* weights -= learning_rate * (gradient * gradient_scale + weight_decay * weights). */
typedef struct wf_sgd_args {
    float *weights;
    const float *gradient;
    int64_t count;
    double gradient_scale, learning_rate, weight_decay;
    const wf_verdict *verdict; /* as AdamW's */
} wf_sgd_args;

/* Block-wise int8. `packed` is a scale for each block, its largest magnitude over 127, and then a
 * byte for each value: the nearest multiple of the scale. A block with a value that is not finite
 * unpacks as NaNs. Every device gives the same bits. */
enum {
    WF_QUANTIZED_BLOCK = 256
};

static inline int64_t wf_quantized_words(int64_t count) {
    return (count + WF_QUANTIZED_BLOCK - 1) / WF_QUANTIZED_BLOCK + (count + 3) / 4;
}

typedef struct wf_quantize_args {
    float *packed;   /* [wf_quantized_words(count)] */
    float *residual; /* x, less what `packed` unpacks as; may be x */
    const float *x;
    int64_t count;
} wf_quantize_args;

typedef struct wf_dequantize_args {
    float *out;
    const float *packed;
    int64_t count;
    bool accumulate;
} wf_dequantize_args;

typedef struct wf_kernels {
    void (*gather)(wf_device *device, const wf_gather_args *args);
    void (*gather_backward)(wf_device *device, const wf_gather_backward_args *args);
    void (*copy)(wf_device *device, const wf_copy_args *args);
    void (*rms_norm)(wf_device *device, const wf_rms_norm_args *args);
    void (*rms_norm_backward)(wf_device *device, const wf_rms_norm_backward_args *args);
    void (*center)(wf_device *device, const wf_center_args *args);
    void (*bias)(wf_device *device, const wf_bias_args *args);
    void (*bias_backward)(wf_device *device, const wf_bias_backward_args *args);
    void (*matmul)(wf_device *device, const wf_matmul_args *args);
    void (*gram)(wf_device *device, const wf_gram_args *args);
    void (*route)(wf_device *device, const wf_route_args *args);
    void (*route_backward)(wf_device *device, const wf_route_backward_args *args);
    void (*tally_choices)(wf_device *device, const wf_tally_choices_args *args);
    void (*router_loss)(wf_device *device, const wf_router_loss_args *args);
    void (*sort_choices)(wf_device *device, const wf_sort_choices_args *args);
    void (*dispatch)(wf_device *device, const wf_dispatch_args *args);
    void (*combine)(wf_device *device, const wf_combine_args *args);
    void (*regroup)(wf_device *device, const wf_regroup_args *args);
    void (*grouped_matmul)(wf_device *device, const wf_grouped_matmul_args *args);
    void (*rotary)(wf_device *device, const wf_rotary_args *args);
    void (*attention)(wf_device *device, const wf_attention_args *args);
    void (*attention_backward)(wf_device *device, const wf_attention_backward_args *args);
    void (*activate)(wf_device *device, const wf_activate_args *args);
    void (*activate_backward)(wf_device *device, const wf_activate_backward_args *args);
    void (*scale)(wf_device *device, const wf_scale_args *args);
    void (*add)(wf_device *device, const wf_add_args *args);
    void (*mix)(wf_device *device, const wf_mix_args *args);
    void (*head)(wf_device *device, const wf_head_args *args);
    void (*log_softmax)(wf_device *device, const wf_log_softmax_args *args);
    void (*join_scores)(wf_device *device, const wf_join_scores_args *args);
    void (*join_scores_backward)(wf_device *device, const wf_join_scores_backward_args *args);
    void (*sample)(wf_device *device, const wf_sample_args *args);
    void (*sum)(wf_device *device, const wf_sum_args *args);
    void (*sum_terms)(wf_device *device, const wf_sum_terms_args *args);
    void (*judge)(wf_device *device, const wf_judge_args *args);
    void (*adamw)(wf_device *device, const wf_adamw_args *args);
    void (*adam_direction)(wf_device *device, const wf_adam_direction_args *args);
    void (*sgd)(wf_device *device, const wf_sgd_args *args);
    void (*quantize)(wf_device *device, const wf_quantize_args *args);
    void (*dequantize)(wf_device *device, const wf_dequantize_args *args);

    /* As `sum` gives it, but the host waits. */
    double (*sum_squares)(wf_device *device, const float *values, int64_t count);

    /* In bytes. */
    int64_t (*rms_norm_backward_workspace)(const wf_device *device,
                                           const wf_rms_norm_backward_args *args);
    int64_t (*grouped_matmul_workspace)(const wf_device *device,
                                        const wf_grouped_matmul_args *args);
    int64_t (*attention_workspace)(const wf_device *device, const wf_attention_args *args);
    int64_t (*attention_backward_workspace)(const wf_device *device,
                                            const wf_attention_backward_args *args);
    int64_t (*head_workspace)(const wf_device *device, const wf_head_args *args);
    int64_t (*sample_workspace)(const wf_device *device, const wf_sample_args *args);

    /* Elements in one page of one layer: keys and values, for all KV heads. */
    int64_t (*kv_page_elements)(const wf_device *device, int64_t kv_heads, int64_t head_size);
} wf_kernels;

#endif
