/* A checkpoint's weights as a Hugging Face folder. */
#include "engine/snapshot.h"

#include "base/log.h"
#include "base/memory.h"
#include "io/path.h"
#include "model/adapter.h"

#include <inttypes.h>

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
    weft_status status = wf_snapshot_check_model(config, &model->config);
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
