/* Saving and restoring an engine. */
#include "engine/islands_saving.h"

#include "base/abi.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"
#include "config/run_record.h"
#include "engine/saved_stacks.h"
#include "engine/terms.h"

/* A frozen parameter is not saved: it stays as the model was opened. Nor is a slot that has no
 * rows, since the parameter's state is in blocks. */
static void list_set(wf_tensor_list *list, const char *group, const wf_tensor_set *set,
                     const weft_model *model) {
    for (size_t p = 0; p < set->count; p++)
        if (!model->outline.parameters[p].is_frozen && set->tensors[p].layout.shape.dims[0] > 0)
            list->items[list->count++] =
                (wf_checkpoint_tensor){group, model->outline.parameters[p].name, &set->tensors[p]};
}

static void list_blocks(wf_tensor_list *list, const wf_preconditioner *blocks) {
    const wf_block_method *method = blocks->table.plan.method;
    for (size_t i = 0; i < blocks->state.count; i++)
        list->items[list->count++] = (wf_checkpoint_tensor){
            method->states[i % method->state_count].name, blocks->names[i / method->state_count],
            &blocks->state.tensors[i]};
}

/* Every checkpoint holds the optimizer's state, even before its first update, so that restoring one
 * leaves nothing of the engine's past. */
static weft_status list_tensors(wf_tensor_list *out, wf_executor *executor) {
    WF_TRY(wf_executor_allocate_training_state(executor));
    WF_TRY(WF_NEW(out->items, (2 + WF_MAX_SLOTS) * executor->weights.count +
                                  executor->preconditioner.state.count));
    list_set(out, WF_MODEL_GROUP, &executor->weights, executor->model);
    for (size_t i = 0; i < executor->optimizer->slot_count; i++)
        list_set(out, executor->optimizer->slot_names[i], &executor->slots[i], executor->model);
    list_blocks(out, &executor->preconditioner);
    return WEFT_OK;
}

/* Terms are saved as they are, since summing them early would change the step's rounding. */
static weft_status list_gradients(wf_tensor_list *list, const wf_executor *executor,
                                  const json_t *state) {
    wf_tensor_set set = executor->gradients;
    bool are_terms = wf_any_island_has(state, "has_terms");
    if (are_terms) {
        WF_TRY(wf_terms_view_stacked(&list->views, executor));
        set.tensors = list->views;
    }
    if (wf_any_island_has(state, "has_gradient"))
        list_set(list, are_terms ? WF_TERMS_GROUP : "gradient", &set, executor->model);
    return WEFT_OK;
}

/* `*out` is the caller's to free. */
static weft_status choose_folder(char **out, const weft_engine *engine, const char *given) {
    if (given && !given[0])
        return wf_fail(WEFT_ERROR_ARGUMENT, "the name of the checkpoints' folder is empty");
    if (given)
        return wf_text_copy(out, given);
    if (!engine->run_folder)
        return wf_fail(WEFT_ERROR_STATE, "checkpoints need a folder: give one, or set run.dir");
    return wf_path_join(out, engine->run_folder, WF_RUN_CHECKPOINTS);
}

/* A checkpoint in the run's folder must belong with the metrics there, and not outlive them. One
 * elsewhere is the way out when the run's disk is full. */
static weft_status settle_metrics(wf_journal *journal, bool is_in_run_folder) {
    if (is_in_run_folder)
        WF_TRY(wf_journal_prepare(journal));
    weft_status status = wf_journal_sync(journal);
    if (status == WEFT_OK || is_in_run_folder)
        return status;
    wf_log_warning("saving although the last step's metrics are not written: %s",
                   weft_last_error());
    return WEFT_OK;
}

typedef struct save_request {
    weft_engine *engine;
    weft_save_options options;
} save_request;

