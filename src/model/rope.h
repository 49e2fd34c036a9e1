/* Rotary positions: their config in either version of transformers, and their table. */
#ifndef WF_MODEL_ROPE_H
#define WF_MODEL_ROPE_H

#include "io/json.h"

typedef struct wf_rope_kind wf_rope_kind;

/* The numbers that a kind of scaling may take. */
typedef enum wf_rope_number {
    WF_ROPE_FACTOR,
    WF_ROPE_LOW_FREQUENCY_FACTOR,
    WF_ROPE_HIGH_FREQUENCY_FACTOR,
    WF_ROPE_ORIGINAL_POSITIONS,
    WF_ROPE_ATTENTION_FACTOR,
    WF_ROPE_BETA_FAST,
    WF_ROPE_BETA_SLOW,
    WF_ROPE_MSCALE,
    WF_ROPE_MSCALE_ALL_DIM,
    WF_ROPE_NUMBERS
} wf_rope_number;

typedef struct wf_rope {
    const wf_rope_kind *kind; /* NULL for a model that has no such table */
    double theta;
    double share;                    /* of a head that turns */
    double numbers[WF_ROPE_NUMBERS]; /* 0 for those not given */
    const json_t *factor_lists[2];   /* longrope's short and long; the config's own */
    int64_t max_positions;
    int64_t width; /* the features that turn */
} wf_rope;

/* What reading takes from the rest of the model. */
typedef struct wf_rope_context {
    double theta, local_theta; /* the defaults; the second is 0 where all layers share a table */
    int64_t head_size, max_positions;
} wf_rope_context;

/* Reads `rope_parameters` (transformers 5), or `rope_theta`, `rope_scaling` and their kin (4), from
 * the keys that a family reads. Where both are there they must agree. `local` is for sliding
 * layers. */
weft_status wf_rope_read(wf_rope *out, wf_rope *local, const json_t *config,
                         const wf_rope_context *context);

/* Writes both forms, since transformers 4 silently ignores the first. */
weft_status wf_rope_write(json_t *config, const wf_rope *rope, const wf_rope *local);

/* The most positions for which the table is right, or 0 for any number. */
int64_t wf_rope_limit(const wf_rope *rope);

/* Fills [positions, rope->width] with each position's cosines, then its sines. */
void wf_rope_fill(float *table, const wf_rope *rope, int64_t positions);

#endif
