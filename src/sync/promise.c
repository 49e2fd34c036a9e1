#include "sync/promise.h"

#include "base/abi.h"
#include "base/memory.h"

#include <math.h>

weft_status wf_promise_new(weft_manifest **out, int64_t version, int64_t step) {
    WF_TRY(WF_NEW(*out, 1));
    (*out)->version = version;
    (*out)->step = step;
    (*out)->holders = 1;
    weft_status status = wf_monitor_open(&(*out)->monitor);
    if (status != WEFT_OK) {
        wf_free(*out);
        *out = NULL;
    }
    return status;
}

weft_manifest *wf_promise_share(weft_manifest *manifest) {
    manifest->holders++;
    return manifest;
}

void weft_manifest_free(weft_manifest *manifest) {
    if (!manifest || --manifest->holders > 0)
        return;
    wf_sync_manifest_release(&manifest->read);
    wf_monitor_close(&manifest->monitor);
    wf_free(manifest->folder);
    wf_free(manifest);
}

void wf_promise_settle(weft_manifest *manifest, weft_status status) {
    wf_monitor_enter(&manifest->monitor);
    wf_failure_keep(&manifest->failure, status);
    manifest->is_settled = true;
    wf_monitor_notify(&manifest->monitor);
    wf_monitor_leave(&manifest->monitor);
}

static weft_status await(const weft_manifest *manifest) {
    wf_monitor *monitor = (wf_monitor *)&manifest->monitor;
    wf_monitor_enter(monitor);
    while (!manifest->is_settled)
        wf_monitor_wait(monitor, INFINITY);
    wf_monitor_leave(monitor);
    const wf_failure *failure = &manifest->failure;
    return failure->status == WEFT_OK ? WEFT_OK : wf_fail(failure->status, "%s", failure->message);
}

int64_t weft_manifest_version(const weft_manifest *manifest) {
    return manifest ? manifest->version : 0;
}

int64_t weft_manifest_step(const weft_manifest *manifest) {
    return manifest ? manifest->step : 0;
}

weft_status weft_manifest_get_info(weft_manifest_info *out, const weft_manifest *manifest) {
    WF_REQUIRE(manifest);
    WF_TRY(await(manifest));
    const wf_sync_manifest *read = &manifest->read;
    weft_manifest_info info = {.version = manifest->version,
                               .step = manifest->step,
                               .digest = read->digest,
                               .dtype = wf_sync_dtype_name(read->contents.tensors->entry.dtype),
                               .folder = manifest->folder,
                               .bytes = read->tensor_bytes,
                               .tensor_count = read->contents.tensor_count};
    return WF_STRUCT_OUT(out, info);
}

weft_status weft_manifest_tensor_at(weft_manifest_tensor *out, const weft_manifest *manifest,
                                    size_t index) {
    WF_REQUIRE(manifest);
    WF_TRY(await(manifest));
    const wf_sync_contents *contents = &manifest->read.contents;
    if (index >= contents->tensor_count)
        return wf_fail(WEFT_ERROR_NOT_FOUND, "there is no tensor %zu: the manifest has %zu", index,
                       contents->tensor_count);
    const wf_sync_tensor *t = &contents->tensors[index];
    weft_manifest_tensor tensor = {.name = t->entry.name,
                                   .dtype = wf_sync_dtype_name(t->entry.dtype),
                                   .dimensions = (size_t)t->entry.shape.rank,
                                   .shape = t->entry.shape.dims,
                                   .file = contents->files[t->file].name,
                                   .offset = t->offset,
                                   .bytes = t->bytes,
                                   .checksum = t->checksum};
    return WF_STRUCT_OUT(out, tensor);
}
