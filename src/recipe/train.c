/* A run from start to end. Everything that can be refused is read before the folder is touched. */
#include "base/abi.h"
#include "base/log.h"
#include "base/memory.h"
#include "io/path.h"
#include "recipe/folder.h"
#include "recipe/plan.h"
#include "recipe/same_run.h"

#include <inttypes.h>

typedef struct training {
    weft_settings *settings; /* the caller's, with defaults filled in as they become known */
    wf_run_folder folder;
    wf_inputs inputs;
    json_t *fingerprints;
    wf_loop loop;
} training;

static weft_status adopt_stored_settings(training *run) {
    /* The threads suit the machine, which may be another one now. */
    int64_t threads = run->settings->run.threads;
    WF_TRY(wf_settings_inherit(run->settings, run->folder.stored));
    run->settings->run.threads = threads;
    return wf_settings_check_same(run->settings, run->folder.stored);
}

static weft_status read_settings(training *run, const weft_settings *given) {
    WF_TRY(wf_settings_check(given));
    if (!given->data.path)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "data.path is not set; name the data, as in data.path=corpus.txt");
    WF_TRY(weft_settings_copy(&run->settings, given));
    if (!wf_names_a_model(given))
        WF_TRY(weft_settings_set(run->settings, "model.preset", WF_DEFAULT_PRESET));
    WF_TRY(wf_run_folder_open(&run->folder, given->run.dir));
    return run->folder.stored ? adopt_stored_settings(run) : WEFT_OK;
}

static weft_status read_inputs(training *run) {
    weft_settings *settings = run->settings;
    wf_inputs *inputs = &run->inputs;
    wf_loop *loop = &run->loop;
    WF_TRY(wf_inputs_open(inputs, settings));
    if (wf_run_folder_keeps_tokenizer(&run->folder))
        WF_TRY(wf_inputs_adopt_run_tokenizer(inputs, settings));
    if (settings->data.seq_len == WF_AUTO)
        settings->data.seq_len = inputs->model_info.default_row_length;
    WF_TRY(wf_inputs_open_loader(&loop->train, inputs, settings, WEFT_SPLIT_TRAIN));
    weft_loader_info data = WEFT_INIT(weft_loader_info);
    WF_TRY(weft_loader_get_info(&data, loop->train));
    if (settings->data.packing == WF_AUTO)
        WF_TRY(weft_settings_set(settings, "data.packing", data.packing));
    if (wf_has_validation(settings))
        WF_TRY(wf_inputs_open_loader(&loop->eval, inputs, settings, WEFT_SPLIT_EVAL));

    WF_TRY(wf_fingerprints_take(&run->fingerprints, settings, inputs, loop->train, loop->eval));
    if (run->folder.stored)
        WF_TRY(wf_fingerprints_check_same(
            run->fingerprints, wf_run_folder_fingerprints(&run->folder), run->folder.path));
    return wf_plan_length(settings, run->folder.stored, inputs, loop->train);
}

static weft_status take_folder(training *run) {
    wf_inputs *inputs = &run->inputs;
    if (!run->folder.stored)
        WF_TRY(wf_run_folder_claim(&run->folder, run->fingerprints,
                                   wf_inputs_learned_tokenizer(inputs)));
    if (wf_inputs_learned_tokenizer(inputs)) {
        WF_TRY(wf_run_folder_keep_tokenizer(&run->folder, inputs->tokenizer));
        WF_TRY(wf_path_join(&inputs->tokenizer_path, run->folder.path, WF_RUN_TOKENIZER));
    }
    /* The loaders have done with it, and the engine opens its own. */
    weft_tokenizer_close(inputs->tokenizer);
    inputs->tokenizer = NULL;
    return run->settings->run.dir ? WEFT_OK
                                  : weft_settings_set(run->settings, "run.dir", run->folder.path);
}

static weft_status start_engine(training *run) {
    bool has_checkpoint;
    WF_TRY(wf_run_folder_hand_over(&has_checkpoint, &run->folder));
    /* Only the engine hears of a learned tokenizer: config.yaml must rerun without this folder. */
    weft_settings view = *run->settings;
    if (!view.model.path)
        view.tokenizer.path = run->inputs.tokenizer_path;
    WF_TRY(weft_engine_open(&run->loop.engine, &view));
    WF_TRY(wf_run_folder_verify(&run->folder));
    WF_TRY(weft_engine_compile(run->loop.engine, 0, 0));
    WF_TRY(wf_settings_inherit(run->settings, weft_engine_settings(run->loop.engine)));
    if (has_checkpoint)
        WF_TRY(wf_loop_restore(&run->loop));
    return wf_run_folder_start(&run->folder, run->settings);
}

static weft_status export_model(training *run) {
    char *path;
    WF_TRY(wf_path_join(&path, run->folder.absolute_path, WF_RUN_MODEL));
    weft_status status = weft_engine_export(run->loop.engine, path);
    wf_free(path);
    WF_TRY(status);
    return wf_run_folder_mark_exported(&run->folder, run->loop.step);
}

static weft_status train(weft_train_result *result, training *run, const weft_settings *given) {
    WF_TRY(read_settings(run, given));
    WF_TRY(read_inputs(run));
    run->loop.settings = run->settings;
    result->step = run->settings->train.steps;
    result->finished = wf_run_folder_is_finished(&run->folder, result->step);
    if (result->finished) {
        wf_log_info("the run in %s has finished its %" PRId64
                    " steps; raise train.steps or train.epochs to go on",
                    run->folder.path, result->step);
    } else {
        WF_TRY(take_folder(run));
        WF_TRY(start_engine(run));
        WF_TRY(wf_plan_announce(&run->loop));
        WF_TRY(wf_loop_run(&result->finished, &run->loop));
        result->step = run->loop.step;
        if (result->finished)
            WF_TRY(export_model(run));
    }
    return wf_text_copy(&result->folder, run->folder.path);
}

weft_status weft_train(weft_train_result *out, const weft_settings *settings,
                       const weft_train_options *options) {
    WF_REQUIRE(settings);
    weft_train_options own_options;
    WF_TRY(WF_STRUCT_IN(own_options, options));
    weft_train_result result;
    WF_TRY(WF_STRUCT_IN(result, out)); /* so that a bad `out` is found before the work */
    result.folder = NULL;

    training run = {.loop.options = &own_options};
    wf_failure failure = {0};
    wf_failure_keep(&failure, train(&result, &run, settings));
    wf_failure_keep(&failure, weft_engine_close(run.loop.engine));
    weft_loader_close(run.loop.train);
    weft_loader_close(run.loop.eval);
    json_decref(run.fingerprints);
    wf_inputs_close(&run.inputs);
    wf_run_folder_close(&run.folder, failure.status);
    weft_settings_free(run.settings);
    if (out && failure.status == WEFT_OK)
        return WF_STRUCT_OUT(out, result);
    wf_free(result.folder);
    return wf_failure_take(&failure);
}
