/* The training loop: steps, validation and checkpoints. */
#ifndef WF_RECIPE_LOOP_H
#define WF_RECIPE_LOOP_H

#include "recipe/grpo/grpo.h"
#include "recipe/references.h"

#include <weft/run.h>

typedef struct wf_loop {
    const weft_settings *settings; /* resolved */
    const weft_train_options *options;
    wf_team team; /* with the engine */
    weft_loader *train;
    weft_loader *eval;     /* or NULL */
    int64_t step;          /* the last one given to the engine */
    int64_t saved_step;    /* of the newest checkpoint, or 0 */
    int64_t staged_step;   /* of the weights that were last staged, or -1 */
    bool validation_due;   /* `step` has yet to be validated */
    int64_t bad_steps;     /* the latest steps in a row that were not finite */
    int64_t diverged_step; /* at which those became too many, or 0 */
    int64_t flat_steps;    /* under grpo, the latest in a row in which no reward was earned */
    bool has_trained;      /* some step since this start has changed the weights */
    wf_references *train_references, *eval_references; /* for dpo */
    wf_grpo *grpo;                                     /* for grpo */
    bool stopped_early;                                /* before the first step */
} wf_loop;

/* Sets the objective's loss, and computes what that needs of the starting model: so call it before
 * restoring. `tokenizer`, which may be NULL, must last as long as `grpo`. */
weft_status wf_loop_set_objective(wf_loop *loop, const weft_tokenizer *tokenizer, bool is_new_run);

/* Continues from the run's newest whole checkpoint. */
weft_status wf_loop_restore(wf_loop *loop);

/* Trains to train.steps or to a stop, and in both cases leaves a checkpoint of `step` on disk. */
weft_status wf_loop_run(bool *finished, wf_loop *loop);

#endif
