/* Safetensors files. In memory values are fp32; on disk they may be fp32, bf16 or fp16. */
#ifndef WF_IO_SAFETENSORS_H
#define WF_IO_SAFETENSORS_H

#include "base/error.h"
#include "base/shape.h"

typedef enum wf_dtype {
    WF_DTYPE_F32,
    WF_DTYPE_BF16,
    WF_DTYPE_F16,
    WF_DTYPE_OTHER /* listed, but reading it is an error that names its type */
} wf_dtype;

typedef struct wf_tensor_entry {
    const char *name;
    wf_dtype dtype;
    wf_shape shape;
} wf_tensor_entry;

/* ---- Reading ---- */

typedef struct wf_safetensors wf_safetensors;

/* Opens one file, and checks its whole header against its size. */
weft_status wf_safetensors_open(wf_safetensors **out, const char *path);

/* Opens a Hugging Face folder's weights as one set: model.safetensors, or the shards that
 * model.safetensors.index.json names. */
weft_status wf_safetensors_open_folder(wf_safetensors **out, const char *folder);
void wf_safetensors_close(wf_safetensors *tensors);

/* Entries are the set's own. `find` gives NULL when there is none. */
size_t wf_safetensors_count(const wf_safetensors *tensors);
const wf_tensor_entry *wf_safetensors_at(const wf_safetensors *tensors, size_t index);
const wf_tensor_entry *wf_safetensors_find(const wf_safetensors *tensors, const char *name);

/* Reads elements [first, first + count) of `box` (NULL: the whole tensor), in row-major order,
 * and no other bytes. */
weft_status wf_safetensors_read(float *out, const wf_safetensors *tensors,
                                const wf_tensor_entry *entry, const wf_box *box, int64_t first,
                                int64_t count);

/* ---- Writing ---- */

/* Gives elements [first, first + count) of entry `index`. Calls come in the file's order. */
typedef weft_status (*wf_tensor_source)(float *out, size_t index, int64_t first, int64_t count,
                                        void *user);

/* Writes and flushes a file, in place and through a small buffer, rounding to nearest even. A
 * finite value that fp16 cannot hold is an error. `checksums`, unless NULL, gets the XXH3-64 of
 * each entry's stored bytes. */
weft_status wf_safetensors_write(uint64_t *checksums, const char *path,
                                 const wf_tensor_entry *entries, size_t count,
                                 wf_tensor_source source, void *user);

#endif
