/* The files of one checkpoint. Which checkpoint, and when, is for others to say. */
#ifndef WF_ENGINE_CHECKPOINT_FILES_H
#define WF_ENGINE_CHECKPOINT_FILES_H

#include "engine/checkpoint_manifest.h"

/* Refuses what could not be written, or not read back. */
weft_status wf_checkpoint_check(const wf_checkpoint_contents *contents);

/* Fills an empty draft, and sets the checksum of a stamp whose sequence is given. `copies`, unless
 * NULL, has each tensor's local shard in host memory, and then no device is touched. */
weft_status wf_checkpoint_store(wf_manifest_stamp *stamp, const char *draft,
                                const wf_checkpoint_contents *contents, float *const *copies);

/* Opens exactly this checkpoint and verifies all of it. WEFT_ERROR_FORMAT means that it is damaged;
 * any other failure says nothing about that. */
weft_status wf_checkpoint_load(wf_checkpoint **out, const char *path);

/* A stored piece is a value, which one rank's term of a sum is not. */
weft_status wf_checkpoint_check_placement(const wf_checkpoint_tensor *tensor);

#endif
