/* The training engine: it owns the weights and takes one call at a time.
 *
 * fwd_bwd, update and eval_step copy their arguments, queue the work and return. With
 * train.max_inflight_computations outstanding, the next one blocks. Calls that read or replace what
 * the queue works on wait for it first.
 *
 * When queued work fails, it and everything queued behind it are abandoned, and the next call
 * returns the failure, naming its step, instead of doing its own job. The engine is then as it was
 * before the failed work: weft_engine_get_progress says where that is. */
#ifndef WEFT_ENGINE_H
#define WEFT_ENGINE_H

#include <weft/loss.h>
#include <weft/model.h>
#include <weft/world.h>

typedef struct weft_engine weft_engine;

/* Loads or initialises the model. With run.dir set, the engine holds that folder against other
 * engines and keeps metrics.jsonl, tensorboard/ and checkpoints/ there; otherwise it writes only
 * where a call tells it to. It does not resume by itself: see weft_engine_restore. */
WEFT_API weft_status weft_engine_open(weft_engine **out, const weft_settings *settings);

/* The same, on a mesh (mesh.*) of all the world's ranks, with mesh.timeout as the world's time-out.
 * Every rank then makes the same calls with the same arguments, whole batches included, and gets
 * the same results: the engine deals the rows out, and a loss still sees the whole batch. Rank 0
 * writes the metrics. A failure on one rank comes back on all. */
WEFT_API weft_status weft_engine_open_on(weft_engine **out, const weft_settings *settings,
                                         weft_world *world);

/* With mesh.diloco the calls stay the same, but an island computes only its own rows, and its loss
 * sees only those. Metrics and failures pass between islands at an outer step, and at calls that
 * wait for the engine. Between outer steps, whatever reads the model gets the mean of the islands'.
 * docs/diloco.md has the rest. */

/* Finishes queued work and checkpoints, and releases the engine whatever it returns. */
WEFT_API weft_status weft_engine_close(weft_engine *engine);

/* The engine's own, valid until it closes. The settings have their defaults worked out. */
WEFT_API const weft_settings *weft_engine_settings(const weft_engine *engine);
WEFT_API const weft_model *weft_engine_model(const weft_engine *engine);

/* ---- Preparing ---- */

/* Waits for the queue. NULL restores the default, cross-entropy per token. */
WEFT_API weft_status weft_engine_set_loss(weft_engine *engine, const weft_loss *loss);

/* Turns a payload into a batch, on the calling thread. `out` arrives initialised, and what it
 * points to must last until the call that passed the payload returns. */
typedef weft_status (*weft_payload_adapter_fn)(weft_batch *out, const void *payload, void *user);

WEFT_API weft_status weft_engine_set_payload_adapter(weft_engine *engine,
                                                     weft_payload_adapter_fn adapter, void *user);

/* Builds the training program and takes all its memory, for batches of up to rows * row_length
 * positions in rows of at most row_length. 0 takes train.micro_batch_size for each rank and
 * data.seq_len, which is also what happens at the first batch if this is never called. */
WEFT_API weft_status weft_engine_compile(weft_engine *engine, int64_t rows, int64_t row_length);

typedef struct weft_engine_info {
    size_t struct_size;
    const char *device; /* for people: "cpu (avx512, 8 threads)" */
    int64_t rows;       /* the capacity, over all ranks */
    int64_t row_length;
    int64_t memory_bytes; /* this rank's weights, gradients, optimizer state and activations */
} weft_engine_info;

WEFT_API weft_status weft_engine_get_info(weft_engine_info *out, const weft_engine *engine);

/* ---- Training ---- */

/* Adds one micro-batch's loss and gradient to the step. */
WEFT_API weft_status weft_engine_fwd_bwd(weft_engine *engine, const weft_batch *batch);
WEFT_API weft_status weft_engine_fwd_bwd_payload(weft_engine *engine, const void *payload);

typedef struct weft_update_options {
    size_t struct_size;
    const double *learning_rate; /* in place of the schedule's, for this step */
} weft_update_options;

/* Ends the step: divides by the loss's weight, clips and applies the optimizer. A step with no
 * weight, a value that is not finite or a spike changes nothing and has the metric "skipped".
 * `options` may be NULL. */
WEFT_API weft_status weft_engine_update(weft_engine *engine, const weft_update_options *options);

/* Forgets the micro-batches and metrics added since the last update, and any evaluation under way.
 */
WEFT_API weft_status weft_engine_discard(weft_engine *engine);

