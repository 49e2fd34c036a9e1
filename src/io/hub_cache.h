/* One repository's place in the Hugging Face cache:
 *
 *   models--org--name/blobs/HASH              contents, named by the hub's ETag
 *   models--org--name/snapshots/COMMIT/FILE   a link to a blob
 *   models--org--name/.no_exist/COMMIT/FILE   says that the commit has no such file
 *   models--org--name/refs/REVISION           the commit that it last stood for
 *   .locks/models--org--name/HASH.lock        held by whoever downloads that blob */
#ifndef WF_IO_HUB_CACHE_H
#define WF_IO_HUB_CACHE_H

#include "io/hub.h"
#include "io/hub_client.h"

/* Zeroed, it holds nothing. */
typedef struct wf_hub_cache {
    char *folder, *locks;
    char commit[WF_COMMIT_LENGTH + 1]; /* what the functions below are about */
} wf_hub_cache;

/* Makes nothing on disk. Release `out` even after a failure. */
weft_status wf_hub_cache_find(wf_hub_cache *out, const char *id);
void wf_hub_cache_release(wf_hub_cache *cache);

/* HF_TOKEN, or the one that a login stored, or NULL. `*out` is the caller's to wf_free. */
weft_status wf_hub_read_token(char **out);

/* Sets the commit, or empties it if the cache does not know the revision. */
weft_status wf_hub_cache_read_ref(wf_hub_cache *cache, const char *revision);
weft_status wf_hub_cache_write_ref(const wf_hub_cache *cache, const char *revision);

/* `*out` is the caller's to wf_free. */
weft_status wf_hub_cache_snapshot(char **out, const wf_hub_cache *cache);

typedef enum wf_hub_presence {
    WF_HUB_UNKNOWN,
    WF_HUB_PRESENT,
    WF_HUB_ABSENT
} wf_hub_presence;

weft_status wf_hub_cache_look(wf_hub_presence *out, const wf_hub_cache *cache, const char *name);

/* It only saves asking again, so a cache that cannot be written does without. */
void wf_hub_cache_mark_absent(const wf_hub_cache *cache, const char *name);

/* Puts the file at `route`, which `described` describes, into the snapshot. A blob that is not
 * there yet is downloaded, from where an earlier try stopped, and checked by size and hash. */
weft_status wf_hub_cache_download(const wf_hub_cache *cache, wf_hub_client *client,
                                  const char *route, const char *name,
                                  const wf_hub_reply *described);

#endif
