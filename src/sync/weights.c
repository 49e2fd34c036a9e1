#include "sync/weights.h"

#include "base/abi.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"
#include "io/file.h"
#include "io/path.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <xxhash.h>

/* Takes the manifest, and has no files yet. Free `*out` even after a failure. */
static weft_status begin(weft_weights **out, const char *text, size_t size) {
    WF_TRY(WF_NEW(*out, 1));
    weft_weights *weights = *out;
    weights->holders = 1;
    WF_TRY(wf_promise_new(&weights->manifest, 0, 0));
    weft_manifest *manifest = weights->manifest;
    weights->read = &manifest->read;
    WF_TRY(wf_sync_manifest_parse(&manifest->read, text, size));
    manifest->version = manifest->read.contents.version;
    manifest->step = manifest->read.contents.step;
    wf_promise_settle(manifest, WEFT_OK);
    return WF_NEW(weights->files, manifest->read.contents.file_count);
}

static weft_status end(weft_weights **out, weft_status status) {
    if (status != WEFT_OK) {
        weft_weights_free(*out);
        *out = NULL;
    }
    return status;
}

/* Opening a pipe would wait for ever. */
static weft_status locate(char **out, const char *folder, const char *name) {
    WF_TRY(wf_path_join(out, folder, name));
    struct stat info;
    if (stat(*out, &info) == 0 && !S_ISREG(info.st_mode))
        return wf_fail(WEFT_ERROR_FORMAT, "%s is not a plain file", name);
    return WEFT_OK;
}

static weft_status check_room(const weft_weights *weights, int64_t bytes) {
    int64_t available = wf_system_available_memory();
    if (bytes <= available)
        return WEFT_OK;
    return wf_fail(
        WEFT_ERROR_MEMORY, "not enough memory: version %" PRId64 " takes %s, and %s is available",
        weights->manifest->version, wf_label_bytes(bytes).text, wf_label_bytes(available).text);
}

static weft_status take_file(weft_weights *weights, size_t index, bool must_last) {
    const wf_sync_file *listed = &weights->read->contents.files[index];
    char *path = NULL;
    wf_file file = {0};
    int64_t size;
    void *memory = NULL;
    weft_status status;
    WF_CHECK(locate(&path, weights->manifest->folder, listed->name));
    WF_CHECK(wf_file_open(&file, path, WF_FILE_READ));
    WF_CHECK(wf_file_size(&size, &file));
    if (size != listed->bytes)
        WF_CHECK(wf_fail(WEFT_ERROR_FORMAT,
                         "%s has %" PRId64 " bytes, and the manifest says %" PRId64, listed->name,
                         size, listed->bytes));
    if (must_last && wf_system_is_remote(file.descriptor)) {
        weights->route = "whole";
        WF_CHECK(check_room(weights, size));
        WF_CHECK(wf_system_map(&memory, size));
        status = wf_file_read_at(memory, (size_t)size, &file, 0);
    } else {
        status = wf_system_map_file(&memory, file.descriptor, size, false);
    }
done:
    weights->files[index] = memory;
    wf_file_close(&file);
    wf_free(path);
    return status;
}

static weft_status take_folder(weft_weights **out, const char *version_folder, bool must_last) {
    *out = NULL;
    char *path = NULL;
    wf_buffer text = {0};
    weft_status status;
    WF_CHECK(locate(&path, version_folder, WF_SYNC_MANIFEST));
    WF_CHECK(wf_file_load(&text, path, WF_SYNC_LARGEST_MANIFEST));
    WF_CHECK(begin(out, text.data, text.length));
    WF_CHECK(wf_text_copy(&(*out)->manifest->folder, version_folder));
    (*out)->route = "mapped";
    for (size_t i = 0; i < (*out)->read->contents.file_count; i++)
        WF_CHECK(take_file(*out, i, must_last));
done:
    wf_buffer_release(&text);
    wf_free(path);
    return end(out, status);
}

weft_status wf_weights_map(weft_weights **out, const char *version_folder) {
    return take_folder(out, version_folder, false);
}

weft_status wf_weights_map_or_read(weft_weights **out, const char *version_folder) {
    return take_folder(out, version_folder, true);
}

static weft_status allocate_files(weft_weights *weights) {
    const wf_sync_contents *contents = &weights->read->contents;
    int64_t bytes = 0;
    for (size_t i = 0; i < contents->file_count; i++)
        bytes = wf_size_add(bytes, contents->files[i].bytes);
    WF_TRY(check_room(weights, bytes));
    for (size_t i = 0; i < contents->file_count; i++) {
        void *memory;
        WF_TRY(wf_system_map(&memory, contents->files[i].bytes));
        weights->files[i] = memory;
    }
    return WEFT_OK;
}

