#include "data/format.h"

#include "base/memory.h"

#include <string.h>
#include <strings.h>

#define UNREADABLE(name, way_out, ...) (&(const wf_format){name, {__VA_ARGS__}, way_out})

static const wf_format *const formats[] = {
    &wf_format_json,
    &wf_format_csv,
    &wf_format_tsv,
    &wf_format_parquet,
    UNREADABLE("an Arrow file", "convert it to Parquet or JSON Lines", ".arrow", ".feather"),
    UNREADABLE("a spreadsheet", "save it as CSV", ".xlsx", ".xls", ".ods"),
    UNREADABLE("an archive", "unpack it first", ".zip", ".tar", ".tgz", ".xz", ".bz2", ".7z",
               ".lz4"),
};

static const char *const compressed_extensions[] = {".gz", ".gzip", ".zst", ".zstd"};

/* Whether the first `length` bytes of `path` end so. */
static bool ends_with(const char *path, size_t length, const char *extension) {
    size_t size = extension ? strlen(extension) : 0;
    return extension && size <= length && strncasecmp(path + length - size, extension, size) == 0;
}

static const wf_format *format_by_name(const char *path) {
    size_t length = strlen(path);
    for (size_t i = 0; i < WF_COUNT(compressed_extensions); i++)
        if (ends_with(path, length, compressed_extensions[i]))
            length -= strlen(compressed_extensions[i]);
    for (size_t i = 0; i < WF_COUNT(formats); i++)
        for (size_t j = 0; j < WF_COUNT(formats[i]->extensions); j++)
            if (ends_with(path, length, formats[i]->extensions[j]))
                return formats[i];
    return &wf_format_text;
}

weft_status wf_format_of(const wf_format **out, const char *path, const wf_container *container) {
    *out = container == &wf_container_parquet ? &wf_format_parquet : format_by_name(path);
    if ((*out)->way_out)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "%s is %s, which Weft cannot read; %s", path,
                       (*out)->name, (*out)->way_out);
    if (*out == &wf_format_parquet && container != &wf_container_parquet)
        return wf_fail(
            WEFT_ERROR_FORMAT,
            "%s does not start as a Parquet file with rows does; decompress it, fetch it "
            "again, or name it for what it holds",
            path);
    return WEFT_OK;
}

weft_status wf_format_check_size(const wf_stream *stream, size_t length, const char *advice) {
    if (length <= WF_LARGEST_RECORD)
        return WEFT_OK;
    wf_error_set("the record is larger than the limit of %s; %s",
                 wf_label_bytes(WF_LARGEST_RECORD).text, advice);
    return wf_stream_blame(WEFT_ERROR_FORMAT, stream, 0);
}
