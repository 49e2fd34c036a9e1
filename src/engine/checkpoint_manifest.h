/* A checkpoint's manifest.json, whose format docs/checkpoints.md sets out. */
#ifndef WF_ENGINE_CHECKPOINT_MANIFEST_H
#define WF_ENGINE_CHECKPOINT_MANIFEST_H

#include "engine/checkpoint.h"
#include "io/dtype.h"

#define WF_MANIFEST_NAME "manifest.json"
#define WF_SEQUENCE_UNKNOWN INT64_MAX

/* Whether a count of steps or rows is one that a run can go on adding to. */
static inline bool wf_manifest_allows_count(int64_t count) {
    return count >= 0 && count < INT64_C(1) << 53;
}

typedef struct wf_manifest_file {
    const char *name;
    uint64_t header_checksum;
} wf_manifest_file;

/* A box of a tensor, stored in a file under the tensor's name. */
typedef struct wf_manifest_piece {
    size_t file;
    wf_box box;
    uint64_t checksum;
} wf_manifest_piece;

typedef struct wf_manifest_tensor {
    const char *group, *name;
    wf_dtype dtype;
    wf_shape shape; /* global */
    size_t first_piece, piece_count;
} wf_manifest_tensor;

/* What tells one checkpoint from another, and can be had without parsing the manifest. */
typedef struct wf_manifest_stamp {
    int64_t sequence; /* rises with each save into a folder */
    uint64_t checksum;
} wf_manifest_stamp;

/* Zeroed, it is empty. It owns its three arrays. */
typedef struct wf_manifest {
    json_t *root; /* of a loaded one: owns the strings and the state */
    wf_manifest_stamp stamp;
    wf_checkpoint_contents contents; /* but for its `tensors` */
    wf_manifest_file *files;
    wf_manifest_tensor *tensors;
    wf_manifest_piece *pieces;
    size_t file_count, piece_count;
} wf_manifest;

void wf_manifest_release(wf_manifest *manifest);

/* Writes it into a checkpoint's draft, and sets the stamp's checksum. */
weft_status wf_manifest_store(wf_manifest *manifest, const char *checkpoint);

/* Both give WEFT_ERROR_FORMAT for one that is damaged or missing, and WEFT_ERROR_UNSUPPORTED for a
 * later format. Even then `peek` sets the sequence, if only to WF_SEQUENCE_UNKNOWN. */
weft_status wf_manifest_peek(wf_manifest_stamp *out, const char *checkpoint);
weft_status wf_manifest_load(wf_manifest *out, const char *checkpoint);

/* In a loaded manifest. NULL when there is none. */
const wf_manifest_tensor *wf_manifest_find(const wf_manifest *manifest, const char *group,
                                           const char *name);

#endif
