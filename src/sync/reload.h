/* Telling other projects' servers to load each new version from its folder. Each server has a
 * thread, so one that fails or hangs holds up neither training nor the others: it is reported,
 * tried again, and skips to the newest version. */
#ifndef WF_SYNC_RELOAD_H
#define WF_SYNC_RELOAD_H

#include "config/settings.h"

typedef struct wf_reloader wf_reloader;

/* For the servers in sync.sglang and sync.vllm, of which there may be none. */
weft_status wf_reloader_open(wf_reloader **out, const wf_sync_settings *settings,
                             const char *folder);

/* First lets each server that has not been told of the newest version hear of it once. */
void wf_reloader_close(wf_reloader *reloader);

/* Never waits. */
void wf_reloader_announce(wf_reloader *reloader, int64_t version);

/* Whether a server may be reading that version's folder. */
bool wf_reloader_is_using(int64_t version, void *reloader);

#endif