static weft_status save(void *context) {
    wf_profile_name_job("save");
    const save_request *request = context;
    weft_engine *engine = request->engine;
    char *folder = NULL;
    json_t *state = NULL;
    wf_tensor_list tensors = {0};
    weft_status status;
    WF_CHECK(wf_engine_check_whole(engine));
    WF_CHECK(choose_folder(&folder, engine, request->options.folder));
    WF_CHECK(settle_metrics(engine->journal, !request->options.folder));
    wf_ledger_fetch_loss(&engine->step_totals, &engine->executor.ledger);
    WF_CHECK(wf_snapshot_write(&state, engine));
    WF_CHECK(wf_islands_write_state(state, engine));
    wf_islands_use_own(engine, false);
    WF_CHECK(list_tensors(&tensors, &engine->executor));
    WF_CHECK(list_gradients(&tensors, &engine->executor, state));
    WF_CHECK(wf_islands_widen_list(&tensors, engine, wf_islands_are_apart(engine)));
    wf_checkpoint_contents contents = {.step = engine->finished_steps,
                                       .micro_step = engine->step_totals.batches,
                                       .state = state,
                                       .metadata = request->options.metadata,
                                       .tensors = tensors.items,
                                       .tensor_count = tensors.count};
    const int64_t moment[] = {contents.step, contents.micro_step, request->options.direct};
    WF_CHECK(wf_executor_check_same(&engine->executor, moment, sizeof moment, "request to save"));
    WF_CHECK(engine->islands ? wf_engine_agree(engine, WEFT_OK) : WEFT_OK);
    status = wf_checkpoint_save(engine->writer, folder, &contents, request->options.direct);
done:
    wf_free(folder);
    json_decref(state);
    wf_tensor_list_release(&tensors);
    return status;
}

weft_status weft_engine_save(weft_engine *engine, const weft_save_options *options) {
    save_request request = {.engine = engine};
    WF_TRY(WF_STRUCT_IN(request.options, options));
    return wf_engine_call(engine, save, &request);
}

static weft_status read_tensors(weft_engine *engine, const wf_checkpoint *checkpoint,
                                wf_snapshot *snapshot) {
    const json_t *state = wf_checkpoint_describe(checkpoint)->state;
    size_t terms = wf_checkpoint_group_size(checkpoint, wf_terms_group(engine));
    wf_tensor_list tensors = {0};
    weft_status status;
    WF_CHECK(list_tensors(&tensors, &engine->executor));
    if (terms == 0)
        WF_CHECK(list_gradients(&tensors, &engine->executor, state));
    WF_CHECK(wf_islands_widen_list(&tensors, engine, snapshot->steps_apart > 0));
    size_t stored = wf_checkpoint_describe(checkpoint)->tensor_count - terms;
    if (stored != tensors.count)
        WF_CHECK(wf_fail(WEFT_ERROR_FORMAT,
                         "it is of another model: it has %zu tensors, and this one needs %zu",
                         stored, tensors.count));
    WF_CHECK(wf_checkpoint_match(checkpoint, tensors.items, tensors.count));
    WF_CHECK(wf_engine_agree(engine, WEFT_OK));
    wf_islands_use_own(engine, true);
    status = wf_checkpoint_read(checkpoint, tensors.items, tensors.count);
    if (status == WEFT_OK && terms > 0 &&
        wf_read_terms(&snapshot->totals, checkpoint, engine) != WEFT_OK)
        status = WEFT_ERROR_IO; /* since the other tensors have changed */
    status = wf_engine_agree(engine, status);
    /* Alone, only the disk can stop a read half way. Among others, some may have finished. */
    if (status == WEFT_OK || status == WEFT_ERROR_IO || wf_group_size(wf_engine_ranks(engine)) > 1)
        engine->is_half_restored = status != WEFT_OK;
done:
    wf_tensor_list_release(&tensors);
    return status;
}

/* Leaves the engine's former state in `snapshot`, to be released. */
static void adopt(weft_engine *engine, wf_snapshot *snapshot, const wf_checkpoint_contents *saved) {
    engine->finished_steps = saved->step;
    engine->applied_updates = snapshot->applied_updates;
    engine->step_began = wf_system_seconds();
    snapshot->totals.batches = saved->micro_step;
    WF_SWAP(engine->step_totals, snapshot->totals);
    WF_SWAP(engine->spikes, snapshot->spikes);
    wf_ledger_resume(&engine->executor.ledger, engine->applied_updates, &engine->spikes);
    WF_SWAP(engine->recorded, snapshot->recorded);
    wf_totals_clear(&engine->eval_totals);
    wf_islands_adopt(engine, snapshot);
    wf_engine_catch_up(engine);
}

