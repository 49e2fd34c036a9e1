#include "io/safetensors.h"

#include "base/memory.h"
#include "io/file.h"
#include "io/json.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

enum {
    BLOCK = 1 << 17, /* elements; they stay in cache from the source to the hash to the file */
    ALIGNMENT = 8
};

typedef struct writer {
    wf_file file;
    wf_tensor_source source;
    void *user;
    XXH3_state_t *hash; /* NULL when no checksums are wanted */
    float values[BLOCK];
    uint16_t narrowed[BLOCK];
} writer;

static weft_status describe(json_t *header, const wf_tensor_entry *entry, int64_t *offset) {
    if (entry->dtype == WF_DTYPE_OTHER || !wf_json_is_utf8(entry->name) ||
        json_object_get(header, entry->name))
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "tensor %s needs a name of its own, in UTF-8, and a floating-point type",
                       entry->name);
    int64_t bytes = wf_size_multiply(wf_shape_elements(&entry->shape), wf_dtype_size(entry->dtype));
    int64_t range[2] = {*offset, wf_size_add(*offset, bytes)};
    *offset = range[1];
    return wf_json_set(header, entry->name,
                       json_pack("{s:s, s:o, s:o}", "dtype", wf_dtype_name(entry->dtype), "shape",
                                 wf_json_sizes(entry->shape.dims, entry->shape.rank),
                                 "data_offsets", wf_json_sizes(range, 2)));
}

/* The length, the JSON, and spaces up to where the data may start. */
weft_status wf_safetensors_format_header(wf_buffer *out, const wf_tensor_entry *entries,
                                         size_t count, size_t alignment) {
    json_t *header = json_object();
    int64_t offset = 0;
    uint64_t length = 0;
    weft_status status;
    /* transformers refuses a file that does not name a framework. */
    WF_CHECK(wf_json_set(header, "__metadata__", json_pack("{s:s}", "format", "pt")));
    for (size_t i = 0; i < count; i++)
        WF_CHECK(describe(header, &entries[i], &offset));
    WF_CHECK(wf_buffer_append(out, &length, sizeof length));
    WF_CHECK(wf_json_format(out, header, JSON_COMPACT));
    while (out->length % alignment != 0)
        WF_CHECK(wf_buffer_append(out, " ", 1));
    length = out->length - sizeof length;
    memcpy(out->data, &length, sizeof length);
done:
    json_decref(header);
    return status;
}

static weft_status check_f16_range(const float *values, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        if (fabsf(values[i]) >= WF_F16_OVERFLOW && isfinite(values[i]))
            return wf_fail(
                WEFT_ERROR_UNSUPPORTED,
                "tensor %s holds %g, which is too large for fp16; save it as bf16 or fp32", name,
                (double)values[i]);
    return WEFT_OK;
}

static weft_status write_tensor(writer *out, const wf_tensor_entry *entry, size_t index) {
    int64_t elements = wf_shape_elements(&entry->shape);
    for (int64_t first = 0; first < elements; first += BLOCK) {
        int64_t count = wf_min(BLOCK, elements - first);
        WF_TRY(out->source(out->values, index, first, count, out->user));
        if (entry->dtype == WF_DTYPE_F16)
            WF_TRY(check_f16_range(out->values, (size_t)count, entry->name));
        const void *bytes = out->values;
        if (entry->dtype != WF_DTYPE_F32) {
            wf_dtype_narrow(out->narrowed, out->values, (size_t)count, entry->dtype);
            bytes = out->narrowed;
        }
        size_t size = (size_t)(count * wf_dtype_size(entry->dtype));
        if (out->hash)
            XXH3_64bits_update(out->hash, bytes, size);
        WF_TRY(wf_file_write(&out->file, bytes, size));
    }
    return WEFT_OK;
}

weft_status wf_safetensors_write(uint64_t *checksums, const char *path,
                                 const wf_tensor_entry *entries, size_t count,
                                 wf_tensor_source source, void *user) {
    writer *out;
    WF_TRY(WF_NEW(out, 1));
    out->source = source;
    out->user = user;
    out->hash = checksums ? XXH3_createState() : NULL;
    wf_buffer header = {0};
    weft_status status;
    if (checksums && !out->hash)
        WF_CHECK(wf_fail(WEFT_ERROR_MEMORY, "out of memory while writing %s", path));
    WF_CHECK(wf_safetensors_format_header(&header, entries, count, ALIGNMENT));
    WF_CHECK(wf_file_open(&out->file, path, WF_FILE_CREATE));
    WF_CHECK(wf_file_write(&out->file, header.data, header.length));
    for (size_t i = 0; i < count; i++) {
        if (checksums)
            XXH3_64bits_reset(out->hash);
        WF_CHECK(write_tensor(out, &entries[i], i));
        if (checksums)
            checksums[i] = XXH3_64bits_digest(out->hash);
    }
    status = wf_file_sync(&out->file);
done:
    wf_buffer_release(&header);
    wf_file_close(&out->file);
    XXH3_freeState(out->hash);
    wf_free(out);
    return status;
}
