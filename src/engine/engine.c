/* Opening, preparing and closing an engine. */
#include "engine/engine.h"

#include "base/abi.h"
#include "base/log.h"
#include "base/memory.h"
#include "io/publish.h"
#include "model/weights.h"
#include "optim/schedule.h"

#include <inttypes.h>
#include <unistd.h>

static void warn_of_long_rows(const weft_model *model, int64_t row_length) {
    if (row_length > model->config.max_positions)
        wf_log_warning("rows of %" PRId64 " tokens are longer than the %" PRId64
                       " positions that the model's config gives it",
                       row_length, model->config.max_positions);
}

static weft_status open_model(weft_engine *engine) {
    weft_settings *settings = engine->settings;
    WF_TRY(weft_model_open(&engine->model, settings));
    const weft_model *model = engine->model;
    for (size_t i = 0; i < model->notices.count; i++)
        wf_log_warning("%s", model->notices.items[i]);
    if (settings->data.seq_len == WF_AUTO)
        settings->data.seq_len = model->default_row_length;
    warn_of_long_rows(model, settings->data.seq_len);
    if (settings->optimizer.lr == WF_AUTO)
        settings->optimizer.lr = wf_optimizer_for(&settings->optimizer)
                                     ->default_rate(model->config.width, model->folder != NULL);
    return wf_schedule_resolve(&settings->optimizer, settings->train.steps);
}

static weft_status open_bookkeeping(weft_engine *engine) {
    const weft_settings *settings = engine->settings;
    int64_t limit = settings->train.max_inflight_computations;
    WF_TRY(WF_NEW(engine->jobs, limit));
    for (int64_t i = 0; i < limit; i++)
        engine->jobs[i].engine = engine;
    /* Every slot may hold an update, and the caller may be recording for the step after them. */
    WF_TRY(WF_NEW(engine->recorded, limit + 1));
    for (; engine->recorded_count <= limit; engine->recorded_count++)
        WF_TRY(weft_metrics_new(&engine->recorded[engine->recorded_count]));
    WF_TRY(weft_metrics_new(&engine->step_totals.extras));
    WF_TRY(weft_metrics_new(&engine->eval_totals.extras));
    WF_TRY(weft_metrics_new(&engine->row));
    WF_TRY(wf_loss_set(&engine->loss, NULL));
    WF_TRY(wf_spike_guard_open(&engine->spikes, settings->train.spike_factor,
                               settings->train.spike_window));
    WF_TRY(wf_journal_open(&engine->journal, settings->run.dir));
    WF_TRY(wf_checkpoint_writer_open(&engine->writer, settings->checkpoint.keep));
    return wf_queue_open(&engine->queue, limit);
}

static weft_status open_executor(void *context) {
    weft_engine *engine = context;
    weft_settings *settings = engine->settings;
    wf_executor *executor = &engine->executor;
    WF_TRY(wf_executor_open(executor, engine->model, settings));
    /* A run that is surely going to train learns that it cannot before a long load, not after. */
    if (settings->run.dir && settings->train.steps != WF_AUTO)
        WF_TRY(wf_executor_check_training(executor));
    WF_TRY(wf_executor_allocate_weights(executor));
    if (settings->run.dir)
        WF_TRY(wf_folder_lock(&engine->run_lock, settings->run.dir, false));
    return wf_weights_fill(executor->weights.tensors, engine->model,
                           (uint64_t)settings->train.seed);
}

static void release(weft_engine *engine) {
    wf_queue_close(engine->queue);
    wf_checkpoint_writer_close(engine->writer);
    wf_journal_close(engine->journal);
    wf_file_close(&engine->run_lock);
    for (int64_t i = 0; engine->jobs && i < engine->settings->train.max_inflight_computations; i++)
        wf_staged_batch_release(&engine->jobs[i].staged);
    wf_free(engine->jobs);
    for (int64_t i = 0; i < engine->recorded_count; i++)
        weft_metrics_free(engine->recorded[i]);
    wf_free(engine->recorded);
    weft_metrics_free(engine->step_totals.extras);
    weft_metrics_free(engine->eval_totals.extras);
    weft_metrics_free(engine->row);
    wf_loss_release(&engine->loss);
    wf_spike_guard_close(&engine->spikes);
    wf_executor_close(&engine->executor);
    weft_model_close(engine->model);
    weft_settings_free(engine->settings);
    wf_free(engine);
}

weft_status weft_engine_open(weft_engine **out, const weft_settings *settings) {
    WF_REQUIRE(out);
    *out = NULL;
    WF_REQUIRE(settings);
    weft_engine *engine;
    WF_TRY(WF_NEW(engine, 1));
    engine->process = getpid();
    weft_status status;
    WF_CHECK(weft_settings_copy(&engine->settings, settings));
    WF_CHECK(open_model(engine));
    WF_CHECK(open_bookkeeping(engine));
    WF_CHECK(wf_engine_call(engine, open_executor, engine));
    *out = engine;
    return WEFT_OK;
done:
    release(engine);
    return status;
}

weft_status weft_engine_close(weft_engine *engine) {
    if (!engine)
        return WEFT_OK;
    /* Neither a forked child nor a callback can join the engine's thread. */
    if (engine->process != getpid() || wf_queue_is_own_thread(engine->queue))
        return wf_engine_enter(engine);
    /* The first wait may only deliver an earlier failure. */
    wf_failure failure = {0};
    wf_failure_keep(&failure, weft_engine_wait(engine));
    if (failure.status != WEFT_OK && weft_engine_wait(engine) != WEFT_OK)
        wf_log_warning("%s", weft_last_error());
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

weft_status weft_engine_set_adapter(weft_engine *engine, weft_adapter_fn adapter, void *user) {
    WF_TRY(wf_engine_enter(engine));
    engine->adapter = adapter;
    engine->adapter_user = user;
    return WEFT_OK;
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
        return wf_fail(WEFT_ERROR_ARGUMENT, "a capacity cannot be negative");
    const weft_settings *settings = engine->settings;
    resize_request request = {&engine->executor, rows ? rows : settings->train.micro_batch_size,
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
                             .rows = executor->rows,
                             .row_length = executor->row_length,
                             .memory_bytes = wf_executor_memory_bytes(executor)};
    return WF_STRUCT_OUT(out, info);
}