weft_status wf_weights_allocate(weft_weights **out, const char *manifest, size_t size) {
    weft_status status = begin(out, manifest, size);
    return end(out, status == WEFT_OK ? allocate_files(*out) : status);
}

weft_weights *wf_weights_share(const weft_weights *weights) {
    weft_weights *shared = (weft_weights *)weights;
    if (shared)
        shared->holders++;
    return shared;
}

void weft_weights_free(weft_weights *weights) {
    if (!weights || --weights->holders > 0)
        return;
    for (size_t i = 0; weights->files && i < weights->read->contents.file_count; i++)
        wf_system_unmap(weights->files[i], weights->read->contents.files[i].bytes);
    wf_free(weights->files);
    weft_manifest_free(weights->manifest);
    wf_free(weights);
}

/* The items are the tensors, and then the files' heads. */
static weft_status verify_item(size_t item, int worker, void *context) {
    (void)worker;
    const weft_weights *weights = context;
    const wf_sync_contents *contents = &weights->read->contents;
    if (item >= contents->tensor_count) {
        size_t index = item - contents->tensor_count;
        const wf_sync_file *file = &contents->files[index];
        if (XXH3_64bits(weights->files[index], (size_t)file->head_bytes) == file->head_checksum)
            return WEFT_OK;
        return wf_fail(WEFT_ERROR_FORMAT, "%s does not match its checksum", file->name);
    }
    const wf_sync_tensor *t = &contents->tensors[item];
    if (XXH3_64bits(wf_weights_at(weights, t), (size_t)t->bytes) == t->checksum)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_FORMAT, "tensor %s does not match its checksum", t->entry.name);
}

weft_status wf_weights_verify(const weft_weights *weights, int threads) {
    const wf_sync_contents *contents = &weights->read->contents;
    return wf_share_items(contents->tensor_count + contents->file_count,
                          wf_threads_for_bytes(threads, weights->read->tensor_bytes), verify_item,
                          (void *)weights);
}

weft_status weft_weights_get_info(weft_weights_info *out, const weft_weights *weights) {
    WF_REQUIRE(weights);
    weft_weights_info info = {.manifest = weights->manifest,
                              .route = weights->route,
                              .transferred_bytes = weights->transferred_bytes};
    return WF_STRUCT_OUT(out, info);
}

/* ---- The config and the tokenizer ---- */

weft_status wf_sync_store_file(const char *folder, const char *name, const void *bytes,
                               size_t size) {
    char *path = NULL, *parent = NULL;
    weft_status status;
    WF_CHECK(wf_path_join(&path, folder, name));
    WF_CHECK(wf_path_parent(&parent, path));
    WF_CHECK(wf_folder_make(parent));
    status = wf_file_store(path, bytes, size);
done:
    wf_free(parent);
    wf_free(path);
    return status;
}

static weft_status store_small_files(const weft_weights *weights, const char *folder) {
    const wf_sync_contents *contents = &weights->read->contents;
    for (size_t i = 0; i < contents->file_count; i++) {
        const wf_sync_file *file = &contents->files[i];
        /* An adapter's config would lead whoever opens the folder to a model somewhere else. */
        if (file->head_bytes == file->bytes && !wf_text_starts_with(file->name, "adapter_"))
            WF_TRY(wf_sync_store_file(folder, file->name, weights->files[i], (size_t)file->bytes));
    }
    return WEFT_OK;
}

weft_status wf_weights_with_folder(const weft_weights *weights,
                                   weft_status (*use)(const char *folder, void *user), void *user) {
    const char *parent = getenv("TMPDIR");
    char *folder;
    WF_TRY(wf_path_join(&folder, parent && parent[0] ? parent : "/tmp", "weft-weights-XXXXXX"));
    wf_failure failure = {0};
    if (mkdtemp(folder)) {
        weft_status status = store_small_files(weights, folder);
        wf_failure_keep(&failure, status == WEFT_OK ? use(folder, user) : status);
        if (wf_path_remove(folder) != WEFT_OK)
            wf_log_warning("%s", weft_last_error());
    } else {
        wf_failure_keep(&failure, wf_fail_system(errno, "cannot make %s (see TMPDIR)", folder));
    }
    wf_free(folder);
    return wf_failure_take(&failure);
}

static weft_status open_tokenizer(const char *folder, void *out) {
    return weft_tokenizer_open(out, folder);
}

weft_status weft_weights_open_tokenizer(weft_tokenizer **out, const weft_weights *weights) {
    WF_REQUIRE(out);
    *out = NULL;
    WF_REQUIRE(weights);
    if (!wf_sync_find_file(weights->read, "tokenizer.json"))
        return wf_fail(WEFT_ERROR_NOT_FOUND,
                       "version %" PRId64 " came without a tokenizer; set tokenizer.path",
                       weights->manifest->version);
    return wf_weights_with_folder(weights, open_tokenizer, out);
}