/* Returns once the queue is empty, metrics are written and checkpoints are on disk. */
WEFT_API weft_status weft_engine_wait(weft_engine *engine);

/* Waits at most `seconds` for the queue to hold no more than `inflight` computations. It lets a
 * caller stay responsive where another call would block. */
WEFT_API weft_status weft_engine_poll(bool *reached, weft_engine *engine, int64_t inflight,
                                      double seconds);

typedef struct weft_progress {
    size_t struct_size;
    int64_t step;          /* updates accepted, queued ones included */
    int64_t micro_step;    /* fwd_bwd calls accepted since the last of them */
    int64_t finished_step; /* updates that have run */
    int64_t inflight;
    int64_t peak_inflight;
} weft_progress;

/* Never waits, and never consumes a queued failure. */
WEFT_API weft_status weft_engine_get_progress(weft_progress *out, weft_engine *engine);

/* ---- Measuring ---- */

/* Adds a batch's loss and extra metrics to the evaluation under way. No gradient is touched. */
WEFT_API weft_status weft_engine_eval_step(weft_engine *engine, const weft_batch *batch);
WEFT_API weft_status weft_engine_eval_step_payload(weft_engine *engine, const void *payload);

/* Ends the evaluation and gives "loss", "tokens" and the extra metrics, for the caller to free.
 * They also join the last finished step's metrics, with `prefix` (NULL: "eval_") before each name.
 * `out` may be NULL. */
WEFT_API weft_status weft_engine_eval_finish(weft_metrics **out, weft_engine *engine,
                                             const char *prefix);

/* The caller's arrays, each [rows, row_length] or NULL. Positions without a target get 0. */
typedef struct weft_scores {
    size_t struct_size;
    float *logprobs;
    float *logsumexp;
    float *entropy;
} weft_scores;

/* Scores each target with the logits divided by `temperature`. No gradient is touched. */
WEFT_API weft_status weft_engine_score(weft_scores *out, weft_engine *engine,
                                       const weft_batch *batch, double temperature);

/* Adds the caller's metrics to the step that the next update ends. It never waits, and is undone if
 * work that was queued before it fails. */
WEFT_API weft_status weft_engine_record(weft_engine *engine, const weft_metrics *metrics);

/* Waits for the queue, and gives the last finished step the caller's metrics, with `prefix` (NULL:
 * none) before each name: for what is measured of that step's weights by other means than a loss.
 */
WEFT_API weft_status weft_engine_amend(weft_engine *engine, const weft_metrics *metrics,
                                       const char *prefix);

enum {
    WEFT_METRICS_WAIT = 1, /* include the steps that are still queued */
    WEFT_METRICS_CLEAR = 2 /* the engine forgets what it hands over; until then it keeps it all */
};

/* `*out` is the caller's to weft_history_free. */
WEFT_API weft_status weft_engine_get_metrics(weft_history **out, weft_engine *engine,
                                             unsigned flags);

/* ---- Generating ---- */

typedef struct weft_completion weft_completion;

/* Sees each token as it is sampled, on the engine's thread, and must not call the engine. Returning
 * false ends that sample. */
typedef bool (*weft_token_fn)(size_t sample, int32_t id, void *user);

typedef struct weft_generate_options {
    size_t struct_size;
    size_t prompt_count;
    const int32_t *const *prompts;
    const size_t *prompt_lengths;
    int64_t max_tokens; /* new tokens for each sample; required */
    double temperature; /* 0 always takes the likeliest token */
    double top_p;       /* 0 means 1 */
    uint64_t seed;      /* with a sample's index, decides it */
    size_t stop_id_count;
    const int32_t *stop_ids; /* NULL takes the model's end ids */
    int64_t vocab_limit;     /* sample only ids below this; 0 allows all */
    weft_token_fn on_token;
    void *user;
    /* Samples of each prompt, which is computed once; 0 means 1. Prompt i's sample j has the index
     * i * n + j. */
    size_t n;
    /* [prompt_count] in place of `seed`, or NULL. Prompt i's sample j then depends on seeds[i] and
     * j, and so not on what other prompts the call has. */
    const uint64_t *seeds;
} weft_generate_options;

/* Completes all the prompts together, with a KV cache. `*out` is the caller's to free. */
WEFT_API weft_status weft_engine_generate(weft_completion **out, weft_engine *engine,
                                          const weft_generate_options *options);

