/* Publishing: what others will read is written aside, flushed, and renamed into place, so that a
 * crash leaves the old version or the new one and never a part. Two writers of one path must be
 * kept apart by a lock. */
#ifndef WF_IO_PUBLISH_H
#define WF_IO_PUBLISH_H

#include "io/file.h"

/* Drafts are the destination plus this. Readers pass them over; the next writer clears them. */
#define WF_DRAFT_SUFFIX ".partial"

/* Zeroed, it holds nothing. */
typedef struct wf_draft {
    char *path; /* write here, and flush each file */
    char *destination;
} wf_draft;

/* Makes the destination's parent, clears an abandoned draft, and for a folder makes an empty one.
 */
weft_status wf_draft_begin(wf_draft *out, const char *destination, bool is_folder);

/* Moves the draft into place, replacing what is there. */
weft_status wf_draft_publish(wf_draft *draft);

/* Always call this. It removes a draft that was not published, and keeps the current message. */
void wf_draft_end(wf_draft *draft);

weft_status wf_publish_file(const char *path, const void *bytes, size_t size);

/* Gives a published path another name, which a later wf_draft_publish beside it flushes. */
weft_status wf_path_move(const char *from, const char *to);

/* Flushes a folder's list of entries, so that a file made in it is still there after a crash. */
weft_status wf_folder_sync(const char *path);

/* Removes a published path such that a crash leaves it whole or gone. */
weft_status wf_unpublish(const char *path);

/* The empty file that a lock leaves in its folder. */
#define WF_LOCK_NAME ".lock"

/* Makes the folder if need be and holds it until wf_file_close. Without `wait`, fails with
 * WEFT_ERROR_BUSY while another holds it. The system lets go when the process dies. */
weft_status wf_folder_lock(wf_file *out, const char *folder, bool wait);

#endif
