/* Rotary positions: their config in either version of transformers, and their table. */
#ifndef WF_MODEL_ROPE_H
#define WF_MODEL_ROPE_H

#include "io/json.h"

typedef struct wf_rope_kind wf_rope_kind;

typedef struct wf_rope {
    const wf_rope_kind *kind;
    double theta;
    double factor;
    double low_frequency_factor, high_frequency_factor, original_positions; /* llama3 */
} wf_rope;

/* Reads `rope_parameters` (transformers 5), or `rope_theta` and `rope_scaling` (4), from a model's
 * config. Where both are there they must agree. */
weft_status wf_rope_read(wf_rope *out, const json_t *config);

/* Writes both forms, since transformers 4 silently ignores the first. */
weft_status wf_rope_write(json_t *config, const wf_rope *rope);

/* Fills [positions, head_size] with each position's cosines, then its sines. */
void wf_rope_fill(float *table, const wf_rope *rope, int64_t positions, int64_t head_size);

#endif
