#include "serve/served.h"

#include "base/log.h"
#include "base/memory.h"
#include "engine/engine.h"
#include "io/path.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    MEMORY_PER_CACHE = 4 /* by default the cache may grow to this fraction of what is available */
};

static weft_status read_label(wf_weights_label *out, const weft_weights *weights) {
    weft_weights_info info = WEFT_INIT(weft_weights_info);
    weft_manifest_info manifest = WEFT_INIT(weft_manifest_info);
    WF_TRY(weft_weights_get_info(&info, weights));
    WF_TRY(weft_manifest_get_info(&manifest, info.manifest));
    *out = (wf_weights_label){.version = manifest.version, .step = manifest.step};
    snprintf(out->digest, sizeof out->digest, "%s", manifest.digest);
    return WEFT_OK;
}

static weft_status open_tokenizer(wf_served *served, const weft_settings *settings,
                                  const weft_weights *weights) {
    weft_status status = WEFT_ERROR_NOT_FOUND;
    const char *folder = served->model->tokenizer_path;
    if (settings->tokenizer.path)
        WF_TRY(status = weft_tokenizer_open(&served->tokenizer, settings->tokenizer.path));
    else if (weights)
        status = weft_weights_open_tokenizer(&served->tokenizer, weights);
    else if (folder && wf_folder_has(folder, "tokenizer.json"))
        status = weft_tokenizer_open(&served->tokenizer, folder);
    served->vocab_limit = served->model->config.vocab_size;
    if (status == WEFT_ERROR_NOT_FOUND) {
        wf_log_warning("the model has no tokenizer, so prompts must be token ids and replies have "
                       "no text; tokenizer.path names one");
        return WEFT_OK;
    }
    WF_TRY(status);
    weft_tokenizer_info info = WEFT_INIT(weft_tokenizer_info);
    WF_TRY(weft_tokenizer_get_info(&info, served->tokenizer));
    served->vocab_limit = wf_min(served->vocab_limit, info.vocab_size);
    return WEFT_OK;
}

static int64_t affordable_pages(const wf_executor *executor, double cache_gib) {
    const wf_device *device = executor->device;
    int64_t bytes = cache_gib == WF_AUTO
                        ? device->methods->available_memory(device) / MEMORY_PER_CACHE
                        : (int64_t)(cache_gib * (1 << 30));
    return bytes / wf_kv_page_bytes(executor);
}

static weft_status open_scheduler(void *context) {
    wf_served *served = context;
    const weft_settings *settings = served->engine->settings;
    const wf_model_config *config = &served->model->config;
    wf_executor *executor = &served->engine->executor;
    int64_t pages = affordable_pages(executor, settings->serve.cache_gib);
    served->max_length = settings->serve.max_length;
    if (served->max_length == WF_AUTO) {
        int64_t positions = config->position_limit ? config->position_limit : config->max_positions;
        served->max_length = wf_min(positions, wf_max(pages, 1) * WF_KV_PAGE_TOKENS);
    }
    int64_t pages_of_one = wf_divide_up(served->max_length, WF_KV_PAGE_TOKENS);
    if (pages < pages_of_one)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "a sequence of %" PRId64 " tokens needs a KV cache of %s; raise "
                       "serve.cache_gib or lower serve.max_length",
                       served->max_length,
                       wf_label_bytes(pages_of_one * wf_kv_page_bytes(executor)).text);
    wf_scheduler_limits limits = {
        .tokens = WF_MOST_TOKENS_PER_PASS,
        .sequences = WF_MOST_SEQUENCES_PER_PASS,
        .positions = served->max_length,
        .pages = wf_min(pages, (pages_of_one + 1) * WF_MOST_SEQUENCES_PER_PASS)};
    WF_TRY(wf_scheduler_open(&served->scheduler, executor, limits));
    wf_log_info("%s parameters on %s; up to %s tokens in a sequence, and %s in the KV cache",
                wf_label_count(wf_model_count_elements(served->model, served->model->layouts)).text,
                executor->device->description, wf_label_count(served->max_length).text,
                wf_label_count(limits.pages * WF_KV_PAGE_TOKENS).text);
    return WEFT_OK;
}

weft_status wf_served_open(wf_served *out, const weft_settings *settings,
                           const weft_weights *weights) {
    *out = (wf_served){0};
    weft_settings view = *settings;
    view.is_for_inference = true;
    if (weights) {
        WF_TRY(read_label(&out->label, weights));
        WF_TRY(weft_engine_open_with_weights(&out->engine, &view, weights));
    } else {
        WF_TRY(weft_engine_open(&out->engine, &view));
        WF_TRY(weft_engine_digest_weights(out->label.digest, out->engine, "fp32"));
    }
    out->model = out->engine->model;
    WF_TRY(open_tokenizer(out, settings, weights));
    return wf_engine_call(out->engine, open_scheduler, out);
}

void wf_served_close(wf_served *served) {
    wf_scheduler_close(served->scheduler);
    weft_engine_close(served->engine); /* it has no queued work, and so nothing to report */
    weft_tokenizer_close(served->tokenizer);
    *served = (wf_served){0};
}

weft_status wf_served_adopt(wf_served *served, const weft_weights *weights) {
    wf_weights_label label;
    WF_TRY(read_label(&label, weights));
    WF_TRY(weft_engine_adopt_weights(served->engine, weights));
    served->label = label;
    return WEFT_OK;
}

static weft_status step(void *scheduler) {
    return wf_scheduler_step(scheduler);
}

weft_status wf_served_step(wf_served *served) {
    return wf_engine_call(served->engine, step, served->scheduler);
}

bool wf_served_is_broken(const wf_served *served) {
    wf_device *device = served->engine->executor.device;
    return device->methods->status(device) != WEFT_OK;
}
