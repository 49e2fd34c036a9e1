/* A folder of checkpoints: their names, which is newest, adding one and pruning the rest. */
#ifndef WF_ENGINE_CHECKPOINT_FOLDER_H
#define WF_ENGINE_CHECKPOINT_FOLDER_H

#include "engine/checkpoint_crew.h"

/* How many checkpoints to retain, and what is known of those seen so far, so that each is verified
 * at most once. Zeroed, it keeps all. */
typedef struct wf_retention {
    int64_t keep;
    struct wf_inspection *verdicts;
    size_t verdict_count, verdict_capacity;
    uint64_t damage_reports; /* the process's count when the verdicts were last known to hold */
} wf_retention;

void wf_retention_release(wf_retention *retention);

/* Collective. Publishes the crew's contents as the newest in rank 0's folder, then prunes. */
weft_status wf_checkpoint_folder_add(wf_retention *retention, const char *folder,
                                     const wf_crew *crew);

#endif