/* A run's folder stands for its checkpoints, so that it is not taken for one that has none. */
static weft_status enter_run_folder(char **path) {
    char *inner;
    WF_TRY(wf_path_join(&inner, *path, WF_RUN_CHECKPOINTS));
    if (wf_path_is_folder(inner))
        WF_SWAP(*path, inner);
    wf_free(inner);
    return WEFT_OK;
}

typedef struct restore_request {
    weft_engine *engine;
    const char *path;
    char *metadata;
} restore_request;

static weft_status restore(void *context) {
    restore_request *request = context;
    weft_engine *engine = request->engine;
    char *path = NULL;
    wf_checkpoint *checkpoint = NULL;
    wf_snapshot snapshot = {0};
    weft_status status;
    WF_CHECK(wf_checkpoint_wait(engine->writer));
    WF_CHECK(choose_folder(&path, engine, request->path));
    WF_CHECK(enter_run_folder(&path));
    WF_CHECK(wf_engine_agree(engine, WEFT_OK));
    WF_CHECK(wf_checkpoint_open(&checkpoint, path, wf_engine_ranks(engine)));
    const wf_checkpoint_contents *saved = wf_checkpoint_describe(checkpoint);
    WF_CHECK(wf_text_copy(&request->metadata, saved->metadata));
    WF_CHECK(wf_islands_read_state(&snapshot, saved->state, engine));
    if (request->path)
        WF_CHECK(wf_journal_check_rewind(engine->journal, saved->step, snapshot.last_row, path));
    WF_CHECK(read_tensors(engine, checkpoint, &snapshot));
    adopt(engine, &snapshot, saved);
    status = wf_journal_rewind(engine->journal, saved->step, snapshot.last_row);
done:
    if (status != WEFT_OK && checkpoint)
        status = wf_fail_within(status, "cannot restore %s", wf_checkpoint_path(checkpoint));
    wf_snapshot_release(&snapshot);
    wf_checkpoint_close(checkpoint);
    wf_free(path);
    return status;
}

weft_status weft_engine_restore(char **metadata, weft_engine *engine, const char *path) {
    restore_request request = {.engine = engine, .path = path};
    weft_status status = wf_engine_call(engine, restore, &request);
    if (status != WEFT_OK || !metadata) {
        wf_free(request.metadata);
        request.metadata = NULL;
    }
    if (metadata)
        *metadata = request.metadata;
    return status;
}

typedef struct load_request {
    const wf_executor *executor;
    const wf_checkpoint *checkpoint;
} load_request;

static weft_status load_weights(void *context) {
    const load_request *request = context;
    const wf_executor *executor = request->executor;
    wf_tensor_list tensors = {0};
    WF_TRY(WF_NEW(tensors.items, executor->weights.count));
    list_set(&tensors, WF_MODEL_GROUP, &executor->weights, executor->model);
    size_t stored = wf_checkpoint_group_size(request->checkpoint, WF_MODEL_GROUP);
    weft_status status;
    if (stored != tensors.count)
        WF_CHECK(
            wf_fail(WEFT_ERROR_FORMAT,
                    "it has %zu weights, and the model that the settings name trains %zu; give "
                    "the model settings that it was trained with",
                    stored, tensors.count));
    WF_CHECK(wf_checkpoint_read(request->checkpoint, tensors.items, tensors.count));
    status = wf_islands_read_merged(request->checkpoint, &tensors);
done:
    wf_tensor_list_release(&tensors);
    return status;
}

weft_status wf_engine_load_weights(weft_engine *engine, const wf_checkpoint *checkpoint) {
    WF_TRY(wf_snapshot_check_frozen(wf_checkpoint_describe(checkpoint)->state, engine));
    return wf_engine_call(engine, load_weights, &(load_request){&engine->executor, checkpoint});
}
