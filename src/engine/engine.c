/* Opening, preparing and closing an engine. */
#include "engine/engine.h"

#include "base/abi.h"
#include "base/log.h"
#include "base/memory.h"
#include "engine/budget.h"
#include "engine/device_choice.h"
#include "engine/profile.h"
#include "io/publish.h"
#include "model/experts.h"
#include "model/mesh.h"
#include "model/weights.h"
#include "optim/schedule.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

static void warn_of_long_rows(const weft_model *model, int64_t row_length) {
    if (row_length > model->config.max_positions && model->config.position_limit == 0)
        wf_log_warning("rows of %" PRId64 " tokens are longer than the %" PRId64
                       " positions that the model's config gives it",
                       row_length, model->config.max_positions);
}

/* Collective. */
static weft_status compare_ranks(const weft_engine *engine, weft_world *world) {
    WF_TRY(weft_world_check_settings(world, engine->settings));
    wf_buffer config = {0};
    weft_status status = weft_world_agree(
        world, wf_json_format(&config, engine->model->config_json, JSON_SORT_KEYS));
    if (status == WEFT_OK)
        status = weft_world_check_same(world, config.data, "the model's config.json");
    wf_buffer_release(&config);
    return status;
}

static bool starts_at_random(const weft_model *model) {
    return !model->folder && !model->awaits_weights;
}

static wf_regime regime_of(const weft_settings *settings, const weft_model *model) {
    if (settings->train.objective != WF_OBJECTIVE_LM)
        return WF_REGIME_PREFERENCES;
    if (model->lora.rank > 0)
        return WF_REGIME_ADAPTER;
    return starts_at_random(model) ? WF_REGIME_SCRATCH : WF_REGIME_FINE_TUNE;
}

static weft_status open_model(weft_engine *engine, const weft_settings *given) {
    WF_TRY(weft_settings_copy(&engine->settings, given));
    weft_settings *settings = engine->settings;
    if (!engine->model)
        WF_TRY(weft_model_open(&engine->model, settings));
    const weft_model *model = engine->model;
    for (size_t i = 0; i < model->notices.count; i++)
        wf_log_warning("%s", model->notices.items[i]);
    if (settings->data.seq_len == WF_AUTO)
        settings->data.seq_len = model->default_row_length;
    warn_of_long_rows(model, settings->data.seq_len);
    WF_TRY(wf_experts_resolve(&settings->moe, &model->config.experts, settings->train.objective));
    if (settings->model.lora.rank > 0)
        settings->model.lora.alpha = model->lora.alpha;
    if (settings->optimizer.lr == WF_AUTO)
        settings->optimizer.lr =
            wf_optimizer_for(&settings->optimizer)
                ->default_rate(model->config.width, regime_of(settings, model));
    return wf_schedule_resolve(&settings->optimizer, settings->train.steps,
                               starts_at_random(model));
}

static weft_status open_bookkeeping(weft_engine *engine, bool is_first_rank) {
    const weft_settings *settings = engine->settings;
    int64_t limit = settings->train.max_inflight_computations;
    WF_TRY(WF_NEW(engine->jobs, limit));
    for (int64_t i = 0; i < limit; i++) {
        engine->jobs[i].engine = engine;
        WF_TRY(weft_metrics_new(&engine->jobs[i].recorded));
        WF_TRY(weft_metrics_new(&engine->jobs[i].ended.extras));
    }
    WF_TRY(weft_metrics_new(&engine->recorded));
    WF_TRY(weft_metrics_new(&engine->step_totals.extras));
    WF_TRY(weft_metrics_new(&engine->eval_totals.extras));
    WF_TRY(weft_metrics_new(&engine->row));
    WF_TRY(wf_loss_set(&engine->loss, NULL));
    WF_TRY(wf_spike_window_open(
        &engine->spikes, settings->train.spike_factor > 0 ? settings->train.spike_window : 0));
    if (settings->run.dir)
        WF_TRY(wf_path_absolute(&engine->run_folder, settings->run.dir));
    if (settings->sync.dir)
        WF_TRY(wf_path_absolute(&engine->sync_folder, settings->sync.dir));
    WF_TRY(wf_journal_open(&engine->journal, is_first_rank ? engine->run_folder : NULL));
    WF_TRY(wf_checkpoint_writer_open(&engine->writer, settings->checkpoint.keep));
    WF_TRY(wf_engine_open_profile(engine));
    return wf_queue_open(&engine->queue, limit, wf_engine_count_lagging, engine);
}

static weft_status open_executor(weft_engine *engine, weft_world *world) {
    weft_settings *settings = engine->settings;
    WF_TRY(wf_mesh_resolve(&settings->mesh, &engine->model->config, weft_world_size(world)));
    WF_TRY(wf_model_lay_out(engine->model, &settings->mesh));
    settings->run.threads = wf_world_threads(world, settings->run.threads);
    wf_executor *executor = &engine->executor;
    if (!executor->device)
        WF_TRY(wf_device_choose(&executor->device, settings, world));
    return wf_executor_open(executor, engine->model, settings, executor->device, 0);
}

