#include "sync/cover.h"

#include "base/memory.h"
#include "io/path.h"
#include "io/publish.h"
#include "sync/weights.h"

#include <string.h>
#include <xxhash.h>

enum {
    LARGEST_FILE = 1 << 30
};

/* A file's name is its path without the first `root_length` bytes. */
static weft_status add_path(wf_sync_cover *cover, const char *path, size_t root_length) {
    if (!wf_path_is_folder(path)) {
        WF_TRY(WF_RESERVE(cover->files, cover->capacity, cover->count + 1));
        struct wf_cover_file *file = &cover->files[cover->count++];
        *file = (struct wf_cover_file){0};
        WF_TRY(wf_text_copy(&file->name, path + root_length));
        return wf_file_load(&file->bytes, path, LARGEST_FILE);
    }
    wf_names names;
    WF_TRY(wf_folder_list(&names, path));
    weft_status status = WEFT_OK;
    for (size_t i = 0; status == WEFT_OK && i < names.count; i++) {
        char *inner;
        if ((status = wf_path_join(&inner, path, names.items[i])) == WEFT_OK)
            status = add_path(cover, inner, root_length);
        wf_free(inner);
    }
    wf_names_release(&names);
    return status;
}

weft_status wf_sync_cover_collect(wf_sync_cover *cover, const char *folder,
                                  weft_status (*write)(const char *folder, void *user),
                                  void *user) {
    wf_sync_cover_release(cover);
    char *path;
    WF_TRY(wf_path_join(&path, folder, "configs"));
    wf_draft draft;
    weft_status status;
    WF_CHECK(wf_draft_begin(&draft, path, true));
    WF_CHECK(write(draft.path, user));
    status = add_path(cover, draft.path, strlen(draft.path) + 1);
done:
    if (status != WEFT_OK)
        wf_sync_cover_release(cover);
    wf_draft_end(&draft);
    wf_free(path);
    return status;
}

void wf_sync_cover_release(wf_sync_cover *cover) {
    for (size_t i = 0; i < cover->count; i++) {
        wf_free(cover->files[i].name);
        wf_buffer_release(&cover->files[i].bytes);
    }
    wf_free(cover->files);
    *cover = (wf_sync_cover){0};
}

static void list_file(wf_sync_contents *contents, const char *name, const wf_buffer *head,
                      int64_t bytes) {
    contents->files[contents->file_count++] =
        (wf_sync_file){name, bytes, (int64_t)head->length, XXH3_64bits(head->data, head->length)};
}

static weft_status add_file(wf_sync_contents *contents, const char *draft, const char *name,
                            const wf_buffer *bytes) {
    list_file(contents, name, bytes, (int64_t)bytes->length);
    return wf_sync_store_file(draft, name, bytes->data, bytes->length);
}

weft_status wf_sync_cover_write(wf_buffer *manifest, const wf_sync_cover *cover,
                                const wf_sync_layout *layout, const char *draft, int64_t version,
                                int64_t step) {
    wf_sync_contents contents = {version, step, .tensors = layout->tensors,
                                 .tensor_count = layout->tensor_count};
    wf_shard_name *names = NULL;
    wf_buffer index = {0};
    weft_status status;
    WF_CHECK(WF_NEW(contents.files, layout->shard_count + cover->count + 1));
    WF_CHECK(WF_NEW(names, layout->shard_count));
    for (size_t i = 0; i < layout->shard_count; i++) {
        names[i] = wf_sync_shard_name(layout, i, version);
        list_file(&contents, names[i].text, &layout->shards[i].header, layout->shards[i].bytes);
    }
    for (size_t i = 0; i < cover->count; i++)
        WF_CHECK(add_file(&contents, draft, cover->files[i].name, &cover->files[i].bytes));
    if (layout->shard_count > 1) {
        WF_CHECK(wf_sync_layout_format_index(&index, layout, version));
        WF_CHECK(add_file(&contents, draft, WF_WEIGHTS_INDEX, &index));
    }
    WF_CHECK(wf_sync_manifest_format(manifest, &contents));
    status = wf_sync_store_file(draft, WF_SYNC_MANIFEST, manifest->data, manifest->length);
done:
    wf_buffer_release(&index);
    wf_free(names);
    wf_free(contents.files);
    return status;
}
