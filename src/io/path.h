/* Paths and folders. */
#ifndef WF_IO_PATH_H
#define WF_IO_PATH_H

#include "base/error.h"

/* Each `*out` is the caller's to wf_free. */
weft_status wf_path_join(char **out, const char *folder, const char *name);
weft_status wf_path_parent(char **out, const char *path);

/* For a path that is used later, when the host program may have changed its working folder. */
weft_status wf_path_absolute(char **out, const char *path);

/* Whether `name` is one entry of a folder, so that joining it cannot lead out of that folder. */
bool wf_path_is_plain_name(const char *name);

/* Links are followed. */
bool wf_path_exists(const char *path);
bool wf_path_is_folder(const char *path);
bool wf_folder_has(const char *folder, const char *name);

/* Makes the folder and any missing above it. */
weft_status wf_folder_make(const char *path);

/* Zeroed, it is empty. */
typedef struct wf_names {
    char **items;
    size_t count;
    size_t capacity;
} wf_names;

weft_status wf_names_add(wf_names *names, const char *name);
void wf_names_release(wf_names *names);

/* The folder's entries in byte order, without "." and "..". */
weft_status wf_folder_list(wf_names *out, const char *path);

/* Removes a file, or a folder and all in it, without following links. A missing path is fine. */
weft_status wf_path_remove(const char *path);

#endif
