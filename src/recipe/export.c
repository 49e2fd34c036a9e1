/* weft_export: from a checkpoint to the run that it belongs to, and that run's model. */
#include "base/memory.h"
#include "io/hub.h"
#include "io/path.h"
#include "recipe/folder.h"

#include <weft/engine.h>
#include <weft/run.h>

#include <stdlib.h>
#include <string.h>

typedef struct source {
    char *checkpoints; /* one, or a folder of them */
    wf_run_folder run; /* with no `stored` settings, the checkpoint is no run's */
} source;

static bool is_same_folder(const char *first, const char *second) {
    char *a = realpath(first, NULL), *b = realpath(second, NULL);
    bool same = a && b && strcmp(a, b) == 0;
    free(a);
    free(b);
    return same;
}

/* Reads the run whose checkpoints/ is `folder`, if there is one. */
static weft_status find_run_of(wf_run_folder *out, const char *folder) {
    char *above, *expected = NULL;
    weft_status status;
    WF_CHECK(wf_path_join(&above, folder, ".."));
    WF_CHECK(wf_path_join(&expected, above, WF_RUN_CHECKPOINTS));
    if (wf_folder_has(above, WF_RUN_RECORD) && is_same_folder(folder, expected))
        status = wf_run_folder_view(out, above);
done:
    wf_free(expected);
    wf_free(above);
    return status;
}

static weft_status find_source(source *out, const char *path) {
    bool is_run = wf_folder_has(path, WF_RUN_RECORD) || wf_folder_has(path, WF_RUN_CHECKPOINTS);
    WF_TRY(is_run ? wf_path_join(&out->checkpoints, path, WF_RUN_CHECKPOINTS)
                  : wf_text_copy(&out->checkpoints, path));
    WF_TRY(find_run_of(&out->run, out->checkpoints));
    if (out->run.path)
        return WEFT_OK;
    char *above;
    WF_TRY(wf_path_join(&above, out->checkpoints, ".."));
    weft_status status = find_run_of(&out->run, above);
    wf_free(above);
    return status;
}

static weft_status export_from(const source *from, const weft_settings *given,
                               const char *model_path) {
    weft_settings view = from->run.stored ? *from->run.stored : *given;
    view.run = given->run;
    view.model.export_dtype = given->model.export_dtype;
    /* A base model or a tokenizer may have moved since the run began. */
    if (model_path || !from->run.stored)
        view.model.path = (char *)model_path;
    if (given->model.revision || !wf_hub_is_id(view.model.path))
        view.model.revision = given->model.revision;
    char *learned = NULL;
    if (wf_run_folder_keeps_tokenizer(&from->run))
        WF_TRY(wf_path_join(&learned, from->run.path, WF_RUN_TOKENIZER));
    if (given->tokenizer.path || learned)
        view.tokenizer.path = given->tokenizer.path ? given->tokenizer.path : learned;
    weft_status status = weft_checkpoint_export(&view, from->checkpoints, given->out);
    wf_free(learned);
    return status;
}

weft_status weft_export(const weft_settings *settings) {
    WF_REQUIRE(settings);
    WF_TRY(wf_settings_check(settings));
    const char *path = settings->checkpoint.path ? settings->checkpoint.path : settings->run.dir;
    const char *model_path = path ? settings->model.path : NULL;
    path = path ? path : settings->model.path;
    if (!path)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "there is nothing to export; give run.dir, or a checkpoint.path");
    if (!settings->out)
        return wf_fail(WEFT_ERROR_SETTINGS, "out is not set; name the folder to write, as in "
                                            "out=my-model");
    source from = {0};
    weft_status status = find_source(&from, path);
    if (status == WEFT_OK)
        status = export_from(&from, settings, model_path);
    wf_run_folder_close(&from.run, WEFT_OK);
    wf_free(from.checkpoints);
    return status;
}
