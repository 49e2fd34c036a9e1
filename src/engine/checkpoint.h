/* Checkpoints on disk: named tensors, the engine's state as JSON, and the caller's metadata. This
 * layer keeps them whole; what they mean is the engine's business. */
#ifndef WF_ENGINE_CHECKPOINT_H
#define WF_ENGINE_CHECKPOINT_H

#include "io/json.h"
#include "spmd/tensor.h"

typedef struct wf_checkpoint_tensor {
    const char *group; /* "model", "gradient", or a slot of the optimizer; a file holds one group */
    const char *name;  /* the parameter's */
    const wf_tensor *tensor;
} wf_checkpoint_tensor;

typedef struct wf_checkpoint_contents {
    int64_t step;
    int64_t micro_step;
    const json_t *state;
    const char *metadata; /* or NULL */
    const wf_checkpoint_tensor *tensors;
    size_t tensor_count;
} wf_checkpoint_contents;

/* ---- Writing: `save` and `wait` from one thread at a time, `poll` from any ---- */

typedef struct wf_checkpoint_writer wf_checkpoint_writer;

/* `keep` is how many checkpoints a folder retains; 0 keeps all. */
weft_status wf_checkpoint_writer_open(wf_checkpoint_writer **out, int64_t keep);

/* Collective. From now on a save is too: it takes tensors on a mesh of the world's ranks, uses rank
 * 0's folder, state and metadata, and fails on every rank or on none. */
weft_status wf_checkpoint_writer_connect(wf_checkpoint_writer *writer, weft_world *world);

/* Finishes a write under way. Call `wait` first to hear how it went. */
void wf_checkpoint_writer_close(wf_checkpoint_writer *writer);

/* Waits for the previous write, copies `contents`, and returns while a thread writes the copy into
 * a new checkpoint in `folder`. When `direct` is set, or the copy would not fit in memory, it
 * writes from the tensors themselves before returning. Older checkpoints go only once the new one
 * is whole. If the previous write failed unheard, this returns that failure and saves nothing. */
weft_status wf_checkpoint_save(wf_checkpoint_writer *writer, const char *folder,
                               const wf_checkpoint_contents *contents, bool direct);

/* Each returns, once, the failure of a write in the background. Only `wait` blocks. */
weft_status wf_checkpoint_wait(wf_checkpoint_writer *writer);
weft_status wf_checkpoint_poll(wf_checkpoint_writer *writer);

/* ---- Reading ---- */

typedef struct wf_checkpoint wf_checkpoint;

/* `path` is a checkpoint or a folder of them, whose newest whole one is taken: the one saved last,
 * whatever its step. Every checksum is verified here. A damaged one is logged, passed over, and
 * never deleted, then or later. WEFT_ERROR_NOT_FOUND: there is none. WEFT_ERROR_FORMAT: all are
 * damaged. WEFT_ERROR_UNSUPPORTED: the newest has a later format version.
 * Collective over `ranks`, unless that is NULL: all get the one that rank 0 chooses at its `path`,
 * or the same failure. */
weft_status wf_checkpoint_open(wf_checkpoint **out, const char *path, wf_group *ranks);
void wf_checkpoint_close(wf_checkpoint *checkpoint);

/* The checkpoint's own. `tensors` is NULL, and `tensor_count` the number stored. */
const wf_checkpoint_contents *wf_checkpoint_describe(const wf_checkpoint *checkpoint);
const char *wf_checkpoint_path(const wf_checkpoint *checkpoint);
size_t wf_checkpoint_group_size(const wf_checkpoint *checkpoint, const char *group);

/* The first dimension of a stored tensor; 0 if there is none. */
int64_t wf_checkpoint_rows(const wf_checkpoint *checkpoint, const char *group, const char *name);

/* Fails with WEFT_ERROR_FORMAT unless each is stored, with the same global shape. */
weft_status wf_checkpoint_match(const wf_checkpoint *checkpoint,
                                const wf_checkpoint_tensor *tensors, size_t count);

/* Fills each tensor's local shard, once all match. Of failures, only WEFT_ERROR_IO may have changed
 * some. */
weft_status wf_checkpoint_read(const wf_checkpoint *checkpoint, const wf_checkpoint_tensor *tensors,
                               size_t count);

#endif
