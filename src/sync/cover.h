/* What makes a version's shards a Hugging Face folder: the config and the tokenizer, which are kept
 * in memory from one version to the next, the index, and the manifest. */
#ifndef WF_SYNC_COVER_H
#define WF_SYNC_COVER_H

#include "sync/layout.h"

/* Zeroed, it is empty. */
typedef struct wf_sync_cover {
    struct wf_cover_file {
        char *name;
        wf_buffer bytes;
    } * files;
    size_t count, capacity;
} wf_sync_cover;

/* Replaces the cover with what `write` puts in a passing folder inside `folder`. On failure it is
 * empty. */
weft_status wf_sync_cover_collect(wf_sync_cover *cover, const char *folder,
                                  weft_status (*write)(const char *folder, void *user), void *user);
void wf_sync_cover_release(wf_sync_cover *cover);

/* Writes and flushes all but the shards, and gives the manifest's text. */
weft_status wf_sync_cover_write(wf_buffer *manifest, const wf_sync_cover *cover,
                                const wf_sync_layout *layout, const char *draft, int64_t version,
                                int64_t step);

#endif
