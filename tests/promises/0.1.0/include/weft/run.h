/* Whole runs, as the commands do them. They are built on the rest of this API alone. */
#ifndef WEFT_RUN_H
#define WEFT_RUN_H

#include <weft/loader.h>
#include <weft/metrics.h>
#include <weft/world.h>

/* ---- The tokenizer and the data, as a run with these settings would see them ---- */

/* tokenizer.path; else the one in the model's folder; else, for a model that starts at random, the
 * one that run.dir keeps, or one learned from the text in data.path. WEFT_ERROR_NOT_FOUND when none
 * of them gives one. */
WEFT_API weft_status weft_run_open_tokenizer(weft_tokenizer **out, const weft_settings *settings);

/* A loader with that tokenizer, and the model's vocabulary, end id and default data.seq_len. */
WEFT_API weft_status weft_run_open_loader(weft_loader **out, const weft_settings *settings,
                                          weft_split split);

/* A copy of `settings` for an engine that only reads a model, as eval and generate do: it has no
 * run.dir, and takes the model that the run there exported unless model.path names one that it
 * did not start from. The mesh that the run trained on is dropped if it does not fit `world`. In
 * bf16 such an engine holds no fp32 weights, so it refuses to train, save or restore. Not
 * collective. */
WEFT_API weft_status weft_run_inference_settings(weft_settings **out, const weft_settings *settings,
                                                 const weft_world *world);

/* ---- Training ---- */

/* Pointers are valid during the call. */
typedef struct weft_train_plan {
    size_t struct_size;
    const weft_settings *settings; /* with their defaults worked out */
    int64_t first_step;            /* 1 unless the run resumes */
    int64_t steps;                 /* the number of the last step */
    int64_t steps_per_epoch;
} weft_train_plan;

/* The callbacks run on the calling thread, and each may be NULL. To fail, one returns
 * weft_set_error(why): the run is then saved, and weft_train returns that failure. They run on
 * every rank, and a stop or a failure on one stops all. */
typedef struct weft_train_options {
    size_t struct_size;
    weft_status (*on_start)(const weft_train_plan *plan, void *user);
    /* For each finished step, in order, with what metrics.jsonl has for it. If a stop cut a step's
     * validation short, the resumed run finishes that and reports the step again. */
    weft_status (*on_step)(const weft_metrics *metrics, void *user);
    /* Asked between passes, and several times a second while one runs. True saves and stops. */
    bool (*should_stop)(void *user);
    void *user;
    weft_world *world; /* makes the call collective, with mesh.timeout as the world's time-out */
    /* For train.objective=grpo, in place of reward.*, and on rank 0 only. Each of `rollouts` is the
     * JSON object that reward.command would read. A reward that is left NAN is missing. */
    weft_status (*reward)(double *rewards, const char *const *rollouts, size_t count, void *user);
} weft_train_options;

typedef struct weft_train_result {
    size_t struct_size;
    char *folder;  /* run.dir, the caller's to weft_free */
    int64_t step;  /* the last step done and saved */
    bool finished; /* false when should_stop ended the run early */
} weft_train_result;

/* Does what `weft train` does: starts the run in run.dir or resumes it, and ends by exporting
 * model/ there. A finished run is left untouched, and no callback is called. `out` and `options`
 * may be NULL; `out` is written only on success. */
WEFT_API weft_status weft_train(weft_train_result *out, const weft_settings *settings,
                                const weft_train_options *options);

/* Refuses what weft_train on that many ranks would, as far as can be told without reading all the
 * data or allocating the model: conflicts, missing inputs, a mesh that does not fit, and another
 * run in run.dir, which it leaves as it is. It warns if a rank needs more than plan.memory_gib.
 * `options` may be NULL, and none of its callbacks is called. */
WEFT_API weft_status weft_train_check(const weft_settings *settings,
                                      const weft_train_options *options, int ranks);

/* Does what `weft export` does: weft_checkpoint_export from checkpoint.path or run.dir to `out`,
 * with the model and tokenizer of the run that the checkpoint belongs to. */
WEFT_API weft_status weft_export(const weft_settings *settings);

/* ---- Evaluating ---- */

typedef struct weft_evaluate_options {
    size_t struct_size;
    bool (*should_stop)(void *user); /* true gives up, with WEFT_ERROR_CALLBACK */
    void *user;
    weft_world *world; /* as for training; every rank gets the result */
} weft_evaluate_options;

/* Does what `weft eval` does: one pass over data.path. `*out` has "loss", "tokens" and
 * "perplexity", and is the caller's to weft_metrics_free. `options` may be NULL. */
WEFT_API weft_status weft_evaluate(weft_metrics **out, const weft_settings *settings,
                                   const weft_evaluate_options *options);

#endif
