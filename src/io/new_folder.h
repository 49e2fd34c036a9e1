/* Folders that are made for work which may yet be refused, and must then leave no trace. */
#ifndef WF_IO_NEW_FOLDER_H
#define WF_IO_NEW_FOLDER_H

#include "base/error.h"

/* Where a run goes when run.dir is not set. */
#define WF_RUNS_FOLDER "runs"

/* Makes the folder and any missing above it. The topmost of those replaces `*first_made`, which
 * starts as NULL and is the caller's to wf_free. */
weft_status wf_folder_make_noting(char **first_made, const char *path);

/* Names a new folder in `parent` after the time, for the caller to wf_free. It is made as above,
 * unless `first_made` is NULL. */
weft_status wf_folder_make_dated(char **out, char **first_made, const char *parent);

/* Removes `path` and the folders above it up to `first_made`, as far as they are empty. */
weft_status wf_folder_unmake(const char *path, const char *first_made);

#endif
