/* A set of stored tensors, and reading their values. Reading is by pread: a mapping would count
 * against the resident set, and would turn a file that shrinks into a signal. */
#include "io/safetensors_set.h"

#include "base/memory.h"

#include <xxhash.h>

enum {
    WIDEN_BLOCK = 16384,     /* elements */
    CHECKSUM_BLOCK = 1 << 18 /* bytes; they stay in cache between the read and the hash */
};

weft_status wf_safetensors_new(wf_safetensors **out) {
    WF_TRY(WF_NEW(*out, 1));
    (*out)->places = json_object();
    if ((*out)->places)
        return WEFT_OK;
    wf_free(*out);
    *out = NULL;
    return wf_fail(WEFT_ERROR_MEMORY, "out of memory while opening tensors");
}

weft_status wf_safetensors_open(wf_safetensors **out, const char *path) {
    WF_TRY(wf_safetensors_new(out));
    weft_status status = wf_safetensors_add(*out, path);
    if (status != WEFT_OK) {
        wf_safetensors_close(*out);
        *out = NULL;
    }
    return status;
}

void wf_safetensors_close(wf_safetensors *tensors) {
    if (!tensors)
        return;
    for (size_t i = 0; i < tensors->file_count; i++) {
        wf_file_close(&tensors->files[i].file);
        json_decref(tensors->files[i].header);
    }
    json_decref(tensors->places);
    wf_free(tensors->files);
    wf_free(tensors->stored);
    wf_free(tensors);
}

size_t wf_safetensors_count(const wf_safetensors *tensors) {
    return tensors->count;
}

const wf_tensor_entry *wf_safetensors_at(const wf_safetensors *tensors, size_t index) {
    return index < tensors->count ? &tensors->stored[index].entry : NULL;
}

const wf_tensor_entry *wf_safetensors_find(const wf_safetensors *tensors, const char *name) {
    const json_t *place = json_object_get(tensors->places, name);
    return place ? wf_safetensors_at(tensors, (size_t)json_integer_value(place)) : NULL;
}

/* Reads elements that lie next to each other in the file. */
static weft_status read_run(float *out, const wf_file *file, const wf_safetensors_item *stored,
                            int64_t first, int64_t count) {
    wf_dtype dtype = stored->entry.dtype;
    int64_t size = wf_dtype_size(dtype), offset = stored->begin + first * size;
    if (dtype == WF_DTYPE_F32)
        return wf_file_read_at(out, (size_t)(count * size), file, offset);
    uint16_t block[WIDEN_BLOCK];
    for (int64_t done = 0; done < count; done += WIDEN_BLOCK) {
        size_t length = (size_t)wf_min(WIDEN_BLOCK, count - done);
        WF_TRY(wf_file_read_at(block, length * sizeof *block, file, offset + done * size));
        wf_dtype_widen(out + done, block, length, dtype);
    }
    return WEFT_OK;
}

weft_status wf_safetensors_read(float *out, const wf_safetensors *tensors,
                                const wf_tensor_entry *entry, const wf_box *box, int64_t first,
                                int64_t count) {
    const wf_safetensors_item *stored = (const wf_safetensors_item *)entry;
    const wf_file *file = &tensors->files[stored->file].file;
    if (entry->dtype == WF_DTYPE_OTHER)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "%s: tensor %s has the type %s; save the model as F32, BF16 or F16",
                       file->path, entry->name, stored->dtype_name);
    wf_box part = box ? *box : (wf_box){.shape = entry->shape};
    if (!wf_box_is_within(&part, &entry->shape) || first < 0 || count < 0 ||
        wf_size_add(first, count) > wf_shape_elements(&part.shape))
        return wf_fail(WEFT_ERROR_ARGUMENT, "%s: a read lies outside tensor %s, of shape %s",
                       file->path, entry->name, wf_shape_describe(&entry->shape).text);
    while (count > 0) {
        int64_t run = wf_box_run(&part, &entry->shape), length = wf_min(count, run - first % run);
        WF_TRY(read_run(out, file, stored, wf_box_locate(&part, &entry->shape, first), length));
        out += length;
        first += length;
        count -= length;
    }
    return WEFT_OK;
}

weft_status wf_safetensors_checksum(uint64_t *out, const wf_safetensors *tensors,
                                    const wf_tensor_entry *entry) {
    const wf_safetensors_item *stored = (const wf_safetensors_item *)entry;
    char *block;
    WF_TRY(WF_NEW(block, wf_min(CHECKSUM_BLOCK, stored->end - stored->begin)));
    weft_status status = WEFT_OK;
    XXH3_state_t *hash = XXH3_createState();
    if (!hash)
        WF_CHECK(wf_fail(WEFT_ERROR_MEMORY, "out of memory while checking %s", entry->name));
    XXH3_64bits_reset(hash);
    for (int64_t offset = stored->begin; offset < stored->end; offset += CHECKSUM_BLOCK) {
        size_t length = (size_t)wf_min(CHECKSUM_BLOCK, stored->end - offset);
        WF_CHECK(wf_file_read_at(block, length, &tensors->files[stored->file].file, offset));
        XXH3_64bits_update(hash, block, length);
    }
    *out = XXH3_64bits_digest(hash);
done:
    XXH3_freeState(hash);
    wf_free(block);
    return status;
}

uint64_t wf_safetensors_header_checksum(const wf_safetensors *tensors) {
    return tensors->files[0].header_checksum;
}
