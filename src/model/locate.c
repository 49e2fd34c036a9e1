#include "model/locate.h"

#include "base/memory.h"
#include "base/text.h"
#include "io/hub.h"
#include "model/adapter.h"
#include "text/files.h"

#include <string.h>

/* model.path is a Hugging Face folder, or a run's folder with one inside. */
static weft_status find_folder(char **out, const char *path) {
    if (!wf_path_exists(path))
        return wf_fail(WEFT_ERROR_NOT_FOUND,
                       "model.path: there is no folder %s; give a Hugging Face folder, a run's "
                       "folder, or org/name for a model on the hub",
                       path);
    if (!wf_path_is_folder(path))
        return wf_fail(WEFT_ERROR_FORMAT,
                       "model.path: %s is a file; give the folder that holds config.json and the "
                       "weights, or use model.config to start from random weights",
                       path);
    if (wf_folder_has(path, "config.json") || wf_folder_has(path, WF_ADAPTER_CONFIG))
        return wf_text_copy(out, path);
    if (wf_folder_has(path, "model/config.json"))
        return wf_path_join(out, path, "model");
    if (wf_folder_has(path, "config.yaml"))
        return wf_fail(WEFT_ERROR_NOT_FOUND,
                       "model.path: the run in %s has not finished, so it has no model yet; "
                       "`weft train` with its config.yaml finishes it, and `weft export run.dir=%s "
                       "out=FOLDER` makes a model of its latest checkpoint",
                       path, path);
    return wf_fail(WEFT_ERROR_NOT_FOUND, "model.path: %s has no config.json", path);
}

/* A model's weights wait until wf_weights_fill needs them. */
static weft_status find_on_hub(weft_model *model, const char *id, const char *revision) {
    static const char *const extras[] = {"generation_config.json", WF_ADAPTER_WEIGHTS};
    WF_TRY(wf_hub_locate_model(&model->folder, id, revision));
    WF_TRY(wf_text_format(&model->hub_id, "%.*s@%s", (int)strcspn(id, "@"), id,
                          strrchr(model->folder, '/') + 1));
    WF_TRY(wf_hub_fetch(model->hub_id, NULL, extras, WF_COUNT(extras)));
    return wf_tokenizer_fetch_files(model->hub_id, NULL);
}

/* model.config is a file, a folder that holds one, or a model on the hub. */
static weft_status find_config(char **out, const char *path, const char *revision) {
    char *local;
    WF_TRY(wf_hub_locate(&local, path, revision, "config.json"));
    weft_status status = wf_path_is_folder(local) ? wf_path_join(out, local, "config.json")
                                                  : wf_text_copy(out, local);
    wf_free(local);
    return status;
}

/* An adapter's folder leads on to the model under it. */
static weft_status find_weights(weft_model *model, const char *path, const char *revision) {
    WF_TRY(wf_hub_is_id(path) ? find_on_hub(model, path, revision)
                              : find_folder(&model->folder, path));
    if (!wf_folder_has(model->folder, WF_ADAPTER_CONFIG))
        return wf_path_exists(path)
                   ? wf_path_absolute(&model->base_name, model->folder)
                   : wf_text_format(&model->base_name, "%.*s", (int)strcspn(path, "@"), path);
    if (model->adapter_folder)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "%s is an adapter too; merge it first", path);
    WF_SWAP(model->adapter_folder, model->folder);
    wf_free(model->hub_id);
    model->hub_id = NULL;
    char *base = NULL;
    weft_status status =
        wf_adapter_read(&model->lora, &base, &model->notices, model->adapter_folder);
    if (status == WEFT_OK && (status = find_weights(model, base, NULL)) != WEFT_OK)
        wf_error_prefix("the base model of the adapter %s", model->adapter_folder);
    wf_free(base);
    return status;
}

static weft_status load_generation_config(weft_model *model) {
    char *path;
    WF_TRY(wf_path_join(&path, model->folder, "generation_config.json"));
    weft_status status =
        wf_path_exists(path) ? wf_json_load(&model->generation_json, path) : WEFT_OK;
    wf_free(path);
    return status;
}

weft_status wf_model_locate(char **origin, weft_model *model, const weft_settings *settings) {
    const char *path = settings->model.path, *config = settings->model.config;
    const char *revision = settings->model.revision;
    if (revision && !wf_hub_is_id(path ? path : config))
        WF_TRY(wf_names_add(&model->notices,
                            "model.revision has no effect: the model is not from the hub"));
    if (path) {
        WF_TRY(find_weights(model, path, revision));
        WF_TRY(load_generation_config(model));
        WF_TRY(wf_path_join(origin, model->folder, "config.json"));
    } else if (config) {
        WF_TRY(find_config(origin, config, revision));
    } else {
        WF_TRY(wf_text_copy(origin, "model.preset"));
        const char *name = settings->model.preset ? settings->model.preset : WF_DEFAULT_PRESET;
        return wf_preset_config(&model->config_json, name, settings->data.seq_len);
    }
    WF_TRY(wf_json_load(&model->config_json, *origin));
    weft_status status = wf_config_unwrap(&model->config_json, &model->notices);
    return status == WEFT_OK ? WEFT_OK : wf_fail_within(status, "%s", *origin);
}
