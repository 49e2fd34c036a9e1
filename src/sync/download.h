/* Getting versions from a publisher; docs/weight-sync.md gives the routes. */
#ifndef WF_SYNC_DOWNLOAD_H
#define WF_SYNC_DOWNLOAD_H

#include "sync/weights.h"

typedef struct wf_downloader wf_downloader;

weft_status wf_downloader_open(wf_downloader **out, const char *address, int threads,
                               bool (*should_stop)(void *user), void *user);
void wf_downloader_close(wf_downloader *downloader);

/* Waits a few seconds for a version other than `held`, which may be NULL, and gives it verified, or
 * NULL. After a broken connection, the next call goes on from the byte where this one stopped. */
weft_status wf_downloader_next(weft_weights **out, wf_downloader *downloader,
                               const weft_weights *held);

/* Bytes of versions that have arrived so far, used or not. */
int64_t wf_downloader_bytes(const wf_downloader *downloader);

#endif
