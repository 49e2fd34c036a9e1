/* The cache on disk: folders of derived files, named by the content that they came from. Any number
 * of processes may share it. An entry is whole or absent, and is checked before every use. */
#ifndef WF_DATA_CACHE_H
#define WF_DATA_CACHE_H

#include "data/digest.h"

typedef struct wf_cache_entry {
    const char *root; /* data.cache_dir, or NULL for the user's cache folder */
    const char *kind; /* starts the entry's name */
    wf_digest key;    /* of everything that the files depend on but Weft's version */

    /* Writes and flushes the entry's files in an empty folder. */
    weft_status (*build)(const char *folder, void *user);
    void *user;
} wf_cache_entry;

/* Gives the entry's folder, for the caller to wf_free, building it if it is missing or damaged.
 * While another process builds the same entry, this one waits. */
weft_status wf_cache_fetch(char **folder, const wf_cache_entry *entry);

#endif
