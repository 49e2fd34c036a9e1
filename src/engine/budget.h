/* What an executor takes of its device's memory, and whether that fits. A refusal says what to
 * change. Nothing here changes the executor or talks to other ranks, so a plan can use it too. */
#ifndef WF_ENGINE_BUDGET_H
#define WF_ENGINE_BUDGET_H

#include "engine/executor.h"

/* The capacity for `rows` on each rank along WF_ROW_AXES. It refuses a hopeless one. */
weft_status wf_budget_capacity(wf_capacity *out, const wf_executor *executor, int64_t rows,
                               int64_t row_length);

/* The rows of the fewest equal passes that are no larger than speed asks for and memory allows. */
int64_t wf_budget_choose_rows(const wf_executor *executor, int64_t whole_batch);

/* The last is for all that training in passes of `rows` needs and does not have yet. */
weft_status wf_budget_check_weights(const wf_executor *executor);
weft_status wf_budget_check_training_state(const wf_executor *executor);
weft_status wf_budget_check_training(const wf_executor *executor, int64_t rows);

/* Compiles a program that the caller owns, if there is room for its passes. It takes none of that.
 */
weft_status wf_budget_compile(wf_program **out, const wf_executor *executor, wf_purpose purpose,
                              wf_capacity capacity);

/* What a pass needs beside the arena, in bytes. */
typedef struct wf_pass_needs {
    int64_t token_list, columns, routers;
} wf_pass_needs;

wf_pass_needs wf_budget_pass(const weft_model *model, wf_capacity capacity);

/* Device memory for training at the present capacity, in bytes. */
typedef struct wf_memory_needs {
    int64_t weights, gradients, optimizer, activations, communication, outer;
} wf_memory_needs;

/* Compiles a trainer that the caller owns, whether or not it would fit, and measures it. */
weft_status wf_budget_rehearse(wf_program **out, wf_memory_needs *needs,
                               const wf_executor *executor);

/* What the executor has taken so far. */
int64_t wf_budget_held_bytes(const wf_executor *executor);

#endif
