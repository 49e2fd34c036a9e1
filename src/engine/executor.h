/* The model on its device: weights, gradients, optimizer state, compiled programs, and the memory
 * that a pass uses. engine/budget.h works out their sizes. */
#ifndef WF_ENGINE_EXECUTOR_H
#define WF_ENGINE_EXECUTOR_H

#include "backend/device_buffer.h"
#include "engine/batch.h"
#include "engine/ledger.h"
#include "graph/program.h"
#include "model/model.h"
#include "optim/preconditioner.h"
#include "spmd/tensor_set.h"

#include <weft/sync.h>

/* What a pass reads or writes for each of its outputs. */
typedef enum wf_column {
    WF_LOGPROBS,
    WF_LOGSUMEXP,
    WF_ENTROPY,
    WF_D_LOGPROBS,
    WF_D_LOGSUMEXP,
    WF_D_ENTROPY,
    WF_COLUMNS /* and from here on, the parts of a vocabulary that is cut across ranks */
} wf_column;

static inline int64_t wf_column_count(const weft_model *model) {
    int64_t parts = wf_mesh_size(&model->mesh, WF_FEATURE_AXES);
    return WF_COLUMNS + (parts > 1 ? parts * WF_PART_ROWS : 0);
}

typedef struct wf_executor {
    const weft_model *model;
    const wf_optimizer *optimizer;
    wf_compile_options options;
    wf_moe_settings moe;
    wf_device *device;
    int64_t planned_memory; /* if not 0, it stands for what the device has available */

    wf_group *all_ranks, *token_ranks, *feature_ranks; /* NULL until connected */
    bool failure_is_shared;                            /* see wf_executor_agree */

    int64_t outer_bytes; /* what DiLoCo's outer optimizer takes beside the training state */

    wf_layout *weight_layouts; /* the model's, each with the type that it is held in */
    wf_tensor_set weights;
    weft_weights *lender; /* of the memory that some of those are in, or NULL */
    wf_tensor_set gradients, slots[WF_MAX_SLOTS]; /* empty until training needs them */
    wf_preconditioner preconditioner;
    wf_layout *slot_layouts; /* the gradients', but with no rows where that has the parameter */

    int64_t step_rows;            /* that a step is expected to have; INT64_MAX if unknown */
    int64_t rows, row_length;     /* what these two take on each rank along WF_ROW_AXES */
    wf_program *trainer, *scorer; /* NULL until first used */
    wf_device_buffer arena;       /* shared by every program */
    wf_device_buffer token_list, columns;
    wf_request *part_gather; /* among the feature ranks */
    wf_ledger ledger;
    wf_device_buffer routers; /* their reports, and then the weights of the tokens */
} wf_executor;

/* Takes the device, whether or not it succeeds, and chooses the capacity, resolving those settings.
 * No weights are made yet. `memory`, unless 0, stands for what the device has available. */
weft_status wf_executor_open(wf_executor *out, const weft_model *model, weft_settings *settings,
                             wf_device *device, int64_t memory);
void wf_executor_close(wf_executor *executor);

/* Collective. Joins the groups of the model's mesh. Whatever compiles or runs is collective too. */
weft_status wf_executor_connect(wf_executor *executor, int64_t spike_window);

/* Collective. Ranks may have found different amounts of memory, but are given the same batches. */
weft_status wf_executor_take_fewest_rows(wf_executor *executor, wf_group *ranks);

/* How one rank's failure becomes everyone's. A rank that fails returns straight to the end of its
 * job, where it calls this once; that call meets the others' next. So in a job, this must come
 * between anything that can fail and the next collective. After a failure has been shared, it
 * returns `status` without a word, until failure_is_shared is cleared for the next job. */
weft_status wf_executor_agree(wf_executor *executor, weft_status status);

/* Agrees, then fails unless every rank has these same bytes. */
weft_status wf_executor_check_same(wf_executor *executor, const void *bytes, size_t size,
                                   const char *what);

/* The comparison alone, among ranks that have just agreed. */
weft_status wf_check_same_among(wf_group *ranks, const void *bytes, size_t size, const char *what);

weft_status wf_executor_allocate_weights(wf_executor *executor);
weft_status wf_executor_allocate_training_state(wf_executor *executor);

/* Copies any borrowed weights to its own memory, where they can be written, and lets the lender go.
 */
void wf_executor_end_loans(wf_executor *executor);

/* Makes the trainer for a new capacity. On failure the old capacity stands. */
weft_status wf_executor_resize(wf_executor *executor, int64_t rows, int64_t row_length);

/* Makes the trainer or the scorer, and its memory, unless they are there. */
weft_status wf_executor_prepare(wf_executor *executor, wf_purpose purpose);

/* Compiles a program that the caller owns, and makes sure of the memory for its passes. */
weft_status wf_executor_compile(wf_program **out, wf_executor *executor, wf_purpose purpose,
                                wf_capacity capacity);

/* Sends the tokens to the device. The entropy and the derivatives are the caller's to add. */
wf_pass wf_executor_begin_pass(wf_executor *executor, const wf_token_list *list, float temperature);

float *wf_executor_column(const wf_executor *executor, wf_column column);

#endif
