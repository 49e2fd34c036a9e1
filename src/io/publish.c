#include "io/publish.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"
#include "io/path.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

weft_status wf_folder_sync(const char *path) {
    wf_file folder;
    WF_TRY(wf_file_open(&folder, path, WF_FILE_READ));
    weft_status status = wf_file_sync(&folder);
    wf_file_close(&folder);
    return status;
}

static weft_status on_parent(const char *path, weft_status (*action)(const char *parent)) {
    char *parent;
    WF_TRY(wf_path_parent(&parent, path));
    weft_status status = action(parent);
    wf_free(parent);
    return status;
}

weft_status wf_path_move(const char *from, const char *to) {
    if (rename(from, to) != 0)
        return wf_fail_system(errno, "cannot move %s to %s", from, to);
    return WEFT_OK;
}

weft_status wf_draft_begin(wf_draft *out, const char *destination, bool is_folder) {
    *out = (wf_draft){0};
    size_t length = strlen(destination);
    while (length > 1 && destination[length - 1] == '/')
        length--;
    WF_TRY(wf_text_format(&out->destination, "%.*s", (int)length, destination));
    WF_TRY(wf_text_format(&out->path, "%s" WF_DRAFT_SUFFIX, out->destination));
    WF_TRY(on_parent(out->path, wf_folder_make));
    WF_TRY(wf_path_remove(out->path));
    return is_folder ? wf_folder_make(out->path) : WEFT_OK;
}

/* rename cannot replace a folder. Where the two cannot be exchanged either, a crash between the
 * moves leaves the old one under the name `aside`. */
static weft_status replace_folder(const wf_draft *draft) {
    if (wf_system_exchange(draft->path, draft->destination))
        return WEFT_OK;
    char *aside;
    WF_TRY(wf_text_format(&aside, "%s.previous" WF_DRAFT_SUFFIX, draft->destination));
    weft_status status;
    WF_CHECK(wf_path_remove(aside));
    WF_CHECK(wf_path_move(draft->destination, aside));
    status = wf_path_move(draft->path, draft->destination);
    if (status == WEFT_OK)
        status = wf_path_move(aside, draft->path);
    else
        (void)rename(aside, draft->destination); /* the first failure is the one to report */
done:
    wf_free(aside);
    return status;
}

weft_status wf_draft_publish(wf_draft *draft) {
    bool is_folder = wf_path_is_folder(draft->path);
    if (is_folder)
        WF_TRY(wf_folder_sync(draft->path));
    if (is_folder && wf_path_is_folder(draft->destination))
        WF_TRY(replace_folder(draft));
    else
        WF_TRY(wf_path_move(draft->path, draft->destination));
    return on_parent(draft->destination, wf_folder_sync);
}

void wf_draft_end(wf_draft *draft) {
    wf_failure current = {0};
    wf_failure_keep(&current, WEFT_ERROR_IO);
    /* After publishing, the draft's path holds nothing or the version that was replaced. */
    if (draft->path && wf_path_exists(draft->path) && wf_path_remove(draft->path) != WEFT_OK)
        wf_log_warning("%s", weft_last_error());
    wf_failure_take(&current);
    wf_free(draft->path);
    wf_free(draft->destination);
    *draft = (wf_draft){0};
}

weft_status wf_publish_file(const char *path, const void *bytes, size_t size) {
    wf_draft draft;
    weft_status status;
    WF_CHECK(wf_draft_begin(&draft, path, false));
    WF_CHECK(wf_file_store(draft.path, bytes, size));
    status = wf_draft_publish(&draft);
done:
    wf_draft_end(&draft);
    return status;
}

weft_status wf_unpublish(const char *path) {
    wf_draft draft;
    weft_status status = wf_draft_begin(&draft, path, false);
    if (status == WEFT_OK)
        status = wf_path_move(draft.destination, draft.path);
    wf_draft_end(&draft);
    return status;
}

weft_status wf_folder_lock(wf_file *out, const char *folder, bool wait) {
    *out = (wf_file){0};
    WF_TRY(wf_folder_make(folder));
    /* A file, because network file systems lock only what is open for writing. */
    char *path;
    WF_TRY(wf_path_join(&path, folder, WF_LOCK_NAME));
    weft_status status = wf_file_open(out, path, WF_FILE_APPEND);
    wf_free(path);
    WF_TRY(status);
    int error_number = wf_system_lock(out->descriptor, wait);
    if (error_number == 0)
        return WEFT_OK;
    wf_file_close(out);
    if (error_number == EWOULDBLOCK)
        return wf_fail(WEFT_ERROR_BUSY,
                       "%s is in use by another run; let that one end, or choose another folder",
                       folder);
    return wf_fail_system(error_number, "cannot lock %s", folder);
}
