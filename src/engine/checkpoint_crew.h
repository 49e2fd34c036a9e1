/* Rank 0 alone looks at a folder of checkpoints and decides; the others do as it says. So ranks
 * cannot disagree about the folder, and rank 0 may fail at any point between two orders. */
#ifndef WF_ENGINE_CHECKPOINT_CREW_H
#define WF_ENGINE_CHECKPOINT_CREW_H

#include "engine/checkpoint_files.h"

typedef struct wf_crew {
    wf_group *ranks;
    const wf_checkpoint_contents *contents; /* these two are wf_checkpoint_store's */
    float *const *copies;
} wf_crew;

/* ---- Rank 0 ---- */

/* wf_checkpoint_load and wf_checkpoint_store, on every rank. */
weft_status wf_crew_load(wf_checkpoint **out, const wf_crew *crew, const char *path);
weft_status wf_crew_store(wf_manifest_stamp *stamp, const wf_crew *crew, const char *draft);

/* Ends the work, and makes `status` everyone's. */
weft_status wf_crew_dismiss(const wf_crew *crew, weft_status status);

/* ---- The others ---- */

/* Works until dismissed. `*loaded`, unless NULL, gets what the last load gave, even on failure. */
weft_status wf_crew_follow(wf_checkpoint **loaded, const wf_crew *crew);

#endif
