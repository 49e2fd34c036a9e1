/* A sync folder: version-00000001/, version-00000002/, ... and the link `latest`. A version's files
 * are never changed or used again, so removing them harms no reader that has them open. */
#ifndef WF_SYNC_FOLDER_H
#define WF_SYNC_FOLDER_H

#include "io/path.h"
#include "io/publish.h"

/* Where the next version is put together. */
#define WF_SYNC_DRAFT "next" WF_DRAFT_SUFFIX

/* ---- For the one writer ---- */

/* Holds the folder against other writers until `lock` is closed, clears what a killed one left, and
 * gives a number above any that the folder has. */
weft_status wf_sync_folder_take(wf_file *lock, int64_t *next_version, const char *folder);

/* `*out` is the caller's to free. */
weft_status wf_sync_version_path(char **out, const char *folder, int64_t version);

/* Makes the draft, whose files are flushed, that version and then the latest. */
weft_status wf_sync_folder_publish(const char *folder, int64_t version);

/* Removes all but the `keep` newest versions (0 keeps all) and those that are in use. */
weft_status wf_sync_folder_prune(const char *folder, int64_t keep,
                                 bool (*is_in_use)(int64_t version, void *user), void *user);

/* ---- For readers ---- */

/* The paths of the versions, oldest first. Release the list even after a failure. */
weft_status wf_sync_folder_list(wf_names *out, const char *folder);

/* Changes whenever `latest` leads to another manifest, even under the same number. All zeros while
 * there is none. It costs one or two system calls. */
typedef struct wf_sync_stamp {
    int64_t inode, bytes, seconds, nanoseconds;
} wf_sync_stamp;

wf_sync_stamp wf_sync_folder_stamp(const char *folder);
bool wf_sync_stamp_equal(wf_sync_stamp a, wf_sync_stamp b);

/* Where `latest` leads now, for the caller to free. A version's own folder stands for itself. */
weft_status wf_sync_folder_latest(char **out, const char *folder);

#endif
