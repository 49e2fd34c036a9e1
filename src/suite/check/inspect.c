/* Finding out before anything runs what would stop a case from starting. */
#include "suite/check/setup.h"

#include "base/memory.h"
#include "config/paths.h"

#include <weft/engine.h>
#include <weft/model.h>

#include <glob.h>
#include <string.h>

static bool is_found(const char *path) {
    if (wf_is_synthetic(path) || wf_path_exists(path))
        return true;
    /* What ** matches is for the loader to say. */
    if (strstr(path, "**"))
        return true;
    glob_t matches = {0};
    bool found = glob(path, GLOB_NOSORT, NULL, &matches) != GLOB_NOMATCH;
    globfree(&matches);
    return found;
}

static weft_status find_data(size_t *line, const wf_setup *setup, const char *key,
                             const char *value) {
    if (!value)
        return WEFT_OK;
    wf_paths paths;
    weft_status status = wf_paths_parse(&paths, value);
    for (size_t i = 0; status == WEFT_OK && i < paths.count; i++)
        if (!is_found(paths.items[i].path)) {
            *line = wf_setup_line(setup, key, *line);
            status = wf_fail(WEFT_ERROR_SETTINGS, "%s: there is no %s", key, paths.items[i].path);
        }
    wf_paths_release(&paths);
    return status;
}

static weft_status open_model(size_t *line, const wf_setup *setup, const weft_settings *settings) {
    weft_model *model;
    weft_status status = weft_model_open(&model, settings);
    weft_model_close(model);
    if (status != WEFT_OK)
        *line = wf_setup_line(setup,
                              settings->model.path     ? "model.path"
                              : settings->model.config ? "model.config"
                                                       : "model.preset",
                              *line);
    return status;
}

/* `*line` moves to the setting at fault, where that is known. */
static weft_status inspect_step(size_t *line, const wf_case_step *step) {
    const wf_setup *setup = &step->setup;
    weft_settings view = *setup->settings;
    WF_TRY(find_data(line, setup, "data.path", view.data.path));
    if (step->reads_run)
        return WEFT_OK;
    char preset[] = WF_DEFAULT_PRESET;
    if (!view.model.path && !view.model.config && !view.model.preset)
        view.model.preset = preset;
    WF_TRY(open_model(line, setup, &view));
    if (step->action == WF_ACTION_EVAL)
        return WEFT_OK;
    WF_TRY(find_data(line, setup, "eval.path", view.eval.path));
    char *plan;
    WF_TRY(weft_plan(&plan, &view));
    weft_free(plan);
    return WEFT_OK;
}

weft_status wf_suite_inspect(const wf_suite *suite) {
    for (const wf_case *owner = suite->cases; owner < suite->cases + suite->case_count; owner++)
        for (size_t i = 0; owner->is_needed && i < owner->step_count; i++) {
            size_t line = owner->steps[i].line;
            weft_status status = inspect_step(&line, &owner->steps[i]);
            if (status == WEFT_OK)
                continue;
            bool is_passing_trouble = status == WEFT_ERROR_MEMORY || status == WEFT_ERROR_IO;
            return wf_fail_within(is_passing_trouble ? status : WEFT_ERROR_SETTINGS,
                                  "%s:%zu: case %s", suite->path, line, owner->name);
        }
    return WEFT_OK;
}
