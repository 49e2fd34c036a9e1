#include "recipe/inputs.h"

#include "base/memory.h"
#include "base/text.h"
#include "config/paths.h"
#include "io/path.h"
#include "recipe/folder.h"
#include "recipe/grpo/options.h"

#include <weft/run.h>

#include <inttypes.h>
#include <string.h>

bool wf_names_a_model(const weft_settings *settings) {
    return settings->model.path || settings->model.config || settings->model.preset;
}

bool wf_has_validation(const weft_settings *settings) {
    return settings->eval.path || settings->eval.fraction > 0;
}

bool wf_inputs_learned_tokenizer(const wf_inputs *inputs) {
    return inputs->tokenizer && !inputs->tokenizer_path;
}

weft_status wf_settings_for_training(weft_settings **out, const weft_settings *given,
                                     const weft_train_options *options) {
    WF_TRY(wf_settings_check(given));
    if (!given->data.path)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "data.path is not set; name the data, as in data.path=corpus.txt");
    WF_TRY(wf_grpo_check_settings(given, options->reward));
    if (given->train.batch_size < given->mesh.diloco)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "train.batch_size=%" PRId64 " leaves some of the %" PRId64
                       " islands with no rows; it counts rows over all of them, so raise it",
                       given->train.batch_size, given->mesh.diloco);
    WF_TRY(weft_settings_copy(out, given));
    return wf_names_a_model(given) ? WEFT_OK
                                   : weft_settings_set(*out, "model.preset", WF_DEFAULT_PRESET);
}

weft_status wf_inputs_open(wf_inputs *out, const weft_settings *settings) {
    *out = (wf_inputs){.model_info = WEFT_INIT(weft_model_info)};
    WF_TRY(wf_settings_check(settings));
    WF_TRY(weft_model_open(&out->model, settings));
    WF_TRY(weft_model_get_info(&out->model_info, out->model));
    const char *folder = out->model_info.tokenizer;
    if (!settings->tokenizer.path && folder && wf_folder_has(folder, "tokenizer.json"))
        return wf_text_copy(&out->tokenizer_path, folder);
    return wf_text_copy(&out->tokenizer_path, settings->tokenizer.path);
}

void wf_inputs_close(wf_inputs *inputs) {
    weft_tokenizer_close(inputs->tokenizer);
    wf_free(inputs->tokenizer_path);
    weft_model_close(inputs->model);
    *inputs = (wf_inputs){0};
}

weft_status wf_inputs_adopt_run_tokenizer(wf_inputs *inputs, const weft_settings *settings) {
    const char *folder = settings->run.dir;
    if (inputs->tokenizer_path || inputs->model_info.folder || !folder ||
        !wf_folder_has(folder, WF_RUN_RECORD) || !wf_folder_has(folder, WF_RUN_TOKENIZER))
        return WEFT_OK;
    return wf_path_join(&inputs->tokenizer_path, folder, WF_RUN_TOKENIZER);
}

static weft_status require_tokenizer(wf_inputs *inputs, const weft_settings *settings) {
    if (inputs->tokenizer)
        return WEFT_OK;
    if (inputs->tokenizer_path)
        return weft_tokenizer_open(&inputs->tokenizer, inputs->tokenizer_path);
    if (inputs->model_info.folder)
        return wf_fail(WEFT_ERROR_NOT_FOUND,
                       "%s has no tokenizer.json, which text needs; set tokenizer.path",
                       inputs->model_info.folder);
    bool has_text = false;
    if (settings->data.path && !wf_is_synthetic(settings->data.path))
        WF_TRY(weft_data_has_text(&has_text, settings));
    if (!has_text)
        return wf_fail(WEFT_ERROR_NOT_FOUND, "there is no tokenizer, and no text in data.path to "
                                             "learn one from; set tokenizer.path");
    return weft_tokenizer_learn(&inputs->tokenizer, settings, inputs->model_info.vocab_size);
}

weft_status wf_data_holds_text(bool *out, const weft_settings *settings, const char *path) {
    weft_settings view = *settings;
    view.data.path = (char *)path;
    *out = false;
    return !path || wf_is_synthetic(path) ? WEFT_OK : weft_data_has_text(out, &view);
}

