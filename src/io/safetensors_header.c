/* Opening a safetensors file: eight bytes of length, a JSON header, then data that the header must
 * account for exactly. Nothing in it is trusted. */
#include "io/safetensors_set.h"

#include "base/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum {
    LENGTH_SIZE = 8,
    LARGEST_HEADER = 100000000 /* the format's own limit */
};

#define FETCH_AGAIN "; download or copy it again"

/* Explains a length that makes no sense. The usual impostors are known by how they start. */
static weft_status refuse_length(const char *start, uint64_t length, const char *path) {
    if (memcmp(start, "version ", LENGTH_SIZE) == 0)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "%s is a Git LFS pointer, not the weights; run `git lfs pull` in its folder",
                       path);
    if (length > LARGEST_HEADER)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "%s is not a safetensors file: it claims a header of %" PRIu64 " bytes",
                       path, length);
    return wf_fail(WEFT_ERROR_FORMAT, "%s is cut short within its header" FETCH_AGAIN, path);
}

static weft_status read_header(int64_t *data_begin, wf_safetensors_file *source, int64_t size) {
    const char *path = source->file.path;
    if (size < LENGTH_SIZE)
        return wf_fail(WEFT_ERROR_FORMAT, "%s is %s" FETCH_AGAIN, path,
                       size == 0 ? "empty" : "cut short");
    uint64_t length;
    WF_TRY(wf_file_read_at(&length, LENGTH_SIZE, &source->file, 0));
    if (length > LARGEST_HEADER || length > (uint64_t)(size - LENGTH_SIZE))
        return refuse_length((const char *)&length, length, path);
    *data_begin = LENGTH_SIZE + (int64_t)length;

    char *bytes;
    WF_TRY(WF_NEW(bytes, *data_begin));
    weft_status status;
    WF_CHECK(wf_file_read_at(bytes, (size_t)*data_begin, &source->file, 0));
    source->header_checksum = XXH3_64bits(bytes, (size_t)*data_begin);
    status = wf_json_parse_strict(&source->header, bytes + LENGTH_SIZE, length, "its header");
    if (status != WEFT_OK)
        wf_error_prefix("%s", path);
done:
    wf_free(bytes);
    return status;
}

static weft_status parse_entry(wf_safetensors_item *out, const json_t *value, int64_t data_begin) {
    const json_t *shape = json_object_get(value, "shape");
    if (json_array_size(shape) > WF_MAX_RANK)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "has %zu dimensions, and Weft reads at most %d",
                       json_array_size(shape), WF_MAX_RANK);
    if (!wf_json_read_shape(&out->entry.shape, shape))
        return wf_fail(WEFT_ERROR_FORMAT, "has no valid \"shape\"");
    out->dtype_name = json_string_value(json_object_get(value, "dtype"));
    if (!out->dtype_name)
        return wf_fail(WEFT_ERROR_FORMAT, "has no valid \"dtype\"");
    wf_shape range;
    if (!wf_json_read_shape(&range, json_object_get(value, "data_offsets")) || range.rank != 2 ||
        range.dims[0] > range.dims[1])
        return wf_fail(WEFT_ERROR_FORMAT, "has no valid \"data_offsets\"");
    out->begin = wf_size_add(data_begin, range.dims[0]);
    out->end = wf_size_add(data_begin, range.dims[1]);

    out->entry.dtype = wf_dtype_from_name(out->dtype_name);
    int64_t elements = wf_shape_elements(&out->entry.shape), bytes = out->end - out->begin;
    if (elements == INT64_MAX ||
        (out->entry.dtype != WF_DTYPE_OTHER &&
         wf_size_multiply(elements, wf_dtype_size(out->entry.dtype)) != bytes))
        return wf_fail(WEFT_ERROR_FORMAT, "has %" PRId64 " bytes, which do not fit %s of shape %s",
                       bytes, out->dtype_name, wf_shape_describe(&out->entry.shape).text);
    return WEFT_OK;
}

static int compare_places(const void *left, const void *right) {
    const wf_safetensors_item *a = left, *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    if (a->end != b->end)
        return a->end < b->end ? -1 : 1;
    return strcmp(a->entry.name, b->entry.name);
}

/* In order, the tensors must lie end to end from the header to the end of the file. */
static weft_status check_coverage(const wf_safetensors_item *stored, size_t count,
                                  int64_t data_begin, int64_t size, const char *path) {
    int64_t end = data_begin;
    for (size_t i = 0; i < count; i++) {
        if (stored[i].end > size)
            return wf_fail(WEFT_ERROR_FORMAT,
                           "%s is cut short: tensor %s runs past its end" FETCH_AGAIN, path,
                           stored[i].entry.name);
        if (stored[i].begin != end)
            return wf_fail(WEFT_ERROR_FORMAT, "%s: tensor %s %s", path, stored[i].entry.name,
                           stored[i].begin < end ? "overlaps another"
                                                 : "follows a gap in the data");
        end = stored[i].end;
    }
    if (end != size)
        return wf_fail(WEFT_ERROR_FORMAT, "%s has %" PRId64 " bytes that belong to no tensor", path,
                       size - end);
    return WEFT_OK;
}

static weft_status add_entries(wf_safetensors *tensors, size_t file, int64_t data_begin) {
    const wf_safetensors_file *source = &tensors->files[file];
    /* One more, so that even a file of no tensors leaves an array to point into. */
    WF_TRY(WF_RESERVE(tensors->stored, tensors->capacity,
                      tensors->count + json_object_size(source->header) + 1));
    const char *name;
    json_t *value;
    json_object_foreach(source->header, name, value) {
        if (strcmp(name, "__metadata__") == 0)
            continue;
        wf_safetensors_item *stored = &tensors->stored[tensors->count++];
        *stored = (wf_safetensors_item){.entry.name = name, .file = file};
        weft_status status = parse_entry(stored, value, data_begin);
        if (status != WEFT_OK)
            return wf_fail(status, "%s: tensor %s %s", source->file.path, name, weft_last_error());
    }
    return WEFT_OK;
}

weft_status wf_safetensors_add(wf_safetensors *tensors, const char *path) {
    WF_TRY(WF_RESERVE(tensors->files, tensors->file_capacity, tensors->file_count + 1));
    size_t file = tensors->file_count++, first = tensors->count;
    wf_safetensors_file *source = &tensors->files[file];
    *source = (wf_safetensors_file){0};
    int64_t size, data_begin = 0;
    WF_TRY(wf_file_open(&source->file, path, WF_FILE_READ));
    WF_TRY(wf_file_size(&size, &source->file));
    WF_TRY(read_header(&data_begin, source, size));
    WF_TRY(add_entries(tensors, file, data_begin));
    qsort(tensors->stored + first, tensors->count - first, sizeof *tensors->stored, compare_places);
    WF_TRY(check_coverage(tensors->stored + first, tensors->count - first, data_begin, size, path));
    for (size_t i = first; i < tensors->count; i++)
        WF_TRY(wf_json_set(tensors->places, tensors->stored[i].entry.name,
                           json_integer((json_int_t)i)));
    return WEFT_OK;
}
