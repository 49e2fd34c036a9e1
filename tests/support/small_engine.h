/* An engine around a model of a few thousand parameters, and batches for it. */
#ifndef WF_TESTS_SMALL_ENGINE_H
#define WF_TESTS_SMALL_ENGINE_H

#include "support/test.h"

#include <weft/weft.h>

enum {
    SMALL_VOCAB = 37,
    SMALL_ROWS = 4,
    SMALL_ROW_LENGTH = 100,
    SMALL_CELLS = SMALL_ROWS * SMALL_ROW_LENGTH
};

/* Writes config.json in the working folder: three layers of awkward sizes, with `fields`, the
 * inside of a JSON object, on top. */
void small_config(const char *fields);

/* `assignments` is "key=value key=value". Unless it names a model.path, the model is config.json,
 * which is written if it is not there. */
weft_settings *small_settings(const char *assignments);
weft_engine *small_engine(const char *assignments);
weft_status small_engine_try(weft_engine **out, const char *assignments);

/* Writes a Hugging Face folder of config.json's model, with random weights and the byte tokenizer.
 */
void small_model_folder(const char *folder);

/* It points into itself, so it must not be copied. */
typedef struct small_batch {
    weft_batch batch;
    int32_t ids[SMALL_CELLS], segments[SMALL_CELLS];
} small_batch;

/* `layout` gives each row's document lengths, as "3 2|100": two rows, the first one padded. A
 * document's tokens are a function of `seed` and its length. */
const weft_batch *small_batch_fill(small_batch *out, const char *layout, uint64_t seed);

void small_fwd_bwd(weft_engine *engine, const char *layout, uint64_t seed);
void small_step(weft_engine *engine, const char *layout, uint64_t seed);

/* Every parameter or gradient end to end, for the caller to free. A frozen one's gradient is zeros.
 */
typedef struct small_vector {
    float *values;
    size_t count;
} small_vector;

small_vector small_weights(weft_engine *engine);
small_vector small_gradients(weft_engine *engine);

/* The norm of the difference over the norm of `a`. Frees both. */
double small_distance(small_vector a, small_vector b);

/* Of the last finished step, after waiting for it; NaN if it has no such metric. */
double small_metric(weft_engine *engine, const char *name);

#endif
