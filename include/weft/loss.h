/* Losses. A loss gives a sum and a weight; the engine adds both over a step's micro-batches and
 * divides once, at the update, so the way a batch is cut up changes nothing. */
#ifndef WEFT_LOSS_H
#define WEFT_LOSS_H

#include <weft/batch.h>
#include <weft/metrics.h>

/* In a cross-entropy each target has a share: its element of the loss's `weights` array (else 1),
 * divided under WEFT_LOSS_PER_SAMPLE by the number of targets in its document. The sum is that of
 * share * -logprob, and the weight that of the shares. */
typedef enum weft_loss_kind {
    WEFT_LOSS_PER_TOKEN = 0,  /* cross-entropy in which every target counts the same */
    WEFT_LOSS_PER_SAMPLE = 1, /* cross-entropy in which every document with a target does */
    WEFT_LOSS_CALLBACK = 2
} weft_loss_kind;

/* Arrays are [rows, row_length], 0 where a position has no target, and valid during the call. */
typedef struct weft_loss_input {
    size_t struct_size;
    const weft_batch *batch; /* the engine's copy; `targets` and `segment_ids` are always there */
    const float *logprobs;   /* of each target, after the temperature */
    const float *logsumexp;  /* of the logits, after the temperature */
    const float *entropy;    /* NULL unless the loss asked for it */
    int64_t step;            /* the update that this batch belongs to, from 1 */
    bool training;           /* false under eval_step, where derivatives are not used */
} weft_loss_input;

/* The engine owns the arrays and zeroes them before the call. They take the derivatives of `sum`,
 * not of sum / weight, and must stay 0 where a position has no target. */
typedef struct weft_loss_output {
    size_t struct_size;
    double sum;
    double weight; /* finite and not negative */
    float *d_logprobs;
    float *d_logsumexp;
    float *d_entropy;      /* NULL unless the loss asked for the entropy */
    weft_metrics *metrics; /* extra metrics for the step; empty at the call */

    /* [rows]: each row's part of `weight`, by which a mixture of experts weights its routers'
     * losses. Left all 0, the rows count by their targets. */
    double *row_weights;
} weft_loss_output;

/* Runs on the engine's thread and must not call the engine. To fail, return weft_set_error(why).
 * The engine reports WEFT_ERROR_MEMORY as that, and any other failure as WEFT_ERROR_CALLBACK. */
typedef weft_status (*weft_loss_fn)(weft_loss_output *out, const weft_loss_input *input,
                                    void *user);

typedef struct weft_loss {
    size_t struct_size;
    weft_loss_kind kind;
    const char *weights; /* cross-entropy: the batch array that weights each target, if any */
    double temperature;  /* divides the logits; 0 means 1 */
    weft_loss_fn callback;
    void *user;   /* must last until the loss is replaced or the engine closed */
    bool entropy; /* give the callback each position's entropy, and take its derivative */
} weft_loss;

#endif
