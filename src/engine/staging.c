/* The weights on their way out of an engine: staged, or only digested. */
#include "engine/engine.h"

#include "base/memory.h"
#include "config/sync.h"
#include "model/exporter.h"
#include "sync/manifest.h"

#include <xxhash.h>

typedef struct stage_request {
    weft_engine *engine;
    weft_manifest *manifest;
} stage_request;

/* Every DiLoCo island holds the merged model here, so the owners are spread over all of them. */
static weft_status stage(void *context) {
    wf_profile_name_job("stage");
    stage_request *request = context;
    weft_engine *engine = request->engine;
    const wf_executor *executor = &engine->executor;
    if (!engine->sync_folder)
        return wf_fail(WEFT_ERROR_SETTINGS, "staging weights needs a folder: set sync.dir");
    WF_TRY(wf_engine_agree(engine, WEFT_OK));
    if (!engine->stager) {
        wf_sync_settings settings = engine->settings->sync;
        settings.dir = engine->sync_folder;
        WF_TRY(wf_stager_open(&engine->stager, &settings, wf_staged_dtype(engine->settings),
                              engine->model, wf_engine_ranks(engine), executor->device->threads));
    }
    return wf_stager_stage(&request->manifest, engine->stager, executor->weights.tensors,
                           engine->finished_steps);
}

weft_status weft_engine_prepare_weight_sync(weft_manifest **out, weft_engine *engine) {
    stage_request request = {engine};
    weft_status status = wf_engine_call_merged(engine, stage, &request);
    if (status != WEFT_OK || !out) {
        weft_manifest_free(request.manifest);
        request.manifest = NULL;
    }
    if (out)
        *out = request.manifest;
    return status;
}

const char *weft_engine_sync_url(const weft_engine *engine) {
    return engine ? wf_stager_url(engine->stager) : NULL;
}

typedef struct digest_request {
    weft_engine *engine;
    wf_dtype dtype;
    char *out;
} digest_request;

/* `room` takes any one of the tensors. */
static weft_status checksum_all(wf_sync_tensor *tensors, wf_exporter *exporter, void *room) {
    for (wf_sync_tensor *t = tensors; t < tensors + exporter->count; t++) {
        WF_TRY(wf_exporter_take(room, exporter, t->entry.dtype));
        t->checksum = XXH3_64bits(room, (size_t)t->bytes);
    }
    return WEFT_OK;
}

static weft_status list_for_digest(wf_sync_tensor **tensors, char **room, wf_exporter *exporter,
                                   wf_dtype dtype) {
    WF_TRY(wf_exporter_list_merged(exporter));
    WF_TRY(WF_NEW(*tensors, exporter->count));
    int64_t largest = 0;
    for (size_t i = 0; i < exporter->count; i++) {
        wf_sync_tensor *t = &(*tensors)[i];
        t->entry = wf_exporter_entry(exporter, i, dtype);
        t->bytes = wf_shape_elements(&t->entry.shape) * wf_dtype_size(dtype);
        largest = wf_max(largest, t->bytes);
    }
    return WF_NEW(*room, largest);
}

static weft_status digest(void *context) {
    const digest_request *request = context;
    wf_executor *executor = &request->engine->executor;
    wf_exporter exporter = {executor->model, executor->weights.tensors};
    wf_sync_tensor *tensors = NULL;
    char *room = NULL;
    wf_failure failure = {0};
    wf_failure_keep(
        &failure,
        wf_executor_agree(executor, list_for_digest(&tensors, &room, &exporter, request->dtype)));
    if (failure.status != WEFT_OK || !room)
        exporter.fetched = exporter.count;
    else
        wf_failure_keep(&failure, checksum_all(tensors, &exporter, room));
    if (failure.status == WEFT_OK)
        wf_failure_keep(&failure, wf_sync_digest(request->out, tensors, exporter.count));
    wf_failure_keep(&failure, wf_exporter_finish(&exporter));
    wf_free(tensors);
    wf_free(room);
    return wf_failure_take(&failure);
}

weft_status weft_engine_digest_weights(char *out, weft_engine *engine, const char *dtype) {
    WF_REQUIRE(out);
    WF_REQUIRE(dtype);
    WF_TRY(wf_engine_enter(engine));
    digest_request request = {engine, wf_sync_dtype_from_name(dtype), out};
    if (request.dtype == WF_DTYPE_OTHER)
        return wf_engine_share_refusal(
            engine,
            wf_fail(WEFT_ERROR_ARGUMENT, "a digest is of fp32 or bf16, not of \"%s\"", dtype));
    return wf_engine_call_merged(engine, digest, &request);
}