/* What ids must stay below; 0 for the tokenizer's size. */
static int64_t vocabulary(const wf_inputs *inputs, const weft_settings *settings) {
    /* A preset is sized by its tokenizer, and this one was not there when it was opened. */
    bool is_preset = !settings->model.path && !settings->model.config;
    if (is_preset && inputs->tokenizer && !settings->tokenizer.path)
        return 0;
    /* Token ids that are only being looked at have no model to fit. */
    if (!wf_names_a_model(settings) && !inputs->tokenizer_path &&
        !wf_is_synthetic(settings->data.path))
        return INT32_MAX;
    return inputs->model_info.vocab_size;
}

weft_status wf_inputs_open_loader(weft_loader **out, wf_inputs *inputs,
                                  const weft_settings *settings, weft_split split) {
    if (!settings->data.path)
        return wf_fail(WEFT_ERROR_SETTINGS, "data.path is not set; name a file, folder or glob");
    bool has_text = inputs->tokenizer != NULL;
    if (!has_text)
        WF_TRY(wf_data_holds_text(&has_text, settings, settings->data.path));
    if (!has_text && split == WEFT_SPLIT_EVAL)
        WF_TRY(wf_data_holds_text(&has_text, settings, settings->eval.path));
    if (has_text)
        WF_TRY(require_tokenizer(inputs, settings));

    const weft_model_info *model = &inputs->model_info;
    weft_settings view = *settings;
    if (view.data.seq_len == WF_AUTO)
        view.data.seq_len = model->default_row_length;
    weft_loader_options options = WEFT_INIT(weft_loader_options);
    options.split = split;
    options.tokenizer = inputs->tokenizer;
    options.vocab_size = vocabulary(inputs, settings);
    options.end_id = model->end_id_count > 0 ? model->end_ids : NULL;
    return weft_loader_open(out, &view, &options);
}

weft_status weft_run_open_tokenizer(weft_tokenizer **out, const weft_settings *settings) {
    WF_REQUIRE(out);
    *out = NULL;
    WF_REQUIRE(settings);
    if (settings->tokenizer.path)
        return weft_tokenizer_open(out, settings->tokenizer.path);
    wf_inputs inputs;
    weft_status status;
    WF_CHECK(wf_inputs_open(&inputs, settings));
    WF_CHECK(wf_inputs_adopt_run_tokenizer(&inputs, settings));
    WF_CHECK(require_tokenizer(&inputs, settings));
    *out = inputs.tokenizer;
    inputs.tokenizer = NULL;
done:
    wf_inputs_close(&inputs);
    return status;
}

weft_status wf_adopt_packing(weft_settings *settings, const weft_loader *train) {
    weft_loader_info data = WEFT_INIT(weft_loader_info);
    WF_TRY(weft_loader_get_info(&data, train));
    return settings->data.packing == WF_AUTO
               ? weft_settings_set(settings, "data.packing", data.packing)
               : WEFT_OK;
}

weft_status weft_run_open_loader(weft_loader **out, const weft_settings *settings,
                                 weft_split split) {
    WF_REQUIRE(out);
    *out = NULL;
    WF_REQUIRE(settings);
    wf_inputs inputs;
    weft_settings view = *settings;
    weft_loader *train = NULL;
    weft_status status;
    WF_CHECK(wf_inputs_open(&inputs, settings));
    WF_CHECK(wf_inputs_adopt_run_tokenizer(&inputs, settings));
    bool is_other_data = split == WEFT_SPLIT_EVAL && settings->eval.path && settings->data.path &&
                         strcmp(settings->eval.path, settings->data.path) != 0;
    if (is_other_data && settings->data.packing == WF_AUTO) {
        WF_CHECK(wf_inputs_open_loader(&train, &inputs, settings, WEFT_SPLIT_TRAIN));
        WF_CHECK(wf_adopt_packing(&view, train));
    }
    status = wf_inputs_open_loader(out, &inputs, &view, split);
done:
    weft_loader_close(train);
    wf_inputs_close(&inputs);
    return status;
}