/* Pointers are the completion's own. */
typedef struct weft_sample {
    size_t struct_size;
    size_t length;
    const int32_t *ids;    /* the new tokens, with the stop id if one came */
    const float *logprobs; /* after the temperature (1 when greedy), before top_p and vocab_limit */
    bool stopped;          /* by a stop id, not by length or the callback */
} weft_sample;

WEFT_API size_t weft_completion_count(const weft_completion *completion);
WEFT_API weft_status weft_completion_at(weft_sample *out, const weft_completion *completion,
                                        size_t sample);
WEFT_API void weft_completion_free(weft_completion *completion);

/* ---- Parameters, by their Hugging Face names ---- */

/* Pointers are the engine's own. */
typedef struct weft_parameter_info {
    size_t struct_size;
    const char *name;
    int64_t elements;
    size_t dimensions;
    const int64_t *shape;
    bool frozen; /* under LoRA: it can be read, but has no gradient and cannot be written */
} weft_parameter_info;

/* Names and shapes are those of transformers, for fused and transposed tensors too. A tied head is
 * listed once, as the embedding, and answers to both names. */
WEFT_API size_t weft_engine_parameter_count(const weft_engine *engine);
WEFT_API weft_status weft_engine_parameter_at(weft_parameter_info *out, const weft_engine *engine,
                                              size_t index);
WEFT_API weft_status weft_engine_parameter_find(weft_parameter_info *out, const weft_engine *engine,
                                                const char *name);

/* `elements` must be the parameter's own count. */
WEFT_API weft_status weft_engine_read_parameter(float *out, size_t elements, weft_engine *engine,
                                                const char *name);
WEFT_API weft_status weft_engine_write_parameter(weft_engine *engine, const char *name,
                                                 const float *values, size_t elements);

/* The gradient of the step so far, divided by its weight and not clipped. There is one only between
 * a fwd_bwd and the update. */
WEFT_API weft_status weft_engine_read_gradient(float *out, size_t elements, weft_engine *engine,
                                               const char *name);

/* ---- Saving ---- */

typedef struct weft_save_options {
    size_t struct_size;
    const char *folder;   /* holds the checkpoints; NULL means checkpoints/ in run.dir */
    const char *metadata; /* any UTF-8 text, given back by restore */
    bool direct;          /* write before returning, and take no memory for a copy */
} weft_save_options;

/* Saves the weights, the optimizer and any step under way. It returns once they are copied in
 * memory; a failure to write them comes back from a later call. `options` may be NULL. */
WEFT_API weft_status weft_engine_save(weft_engine *engine, const weft_save_options *options);

/* `path` is a checkpoint, or a run's folder or other folder of them (NULL: this run's), whose
 * newest whole one is taken; damaged ones are reported to the log and left in place.
 * WEFT_ERROR_NOT_FOUND means that there is none at all. The run's metrics past the checkpoint are
 * trimmed, and if they are another run's it is refused. `*metadata` is the caller's to weft_free
 * and NULL if none was saved; `metadata` may be NULL. */
WEFT_API weft_status weft_engine_restore(char **metadata, weft_engine *engine, const char *path);

/* Says that the model is trained on chats. Generation and exports then also stop at the token that
 * ends the assistant's turn, and exports carry ChatML if the tokenizer has no template, as do
 * those made from later checkpoints. Earlier copies of the model's `end_ids` are no longer valid.
 */
WEFT_API weft_status weft_engine_prepare_for_chat(weft_engine *engine);

/* Writes a Hugging Face folder, in model.export_dtype, with the tokenizer if there is one. It
 * replaces an earlier export, and refuses a folder that holds anything else. */
WEFT_API weft_status weft_engine_export(weft_engine *engine, const char *folder);

/* Under LoRA that model has the adapter merged in. This writes the adapter alone, as PEFT does. */
WEFT_API weft_status weft_engine_export_adapter(weft_engine *engine, const char *folder);

/* ---- Without an engine ---- */

/* Writes that folder from the weights in a checkpoint, which any mesh may have saved. `path` is as
 * for weft_engine_restore. The model is model.path, under the saved weights, or without that the
 * one whose config the checkpoint holds. It takes one process, and memory for the weights alone.
 * Under LoRA the folder also gets adapter/. */
WEFT_API weft_status weft_checkpoint_export(const weft_settings *settings, const char *path,
                                            const char *folder);

/* Does what `weft plan` does: what training would take of each rank of the mesh that mesh.* gives,
 * as text or JSON (plan.format), for the caller to weft_free. It allocates none of that, and a
 * plan that does not fit is no failure. */
WEFT_API weft_status weft_plan(char **out, const weft_settings *settings);

#endif
