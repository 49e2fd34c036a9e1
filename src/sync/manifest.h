/* manifest.json: what one version of the weights holds, and where. */
#ifndef WF_SYNC_MANIFEST_H
#define WF_SYNC_MANIFEST_H

#include "io/json.h"
#include "io/safetensors.h"

#include <weft/sync.h>

#define WF_SYNC_MANIFEST "manifest.json"

enum {
    WF_SYNC_LARGEST_MANIFEST = 128 << 20
};

/* A file is a head and then tensors, end to end. One without tensors is all head. */
typedef struct wf_sync_file {
    const char *name;
    int64_t bytes, head_bytes;
    uint64_t head_checksum;
} wf_sync_file;

typedef struct wf_sync_tensor {
    wf_tensor_entry entry;
    size_t file;
    int64_t offset, bytes;
    uint64_t checksum;
} wf_sync_tensor;

typedef struct wf_sync_contents {
    int64_t version, step;
    wf_sync_file *files;
    size_t file_count;
    wf_sync_tensor *tensors;
    size_t tensor_count;
} wf_sync_contents;

/* "fp32" and "bf16", the types that can be staged. Any other name gives WF_DTYPE_OTHER. */
const char *wf_sync_dtype_name(wf_dtype dtype);
wf_dtype wf_sync_dtype_from_name(const char *name);

/* Of the tensors' names, types, shapes and checksums, in whatever order they are given. */
weft_status wf_sync_digest(char out[WEFT_DIGEST_SIZE], const wf_sync_tensor *tensors, size_t count);

weft_status wf_sync_manifest_format(wf_buffer *out, const wf_sync_contents *contents);

/* A manifest that was read. Zeroed, it is empty. */
typedef struct wf_sync_manifest {
    wf_sync_contents contents; /* with the tensors in the order of their names, all of one type */
    char digest[WEFT_DIGEST_SIZE];
    char id[WEFT_DIGEST_SIZE]; /* a checksum of all the rest, so it tells any two versions apart */
    int64_t tensor_bytes;
    wf_buffer text;
    json_t *json; /* owns the names */
} wf_sync_manifest;

/* Trusts nothing: after it, names stay inside a folder, sizes fit shapes, and heads and tensors
 * cover their files exactly. Release `out` whatever the result. */
weft_status wf_sync_manifest_parse(wf_sync_manifest *out, const char *text, size_t size);
void wf_sync_manifest_release(wf_sync_manifest *manifest);

/* NULL if there is none. */
const wf_sync_tensor *wf_sync_find_tensor(const wf_sync_manifest *manifest, const char *name);
const wf_sync_file *wf_sync_find_file(const wf_sync_manifest *manifest, const char *name);

#endif