/* Collective. */
static weft_status join_ranks(weft_engine *engine, weft_world *world) {
    wf_executor *executor = &engine->executor;
    WF_TRY(wf_islands_connect(engine, world));
    WF_TRY(wf_executor_connect(executor, engine->settings->train.spike_window));
    engine->settings->train.micro_batch_size = executor->rows;
    /* Replicas stay equal only if they round alike. */
    const char *kind = executor->device->kind;
    WF_TRY(wf_executor_check_same(executor, kind, strlen(kind),
                                  "device or instruction set (see run.device and WEFT_ISA)"));
    return wf_islands_open(engine);
}

static weft_status fill_weights(void *context) {
    weft_engine *engine = context;
    const weft_settings *settings = engine->settings;
    wf_executor *executor = &engine->executor;
    /* A run that is surely going to train learns that it cannot before a long load, not after. */
    if (settings->run.dir && settings->train.steps != WF_AUTO)
        WF_TRY(wf_budget_check_training(executor, executor->rows));
    WF_TRY(wf_executor_allocate_weights(executor));
    WF_TRY(wf_executor_agree(executor, WEFT_OK));
    if (settings->run.dir && wf_group_rank(wf_engine_ranks(engine)) == 0)
        WF_TRY(wf_folder_lock(&engine->run_lock, settings->run.dir, false));
    if (engine->model->awaits_weights)
        return WEFT_OK;
    uint64_t own, *all;
    WF_TRY(wf_sources_open(&engine->sources, engine->model));
    WF_TRY(wf_weights_fill(&own, executor->weights.tensors, &engine->sources,
                           (uint64_t)settings->train.seed));
    if (!wf_sources_were_rounded(&engine->sources, executor->weights.tensors))
        wf_sources_close(&engine->sources);
    int ranks = wf_group_size(executor->all_ranks);
    weft_status status = wf_executor_agree(executor, WF_NEW(all, ranks));
    if (status == WEFT_OK)
        status = wf_group_gather_bytes(all, executor->all_ranks, &own, sizeof own, NULL);
    for (int rank = 0; status == WEFT_OK && rank < ranks; rank++)
        engine->frozen_checksum += all[rank];
    wf_free(all);
    return status;
}

static void release(weft_engine *engine) {
    wf_queue_close(engine->queue);
    wf_checkpoint_writer_close(engine->writer);
    wf_stager_close(engine->stager);
    wf_profile_close(engine->profile);
    wf_journal_close(engine->journal);
    wf_file_close(&engine->run_lock);
    wf_free(engine->run_folder);
    wf_free(engine->sync_folder);
    for (int64_t i = 0; engine->jobs && i < engine->settings->train.max_inflight_computations;
         i++) {
        wf_staged_batch_release(&engine->jobs[i].staged);
        wf_share_release(&engine->jobs[i].share);
        weft_metrics_free(engine->jobs[i].recorded);
        weft_metrics_free(engine->jobs[i].ended.extras);
    }
    wf_free(engine->jobs);
    weft_metrics_free(engine->recorded);
    wf_totals_release(&engine->step_totals);
    wf_totals_release(&engine->eval_totals);
    weft_metrics_free(engine->row);
    wf_loss_release(&engine->loss);
    wf_spike_window_close(&engine->spikes);
    wf_islands_close(engine->islands);
    wf_executor_close(&engine->executor);
    wf_sources_close(&engine->sources);
    weft_model_close(engine->model);
    weft_settings_free(engine->settings);
    wf_free(engine);
}

static weft_status open_parts(weft_engine *engine, const weft_settings *settings,
                              weft_world *world) {
    engine->process = getpid();
    WF_TRY(weft_world_agree(world, open_model(engine, settings)));
    if (weft_world_size(world) > 1) {
        WF_TRY(compare_ranks(engine, world));
        WF_TRY(weft_world_set_timeout(world, settings->mesh.timeout));
    }
    WF_TRY(weft_world_agree(world, open_executor(engine, world)));
    WF_TRY(weft_world_agree(world, join_ranks(engine, world)));
    WF_TRY(weft_world_agree(world, open_bookkeeping(engine, weft_world_rank(world) == 0)));
    WF_TRY(wf_checkpoint_writer_connect(engine->writer, world));
    return wf_engine_call(engine, fill_weights, engine);
}

