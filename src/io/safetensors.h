/* Safetensors files. In memory values are fp32; on disk they may be fp32, bf16 or fp16. */
#ifndef WF_IO_SAFETENSORS_H
#define WF_IO_SAFETENSORS_H

#include "base/shape.h"
#include "base/text.h"
#include "io/dtype.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "values are stored as they are in memory");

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

#define WF_WEIGHTS_FILE "model.safetensors"
#define WF_WEIGHTS_INDEX "model.safetensors.index.json"

/* For a model, given by its folder or id, that has its weights only in such a file. */
bool wf_is_pickled_weights(const char *name);
weft_status wf_refuse_pickled_weights(const char *model, const char *name);

/* Entries are the set's own. `find` gives NULL when there is none. */
size_t wf_safetensors_count(const wf_safetensors *tensors);
const wf_tensor_entry *wf_safetensors_at(const wf_safetensors *tensors, size_t index);
const wf_tensor_entry *wf_safetensors_find(const wf_safetensors *tensors, const char *name);

/* Reads elements [first, first + count) of `box` (NULL: the whole tensor), in row-major order,
 * and no other bytes. */
weft_status wf_safetensors_read(float *out, const wf_safetensors *tensors,
                                const wf_tensor_entry *entry, const wf_box *box, int64_t first,
                                int64_t count);

/* XXH3-64 of an entry's stored bytes, and of all that comes before the data in the set's first
 * file. Together they cover every byte of a file. */
weft_status wf_safetensors_checksum(uint64_t *out, const wf_safetensors *tensors,
                                    const wf_tensor_entry *entry);
uint64_t wf_safetensors_header_checksum(const wf_safetensors *tensors);

/* ---- Writing ---- */

/* What comes before the data of these entries, padded to a multiple of `alignment` bytes. `out`
 * arrives empty. */
weft_status wf_safetensors_format_header(wf_buffer *out, const wf_tensor_entry *entries,
                                         size_t count, size_t alignment);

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
