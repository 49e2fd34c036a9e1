/* The files of one checkpoint. Which checkpoint, and when, is for others to say. */
#ifndef WF_ENGINE_CHECKPOINT_FILES_H
#define WF_ENGINE_CHECKPOINT_FILES_H

#include "engine/checkpoint_manifest.h"

/* Refuses what could not be written, or not read back. */
weft_status wf_checkpoint_check(const wf_checkpoint_contents *contents);

/* The elements of its local shard that this rank writes. Replicas share theirs out. */
typedef struct wf_owned_range {
    int64_t first, count;
} wf_owned_range;

wf_owned_range wf_checkpoint_owned(const wf_layout *layout);

/* Collective. Fills an empty draft, and on rank 0 sets the checksum of a stamp whose sequence is
 * given. `copies`, unless NULL, has each tensor's owned range in host memory, and then no device is
 * touched. Only rank 0 hears whether the manifest was written. */
weft_status wf_checkpoint_store(wf_manifest_stamp *stamp, wf_group *ranks, const char *draft,
                                const wf_checkpoint_contents *contents, float *const *copies);

/* Collective. Opens exactly this checkpoint and verifies all of it, a share on each rank.
 * WEFT_ERROR_FORMAT means that it is damaged; any other failure says nothing about that. */
weft_status wf_checkpoint_load(wf_checkpoint **out, wf_group *ranks, const char *path);

/* A stored piece is a value, which one rank's term of a sum is not. */
weft_status wf_checkpoint_check_placement(const wf_checkpoint_tensor *tensor);

#endif