/* Takes `model` and `device`, each of which is NULL for the one that the settings name. */
static weft_status open_engine(weft_engine **out, const weft_settings *settings, weft_world *world,
                               weft_model *model, wf_device *device) {
    *out = NULL;
    weft_engine *engine;
    if (WF_NEW(engine, 1) != WEFT_OK) {
        weft_model_close(model);
        if (device)
            device->methods->close(device);
        return weft_world_agree(world, WEFT_ERROR_MEMORY);
    }
    engine->model = model;
    engine->executor.device = device;
    weft_status status = open_parts(engine, settings, world);
    if (status == WEFT_OK)
        *out = engine;
    else
        release(engine);
    return status;
}

weft_status wf_engine_open_around(weft_engine **out, const weft_settings *settings,
                                  weft_model *model) {
    return open_engine(out, settings, NULL, model, NULL);
}

weft_status wf_engine_open_with(weft_engine **out, const weft_settings *settings,
                                wf_device *device) {
    return open_engine(out, settings, NULL, NULL, device);
}

weft_status weft_engine_open_on(weft_engine **out, const weft_settings *settings,
                                weft_world *world) {
    WF_REQUIRE(out);
    *out = NULL;
    WF_REQUIRE(settings);
    return open_engine(out, settings, world, NULL, NULL);
}

weft_status weft_engine_open(weft_engine **out, const weft_settings *settings) {
    return weft_engine_open_on(out, settings, NULL);
}

weft_status weft_engine_close(weft_engine *engine) {
    if (!engine)
        return WEFT_OK;
    /* Neither a forked child nor a callback can join the engine's thread. */
    if (engine->process != getpid() || wf_queue_is_own_thread(engine->queue))
        return wf_engine_enter(engine);
    /* An earlier failure is taken first, so that every rank then waits alike, whether or not it had
     * heard of it. */
    wf_failure failure = {0};
    wf_failure_keep(&failure, wf_engine_drain(engine));
    weft_status status = weft_engine_wait(engine);
    if (failure.status != WEFT_OK && status != WEFT_OK && status != WEFT_ERROR_RANK_LOST)
        wf_log_warning("%s", weft_last_error());
    wf_failure_keep(&failure, status);
    release(engine);
    return wf_failure_take(&failure);
}

const weft_settings *weft_engine_settings(const weft_engine *engine) {
    return engine ? engine->settings : NULL;
}

const weft_model *weft_engine_model(const weft_engine *engine) {
    return engine ? engine->model : NULL;
}

weft_status weft_engine_set_loss(weft_engine *engine, const weft_loss *loss) {
    WF_TRY(wf_engine_drain(engine));
    return wf_loss_set(&engine->loss, loss);
}

weft_status weft_engine_set_payload_adapter(weft_engine *engine, weft_payload_adapter_fn adapter,
                                            void *user) {
    WF_TRY(wf_engine_enter(engine));
    engine->adapter = adapter;
    engine->adapter_user = user;
    return WEFT_OK;
}

static weft_status prepare_for_chat(void *engine) {
    return wf_model_prepare_for_chat(((weft_engine *)engine)->model);
}

weft_status weft_engine_prepare_for_chat(weft_engine *engine) {
    return wf_engine_call(engine, prepare_for_chat, engine);
}

int wf_engine_row_ranks(const weft_engine *engine) {
    return wf_mesh_size(&engine->model->mesh, WF_ROW_AXES) * wf_island_count(engine);
}

typedef struct resize_request {
    wf_executor *executor;
    int64_t rows, row_length;
} resize_request;

static weft_status resize(void *context) {
    const resize_request *request = context;
    return wf_executor_resize(request->executor, request->rows, request->row_length);
}

weft_status weft_engine_compile(weft_engine *engine, int64_t rows, int64_t row_length) {
    WF_TRY(wf_engine_enter(engine));
    if (rows < 0 || row_length < 0)
        return wf_engine_share_refusal(
            engine, wf_fail(WEFT_ERROR_ARGUMENT, "a capacity cannot be negative"));
    const weft_settings *settings = engine->settings;
    int ranks = wf_engine_row_ranks(engine);
    resize_request request = {&engine->executor,
                              rows ? wf_divide_up(rows, ranks) : settings->train.micro_batch_size,
                              row_length ? row_length : settings->data.seq_len};
    WF_TRY(wf_engine_call(engine, resize, &request));
    if (request.row_length != settings->data.seq_len)
        warn_of_long_rows(engine->model, request.row_length);
    engine->can_score = false;
    return WEFT_OK;
}

weft_status weft_engine_get_info(weft_engine_info *out, const weft_engine *engine) {
    WF_REQUIRE(engine);
    const wf_executor *executor = &engine->executor;
    weft_engine_info info = {.device = executor->device->description,
                             .rows = executor->rows * wf_engine_row_ranks(engine),
                             .row_length = executor->row_length,
                             .memory_bytes = wf_budget_held_bytes(executor)};
    return WF_STRUCT_OUT(out, info);
}
