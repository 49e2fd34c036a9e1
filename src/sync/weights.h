/* One version's files in memory: mapped from its folder, or filled by a download. */
#ifndef WF_SYNC_WEIGHTS_H
#define WF_SYNC_WEIGHTS_H

#include "sync/promise.h"

struct weft_weights {
    atomic_int holders;
    weft_manifest *manifest;
    const wf_sync_manifest *read; /* that manifest's */
    unsigned char **files;        /* as the manifest lists them; each starts a page */
    const char *route;
    int64_t transferred_bytes;
};

/* Neither verifies anything but the manifest and, for the first, the files' sizes. */
weft_status wf_weights_map(weft_weights **out, const char *version_folder);
weft_status wf_weights_allocate(weft_weights **out, const char *manifest, size_t size);

/* As wf_weights_map, for whoever may be on another host than the trainer. Once that removes a file
 * from a network file system, touching a mapping of it can end the process, so there it is read. */
weft_status wf_weights_map_or_read(weft_weights **out, const char *version_folder);

/* One more holder, who calls weft_weights_free. NULL gives NULL. */
weft_weights *wf_weights_share(const weft_weights *weights);

static inline unsigned char *wf_weights_at(const weft_weights *weights, const wf_sync_tensor *t) {
    return weights->files[t->file] + t->offset;
}

/* Holds every byte against the manifest's checksums. */
weft_status wf_weights_verify(const weft_weights *weights, int threads);

/* Calls `use` with a folder that holds the files without tensors, for the length of that call. */
weft_status wf_weights_with_folder(const weft_weights *weights,
                                   weft_status (*use)(const char *folder, void *user), void *user);

/* Writes and flushes a file whose name may lead one folder down. */
weft_status wf_sync_store_file(const char *folder, const char *name, const void *bytes,
                               size_t size);

#endif
