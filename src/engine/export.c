/* An engine's weights, or a checkpoint's, as a Hugging Face folder. */
#include "engine/engine.h"

#include "base/log.h"
#include "base/memory.h"
#include "io/path.h"
#include "model/adapter.h"
#include "model/weights.h"

#include <inttypes.h>

typedef struct export_request {
    weft_engine *engine;
    wf_export_kind kind;
    const char *folder;
} export_request;

static weft_status export_model(void *context) {
    static const wf_dtype dtypes[] = {[WF_EXPORT_FP32] = WF_DTYPE_F32,
                                      [WF_EXPORT_BF16] = WF_DTYPE_BF16,
                                      [WF_EXPORT_FP16] = WF_DTYPE_F16};
    wf_profile_name_job("export");
    const export_request *request = context;
    const weft_engine *engine = request->engine;
    return wf_model_export(engine->model, engine->executor.weights.tensors, &engine->sources,
                           request->kind, dtypes[engine->settings->model.export_dtype],
                           request->folder);
}

static weft_status export_as(weft_engine *engine, wf_export_kind kind, const char *folder) {
    WF_TRY(wf_engine_enter(engine));
    if (!folder || !folder[0])
        return wf_engine_share_refusal(
            engine, wf_fail(WEFT_ERROR_ARGUMENT, "an export needs a folder's name"));
    return wf_engine_call_once(engine, export_model, &(export_request){engine, kind, folder});
}

weft_status weft_engine_export(weft_engine *engine, const char *folder) {
    return export_as(engine, WF_EXPORT_MODEL, folder);
}

weft_status weft_engine_export_adapter(weft_engine *engine, const char *folder) {
    return export_as(engine, WF_EXPORT_ADAPTER, folder);
}

/* Nothing of the training is needed but what makes the model. */
static weft_status open_engine(weft_engine **out, const weft_settings *given,
                               const wf_checkpoint *checkpoint) {
    weft_settings settings = *given;
    settings.run.dir = NULL;
    settings.is_for_inference = false; /* which would round the weights as they are read */
    WF_TRY(wf_settings_forget_islands(&settings));
    settings.mesh.data = settings.mesh.fsdp = settings.mesh.sequence = settings.mesh.tensor = 1;
    settings.mesh.expert = 1;
    settings.data.seq_len = settings.train.micro_batch_size = 1;
    settings.model.config = settings.model.preset = NULL;
    const json_t *state = wf_checkpoint_describe(checkpoint)->state;
    const json_t *config = json_object_get(state, "model");
    if (!json_is_object(config))
        return wf_fail(WEFT_ERROR_FORMAT, "its state has no model");
    weft_model *model;
    WF_TRY(wf_model_open_with(&model, &settings, settings.model.path ? NULL : config));
    weft_status status = wf_config_check_same(config, &model->config);
    if (status == WEFT_OK && model->tokenizer_path &&
        json_is_true(json_object_get(state, "is_for_chat")))
        status = wf_model_prepare_for_chat(model);
    if (status == WEFT_OK)
        return wf_engine_open_around(out, &settings, model);
    weft_model_close(model);
    return status;
}

static weft_status export_adapter_within(weft_engine *engine, const char *folder) {
    char *inner;
    WF_TRY(wf_path_join(&inner, folder, WF_ADAPTER_FOLDER));
    weft_status status = weft_engine_export_adapter(engine, inner);
    if (status == WEFT_OK)
        wf_log_info("the adapter alone is in %s", inner);
    wf_free(inner);
    return status;
}

weft_status weft_checkpoint_export(const weft_settings *settings, const char *path,
                                   const char *folder) {
    WF_REQUIRE(settings);
    WF_REQUIRE(path);
    WF_REQUIRE(folder);
    wf_checkpoint *checkpoint;
    WF_TRY(wf_checkpoint_open(&checkpoint, path, NULL));
    weft_engine *engine = NULL;
    wf_failure failure = {0};
    weft_status status;
    WF_CHECK(open_engine(&engine, settings, checkpoint));
    WF_CHECK(wf_engine_load_weights(engine, checkpoint));
    WF_CHECK(weft_engine_export(engine, folder));
    wf_log_info("exported step %" PRId64 " of %s to %s%s", wf_checkpoint_describe(checkpoint)->step,
                wf_checkpoint_path(checkpoint), folder,
                engine->model->tokenizer_path ? "" : ", with no tokenizer (see tokenizer.path)");
    if (engine->model->lora.rank > 0)
        status = export_adapter_within(engine, folder);
done:
    if (status != WEFT_OK)
        wf_error_prefix("exporting %s", wf_checkpoint_path(checkpoint));
    wf_failure_keep(&failure, status);
    wf_failure_keep(&failure, weft_engine_close(engine));
    wf_checkpoint_close(checkpoint);
    return wf_failure_take(&failure);
}
