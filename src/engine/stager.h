/* Staging weights in sync.dir: the engine's thread copies each tensor to the rank that owns it, and
 * a thread that lives for one version does the rest. Every function is collective, and fails on all
 * ranks or on none. */
#ifndef WF_ENGINE_STAGER_H
#define WF_ENGINE_STAGER_H

#include "config/settings.h"
#include "model/model.h"

#include <weft/sync.h>

typedef struct wf_stager wf_stager;

/* Takes the folder, and starts publishing it if the settings ask for that. */
weft_status wf_stager_open(wf_stager **out, const wf_sync_settings *settings, wf_dtype dtype,
                           const weft_model *model, wf_group *ranks, int threads);

/* Waits for the version under way, and for those who are fetching it. Not collective. */
void wf_stager_close(wf_stager *stager);

/* Waits for the version before, and returns once `weights` (by parameter) are copied. */
weft_status wf_stager_stage(weft_manifest **out, wf_stager *stager, const wf_tensor *weights,
                            int64_t step);

/* Returns a failure to publish, once. These two take NULL. */
weft_status wf_stager_wait(wf_stager *stager);
const char *wf_stager_url(const wf_stager *stager);

#endif
