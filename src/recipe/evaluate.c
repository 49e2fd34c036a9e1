/* Reading a trained model: which one the settings mean, and its loss on a data set. */
#include "base/abi.h"
#include "base/log.h"
#include "base/memory.h"
#include "io/path.h"
#include "recipe/feed.h"
#include "recipe/folder.h"
#include "recipe/same_run.h"

#include <weft/run.h>

#include <math.h>
#include <string.h>

static bool passes_through(const char *path, const char *folder) {
    const char *match = strstr(path, folder), *rest = match ? match + strlen(folder) : NULL;
    return match && (*rest == '\0' || *rest == '/' || rest[-1] == '/');
}

/* Whether model.path is only the model that the run in run.dir started from, as in a fine-tune's
 * config.yaml. */
static weft_status names_starting_model(bool *out, const weft_settings *settings,
                                        const weft_settings *stored) {
    *out = false;
    if (!settings->model.path || !stored || !stored->model.path)
        return WEFT_OK;
    weft_settings *anchored;
    WF_TRY(wf_settings_anchor(&anchored, settings));
    *out = strcmp(anchored->model.path, stored->model.path) == 0;
    weft_settings_free(anchored);
    return WEFT_OK;
}

static weft_status choose_model(weft_settings *settings, const weft_settings *stored) {
    const char *folder = settings->run.dir;
    bool has_export = folder && wf_folder_has(folder, WF_RUN_MODEL), is_starting_model;
    WF_TRY(names_starting_model(&is_starting_model, settings, stored));
    if (is_starting_model && !has_export)
        wf_log_warning("%s holds no model yet, so this is the one that it started from; `weft "
                       "export` makes one of a checkpoint",
                       folder);
    if (settings->model.path && !(is_starting_model && has_export)) {
        if (has_export && !passes_through(settings->model.path, folder))
            wf_log_info("using model.path=%s, not the model in run.dir; model.path=%s gives the "
                        "one that the run trained",
                        settings->model.path, folder);
        return WEFT_OK;
    }
    if (has_export) {
        wf_log_info("using the model in %s%s", folder,
                    is_starting_model ? "; run.dir=null gives the one that it started from" : "");
        WF_TRY(weft_settings_set(settings, "model.config", NULL));
        WF_TRY(weft_settings_set(settings, "model.preset", NULL));
        WF_TRY(weft_settings_set(settings, "model.revision", NULL));
        return weft_settings_set(settings, "model.path", folder);
    }
    if (wf_names_a_model(settings)) {
        wf_log_warning("the model has random weights; model.path names a trained one");
        return WEFT_OK;
    }
    if (folder)
        return wf_fail(WEFT_ERROR_NOT_FOUND,
                       "%s holds no model; finish its run, make one of a checkpoint with `weft "
                       "export`, or set model.path",
                       folder);
    return wf_fail(WEFT_ERROR_SETTINGS,
                   "model.path is not set; name a run's folder or a Hugging Face folder");
}

/* A run's config.yaml asks for a new adapter, which would clash with a trained one. */
static weft_status forget_new_adapter(weft_settings *settings) {
    static const char *const keys[] = {"model.lora.rank", "model.lora.alpha", "model.lora.targets",
                                       "model.lora.train_embeddings"};
    for (size_t i = 0; i < WF_COUNT(keys); i++)
        WF_TRY(weft_settings_set(settings, keys[i], NULL));
    return WEFT_OK;
}

static weft_status follow_run(weft_settings *settings, const weft_world *world) {
    wf_run_folder folder = {0};
    weft_status status;
    if (settings->run.dir)
        WF_CHECK(wf_run_folder_view(&folder, settings->run.dir));
    WF_CHECK(choose_model(settings, folder.stored));
    if (folder.stored)
        wf_settings_forget_mesh(settings, folder.stored, weft_world_size(world));
done:
    wf_run_folder_close(&folder, status);
    return status;
}

weft_status weft_run_inference_settings(weft_settings **out, const weft_settings *settings,
                                        const weft_world *world) {
    WF_REQUIRE(out);
    *out = NULL;
    WF_REQUIRE(settings);
    WF_TRY(wf_settings_check(settings));
    weft_status status;
    WF_CHECK(weft_settings_copy(out, settings));
    WF_CHECK(forget_new_adapter(*out));
    WF_CHECK(wf_settings_forget_islands(*out));
    WF_CHECK(follow_run(*out, world));
    WF_CHECK(weft_settings_set(*out, "run.dir", NULL));
    (*out)->run.profile = false;
    (*out)->is_for_inference = true;
    return WEFT_OK;
done:
    weft_settings_free(*out);
    *out = NULL;
    return status;
}

static weft_status add_perplexity(weft_metrics *metrics) {
    double loss;
    WF_TRY(weft_metrics_value(&loss, metrics, "loss"));
    return weft_metrics_add_scalar(metrics, "perplexity", exp(loss), WEFT_REDUCE_LAST);
}

/* Rank 0 goes first, and fills the cache for the rest. */
static weft_status open_loader(weft_loader **out, wf_team *team, const weft_settings *settings) {
    for (int turn = 0; turn < 2; turn++) {
        if (wf_team_leads(team) == (turn == 0))
            WF_TRY(weft_run_open_loader(out, settings, WEFT_SPLIT_EVAL));
        WF_TRY(wf_team_await(team, WEFT_OK));
    }
    return wf_team_check_data(team, *out, "the tokens of data.path");
}

static weft_status evaluate(weft_metrics **out, wf_feed *feed, const weft_settings *given) {
    wf_team *team = feed->team;
    if (given->train.objective == WF_OBJECTIVE_GRPO)
        return wf_fail(
            WEFT_ERROR_SETTINGS,
            "under train.objective=grpo the data is prompts, which have no loss; a run's "
            "eval_reward measures them, and train.objective=lm scores their answers");
    weft_settings *settings;
    WF_TRY(weft_run_inference_settings(&settings, given, team->world));
    settings->eval.fraction = 0;
    weft_loader *loader = NULL;
    weft_status status;
    WF_CHECK(weft_settings_set(settings, "eval.path", settings->data.path));
    WF_CHECK(open_loader(&loader, team, settings));
    WF_CHECK(weft_engine_open_on(&team->engine, settings, team->world));
    WF_CHECK(wf_feed_evaluate(out, feed, loader));
    if (feed->stopped)
        WF_CHECK(wf_fail(WEFT_ERROR_CALLBACK, "the evaluation was stopped"));
    status = add_perplexity(*out);
done:
    weft_loader_close(loader);
    weft_settings_free(settings);
    return status;
}

weft_status weft_evaluate(weft_metrics **out, const weft_settings *settings,
                          const weft_evaluate_options *options) {
    WF_REQUIRE(out);
    *out = NULL;
    weft_evaluate_options own_options;
    WF_TRY(WF_STRUCT_IN(own_options, options));
    WF_REQUIRE(settings);
    wf_team team;
    WF_TRY(wf_team_open(&team, own_options.world, settings));
    wf_feed feed = {
        .team = &team, .should_stop = own_options.should_stop, .user = own_options.user};
    wf_failure failure = {0};
    wf_failure_keep(&failure, wf_team_vote(NULL, &team, evaluate(out, &feed, settings)));
    wf_failure_keep(&failure, weft_engine_close(team.engine));
    if (failure.status != WEFT_OK) {
        weft_metrics_free(*out);
        *out = NULL;
    }
    return wf_failure_take(&failure);
}
