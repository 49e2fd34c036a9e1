/* Reading a trained model: which one the settings mean, and its loss on a data set. */
#include "base/abi.h"
#include "base/log.h"
#include "io/path.h"
#include "recipe/feed.h"
#include "recipe/folder.h"
#include "recipe/inputs.h"

#include <weft/run.h>

#include <math.h>
#include <string.h>

static weft_status choose_model(weft_settings *settings) {
    const char *folder = settings->run.dir;
    bool has_export = folder && wf_folder_has(folder, WF_RUN_MODEL);
    if (settings->model.path) {
        if (has_export && !strstr(settings->model.path, folder))
            wf_log_info("using model.path=%s, not the model in run.dir", settings->model.path);
        return WEFT_OK;
    }
    if (has_export) {
        wf_log_info("using the model in %s", folder);
        WF_TRY(weft_settings_set(settings, "model.config", NULL));
        WF_TRY(weft_settings_set(settings, "model.preset", NULL));
        return weft_settings_set(settings, "model.path", folder);
    }
    if (wf_names_a_model(settings)) {
        wf_log_warning("the model has random weights; model.path names a trained one");
        return WEFT_OK;
    }
    if (folder)
        return wf_fail(WEFT_ERROR_NOT_FOUND, "%s holds no model; finish its run, or set model.path",
                       folder);
    return wf_fail(WEFT_ERROR_SETTINGS,
                   "model.path is not set; name a run's folder or a Hugging Face folder");
}

weft_status weft_run_inference_settings(weft_settings **out, const weft_settings *settings) {
    WF_REQUIRE(out);
    *out = NULL;
    WF_REQUIRE(settings);
    WF_TRY(wf_settings_check(settings));
    weft_status status;
    WF_CHECK(weft_settings_copy(out, settings));
    WF_CHECK(choose_model(*out));
    WF_CHECK(weft_settings_set(*out, "run.dir", NULL));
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

static weft_status evaluate(weft_metrics **out, wf_feed *feed, weft_settings *settings) {
    settings->eval.fraction = 0;
    settings->data.shuffle = false;
    weft_loader *loader;
    WF_TRY(weft_run_open_loader(&loader, settings, WEFT_SPLIT_TRAIN));
    weft_status status;
    WF_CHECK(weft_engine_open(&feed->engine, settings));
    WF_CHECK(wf_feed_evaluate(out, feed, loader));
    if (feed->stopped)
        WF_CHECK(wf_fail(WEFT_ERROR_CALLBACK, "the evaluation was stopped"));
    status = add_perplexity(*out);
done:
    weft_loader_close(loader);
    return status;
}

weft_status weft_evaluate(weft_metrics **out, const weft_settings *settings,
                          const weft_evaluate_options *options) {
    WF_REQUIRE(out);
    *out = NULL;
    weft_evaluate_options own_options;
    WF_TRY(WF_STRUCT_IN(own_options, options));
    weft_settings *own_settings;
    WF_TRY(weft_run_inference_settings(&own_settings, settings));
    wf_feed feed = {.should_stop = own_options.should_stop, .user = own_options.user};
    wf_failure failure = {0};
    wf_failure_keep(&failure, evaluate(out, &feed, own_settings));
    wf_failure_keep(&failure, weft_engine_close(feed.engine));
    weft_settings_free(own_settings);
    if (failure.status != WEFT_OK) {
        weft_metrics_free(*out);
        *out = NULL;
    }
    return wf_failure_take(&failure);
}
